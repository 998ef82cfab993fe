"""When to take calls in, and when to compute them.

Taking in comes first, until no call is waiting. So a lone call is computed at once, calls that came
during one slice form the next, and those that find their queue full are refused promptly.
"""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from pn_server.api.transport import Transport
from pn_server.engine.queues import SLICE_US, Queues
from pn_server.engine.rush import Rush

_LEAST_GATHER_S, _MOST_GATHER_S = 0.002, 0.008
_GATHER_RATIO = 4


class Pacer:
    def __init__(
        self, transport: Transport, compute: Callable[[float], bool], queues: Queues
    ) -> None:
        """`compute` runs a slice of so many microseconds, and says whether there was any work."""
        self._transport, self._compute, self._queues = transport, compute, queues
        self._loop = asyncio.get_running_loop()
        self._rush = Rush()
        self._awake = self._paused = False
        self._gathering_since_s, self._gather_s = 0.0, _LEAST_GATHER_S

    def wake(self) -> None:
        if not self._awake:
            self._awake = True
            self._gathering_since_s, self._gather_s = monotonic(), _LEAST_GATHER_S
            self._loop.call_soon(self._turn)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Take calls in, but answer none."""
        self._paused = True
        try:
            yield
        finally:
            self._paused = False
            self.wake()

    def _turn(self) -> None:
        busy = True  # A fault in one turn must not stop the server.
        try:
            arriving = self._take_in()
            if not arriving or self._has_gathered_enough():
                if len(self._queues) > 1:
                    self._rush.prolong()
                started_s = monotonic()
                # Long slices cost less for each call, but any call still to be taken in waits.
                slice_us = SLICE_US / 2 if arriving else SLICE_US
                busy = (not self._paused and self._compute(slice_us)) or arriving
                self._gathering_since_s = now_s = monotonic()
                self._gather_s = max(now_s - started_s, _LEAST_GATHER_S)
        finally:
            self._awake = busy
            if busy:
                self._loop.call_soon(self._turn)
            else:
                self._transport.rest()

    def _has_gathered_enough(self) -> bool:
        """Under a flood, taking in lasts as long as the last slice did, or until a call overtakes.

        It may last longer while no small call is queued, since one could be among those still to
        be taken in.
        """
        ratio = 1 if self._queues.small.jobs else _GATHER_RATIO
        until_s = self._gathering_since_s + min(self._gather_s * ratio, _MOST_GATHER_S)
        return bool(self._queues.overtaking.jobs) or monotonic() > until_s

    def _take_in(self) -> bool:
        if self._transport.take_in():
            return True
        if not self._rush.is_on:
            return False
        os.sched_yield()  # gRPC's threads now read what has arrived, and send the answers.
        return self._transport.take_in()

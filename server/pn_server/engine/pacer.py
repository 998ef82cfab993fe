"""When to take calls in, and when to compute them.

Taking in comes first, until no call is waiting. So a lone call is computed at once, calls that came
during one batch form the next, and those that find the queue full are refused promptly.
"""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from pn_server.api.transport import Transport
from pn_server.engine.rush import Rush

_LEAST_GATHER_S = 0.002
"""Under a flood, taking in may last as long as the last computing did, or at least this long."""


class Pacer:
    def __init__(
        self, transport: Transport, compute: Callable[[], bool], waiting_calls: Callable[[], int]
    ) -> None:
        """`compute` runs one batch, and says whether there was any."""
        self._transport, self._compute, self._waiting_calls = transport, compute, waiting_calls
        self._loop = asyncio.get_running_loop()
        self.rush = Rush()
        self._awake = self._paused = False
        self._gather_until_s = 0.0

    def wake(self) -> None:
        if not self._awake:
            self._awake, self._gather_until_s = True, monotonic() + _LEAST_GATHER_S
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
            if not arriving or monotonic() > self._gather_until_s:
                if self._waiting_calls() > 1:
                    self.rush.prolong()
                started_s = monotonic()
                busy = (not self._paused and self._compute()) or arriving
                now_s = monotonic()
                self._gather_until_s = now_s + max(now_s - started_s, _LEAST_GATHER_S)
        finally:
            self._awake = busy
            if busy:
                self._loop.call_soon(self._turn)
            else:
                self._transport.rest()

    def _take_in(self) -> bool:
        if self._transport.take_in():
            return True
        if not self.rush.is_on:
            return False
        os.sched_yield()  # gRPC's threads now read what has arrived, and send the answers.
        return self._transport.take_in()

"""When to take calls in, and when to compute them.

Taking in comes first, until no call is waiting. So a single call is computed at once, calls that
came during one slice form the next, and those that find their queue full are refused promptly.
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
_MOST_CATCH_UP_S = 0.025


class Pacer:
    def __init__(
        self, transport: Transport, compute: Callable[[float], bool], queues: Queues
    ) -> None:
        """`compute` runs a slice of so many microseconds, and says whether there was any work."""
        self._transport, self._compute, self._queues = transport, compute, queues
        self._loop = asyncio.get_running_loop()
        self._rush = Rush()
        self._awake = self._paused = False
        self._since_s, self._gather_s = 0.0, _LEAST_GATHER_S
        self._has_started = False
        """Whether the waiting calls have had a turn to start since the last slice."""

    def wake(self) -> None:
        if not self._awake:
            self._awake = True
            self._gather(0.0)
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
            is_arriving = self._take_in()
            gathered_s = monotonic() - self._since_s
            self._queues.move_busy()
            is_quiet_turn = self._queues.quiet.goes_first()
            catch_up_s = _MOST_GATHER_S if is_quiet_turn else _MOST_CATCH_UP_S
            if self._transport.is_behind and gathered_s < catch_up_s:
                # gRPC's events come in one line for all connections, so a backlog of them delays
                # everyone, and hides which are busy. Answers and refusals would only add to it.
                return
            if is_quiet_turn and (not is_arriving or gathered_s >= _LEAST_GATHER_S):
                busy = self._run_slice(SLICE_US / 2)
            elif not is_arriving:
                busy = self._run_slice(SLICE_US)
            elif not self._has_started or gathered_s < self._gather_s:
                self._has_started = True
                self._transport.start_some()
            else:  # Calls are still coming, so compute for about as long as was spent on them.
                self._run_slice(min(max(gathered_s * 1e6, SLICE_US / 2), SLICE_US))
        finally:
            self._awake = busy
            if busy:
                self._loop.call_soon(self._turn)
            else:
                self._transport.rest()

    def _run_slice(self, slice_us: float) -> bool:
        if len(self._queues) > 1:
            self._rush.prolong()
        started_s = monotonic()
        had_work = not self._paused and self._compute(slice_us)
        self._gather(monotonic() - started_s)
        return had_work

    def _gather(self, seconds: float) -> None:
        """Under a flood, calls are started or refused for as long as the last slice took."""
        self._since_s, self._has_started = monotonic(), False
        self._gather_s = min(max(seconds, _LEAST_GATHER_S), _MOST_GATHER_S)

    def _take_in(self) -> bool:
        if self._transport.take_in():
            return True
        if not self._rush.is_on:
            return False
        os.sched_yield()  # gRPC's threads now read what has arrived, and send the answers.
        return self._transport.take_in()

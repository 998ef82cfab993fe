"""When to take calls in, and when to compute them.

Taking in comes first, until no call is waiting. So a lone call is computed at once, calls that came
during one batch form the next, and those that find the queue full are refused promptly.
"""

import asyncio
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic

from pn_server.transport import Transport

_GATHER_RATIO = 4
"""Under a flood, taking in may last this many times as long as the last computing did."""
_LEAST_GATHER_S = 0.002


class Pacer:
    def __init__(
        self, transport: Transport, compute: Callable[[], bool], has_backlog: Callable[[], bool]
    ) -> None:
        """`compute` runs one batch, and says whether there was any."""
        self._transport, self._compute, self._has_backlog = transport, compute, has_backlog
        self._loop = asyncio.get_running_loop()
        self._awake = self._rushing = False
        self._gather_until_s = 0.0

    def wake(self) -> None:
        if not self._awake:
            self._awake, self._gather_until_s = True, monotonic() + _LEAST_GATHER_S
            self._loop.call_soon(self._turn)

    def _turn(self) -> None:
        busy = True  # A fault in one turn must not stop the server.
        try:
            arriving = self._transport.take_in()
            if not arriving or monotonic() > self._gather_until_s:
                started_s = monotonic()
                busy = self._compute() or arriving
                now_s = monotonic()
                gather_s = max(_GATHER_RATIO * (now_s - started_s), _LEAST_GATHER_S)
                self._gather_until_s = now_s + gather_s
                if self._rushing != (not arriving and self._has_backlog()):
                    self._rushing = not self._rushing
                    _set_rush(self._rushing)
        finally:
            self._awake = busy
            if busy:
                self._loop.call_soon(self._turn)
            else:
                self._transport.rest()


def _set_rush(rush: bool) -> None:
    """In a rush, keep gRPC's threads from interrupting a batch for every packet that they read.

    That is only while whole batches wait and intake keeps up. Otherwise SCHED_BATCH would put a
    call behind other processes, or let a flood of calls pile up in memory.
    """
    if sys.platform == "linux":
        old, new = (os.SCHED_OTHER, os.SCHED_BATCH)[:: 1 if rush else -1]
        for task in Path("/proc/self/task").iterdir():
            with suppress(OSError):  # It has ended, or a sandbox forbids this.
                if os.sched_getscheduler(int(task.name)) == old:
                    os.sched_setscheduler(int(task.name), new, os.sched_param(0))

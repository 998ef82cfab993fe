"""How a worker's threads share its core while calls overlap.

By default the kernel lets gRPC's threads interrupt a batch for every packet, which costs a quarter
of the core. In a rush they wait until the event loop yields, and then read packets in bulk.
A quiet worker keeps the default, under which a call also goes ahead of other programs.
"""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path

_LASTS_S = 0.05


class Rush:
    def __init__(self) -> None:
        self.is_on = self._prolonged = False

    def prolong(self) -> None:
        self._prolonged = True
        if not self.is_on:
            self._review()

    def _review(self) -> None:
        if self.is_on != self._prolonged:
            self.is_on = self._prolonged
            _take_turns(self.is_on)
        self._prolonged = False
        if self.is_on:
            asyncio.get_running_loop().call_later(_LASTS_S, self._review)


def _take_turns(on: bool) -> None:
    if sys.platform == "linux":
        old, new = (os.SCHED_OTHER, os.SCHED_BATCH)[:: 1 if on else -1]
        threads = {int(task.name) for task in Path("/proc/self/task").iterdir()}
        for thread in threads - {os.getpid()}:
            with suppress(OSError):  # It has ended, or a sandbox forbids this.
                if os.sched_getscheduler(thread) == old:
                    os.sched_setscheduler(thread, new, os.sched_param(0))

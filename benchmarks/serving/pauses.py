"""When the machine itself stood still, as a virtual one does while its host withholds a core."""

import multiprocessing
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_BEAT_S = 0.003
_PAUSE_S = 0.02
"""No ordinary program keeps a real-time one waiting for this long."""


def _watch(core: int, found) -> None:
    os.sched_setaffinity(0, {core})
    with suppress(PermissionError):  # Without that priority, a gap says nothing of the machine.
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        last_s = time.monotonic()
        while True:
            time.sleep(_BEAT_S)
            if (now_s := time.monotonic()) - last_s > _PAUSE_S:
                found.put((last_s, now_s))
            last_s = now_s


class Pauses:
    def __init__(self, found) -> None:
        self._found, self._known = found, []

    def touch(self, start_s: float, end_s: float) -> bool:
        """Whether either core paused between these times on the monotonic clock."""
        while not self._found.empty():
            self._known.append(self._found.get())
        return any(began_s < end_s and start_s < ended_s for began_s, ended_s in self._known)


@contextmanager
def watching_for_pauses() -> Iterator[Pauses]:
    """An idle real-time process on each of the two cores notes when it could not run."""
    spawn = multiprocessing.get_context("spawn")
    found = spawn.Queue()
    watchers = [spawn.Process(target=_watch, args=(core, found), daemon=True) for core in (0, 1)]
    for watcher in watchers:
        watcher.start()
    try:
        yield Pauses(found)
    finally:
        for watcher in watchers:
            watcher.kill()

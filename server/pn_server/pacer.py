"""When to stop gathering calls and compute them.

grpc.aio hands over one waiting call at a time, through a thread of its own, and cannot say how
many more there are. So the only sign that none is waiting is that none arrives.
"""

import asyncio
import ctypes
import os
import struct
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, thread_time

_QUIET_TURNS = 6
"""Turns of the event loop in a row without a new call."""
_QUIET_TICKS = 2
"""Ticks without a new call, all told: a steady trickle must not keep the first call waiting."""
_TICK_S = 0.0001
_GATHER_RATIO = 4
"""Gathering may take this many times the CPU that computing has lately."""
_PROBE_EVERY = 32
_CLOSE_S = 0.001
_LULL_S = 0.05
_RUSH_CALLS = 3
_NEWEST_WEIGHT = 0.3
"""In the running means over rounds of gathering and computing."""


class Pacer:
    """Calls `compute`, which says whether work is left, once calls stop arriving.

    While calls come alone it waits a few turns of the event loop, which take microseconds. Once
    they come together it also waits some ticks of a timer: spinning can keep gRPC's thread from
    running, and leave calls where they can be neither batched nor refused.
    """

    def __init__(self, compute: Callable[[], bool]) -> None:
        self._compute = compute
        self._loop = asyncio.get_running_loop()
        self._tick = _fine_timer(self._loop, self._after_tick)
        self._gathering = self._crowded = self._rush = False
        self._calls = self._calls_before_tick = self._rounds = 0
        self._quiet_turns = self._quiet_ticks = 0
        self._mean_calls = self._computed_at_s = self._gather_until_s = 0.0
        self._compute_s = _TICK_S

    def note_call(self) -> None:
        """Refused calls count too: taking calls in comes first, so that refusals are prompt."""
        self._calls += 1
        self._quiet_turns = 0
        if not self._gathering:
            self._gather()

    def _gather(self) -> None:
        self._gathering = True
        now_s = thread_time()  # Not the clock: time that goes to other processes is no evidence.
        self._gather_until_s = now_s + _GATHER_RATIO * self._compute_s
        self._rounds += 1
        pause_s = monotonic() - self._computed_at_s
        if pause_s > _LULL_S:
            self._crowded, self._mean_calls = False, 0.0
            self._set_rush(False)
        elif pause_s < _CLOSE_S and self._rounds % _PROBE_EVERY == 0:
            # Calls that follow each other closely may be one caller's, or a queue.
            self._crowded = True
        self._turn()

    def _turn(self) -> None:
        self._quiet_turns += 1
        if thread_time() > self._gather_until_s:
            self._loop.call_soon(self._finish)
        elif self._quiet_turns <= _QUIET_TURNS and not self._rush:
            self._loop.call_soon(self._turn)
        elif self._crowded and self._quiet_ticks < _QUIET_TICKS:
            self._calls_before_tick = self._calls
            self._tick()
        else:
            self._loop.call_soon(self._finish)

    def _after_tick(self) -> None:
        self._quiet_ticks += self._calls == self._calls_before_tick
        self._turn()

    def _finish(self) -> None:
        calls, self._calls, self._quiet_turns, self._quiet_ticks = self._calls, 0, 0, 0
        self._mean_calls += (calls - self._mean_calls) * _NEWEST_WEIGHT
        self._gathering, self._crowded = False, calls > 1 or self._mean_calls > 2
        self._set_rush(self._mean_calls >= _RUSH_CALLS)
        started_s = thread_time()
        work_is_left = self._compute()
        self._compute_s += (thread_time() - started_s - self._compute_s) * _NEWEST_WEIGHT
        self._computed_at_s = monotonic()
        if work_is_left:
            self._gather()

    def _set_rush(self, rush: bool) -> None:
        """In a rush, keep this process's threads from preempting each other.

        Otherwise gRPC's thread and the loop trade places at every event, 16 times a call. Under
        SCHED_BATCH they wait behind other processes too, which would cost a lone call milliseconds.
        """
        if rush != self._rush and sys.platform == "linux":
            self._rush = rush
            old, new = (os.SCHED_OTHER, os.SCHED_BATCH)[:: 1 if rush else -1]
            for thread in threading.enumerate():
                with suppress(OSError):  # It has ended, or a sandbox forbids this.
                    if thread.native_id and os.sched_getscheduler(thread.native_id) == old:
                        os.sched_setscheduler(thread.native_id, new, os.sched_param(0))


def _fine_timer(loop: asyncio.AbstractEventLoop, ring: Callable[[], None]) -> Callable[[], object]:
    """A function that has `ring` called in _TICK_S. The loop's own timers count milliseconds."""
    if sys.platform != "linux":
        return lambda: loop.call_later(0.001, ring)
    libc = ctypes.CDLL(None)  # Python 3.13 has os.timerfd_create.
    timer = libc.timerfd_create(1, os.O_NONBLOCK | os.O_CLOEXEC)  # CLOCK_MONOTONIC
    once = struct.pack("4l", 0, 0, 0, int(_TICK_S * 1e9))

    def expire() -> None:
        os.read(timer, 8)
        ring()

    loop.add_reader(timer, expire)
    return lambda: libc.timerfd_settime(timer, 0, once, None)

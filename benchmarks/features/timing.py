"""The time that a piece of work takes, by the clock and in CPU."""

import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Timing(NamedTuple):
    clock_s: float
    cpu_s: float

    def __str__(self) -> str:
        return f"{_duration(self.clock_s)} ({_duration(self.cpu_s)} of CPU)"


def _duration(seconds: float) -> str:
    if seconds >= 0.1:
        return f"{seconds:.{2 if seconds < 1 else 1}f} s"
    return f"{1000 * seconds:.1f} ms"


def _cpu_s() -> float:
    """Of this process and all that it has started, whether they still run or not."""
    own = psutil.Process()
    total = time.process_time() + sum(own.cpu_times()[2:4])
    for process in own.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def timed(work: Callable[[], object], at_least_s: float = 0) -> Timing:
    """The mean of as many runs as fill the time. Other processes' CPU is known only to 10 ms."""
    cpu_s, started_s, runs = _cpu_s(), time.perf_counter(), 0
    while not runs or time.perf_counter() - started_s < at_least_s:
        work()
        runs += 1
    clock_s = time.perf_counter() - started_s
    return Timing(clock_s / runs, (_cpu_s() - cpu_s) / runs)


def call(work: Callable[[], object]) -> Timing:
    """For quick work that can be repeated, after a first run that loads what it needs."""
    work()
    return timed(work, 0.5)


def command(home: Path, *words: object) -> Timing:
    def run() -> None:
        ended = subprocess.run(list(map(str, words)), cwd=home, capture_output=True, text=True)
        if ended.returncode:
            raise RuntimeError(ended.stderr)

    return timed(run)

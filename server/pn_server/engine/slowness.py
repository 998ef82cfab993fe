"""How much longer work takes than its estimate says."""

from time import thread_time
from timeit import repeat

_TOLERANCE = 1.25
"""How far work may run over its estimate before that counts."""
_MOST = 8.0
_TRIAL_US = 200.0
"""What the trial takes on the kind of core that the estimates are for."""


class Slowness:
    """A running average, from 1 up. That of one kind of work is at least the machine's."""

    def __init__(self, machine: Slowness | None = None) -> None:
        self._machine = machine
        self._average = self._weight = 1.0

    @property
    def factor(self) -> float:
        return max(self._average, self._machine.factor) if self._machine else self._average

    def note(self, estimate_us: float, cpu_us: float) -> None:
        latest = min(max(cpu_us / estimate_us / _TOLERANCE, 1.0), _MOST)
        self._average += self._weight * (latest - self._average)
        self._weight = 0.25

    async def time_trial(self) -> None:
        """Time a fixed piece of work. The speed of a shared core changes from minute to minute."""
        times_s = repeat(_trial, timer=thread_time, repeat=2, number=1)  # The first fills caches.
        self.note(_TRIAL_US, min(times_s) * 1e6)


def _trial() -> None:
    sorted({str(number): number for number in range(2500)})

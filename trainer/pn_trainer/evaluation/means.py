"""Means with their standard errors, kept without the samples so that memory does not grow."""

from collections.abc import Mapping

from pn_core.arrays import Floats
from pn_core.bundles.manifest import Estimate


class RunningMeans:
    """Batches are merged as in Chan, Golub and LeVeque (1983), which loses no precision."""

    def __init__(self) -> None:
        self._moments: dict[str, tuple[int, float, float]] = {}
        """By name: the count, the mean and the sum of squared deviations."""

    def add(self, samples: Mapping[str, Floats]) -> None:
        for name, sample in samples.items():
            count, mean, squares = self._moments.get(name, (0, 0.0, 0.0))
            size, gap = len(sample), float(sample.mean()) - mean
            squares += size * (float(sample.var()) + gap**2 * count / (count + size))
            self._moments[name] = (count + size, mean + gap * size / (count + size), squares)

    def count(self, name: str) -> int:
        return self._moments[name][0] if name in self._moments else 0

    def __getitem__(self, name: str) -> Estimate:
        count, mean, squares = self._moments[name]
        return Estimate(value=mean, error=(squares / count / max(count - 1, 1)) ** 0.5)

    def get(self, name: str) -> Estimate | None:
        return self[name] if name in self._moments else None

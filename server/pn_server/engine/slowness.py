"""How much longer work takes on this machine than its estimate says."""

_TOLERANCE = 1.25
"""How far work may run over its estimate before that counts."""
_MOST = 4.0


class Slowness:
    """It starts at the most, so that a slow machine's first slices of work are short too."""

    def __init__(self) -> None:
        self.factor = _MOST

    def note(self, estimate_us: float, cpu_us: float) -> None:
        latest = cpu_us / estimate_us / _TOLERANCE
        self.factor = min(max((3 * self.factor + latest) / 4, 1.0), _MOST)

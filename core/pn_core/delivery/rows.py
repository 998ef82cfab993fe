"""Finding the rows of many members at once."""

from collections.abc import Iterable
from itertools import repeat

import numpy as np

from pn_core.arrays import Ints

NO_ROW = -1
_FEW = 4096
"""A dictionary of up to so many names stays in the processor's cache."""
_SLOTS_EACH = 4


class Rows(dict[str, int]):
    """Each member's row. Change it only by assigning and deleting.

    In a large dictionary, each lookup waits several times for memory, which makes it twenty times
    as slow. So answers are also kept in an array by the name's 64-bit hash, where NumPy fetches
    many at once. Python salts its hashes, so nobody can choose two names that share one.
    """

    _known: Ints | None = None
    """[slots, 2]: a hash and its row."""

    @property
    def known_bytes(self) -> int:
        return 0 if self._known is None else self._known.nbytes

    def find(self, members: Iterable[str]) -> Ints:
        """NO_ROW for those that have none."""
        if len(self) <= _FEW:
            return self._look_up(members)
        if self._known is None or len(self._known) < _SLOTS_EACH * len(self):
            self._known = np.full((2 * _SLOTS_EACH * len(self), 2), NO_ROW)  # No hash is -1.
        names = members if isinstance(members, list) else list(members)
        hashes = np.fromiter(map(hash, names), np.int64, len(names))
        slots = hashes % len(self._known)
        found = self._known.take(slots, axis=0)
        if len(missed := np.flatnonzero(found[:, 0] != hashes)):
            found[missed, 0] = hashes[missed]
            found[missed, 1] = self._look_up(map(names.__getitem__, missed.tolist()))
            self._known[slots[missed]] = found[missed]
        return found[:, 1]

    def __setitem__(self, name: str, row: int) -> None:
        super().__setitem__(name, row)
        self._forget(name)

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        self._forget(name)

    def _forget(self, name: str) -> None:
        if self._known is not None:
            self._known[hash(name) % len(self._known), 0] = -1

    def _look_up(self, members: Iterable[str]) -> Ints:
        return np.fromiter(map(self.get, members, repeat(NO_ROW)), np.intp)

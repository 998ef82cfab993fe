"""Finding the rows of many members at once."""

from collections.abc import Iterable
from itertools import repeat

import numpy as np

from pn_core.arrays import Ints
from pn_core.delivery.room import lazy_zeros

NO_ROW = -1
_FEW = 4096
"""A dictionary of up to so many names stays in the processor's cache."""
_LOW_BITS = 2**21 - 1
"""Several times the most rows that a book has, so that few names share these bits of a hash."""
_PREPARED_AT_ONCE = 2**16


class Rows(dict[str, int]):
    """Each member's row. Change it only by assigning and deleting.

    In a large dictionary, each lookup waits several times for memory, which makes it twenty times
    as slow. So answers are also kept in an array by the name's 64-bit hash, where NumPy fetches
    many at once. Python salts its hashes, so nobody can choose two names that share one.
    """

    _known: Ints | None = None
    """By the low bits of a hash: its other bits, and in place of the low ones its row plus 1."""
    _prepared = 0
    """How much of that has been written to, so that the system has given it memory."""

    @property
    def known_bytes(self) -> int:
        return 0 if self._known is None else self._known.nbytes

    def find(self, members: Iterable[str]) -> Ints:
        """NO_ROW for those that have none."""
        if len(self) <= _FEW:
            return self._look_up(members)
        if self._known is None:
            self._known = lazy_zeros(_LOW_BITS + 1).view(np.int64)
        if len(unused := self._known[self._prepared : self._prepared + _PREPARED_AT_ONCE]):
            # The first use of all that memory at once would hold auctions up for 40 ms.
            unused.fill(0)
            self._prepared += len(unused)
            return self._look_up(members)
        names = members if isinstance(members, list) else list(members)
        hashes = np.fromiter(map(hash, names), np.int64, len(names))
        slots = hashes & _LOW_BITS
        high_bits = hashes ^ slots
        found: Ints = self._known.take(slots) ^ high_bits
        if len(missed := (found & ~_LOW_BITS).nonzero()[0]):
            found[missed] = self._look_up(map(names.__getitem__, missed.tolist())) + 1
            self._known[slots[missed]] = high_bits[missed] | found[missed]
        return found - 1

    def __setitem__(self, name: str, row: int) -> None:
        super().__setitem__(name, row)
        self._forget(name)

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        self._forget(name)

    def _forget(self, name: str) -> None:
        if self._known is not None:
            self._known[hash(name) & _LOW_BITS] = ~hash(name)

    def _look_up(self, members: Iterable[str]) -> Ints:
        return np.fromiter(map(self.get, members, repeat(NO_ROW)), np.intp)

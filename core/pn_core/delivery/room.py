"""Arrays that grow with the ledger, without holding auctions up while they do."""

import math
import mmap

import numpy as np

from pn_core.arrays import Floats

MAX_MEMBERS = 250_000
"""In one book. Newcomers beyond this are not counted until others have left the window."""
_QUICKLY_COPIED_BYTES = 2**18


def lazy_zeros(*shape: int) -> Floats:
    """They take memory only where they are used, and a few kilobytes at a time.

    NumPy asks for a large array's memory in 2 MiB pages, and each can take milliseconds to come.
    """
    memory = mmap.mmap(-1, math.prod(shape) * 8, mmap.MAP_PRIVATE)
    return np.frombuffer(memory, np.float64).reshape(shape)


def grown(counts: Floats, rows: int) -> Floats:
    """The array itself if it has so many rows, or else a copy with room to spare.

    Copying a large one would take long, so it is given room for a full book while it is small.
    """
    if rows <= len(counts):
        return counts
    room, row_shape = rows + rows // 2, counts.shape[1:]
    if room * math.prod(row_shape) * counts.itemsize <= _QUICKLY_COPIED_BYTES:
        larger: Floats = np.zeros((room, *row_shape))
    else:
        larger = lazy_zeros(max(room, MAX_MEMBERS + 1), *row_shape)
    larger[: len(counts)] = counts
    return larger

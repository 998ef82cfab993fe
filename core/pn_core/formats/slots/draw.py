"""From shares to winners. Each seat wins each slot with exactly the chance that its share says."""

import struct
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from pn_core.arrays import Floats, Ints
from pn_core.formats.slots.outcome import SHARE_STEPS
from pn_core.seeds import draw_bytes

_Edges = dict[int, dict[int, int]]
"""The undecided shares, in steps, from both ends. A seat is its number, and a slot ~its number."""


def draw_additive(allocation: Floats, seeds: Sequence[int]) -> Ints:
    """The winning seat of each slot of each auction; the number of seats where it is unsold.

    Each slot takes 32 bits of the seed's hash as a point on the seats' shares laid end to end.
    """
    auctions, _, slots = allocation.shape
    # Where every share is 0 or 1, any point gives the same winners, and hashing can be saved.
    open_rows = np.flatnonzero((allocation != np.floor(allocation)).reshape(auctions, -1).any(1))
    hashes = b"".join([draw_bytes(seeds[row], 4 * slots) for row in open_rows.tolist()])
    points = np.zeros((auctions, 1, slots))
    points[open_rows, 0] = np.frombuffer(hashes, "<u4").reshape(-1, slots) / SHARE_STEPS
    winners: Ints = (allocation.cumsum(axis=1) <= points).sum(axis=1)
    return winners


def draw_unit(allocation: Floats, seeds: Sequence[int]) -> Ints:
    """Like `draw_additive`, but no seat wins two slots."""
    steps = (allocation * SHARE_STEPS).astype(np.int64).tolist()
    return np.array([*map(_round_dependently, steps, seeds)])


def _round_dependently(shares: list[list[int]], seed: int) -> list[int]:
    """Dependent rounding (Gandhi, Khuller, Parthasarathy and Srinivasan, 2006), on integers.

    Along a cycle or a maximal path of undecided shares, alternate ones rise and fall until one is
    decided. The direction is drawn so that no share's mean moves, and no sum passes 1.
    """
    winners = [len(shares)] * len(shares[0])
    edges: _Edges = {}

    def put(one: int, other: int, share: int) -> None:
        if 0 < share < SHARE_STEPS:
            edges.setdefault(one, {})[other] = edges.setdefault(other, {})[one] = share
            return
        if share:
            winners[~min(one, other)] = max(one, other)
        for end, far_end in (one, other), (other, one):
            if edges.get(end, {}).pop(far_end, None) and not edges[end]:
                del edges[end]

    for seat, row in enumerate(shares):
        for slot, share in enumerate(row):
            if share:
                put(seat, ~slot, share)
    # Each round decides at least one share, and takes 64 bits.
    most_rounds = sum(map(len, edges.values())) // 2
    for (point,) in struct.iter_unpack("<Q", draw_bytes(seed, 8 * most_rounds)):
        if not edges:
            break
        path = _walk(edges, next(iter(edges)))
        if path[0] != path[-1]:
            path = _walk(edges, path[-1])
        along = [edges[one][other] for one, other in pairwise(path)]
        odd = along[1::2]
        up = min(SHARE_STEPS - max(along[::2]), min(odd, default=SHARE_STEPS))
        down = min(min(along[::2]), SHARE_STEPS - max(odd, default=0))
        shift = up if point * (up + down) >> 64 < down else -down
        for step, share in enumerate(along):
            put(path[step], path[step + 1], share + shift)
            shift = -shift
    return winners


def _walk(edges: _Edges, start: int) -> list[int]:
    """The first cycle met from `start`, with its first node again last, or a path to a dead end."""
    path, previous = [start], None
    while True:
        for node in edges[path[-1]]:
            if node != previous:
                break
        else:
            return path
        if node in path:
            return [*path[path.index(node) :], node]
        previous = path[-1]
        path.append(node)

"""Which of a bundle's pool of questions to ask a person next."""

import hashlib
import random
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pn_common.labels import NOT_ELIGIBLE
from pn_common.layout import Layout
from pn_core.arrays import Floats
from pn_core.bundles.bundle import Bundle
from pn_core.labels.grid import layout_of
from pn_core.labels.store import ENOUGH_ANSWERS, Asked

_OVERLAP_EVERY = 10
_OVERLAP_FIRST = 4
_SHARE_STEPS = 1000
"""Allocations that agree to a tenth of a percent are one question."""


def allocation_ids(cells: Floats, layout: Layout) -> list[str]:
    """An id for each of [allocations, bidders, slots], NOT_ELIGIBLE where there was no bid.

    It ignores what a person cannot see: the order of slots and seats, and empty seats.
    """
    order = sorted(range(len(layout.slots)), key=layout.slots.__getitem__)
    steps = np.rint(cells[:, :, order] * _SHARE_STEPS).astype("<i2", order="C")
    rows = steps.view(f"V{2 * len(order)}")[:, :, 0].tolist()
    empty = np.full(len(order), NOT_ELIGIBLE * _SHARE_STEPS, dtype="<i2").tobytes()
    names = [id_.encode() for id_ in layout.bidder_ids] or [b""] * cells.shape[1]
    slots = "\n".join(sorted(layout.slots)).encode()
    return [
        _digest(slots, *sorted(n + row for n, row in zip(names, own, strict=False) if row != empty))
        for own in rows
    ]


def question_id(*allocation_ids: str) -> str:
    """The id of a verdict on one allocation, or of a comparison of two in either order."""
    # The letter keeps a spreadsheet from taking an id for a number.
    return "q" + _digest(*sorted(map(str.encode, allocation_ids)))


def _digest(*parts: bytes) -> str:
    return hashlib.blake2b(b"\0".join(parts), digest_size=8).hexdigest()


@dataclass(frozen=True)
class Questions:
    """A bundle's pool without repeats. Each question maps its id to rows of `cells`."""

    layout: Layout
    bidder_basis: bool
    cells: Floats
    """[allocations, seats, slots], NOT_ELIGIBLE where there was no bid."""
    verdicts: dict[str, tuple[int, ...]]
    comparisons: dict[str, tuple[int, ...]]

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        pool, layout = bundle.pool, layout_of(bundle.grid)
        # Six decimals read well in a file, and rounding down keeps a slot's sum within 1.
        shares = np.floor(pool.allocations.astype(np.float64).clip(0, 1) * 1e6) / 1e6
        cells = np.where(pool.eligible, shares, NOT_ELIGIBLE)
        ids = allocation_ids(cells, layout)
        has_bids = pool.eligible.sum(axis=(1, 2)).tolist()
        return cls(
            layout,
            bundle.label_basis == "bidder",
            cells,
            {question_id(id_): (row,) for row, id_ in enumerate(ids) if has_bids[row]},
            {
                question_id(ids[a], ids[b]): (a, b)
                for a, b in pool.pairs.tolist()
                if ids[a] != ids[b] and has_bids[a] and has_bids[b]
            },
        )


def choose(ids: Sequence[str], asked: Asked, count: int) -> list[str]:
    """Up to `count` of `ids`, which are in the order of their worth, for one labeller."""
    had = asked.answered | asked.handed
    fresh: deque[str] = deque()
    shared: deque[str] = deque()
    spare: list[str] = []
    for id_ in ids:
        if id_ not in had:
            people = asked.people.get(id_, 0)
            (fresh if not people else shared if people < ENOUGH_ANSWERS else spare).append(id_)
    chosen: list[str] = []
    while len(chosen) < count and (fresh or shared):
        # Counted over all that they have had, so that asking for one at a time overlaps too.
        overlap = (len(had) + len(chosen)) % _OVERLAP_EVERY == _OVERLAP_FIRST
        chosen.append((shared if (overlap and shared) or not fresh else fresh).popleft())
    chosen += random.sample(spare, min(count - len(chosen), len(spare)))
    # Only when nothing else is left: what they were handed before and have not answered.
    return chosen or [id_ for id_ in ids if id_ in had and id_ not in asked.answered][:count]

"""Putting stored allocations into a grid's order of seats and slots, by name.

Storing, scoring and training all ask here whether an allocation has a meaning under a spec.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pn_common.labels import NOT_ELIGIBLE
from pn_common.layout import Layout
from pn_core.arrays import Bools, Floats
from pn_core.labels.grid import Grid, layout_of
from pn_core.labels.records import Label, dump_layout, load_layout

_CHECKED_AT_ONCE = 1000


@dataclass(frozen=True)
class Matched:
    shares: Floats
    """[allocations, seats, slots]"""
    eligible: Bools
    misfits: dict[int, str]
    """Why an allocation has no meaning under the grid, by its index."""


def match(layouts: Sequence[str], allocations: Sequence[bytes], grid: Grid) -> Matched:
    """Layouts and allocations are in their stored forms. An empty allocation has no bidders."""
    alike = defaultdict(list)
    for index, (layout, packed) in enumerate(zip(layouts, allocations, strict=True)):
        if packed:
            alike[layout, len(packed)].append(index)
    cells = np.full((len(allocations), grid.seats, len(grid.slots)), NOT_ELIGIBLE)
    misfits: dict[int, str] = {}
    no_seat = "a bidder that the spec lacks" if grid.bidder_ids else "more bidders than seats"
    for (stored_layout, _), indices in alike.items():
        names = load_layout(stored_layout)
        if reason := _mismatch(names, grid):
            misfits |= dict.fromkeys(indices, reason)
        else:
            cells[indices], fits = _arrange([allocations[index] for index in indices], names, grid)
            misfits |= dict.fromkeys(np.compress(~fits, indices).tolist(), no_seat)
    eligible = cells >= 0
    return Matched(cells.clip(0, 1, out=cells), eligible, misfits)


def match_labels(labels: Sequence[Label], grid: Grid) -> tuple[Matched, Matched]:
    """The sides `a` and `b` of each label."""
    layouts = [label.layout for label in labels]
    return (
        match(layouts, [label.a for label in labels], grid),
        match(layouts, [label.b for label in labels], grid),
    )


def count_misfits(labels: Sequence[Label], grid: Grid) -> int:
    """How many of the labels training would leave out for not fitting the grid."""
    own, room = dump_layout(layout_of(grid)), 8 * grid.seats * len(grid.slots)
    # Nearly all labels have the grid's own layout, and need no arrays to tell that they fit.
    others = [each for each in labels if each.layout != own or max(len(each.a), len(each.b)) > room]
    parts = (others[at : at + _CHECKED_AT_ONCE] for at in range(0, len(others), _CHECKED_AT_ONCE))
    return sum(len(a.misfits | b.misfits) for a, b in (match_labels(part, grid) for part in parts))


def _mismatch(layout: Layout, grid: Grid) -> str | None:
    """Why no allocation with this layout has a meaning under the grid; None where some may."""
    if set(_folded(layout.slots)) != set(_folded(grid.slots)):
        return "other slots than the spec's"
    if layout.bidder_ids and not grid.bidder_ids:
        return "named bidders, and the spec's are not"
    if grid.bidder_ids and not layout.bidder_ids:
        return "unnamed bidders, and the spec's are named"
    return None


def _arrange(packed: Sequence[bytes], layout: Layout, grid: Grid) -> tuple[Floats, Bools]:
    """Cells [allocations, seats, slots] from allocations of one size, and whether each fits.

    A bidder without any valid bid needs no seat.
    """
    stored = np.frombuffer(b"".join(packed)).reshape(len(packed), -1, len(layout.slots))
    stored = stored[:, :, list(map(_folded(layout.slots).index, _folded(grid.slots)))]
    rows = stored.shape[1]
    if grid.bidder_ids:
        seat_of = {id_: seat for seat, id_ in enumerate(_folded(grid.bidder_ids))}
        seats = np.array([seat_of.get(id_, -1) for id_ in _folded(layout.bidder_ids[:rows])])
    else:
        seats = np.where(np.arange(rows) < grid.seats, np.arange(rows), -1)
        if rows > grid.seats:
            bidders_first = np.argsort((stored < 0).all(axis=2), axis=1, kind="stable")
            stored = np.take_along_axis(stored, bidders_first[:, :, None], axis=1)
    cells = np.full((len(packed), grid.seats, len(grid.slots)), NOT_ELIGIBLE)
    cells[:, seats[seats >= 0]] = stored[:, seats >= 0]
    return cells, np.all(stored[:, seats < 0] < 0, axis=(1, 2))


def _folded(names: Sequence[str]) -> list[str]:
    return [name.casefold() for name in names]

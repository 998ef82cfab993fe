"""Putting stored allocations into a spec's order of seats and slots, by name."""

from collections.abc import Sequence

import numpy as np

from pn_common.labels import NOT_ELIGIBLE
from pn_core.arrays import Bools, Floats
from pn_core.labels.grid import Grid
from pn_core.labels.records import Layout


def mismatch(layout: Layout, auction: Grid) -> str | None:
    """Why no allocation with this layout has a meaning under the spec; None where some may."""
    if set(_folded(layout.slots)) != set(_folded(auction.slots)):
        return "other slots than the spec's"
    if layout.bidder_ids and not auction.bidder_ids:
        return "named bidders, and the spec's are not"
    if auction.bidder_ids and not layout.bidder_ids:
        return "unnamed bidders, and the spec's are named"
    return None


def no_seat(auction: Grid) -> str:
    """Why `arrange` can find that an allocation does not fit."""
    return "a bidder that the spec lacks" if auction.bidder_ids else "more bidders than seats"


def arrange(packed: Sequence[bytes], layout: Layout, auction: Grid) -> tuple[Floats, Bools, Bools]:
    """Shares and eligibility [allocations, seats, slots], and whether each allocation fits.

    The allocations are of one size, and their layout has no `mismatch`. A bidder without any
    valid bid needs no seat.
    """
    stored = np.frombuffer(b"".join(packed)).reshape(len(packed), -1, len(layout.slots))
    stored = stored[:, :, list(map(_folded(layout.slots).index, _folded(auction.slots)))]
    rows = stored.shape[1]
    if auction.bidder_ids:
        seat_of = {id_: seat for seat, id_ in enumerate(_folded(auction.bidder_ids))}
        seats = np.array([seat_of.get(id_, -1) for id_ in _folded(layout.bidder_ids[:rows])])
    else:
        seats = np.where(np.arange(rows) < auction.seats, np.arange(rows), -1)
        if rows > auction.seats:
            bidders_first = np.argsort((stored < 0).all(axis=2), axis=1, kind="stable")
            stored = np.take_along_axis(stored, bidders_first[:, :, None], axis=1)
    cells = np.full((len(packed), auction.seats, len(auction.slots)), NOT_ELIGIBLE)
    cells[:, seats[seats >= 0]] = stored[:, seats >= 0]
    fits = np.all(stored[:, seats < 0] < 0, axis=(1, 2))
    return cells.clip(0, 1), cells >= 0, fits


def _folded(names: Sequence[str]) -> list[str]:
    return [name.casefold() for name in names]

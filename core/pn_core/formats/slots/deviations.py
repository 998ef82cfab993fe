"""What a bidder would get by misreporting."""

from collections.abc import Callable, Sequence

import numpy as np

from pn_core.arrays import NO_BID, Bools, Floats
from pn_core.formats.slots.design import ServedDesign
from pn_core.formats.slots.outcome import infer

_CELLS_PER_CALL = 8192
"""Keeps a graph's intermediate tensors in the CPU's cache, and each call short."""
_MOST_CELLS = 2**19
"""Bounds the memory that one bidder's reports take in a large crowd."""


class Deviations:
    """Some bidders, each of which misreports while the others in its auction stay truthful.

    Reports have the shape [bidders, reports, slots], in micros. One under its floor is withdrawn.
    """

    def __init__(self, design: ServedDesign, values: Floats, floors: Floats, chosen: Bools) -> None:
        self.design = design
        self.auctions, self.seats = np.nonzero(chosen)
        self._profiles = values[self.auctions]
        self.values: Floats = values[self.auctions, self.seats][:, None]
        self.floors: Floats = floors[self.auctions][:, None]
        # Bidders beyond the seats are interchangeable, so any seat's range is theirs.
        ranged = self.seats % len(design.low_micros)
        self.low: Floats = design.low_micros[ranged, None, None]
        self.high: Floats = design.high_micros[ranged, None, None]

    def allowed(self, reports: Floats) -> Floats:
        """Reports as they can be sent: whole micros, and only on slots that the bidder takes."""
        reports = np.rint(reports)
        return np.where((self.values >= 0) & (reports >= self.floors), reports, NO_BID)

    def explore(self, reports: Floats) -> Floats:
        """The utility [bidders, reports] of allowed reports, in float32."""
        return self._utilities(
            self.design.explorer, reports.astype(np.float32), self.values - self.floors
        )

    def confirm(self, reports: Floats) -> Floats:
        """The same, on the auction as it is served."""

        def run(bids: Floats, floors: Floats) -> tuple[Floats, Floats]:
            outcome = infer(self.design, bids, floors)
            return outcome.allocation, outcome.payments

        return self._utilities(run, reports, self.values)

    def _utilities(
        self, run: Callable[..., Sequence[Floats]], reports: Floats, worth: Floats
    ) -> Floats:
        """Run one auction for each report: the worth of the shares, less what `run` charges."""
        bidders, count, slots = reports.shape
        at_once = max(1, _MOST_CELLS // self._profiles[0].size)
        if count > at_once:
            parts = (reports[:, start : start + at_once] for start in range(0, count, at_once))
            return np.hstack([self._utilities(run, part, worth) for part in parts])
        worth = (worth * self.design.slot_weights).astype(reports.dtype)
        utilities = np.empty((bidders, count), reports.dtype)
        step = max(1, _CELLS_PER_CALL // (count * self._profiles[0].size))
        for start in range(0, bidders, step):
            rows = slice(start, start + step)
            bids = self._profiles[rows, None].astype(reports.dtype).repeat(count, axis=1)
            own = (np.arange(len(bids)), slice(None), self.seats[rows])
            bids[own] = reports[rows]
            floors = self.floors[rows, 0].astype(reports.dtype).repeat(count, axis=0)
            allocation, charges = run(bids=bids.reshape(len(floors), -1, slots), floors=floors)
            received = np.einsum("brs,bs->br", allocation.reshape(bids.shape)[own], worth[rows, 0])
            utilities[rows] = received - charges.reshape(bids.shape[:3])[own]
        return utilities


class DeviationsInRange(Deviations):
    """As in the literature: a report stays within the trained range, and withdraws no bid."""

    def allowed(self, reports: Floats) -> Floats:
        return super().allowed(np.clip(reports, self.low, np.maximum(self.high, self.values)))

    def explore(self, reports: Floats) -> Floats:
        return super().explore(self.allowed(reports))

"""The search for a bidder's best misreport, shared by the audit and the thorough check.

It needs no gradient graph, so it works on mechanisms that make hard choices too: many candidates
first, then an ascent along finite differences from the best candidate of each kind, and last moves
on one slot at a time, which reach the edge of a cliff where an ascent falls off it.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pn_core.arrays import NO_BID, Bools, Floats
from pn_core.bundle import Bundle
from pn_core.outcome import infer

_CELLS_PER_CALL = 8192
"""Keeps a graph's intermediate tensors in the CPU's cache, and each call short."""


@dataclass(frozen=True)
class Effort:
    """How hard to search, for each bidder."""

    candidates_per_kind: int = 64
    restarts: int = 1
    """How many times each kind of candidate is drawn; the best of each draw is refined."""
    steps: int = 50


class Deviations:
    """Some bidders, each of which misreports while the others in its auction stay truthful.

    Reports have the shape [bidders, reports, slots], in micros. One under its floor is withdrawn.
    """

    def __init__(self, bundle: Bundle, values: Floats, floors: Floats, chosen: Bools) -> None:
        self.bundle = bundle
        self.auctions, self.seats = np.nonzero(chosen)
        self._profiles = values[self.auctions]
        self.values: Floats = values[self.auctions, self.seats][:, None]
        self.floors: Floats = floors[self.auctions][:, None]
        conditions = bundle.manifest.conditions
        self.low: Floats = np.array(conditions.low_micros, float)[self.seats, None, None]
        self.high: Floats = np.array(conditions.high_micros, float)[self.seats, None, None]

    def allowed(self, reports: Floats) -> Floats:
        """Reports as they can be sent: whole micros, and only on slots that the bidder takes."""
        reports = np.rint(reports)
        return np.where((self.values >= 0) & (reports >= self.floors), reports, NO_BID)

    def explore(self, reports: Floats) -> Floats:
        """The utility [bidders, reports] of allowed reports, in float32."""

        def run(bids: Floats, floors: Floats) -> tuple[Floats, Floats]:
            allocation, premiums = self.bundle.explorer(bids, floors)
            # On a shared core, a server's calls need not wait for the end of this time slice.
            os.sched_yield()
            return allocation, premiums

        return self._utilities(run, reports.astype(np.float32), self.values - self.floors)

    def confirm(self, reports: Floats) -> Floats:
        """The same, on the auction as it is served."""

        def run(bids: Floats, floors: Floats) -> tuple[Floats, Floats]:
            outcome = infer(self.bundle, bids, floors)
            return outcome.allocation, outcome.payments

        return self._utilities(run, reports, self.values)

    def _utilities(
        self, run: Callable[[Floats, Floats], tuple[Floats, Floats]], reports: Floats, worth: Floats
    ) -> Floats:
        """Run one auction for each report: the worth of the shares, less what `run` charges."""
        bidders, count, slots = reports.shape
        worth = (worth * self.bundle.slot_weights).astype(reports.dtype)
        utilities = np.empty((bidders, count), reports.dtype)
        step = max(1, _CELLS_PER_CALL // (count * self._profiles[0].size))
        for start in range(0, bidders, step):
            rows = slice(start, start + step)
            bids = self._profiles[rows, None].astype(reports.dtype).repeat(count, axis=1)
            own = (np.arange(len(bids)), slice(None), self.seats[rows])
            bids[own] = reports[rows]
            floors = self.floors[rows, 0].astype(reports.dtype).repeat(count, axis=0)
            allocation, charges = run(bids.reshape(len(floors), -1, slots), floors)
            received = np.einsum("brs,bs->br", allocation.reshape(bids.shape)[own], worth[rows, 0])
            utilities[rows] = received - charges.reshape(bids.shape[:3])[own]
        return utilities

    def best_of(self, reports: Floats) -> Floats:
        """Each bidder's best report, [bidders, 1, slots]."""
        reports = self.allowed(reports)
        return _take(reports, self.explore(reports), 1)[0]


class DeviationsInRange(Deviations):
    """As in the literature: a report stays within the trained range, and withdraws no bid."""

    def allowed(self, reports: Floats) -> Floats:
        return super().allowed(np.clip(reports, self.low, np.maximum(self.high, self.values)))

    def explore(self, reports: Floats) -> Floats:
        return super().explore(self.allowed(reports))


def _take(reports: Floats, utilities: Floats, count: int) -> tuple[Floats, Floats]:
    best = np.argsort(-utilities, axis=1, kind="stable")[:, :count]
    rows = np.arange(len(reports))[:, None]
    return reports[rows, best], utilities[rows, best]


def search(deviations: Deviations, hints: Floats, effort: Effort) -> Floats:
    """The best report found for each bidder, [bidders, 1, slots]. `hints` are tried as well."""
    # Every bidder gets the same random numbers, so a result does not depend on its batch.
    rng = np.random.default_rng(0)
    starts = [deviations.best_of(hints)]
    for _ in range(effort.restarts):
        kinds = _candidates(deviations, effort.candidates_per_kind, rng)
        starts += [deviations.best_of(reports) for reports in kinds]
    spread = deviations.high - deviations.low
    found = _ascend(deviations, np.concatenate(starts, 1), spread, 0.08, effort.steps // 3, rng)
    leaders, _ = _take(*found, 2 * effort.restarts)
    found = _ascend(deviations, leaders, spread, 0.04, effort.steps - effort.steps // 3, rng)
    return _polish(deviations, *_take(*found, 1), spread, effort.steps // 2, rng)


def _candidates(deviations: Deviations, count: int, rng: np.random.Generator) -> Iterator[Floats]:
    floors, low, high = deviations.floors, deviations.low, deviations.high
    values = np.maximum(deviations.values, floors)
    shape = (count, values.shape[2])
    top = np.maximum(high, 1.25 * floors)

    def anywhere() -> Floats:
        # Half of the draws stay in the trained range, which may be far from 0.
        bottom = np.maximum(floors, low * rng.integers(2, size=(count, 1)))
        return np.asarray(bottom + (top - bottom) * rng.random(shape))

    yield anywhere()
    yield floors + (values - floors) * 1.3 * rng.random((count, 1))
    ends = [np.maximum(low, floors), top, 100 * np.maximum(top, values)]
    corners = [np.full_like(floors, NO_BID), floors, values, *ends]
    yield np.choose(rng.integers(len(corners), size=shape), np.broadcast_arrays(*corners))
    one_slot = np.arange(count)[:, None] % shape[1] == np.arange(shape[1])
    withdrawn = np.arange(count)[:, None] < shape[1]
    yield np.where(one_slot, np.where(withdrawn, NO_BID, anywhere()), deviations.values)
    nudges = rng.normal(size=shape) + rng.normal(size=(count, 1))
    yield np.maximum(values + (high - low) * 0.2 * rng.random((count, 1)) * nudges, floors)


def _ascend(
    deviations: Deviations,
    starts: Floats,
    spread: Floats,
    first_step: float,
    steps: int,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Climb from each start with Adam, returning the best report on each path and its utility."""
    bidders, count, slots = starts.shape
    floors = deviations.floors
    sent = starts >= floors
    here = starts
    best, best_utility = starts.copy(), np.full((bidders, count), -np.inf, np.float32)
    momentum, power = np.zeros_like(starts), np.zeros_like(starts)
    for taken, step in enumerate(np.geomspace(first_step, first_step / 20, steps), start=1):
        signs = rng.choice([-1.0, 1.0], slots)
        offsets = np.vstack([np.zeros(slots), np.diag(signs)]) * (step / 4)
        probes = np.maximum(here[:, :, None] + offsets * spread[..., None], floors[:, None])
        probes = np.where(sent[:, :, None], np.rint(probes), NO_BID)
        utilities = deviations.explore(probes.reshape(bidders, -1, slots))
        utilities = utilities.reshape(bidders, count, -1)

        top = utilities.argmax(2)[..., None]
        top_utility = np.take_along_axis(utilities, top, 2)[..., 0]
        better = top_utility > best_utility
        best[better] = np.take_along_axis(probes, top[..., None], 2)[:, :, 0][better]
        best_utility[better] = top_utility[better]

        slope = (utilities[..., 1:] - utilities[..., :1]) * signs / step
        momentum = 0.6 * momentum + 0.4 * slope
        power = 0.9 * power + 0.1 * slope**2
        direction = momentum / (np.sqrt(power / (1 - 0.9**taken)) + 1e-12)
        here = np.maximum(here + step * spread * direction, floors)
    return best, best_utility


def _polish(
    deviations: Deviations,
    best: Floats,
    utility: Floats,
    spread: Floats,
    steps: int,
    rng: np.random.Generator,
) -> Floats:
    """Move each slot's price up and down by itself, and keep what gains, together if that gains."""
    slots = best.shape[2]
    moves = np.vstack([np.eye(slots), -np.eye(slots)])
    for step in np.geomspace(0.3, 0.0005, steps):
        tried = np.maximum(best + moves * spread * step * rng.uniform(0.7, 1.4), deviations.floors)
        tried = deviations.allowed(np.where(best >= 0, tried, NO_BID))
        utilities = deviations.explore(tried)
        up, down = np.split(utilities, 2, axis=1)
        gains = np.hstack([up > np.maximum(down, utility), down > np.maximum(up, utility)])
        together = best + ((tried - best) * gains[..., None]).sum(1, keepdims=True)
        reports = np.concatenate([best, together, tried], 1)
        best, utility = _take(
            reports, np.hstack([utility, deviations.explore(together), utilities]), 1
        )
    return best

"""Regret: the most a bidder could gain by bidding otherwise, taking its bids as its values.

Both checks take `values` [auctions, seats, slots] and `floors` [auctions, slots] in micros. Values
hold a bidder's prices under the floor too, and `NO_BID` on the slots that it will not take.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pn_core.arrays import Bools, Floats
from pn_core.formats.slots.design import ServedDesign
from pn_core.formats.slots.deviations import Deviations, DeviationsInRange
from pn_core.formats.slots.guesses import likely_misreports
from pn_core.formats.slots.outcome import Outcome
from pn_core.formats.slots.search import Effort, search

_ROUNDING = 1e-8
"""A gain below this share of the trained range is float rounding."""
_AUDIT_EFFORT = Effort()
_PROOFS_CHECKED = 8
"""In each auction. Searching everybody would cost the square of the seats."""
MOST_SEARCHED = 16
"""Of the bidders without a proof in an auction of the open design, for the same reason."""


@dataclass(frozen=True, slots=True)
class Regret:
    gains: Floats
    """[auctions, seats] in micros: a lower bound, unless proven."""
    bids: Floats
    """[auctions, seats, slots]: the bids that attain each gain, `NO_BID` where withdrawn."""
    proven: Bools
    """[auctions, seats]: the gain is 0, and no bid can do better."""


def fast_regret(design: ServedDesign, values: Floats, floors: Floats, outcome: Outcome) -> Regret:
    """Try a few likely misreports for each bidder whose regret is not proven to be 0."""
    proven = _provably_truthful(design, values, outcome)
    if proven.all():
        return Regret(np.zeros(proven.shape), values, proven)

    def guess(deviations: Deviations) -> Floats:
        return deviations.allowed(likely_misreports(deviations, values, floors))

    chosen = _unproven(design, values, outcome, proven)
    return _measure(design, values, floors, outcome, chosen, proven, guess)


def thorough_regret(
    design: ServedDesign,
    values: Floats,
    floors: Floats,
    outcome: Outcome,
    effort: Effort = _AUDIT_EFFORT,
) -> Regret:
    """Search for each bidder's best misreport.

    Of the bidders with a proof, the highest are searched too, and a gain overrides the proof.
    """

    def explore(deviations: Deviations) -> Floats:
        return search(deviations, likely_misreports(deviations, values, floors), effort)

    proven = _provably_truthful(design, values, outcome)
    spot_checked = _highest(values, outcome, np.asarray(outcome.eligible.any(2)), _PROOFS_CHECKED)
    chosen = spot_checked | _unproven(design, values, outcome, proven)
    return _measure(design, values, floors, outcome, chosen, proven, explore)


def regret_in_range(
    design: ServedDesign, values: Floats, floors: Floats, outcome: Outcome, found: Regret
) -> Floats:
    """The gains [auctions, seats] left if bids must stay in the trained range, none withdrawn.

    `found` is the thorough check's result. Only bids that lose by that limit are searched again.
    """

    def nearest(deviations: Deviations) -> Floats:
        return deviations.allowed(found.bids[deviations.auctions, deviations.seats, None])

    def explore(deviations: Deviations) -> Floats:
        hints = np.concatenate(
            [nearest(deviations), likely_misreports(deviations, values, floors)], 1
        )
        return deviations.allowed(search(deviations, hints, _AUDIT_EFFORT))

    measure = partial(_measure, design, values, floors, outcome, kind=DeviationsInRange)
    kept = measure(found.gains > 0, found.proven, nearest).gains
    return np.maximum(kept, measure(kept < 0.95 * found.gains, found.proven, explore).gains)


def under_floor(values: Floats, outcome: Outcome) -> Bools:
    """[auctions, seats]: bidders that would take some slot, but for less than its floor."""
    return np.asarray(((values >= 0) & ~outcome.eligible).any(2))


def _provably_truthful(design: ServedDesign, values: Floats, outcome: Outcome) -> Bools:
    # With no value at a floor, every price exceeds the value.
    proven = np.asarray(~outcome.eligible.any(2))
    if design.strategyproof:
        proven |= ~under_floor(values, outcome)
    return proven


def _unproven(design: ServedDesign, values: Floats, outcome: Outcome, proven: Bools) -> Bools:
    return _highest(values, outcome, ~proven, MOST_SEARCHED) if design.is_open else ~proven


def _highest(values: Floats, outcome: Outcome, among: Bools, count: int) -> Bools:
    """[auctions, seats]: up to `count` of these bidders, by the sum of their valid bids."""
    totals = np.where(among, (values * outcome.eligible).sum(2), -1)
    return among & ((-totals).argsort(1, kind="stable").argsort(1) < count)


def _measure(
    design: ServedDesign,
    values: Floats,
    floors: Floats,
    outcome: Outcome,
    chosen: Bools,
    proven: Bools,
    find: Callable[[Deviations], Floats],
    kind: type[Deviations] = Deviations,
) -> Regret:
    """Confirm, on the auction as served, the reports that `find` gives for each chosen bidder."""
    gains, bids = np.zeros(chosen.shape), values.copy()
    if chosen.any():
        deviations = kind(design, values, floors, chosen)
        reports = find(deviations)
        utilities = deviations.confirm(reports)
        truthful = (outcome.allocation * values) @ design.slot_weights - outcome.payments
        best = (np.arange(len(reports)), utilities.argmax(1))
        gain = utilities[best] - truthful[chosen]
        real = gain > _ROUNDING * design.high_micros.max() + 1e-15 * utilities[best]
        gains[chosen] = gain * real
        bids[chosen] = np.where(real[:, None], reports[best], values[chosen])
    return Regret(gains, bids, proven & (gains == 0))

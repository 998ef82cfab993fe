"""Regret: the most a bidder could gain by bidding otherwise, taking its bids as its values.

Both checks take `values` [auctions, seats, slots] and `floors` [auctions, slots] in micros. Values
hold a bidder's prices under the floor too, and `NO_BID` on the slots that it will not take.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from pn_core.arrays import Bools, Floats
from pn_core.bundles.bundle import Bundle
from pn_core.formats.slots.deviations import Deviations, DeviationsInRange
from pn_core.formats.slots.outcome import Outcome
from pn_core.formats.slots.search import Effort, search

_ROUNDING = 1e-8
"""A gain below this share of the trained range is float rounding."""
_AUDIT_EFFORT = Effort()
_PROOFS_CHECKED = 8
"""In each auction. Searching everybody would cost the square of the seats."""


@dataclass(frozen=True, slots=True)
class Regret:
    gains: Floats
    """[auctions, seats] in micros: a lower bound, unless proven."""
    bids: Floats
    """[auctions, seats, slots]: the bids that attain each gain, `NO_BID` where withdrawn."""
    proven: Bools
    """[auctions, seats]: the gain is 0, and no bid can do better."""


def fast_regret(bundle: Bundle, values: Floats, floors: Floats, outcome: Outcome) -> Regret:
    """Try a few likely misreports for each bidder whose regret is not proven to be 0."""
    proven = _provably_truthful(bundle, values, outcome)
    if proven.all():
        return Regret(np.zeros(proven.shape), values, proven)

    def guess(deviations: Deviations) -> Floats:
        return deviations.allowed(_guesses(deviations, values, floors))

    return _measure(bundle, values, floors, outcome, ~proven, proven, guess)


def thorough_regret(
    bundle: Bundle, values: Floats, floors: Floats, outcome: Outcome, effort: Effort = _AUDIT_EFFORT
) -> Regret:
    """Search for each bidder's best misreport.

    Of the bidders with a proof, the highest are searched too, and a gain overrides the proof.
    """

    def explore(deviations: Deviations) -> Floats:
        return search(deviations, _guesses(deviations, values, floors), effort)

    proven = _provably_truthful(bundle, values, outcome)
    ranks = (-(values * outcome.eligible).sum(2)).argsort(1, kind="stable").argsort(1)
    chosen = outcome.eligible.any(2) & (~proven | (ranks < _PROOFS_CHECKED))
    return _measure(bundle, values, floors, outcome, chosen, proven, explore)


def regret_in_range(
    bundle: Bundle, values: Floats, floors: Floats, outcome: Outcome, found: Regret
) -> Floats:
    """The gains [auctions, seats] left if bids must stay in the trained range, none withdrawn.

    `found` is the thorough check's result. Only bids that lose by that limit are searched again.
    """

    def nearest(deviations: Deviations) -> Floats:
        return deviations.allowed(found.bids[deviations.auctions, deviations.seats, None])

    def explore(deviations: Deviations) -> Floats:
        hints = np.concatenate([nearest(deviations), _guesses(deviations, values, floors)], 1)
        return deviations.allowed(search(deviations, hints, _AUDIT_EFFORT))

    measure = partial(_measure, bundle, values, floors, outcome, kind=DeviationsInRange)
    kept = measure(found.gains > 0, found.proven, nearest).gains
    return np.maximum(kept, measure(kept < 0.95 * found.gains, found.proven, explore).gains)


def under_floor(values: Floats, outcome: Outcome) -> Bools:
    """[auctions, seats]: bidders that would take some slot, but for less than its floor."""
    return np.asarray(((values >= 0) & ~outcome.eligible).any(2))


def _provably_truthful(bundle: Bundle, values: Floats, outcome: Outcome) -> Bools:
    # With no value at a floor, every price exceeds the value.
    proven = np.asarray(~outcome.eligible.any(2))
    if bundle.manifest.strategyproof:
        proven |= ~under_floor(values, outcome)
    return proven


def _guesses(deviations: Deviations, values: Floats, floors: Floats) -> Floats:
    """Likely misreports: the bundle's adversary's, or without one, ways to enter over a floor."""
    bundle = deviations.bundle
    if bundle.adversary is not None:
        (guesses,) = bundle.adversary(values.astype(np.float32), floors.astype(np.float32))
        return guesses[deviations.auctions, deviations.seats].astype(np.float64)
    # Bid the floor where the value is under it, and take the loss off the other bids.
    surplus = (deviations.values - deviations.floors) * (deviations.values >= 0)
    above = np.maximum(surplus, 0)
    loss = (above - surplus) @ bundle.slot_weights / np.maximum(above @ bundle.slot_weights, 1)
    kept = np.maximum(1 - loss[..., None] * np.array([[0.0], [1.0]]), 0)
    return np.asarray(deviations.floors + above * kept)


def _measure(
    bundle: Bundle,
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
        deviations = kind(bundle, values, floors, chosen)
        reports = find(deviations)
        utilities = deviations.confirm(reports)
        truthful = (outcome.allocation * values) @ bundle.slot_weights - outcome.payments
        best = (np.arange(len(reports)), utilities.argmax(1))
        gain = utilities[best] - truthful[chosen]
        real = (
            gain > _ROUNDING * max(bundle.manifest.conditions.high_micros) + 1e-15 * utilities[best]
        )
        gains[chosen] = gain * real
        bids[chosen] = np.where(real[:, None], reports[best], values[chosen])
    return Regret(gains, bids, proven & (gains == 0))

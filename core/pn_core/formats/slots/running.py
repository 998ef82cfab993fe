"""Running seated auctions on a design: infer, draw, price and diagnose."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import cast

import numpy as np

from pn_core.arrays import LARGEST_BID, NO_BID, Floats
from pn_core.formats.slots.design import ServedDesign
from pn_core.formats.slots.draw import draw_additive, draw_unit
from pn_core.formats.slots.losers import loss_reasons
from pn_core.formats.slots.outcome import Outcome, infer
from pn_core.formats.slots.regret import fast_regret, thorough_regret
from pn_core.formats.slots.seating import Seating
from pn_core.formats.slots.settings import SlotsAuction
from pn_core.records import Award, BidderResult, LossReason, RegretCheck, Result

_DECIMALS = 3
"""Of a micro, in reported means, so that the last bits cannot tell a batch from a lone auction."""
_SEARCHES = {RegretCheck.FAST: fast_regret, RegretCheck.THOROUGH: thorough_regret}

_Finding = tuple[Sequence[float | None], list[bool], list[list[int]]]
"""One auction's regret, for each seat: the gain, whether it is proven, and the better bid."""


def run_seated(
    design: ServedDesign, auction: SlotsAuction, version: str, seatings: list[Seating]
) -> list[Result | None]:
    """Run auctions that have the same number of rows. None stands for impossible shares."""
    slots, unit = auction.slots, auction.demand == "unit"
    values = _joined([seating.values for seating in seatings])
    values = values.reshape(len(seatings), -1, len(slots))
    floors = _joined([seating.floors for seating in seatings]).reshape(-1, len(slots))
    # A rejected price must not reach the mechanism, where it could still move the last bits.
    outcome = infer(design, np.where(values >= floors[:, None], values, NO_BID), floors)
    if not _can_be_billed(outcome, unit):
        if len(seatings) == 1:
            return [None]
        return [run_seated(design, auction, version, [seating])[0] for seating in seatings]

    draw = draw_unit if unit else draw_additive
    drawn = draw(outcome.allocation, [seating.request.seed for seating in seatings])
    scores = design.score(outcome.allocation, outcome.eligible)
    no_shares = dict.fromkeys(slots, 0.0)
    results: list[Result | None] = []
    for seating, shares, payments, fractions, winners, reasons, finding, score in zip(
        seatings,
        outcome.allocation.tolist(),
        outcome.payments.round(_DECIMALS).tolist(),
        outcome.fractions.tolist(),
        drawn.tolist(),
        loss_reasons(design, slots, seatings, outcome, drawn),
        _findings(design, seatings, values, floors, outcome),
        [None] * len(seatings) if scores is None else scores.tolist(),
        strict=True,
    ):
        awards = _awards(seating, slots, winners, fractions)
        bidders = _bidders(seating, slots, no_shares, shares, payments, reasons, finding)
        rejected, warnings = seating.rejected_bids, seating.warnings
        results.append(
            Result(version, auction.currency, bidders, awards, rejected, warnings, score)
        )
    return results


def _joined(rows: Iterable[Sequence[float]]) -> Floats:
    return np.fromiter(chain.from_iterable(rows), np.float64)


def _can_be_billed(outcome: Outcome, unit: bool) -> bool:
    """ONNX Runtime passes NaN on without an error. NaN fails each of these comparisons."""
    shares = outcome.allocation
    return bool(
        shares.min() >= 0
        and shares.sum(axis=1).max() <= 1
        and (not unit or shares.sum(axis=2).max() <= 1)
        and outcome.fractions.max() <= 1
    )


def _findings(
    design: ServedDesign, seatings: list[Seating], values: Floats, floors: Floats, outcome: Outcome
) -> list[_Finding | None]:
    checks = [seating.request.regret_check for seating in seatings]
    findings: list[_Finding | None] = [None] * len(seatings)
    for check in _SEARCHES.keys() & checks:
        rows = [row for row, asked in enumerate(checks) if asked is check]
        pick = rows if len(rows) < len(seatings) else slice(None)
        picked = Outcome(
            outcome.allocation[pick],
            outcome.eligible[pick],
            outcome.fractions[pick],
            outcome.payments[pick],
        )
        regret = _SEARCHES[check](design, values[pick], floors[pick], picked)
        gains = regret.gains.round(_DECIMALS)
        # Where nobody gains, as under a truthful mechanism, no better bid is read.
        bids: list[list[list[int]]] = [[]] * len(rows)
        if gains.any():
            bids = np.minimum(regret.bids, LARGEST_BID).astype(np.int64).tolist()
        found = zip(gains.tolist(), regret.proven.tolist(), bids, strict=True)
        for row, finding in zip(rows, found, strict=True):
            findings[row] = finding
    return findings


def _bidders(
    seating: Seating,
    slots: tuple[str, ...],
    no_shares: dict[str, float],
    shares: list[list[float]],
    payments: list[float],
    reasons: list[LossReason | None],
    finding: _Finding | None,
) -> list[BidderResult]:
    """One for each bid, in the request's order."""
    results: list[BidderResult | None] = [None] * len(seating.request.bids)
    gains, proven, better_bids = finding or ([None] * len(shares), [False] * len(shares), [])
    for seat, entrant in seating.seated.items():
        own, gain, better = shares[seat], gains[seat], None
        # Most bidders get nothing, and a copy costs a quarter. A keyword would double zip's cost.
        allocation = dict(zip(slots, own)) if any(own) else no_shares.copy()  # noqa: B905
        if gain:
            prices = zip(slots, better_bids[seat], strict=True)
            better = {slot: price for slot, price in prices if price >= 0}
        results[entrant.place] = BidderResult(
            entrant.bid.bidder_id,
            allocation,
            payments[seat],
            gain,
            proven[seat],
            better,
            reasons[seat],
        )
    if len(seating.seated) < len(results):
        # Without a valid bid or a seat, no bid gains: no award is under its floor.
        regret, checked = (0.0, True) if finding else (None, False)
        for place, bid in enumerate(seating.request.bids):
            results[place] = results[place] or BidderResult(
                bid.bidder_id, no_shares.copy(), 0.0, regret, checked, None, LossReason.REJECTED
            )
    return cast("list[BidderResult]", results)


def _awards(
    seating: Seating, slots: tuple[str, ...], winners: list[int], fractions: list[float]
) -> list[Award]:
    awards = []
    seated, delivered = seating.seated, seating.request.deliver_slot
    for slot, floor, seat in zip(slots, seating.floors, winners):  # noqa: B905
        if seat in seated and (not delivered or slot == delivered):
            bid = seated[seat].bid
            room = bid.price_micros[slot] - floor
            premium = round(fractions[seat] * room)
            awards.append(Award(slot, bid.bidder_id, floor + (premium if premium < room else room)))
    return awards

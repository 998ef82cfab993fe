"""Running auctions on a bundle: check, seat, infer, draw, price and diagnose."""

from collections.abc import Sequence

import numpy as np

from pn_common.errors import BrokenBundleError, InvalidInputError, PreferenceNetError
from pn_common.money import MAX_MICROS
from pn_core.arrays import NO_BID, Floats
from pn_core.bundles.bundle import Bundle
from pn_core.formats.slots.draw import draw_additive, draw_unit
from pn_core.formats.slots.outcome import Outcome, infer
from pn_core.formats.slots.regret import fast_regret, thorough_regret
from pn_core.formats.slots.seating import Seater, Table
from pn_core.records import Award, BidderResult, RegretCheck, Request, Result

_DECIMALS = 3
"""Of a micro, in reported means, so that the last bits cannot tell a batch from a lone auction."""
_TOP_BID = np.nextafter(float(MAX_MICROS), 0)
"""The largest float that is an int64."""
_SEARCHES = {RegretCheck.FAST: fast_regret, RegretCheck.THOROUGH: thorough_regret}

_Finding = tuple[list[float], list[bool], list[list[int]]]
"""One auction's regret, for each seat: the gain, whether it is proven, and the better bid."""


def run_auction(bundle: Bundle, request: Request) -> Result:
    """Run one auction. Raises InvalidInputError for a request that is ambiguous as a whole."""
    (answer,) = run_auctions(bundle, [request])
    if isinstance(answer, PreferenceNetError):
        raise answer
    return answer


def run_auctions(bundle: Bundle, requests: Sequence[Request]) -> list[Result | PreferenceNetError]:
    """Run auctions together. Each gets the result, or the error, that it would get alone."""
    seater = Seater(bundle)
    tables, refusals = [], []
    for position, request in enumerate(requests):
        try:
            tables.append(seater.seat(request))
        except InvalidInputError as error:
            refusals.append((position, error.with_traceback(None)))
    answers = _run(bundle, tables) if tables else []
    for position, refusal in refusals:
        answers.insert(position, refusal)
    return answers


def _run(bundle: Bundle, tables: list[Table]) -> list[Result | PreferenceNetError]:
    auction = bundle.auction
    slots, unit = auction.slots, auction.demand == "unit"
    values = np.array([table.values for table in tables], np.float64)
    values = values.reshape(len(tables), auction.seats, len(slots))
    floors = np.array([table.floors for table in tables], np.float64)
    # A rejected price must not reach the mechanism, where it could still move the last bits.
    outcome = infer(bundle, np.where(values >= floors[:, None], values, NO_BID), floors)
    if not _can_be_billed(outcome, unit):
        if len(tables) > 1:
            return [answer for table in tables for answer in _run(bundle, [table])]
        return [BrokenBundleError(f"{bundle.name} {bundle.version} gave impossible shares")]

    draw = draw_unit if unit else draw_additive
    scores = bundle.score(outcome.allocation, outcome.eligible)
    no_shares = dict.fromkeys(slots, 0.0)
    return [
        Result(
            bundle.version,
            auction.currency,
            _bidders(table, slots, no_shares, shares, payments, finding),
            _awards(table, slots, winners, fractions),
            table.rejected_bids,
            table.warnings,
            score,
        )
        for table, shares, payments, fractions, winners, finding, score in zip(
            tables,
            outcome.allocation.tolist(),
            outcome.payments.round(_DECIMALS).tolist(),
            outcome.fractions.tolist(),
            draw(outcome.allocation, [table.request.seed for table in tables]),
            _findings(bundle, tables, values, floors, outcome),
            [None] * len(tables) if scores is None else scores.tolist(),
            strict=True,
        )
    ]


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
    bundle: Bundle, tables: list[Table], values: Floats, floors: Floats, outcome: Outcome
) -> list[_Finding | None]:
    checks = [table.request.regret_check for table in tables]
    findings: list[_Finding | None] = [None] * len(tables)
    for check in _SEARCHES.keys() & checks:
        rows = [row for row, asked in enumerate(checks) if asked is check]
        pick = rows if len(rows) < len(tables) else slice(None)
        picked = Outcome(
            outcome.allocation[pick],
            outcome.eligible[pick],
            outcome.fractions[pick],
            outcome.payments[pick],
        )
        regret = _SEARCHES[check](bundle, values[pick], floors[pick], picked)
        gains = regret.gains.round(_DECIMALS)
        # Where nobody gains, as under a truthful mechanism, no better bid is read.
        bids: list[list[list[int]]] = [[]] * len(rows)
        if gains.any():
            bids = np.minimum(regret.bids, _TOP_BID).astype(np.int64).tolist()
        found = zip(gains.tolist(), regret.proven.tolist(), bids, strict=True)
        for row, finding in zip(rows, found, strict=True):
            findings[row] = finding
    return findings


def _bidders(
    table: Table,
    slots: tuple[str, ...],
    no_shares: dict[str, float],
    shares: list[list[float]],
    payments: list[float],
    finding: _Finding | None,
) -> list[BidderResult]:
    results = {}
    for seat, bid in table.seated.items():
        own = shares[seat]
        # Most bidders get nothing, and a copy costs a quarter. A keyword would double zip's cost.
        allocation = dict(zip(slots, own)) if any(own) else no_shares.copy()  # noqa: B905
        result = results[bid.bidder_id] = BidderResult(bid.bidder_id, allocation, payments[seat])
        if finding:
            gains, proven, better_bids = finding
            result.regret_micros, result.regret_proven = gains[seat], proven[seat]
            if gains[seat] > 0:
                result.better_bid_micros = better = {}
                for slot, price in zip(slots, better_bids[seat]):  # noqa: B905
                    if price >= 0:
                        better[slot] = price
    # Without a seat no bid gains: the seat draw ignores prices, and no award is under its floor.
    regret, checked = (0.0, True) if finding else (None, False)
    return [
        results.get(bid.bidder_id)
        or BidderResult(bid.bidder_id, no_shares.copy(), 0.0, regret, checked)
        for bid in table.request.bids
    ]


def _awards(
    table: Table, slots: tuple[str, ...], winners: list[int], fractions: list[float]
) -> list[Award]:
    awards = []
    seated, delivered = table.seated, table.request.deliver_slot
    for slot, floor, seat in zip(slots, table.floors, winners):  # noqa: B905
        if seat in seated and (not delivered or slot == delivered):
            bid = seated[seat]
            room = bid.price_micros[slot] - floor
            premium = round(fractions[seat] * room)
            awards.append(Award(slot, bid.bidder_id, floor + (premium if premium < room else room)))
    return awards

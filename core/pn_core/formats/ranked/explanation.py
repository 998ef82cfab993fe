"""A ranked auction and its prices, in plain words."""

from collections.abc import Iterator

from pn_common.money import in_units
from pn_core.records import Award, LossReason, PriceCause, Request, Result

_LOSSES = {
    LossReason.REJECTED: "was rejected",
    LossReason.OUTBID: "was outbid",
    LossReason.UNDER_RESERVE: "was under its reserve",
    LossReason.UNDER_FLOOR: "was under the floor",
    LossReason.ZERO_QUALITY: "has a quality of 0",
    LossReason.DELIVERY_GOAL: "lost to the adjustments for delivery goals",
}


def explain(request: Request, result: Result) -> Iterator[str]:
    """For a result that was run with `explain`."""
    facts = [f"floor {in_units(request.bid_floor_micros)}"]
    facts += [f"{key!r} is {value!r}" for key, value in sorted(request.context.items())]
    yield "; ".join([*facts, f"segment {request.segment!r}"] if request.segment else facts)
    given, offers, losers = request.candidates, {}, []
    for place, entry in enumerate(result.bidders):
        assert given is not None
        quality = given.qualities[place] if given.qualities else 1.0
        ad = f" (ad {entry.ad_id!r})" if entry.ad_id else ""
        offer = (
            f"{entry.bidder_id!r}{ad} bid {in_units(given.bid_micros[place])} at quality {quality}"
        )
        if request.adjustments_micros and (adjustment := request.adjustments_micros[place]):
            offer += f", with {in_units(adjustment)} added to its score for delivery goals"
        if entry.loss_reason is None:
            offers[entry.bidder_id] = offer
            continue
        least = entry.least_winning_bid_micros
        remedy = "" if least is None else f"; {in_units(least)} would have won a position"
        losers.append(f"{offer}, and {_LOSSES[entry.loss_reason]}{remedy}")
    for award in result.awards:
        price = in_units(award.price_micros)
        yield f"{offers[award.bidder_id]}, and won {award.slot_id!r} at {price} for each event:"
        yield from _parts(award)
    if not result.awards:
        yield "nothing was awarded"
    yield from losers
    for rejected in result.rejected_bids:
        yield f"rejected {rejected.bidder_id!r}: {rejected.reason}"


def _parts(award: Award) -> Iterator[str]:
    for part in award.parts:
        rival = part.cause is PriceCause.RIVAL
        setter = f"its rival {part.rival_id!r}" if rival else f"the {part.cause}"
        yield (
            f"  {in_units(part.amount_micros)} = {part.share:.1%} of "
            f"{in_units(part.threshold_micros)}, the least bid that holds {part.position!r}, "
            f"set by {setter}"
        )

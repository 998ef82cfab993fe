"""A slots auction and its prices, in plain words."""

from collections.abc import Iterator

from pn_common.money import in_units
from pn_core.records import Prices, Request, Result


def explain(request: Request, result: Result) -> Iterator[str]:
    yield f"floors: {_prices(request.floor_micros)}"
    for bid in request.bids:
        yield f"{bid.bidder_id!r} bid: {_prices(bid.price_micros)}"
    for rejected in result.rejected_bids:
        yield f"dropped {rejected.bidder_id!r} on {rejected.slot_id!r}: {rejected.reason}"
    for bidder in result.bidders:
        shares = ", ".join(f"{slot!r} {share:.2%}" for slot, share in bidder.allocation.items())
        payment = in_units(bidder.expected_payment_micros)
        lost = f"; no award: {bidder.loss_reason}" if bidder.loss_reason else ""
        yield f"{bidder.bidder_id!r} had shares {shares}; expected payment {payment}{lost}"
    bids = {bid.bidder_id: bid.price_micros for bid in request.bids}
    for award in result.awards:
        floor = request.floor_micros.get(award.slot_id, 0)
        offered = bids.get(award.bidder_id, {}).get(award.slot_id, 0)
        fraction = (award.price_micros - floor) / max(offered - floor, 1)
        yield (
            f"{award.bidder_id!r} won {award.slot_id!r} at {in_units(award.price_micros)}: the "
            f"floor, plus {fraction:.2%} of the way to its bid of {in_units(offered)}"
        )
    if not result.awards:
        yield "nothing was awarded"


def _prices(prices: Prices) -> str:
    return (
        ", ".join(f"{slot!r} {in_units(price)}" for slot, price in sorted(prices.items())) or "none"
    )

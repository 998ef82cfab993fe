"""An auction's result as lines of text, for either format."""

from collections.abc import Iterator

from pn_client.commands.terminal import enum_words, money, printable, styled, table
from pn_client.picture import percent
from preferencenet.v1 import auction_pb2 as pb

_LOSS_REASONS = {
    pb.LOSS_REASON_REJECTED: "its bid was rejected",
    pb.LOSS_REASON_UNDER_RESERVE: "its bid is under the reserve",
    pb.LOSS_REASON_UNDER_FLOOR: "its bid is under the floor",
    pb.LOSS_REASON_MISSING_PRICE: "slots are sold together, and it has no price on one of them",
    pb.LOSS_REASON_NOT_DRAWN: "it had a share, but was not drawn",
    pb.LOSS_REASON_ZERO_QUALITY: "its quality is 0",
    pb.LOSS_REASON_DELIVERY_GOAL: "a delivery goal favoured another ad",
}


def result_lines(
    result: pb.RunAuctionResponse, mechanism: pb.Mechanism, deliver_slot: str
) -> Iterator[str]:
    request = f"request {result.request_id}, " if result.request_id else ""
    title = f"{mechanism.name} {result.mechanism_version} ({request}seed {result.seed})"
    yield from (styled(title, bold=True), "")
    if mechanism.format == pb.FORMAT_RANKED:
        yield from _ranked(result)
    else:
        yield from _slots(result, mechanism, deliver_slot)
    for bid in result.rejected_bids:
        slot = f" on {bid.slot_id}" if bid.slot_id else ""
        reason = enum_words(pb.RejectionReason, bid.reason)
        yield styled(f"Rejected: {_name(bid)}{slot}: {reason}", "red")
    for warning in result.warnings:
        bidder = f"{warning.bidder_id}: " if warning.bidder_id else ""
        yield styled(f"Warning: {bidder}{warning.message}", "yellow")


def _slots(
    result: pb.RunAuctionResponse, mechanism: pb.Mechanism, deliver_slot: str
) -> Iterator[str]:
    slots = mechanism.slots[:]
    sales = {award.slot_id: (award.bidder_id, money(award.price_micros)) for award in result.awards}
    yield from table(
        ["Slot", "Awarded to", f"Price ({result.currency})"],
        *(
            [slot, *sales.get(slot, ("(unsold)", ""))]
            for slot in ([deliver_slot] if deliver_slot else slots)
        ),
        words=2,
    )
    if result.bidders:
        rows = (
            [
                bidder.bidder_id,
                *(percent(bidder.allocation.get(slot, 0)) for slot in slots),
                money(bidder.expected_payment_micros),
                _regret(bidder),
            ]
            for bidder in result.bidders
        )
        yield from table(["Bidder", *slots, "Expected payment", "Regret"], *rows, words=1)
    for bidder in result.bidders:
        if bidder.loss_reason:
            yield printable(f"Lost: {bidder.bidder_id}: {_loss_reason(bidder)}")
    if result.HasField("preference_score"):
        met = "met" if result.preference_met else "not met"
        yield f"Preference: {met} (score {result.preference_score:.2f})"


def _ranked(result: pb.RunAuctionResponse) -> Iterator[str]:
    winners = {bidder.bidder_id: bidder for bidder in result.bidders if not bidder.loss_reason}
    rows = [
        [award.slot_id, _name(award), money(award.price_micros), _regret(winners[award.bidder_id])]
        for award in result.awards
    ]
    if rows:
        header = ["Position", "Awarded to", f"Price ({result.currency})", "Regret"]
        yield from table(header, *rows, words=2)
    else:
        yield from ("No position was sold.", "")
    for award in result.awards:
        if award.parts:
            yield from _price_parts(award)
    if losers := [bidder for bidder in result.bidders if bidder.loss_reason]:
        lost = ([_name(loser), _loss_reason(loser), _least_winning_bid(loser)] for loser in losers)
        yield from table(["Lost", "Why", "Least winning bid"], *lost, words=2)
    if result.HasField("preference_met"):
        state = "on track" if result.preference_met else "off track"
        scored = result.HasField("preference_score")
        score = f" (lowest score {result.preference_score:.2f})" if scored else ""
        yield f"Delivery goals of the winners: {state}{score}"


def _price_parts(award: pb.Award) -> Iterator[str]:
    yield printable(f"{_name(award)} pays {money(award.price_micros)}, the sum of these parts:")
    rows = (
        [
            part.position,
            f"rival {part.rival_id}"
            if part.rival_id
            else f"the {enum_words(pb.PriceCause, part.cause)}",
            money(part.threshold_micros),
            f"{part.share:.1%}",
            money(part.amount_micros),
        ]
        for part in award.parts
    )
    header = ["To reach", "It had to beat", "Bid needed", "Share of attention", "Part"]
    yield from (f"  {line}" for line in table(header, *rows, words=2)[:-1])
    if adjustment := round(award.adjustment_micros):
        change = "raised" if adjustment > 0 else "lowered"
        yield f"  Delivery goals {change} its ranking score by {money(abs(adjustment))}."
    yield ""


def _name(entry: pb.Award | pb.BidderResult | pb.RejectedBid) -> str:
    return f"{entry.bidder_id} (ad {entry.ad_id})" if entry.ad_id else entry.bidder_id


def _loss_reason(bidder: pb.BidderResult) -> str:
    return _LOSS_REASONS.get(bidder.loss_reason) or enum_words(pb.LossReason, bidder.loss_reason)


def _least_winning_bid(bidder: pb.BidderResult) -> str:
    known = bidder.HasField("least_winning_bid_micros")
    return money(bidder.least_winning_bid_micros) if known else "none"


def _regret(bidder: pb.BidderResult) -> str:
    if not bidder.HasField("regret_micros"):
        return "not checked"
    proven = bidder.regret_kind == pb.REGRET_KIND_PROVEN
    return f"{money(bidder.regret_micros)} ({'proven' if proven else 'lower bound'})"

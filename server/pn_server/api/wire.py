"""Between protobuf messages and core's records.

This is a third of an auction's cost. Setting fields one by one beats keyword constructors, and
slicing a repeated field beats iterating over it.
"""

import os

from pn_common.errors import InvalidInputError, PreferenceNetError
from pn_core.records import (
    MAX_ATTRIBUTES,
    MAX_AUCTION_PRICES,
    MAX_BIDDERS,
    MAX_ID_LENGTH,
    MAX_LISTED,
    MAX_PRICES,
    AuctionWarning,
    Award,
    Bid,
    LossReason,
    PriceCause,
    RegretCheck,
    RejectedBid,
    RejectionReason,
    Request,
    Result,
    WarningCode,
)
from pn_server.api.candidates import read_candidates
from pn_server.errors import status_of
from preferencenet.v1 import auction_pb2 as pb

_CHECKS = {pb.RegretCheck.Value(f"REGRET_CHECK_{check.name}"): check for check in RegretCheck}
_CHECKS[pb.REGRET_CHECK_UNSPECIFIED] = RegretCheck.FAST
_REASONS = {
    reason: pb.RejectionReason.Value(f"REJECTION_REASON_{reason.name}")
    for reason in RejectionReason
}
_WARNINGS = {code: pb.WarningCode.Value(f"WARNING_CODE_{code.name}") for code in WarningCode}
_LOSSES = {reason: pb.LossReason.Value(f"LOSS_REASON_{reason.name}") for reason in LossReason}
_CAUSES = {cause: pb.PriceCause.Value(f"PRICE_CAUSE_{cause.name}") for cause in PriceCause}
_REGRET_KINDS = (pb.REGRET_KIND_LOWER_BOUND, pb.REGRET_KIND_PROVEN)


def read_request(message: pb.RunAuctionRequest) -> Request:
    """The request, with a fresh seed if it has none."""
    check = _CHECKS.get(message.regret_check)
    if check is None:
        raise InvalidInputError(f"regret_check {message.regret_check} is not a RegretCheck value")
    bids, sent = [], message.bids
    if (size := len(sent) + (ranked := len(message.candidates))) > MAX_BIDDERS:
        raise InvalidInputError(f"{size} bids in one auction; the limit is {MAX_BIDDERS}")
    priced = 0
    for bid in sent[:]:
        prices, by_slot = bid.price_micros, {}
        priced += (count := len(prices))
        if count > MAX_PRICES or priced > MAX_AUCTION_PRICES:
            raise InvalidInputError(
                f"the bid of {bid.bidder_id[:80]!r} is over the limit of {MAX_PRICES} prices in a "
                f"bid or {MAX_AUCTION_PRICES:,} in an auction"
            )
        for slot in prices:
            by_slot[slot] = prices[slot]
        bids.append(Bid(bid.bidder_id, by_slot))
    floors = message.floor_micros
    if len(floors) > MAX_PRICES:
        raise InvalidInputError(f"floor_micros is over the limit of {MAX_PRICES} slots")
    request = Request(
        message.mechanism,
        bids,
        message.seed if message.HasField("seed") else int.from_bytes(os.urandom(8)),
        {slot: floors[slot] for slot in floors} if floors else {},
        message.currency,
        check,
        message.deliver_slot,
        message.request_id,
        message.dry_run,
        read_candidates(message) if ranked else None,
        message.bid_floor_micros,
        message.positions,
    )
    if not bids:
        context = message.context
        if len(context) > MAX_ATTRIBUTES:
            raise InvalidInputError(f"context is over the limit of {MAX_ATTRIBUTES} keys")
        request.context = {key: context[key] for key in context}
        request.segment, request.explain = message.segment, message.explain
    return request


def write_result(response: pb.RunAuctionResponse, request: Request, result: Result) -> None:
    response.request_id = request.request_id
    response.auction_id = result.auction_id
    response.mechanism_version = result.mechanism_version
    response.seed = request.seed
    response.currency = result.currency
    add_bidder = response.bidders.add
    for bidder in result.bidders:
        entry = add_bidder()
        entry.bidder_id = bidder.bidder_id
        if bidder.expected_payment_micros:
            entry.expected_payment_micros = bidder.expected_payment_micros
        shares = entry.allocation
        for slot, share in bidder.allocation.items():
            shares[slot] = share
        if bidder.loss_reason:
            entry.loss_reason = _LOSSES[bidder.loss_reason]
            if bidder.least_winning_bid_micros is not None:
                entry.least_winning_bid_micros = bidder.least_winning_bid_micros
        if bidder.ad_id:
            entry.ad_id = bidder.ad_id
        if bidder.regret_micros is not None:
            entry.regret_micros = bidder.regret_micros
            entry.regret_kind = _REGRET_KINDS[bidder.regret_proven]
            if bidder.better_bid_micros:
                prices = entry.better_bid_micros
                for slot, price in bidder.better_bid_micros.items():
                    prices[slot] = price
    add_award = response.awards.add
    for award in result.awards:
        line = add_award()
        line.slot_id = award.slot_id
        line.bidder_id = award.bidder_id
        line.price_micros = award.price_micros
        if award.ad_id:
            line.ad_id = award.ad_id
        if award.parts:
            _write_explanation(line, award)
    if result.rejected_bids or result.warnings:
        _write_problems(response, result)
    if result.preference_score is not None:
        response.preference_score = result.preference_score
    if (met := result.preference_met) is not None:
        response.preference_met = met


def _write_problems(response: pb.RunAuctionResponse, result: Result) -> None:
    rejected_bids, warnings = result.rejected_bids, result.warnings
    if len(rejected_bids) > MAX_LISTED or len(warnings) > MAX_LISTED:
        rejected_bids, warnings = _shortened(rejected_bids, warnings)
    for rejected in rejected_bids:
        response.rejected_bids.add(
            bidder_id=rejected.bidder_id,
            slot_id=rejected.slot_id[:MAX_ID_LENGTH],
            reason=_REASONS[rejected.reason],
            ad_id=rejected.ad_id,
        )
    for warning in warnings:
        response.warnings.add(
            code=_WARNINGS[warning.code], message=warning.message, bidder_id=warning.bidder_id
        )


def _shortened(
    rejected: list[RejectedBid], warnings: list[AuctionWarning]
) -> tuple[list[RejectedBid], list[AuctionWarning]]:
    message = (
        f"this auction has {len(rejected):,} rejected prices and {len(warnings):,} warnings, and "
        f"an answer lists at most {MAX_LISTED:,} of each"
    )
    note = AuctionWarning(WarningCode.LIST_SHORTENED, message)
    return rejected[:MAX_LISTED], [note, *warnings[: MAX_LISTED - 1]]


def _write_explanation(line: pb.Award, award: Award) -> None:
    line.adjustment_micros = award.adjustment_micros
    for part in award.parts:
        line.parts.add(
            position=part.position,
            amount_micros=part.amount_micros,
            threshold_micros=part.threshold_micros,
            share=part.share,
            cause=_CAUSES[part.cause],
            rival_id=part.rival_id,
        )


def write_error(response: pb.RunAuctionResponse, request_id: str, error: PreferenceNetError) -> str:
    """Fill in a failed auction of a batch or stream, and give the name of its status code."""
    code, response.error.message = status_of(error)
    response.error.code = code.value[0]
    response.request_id = request_id[:MAX_ID_LENGTH]
    return code.name

"""What callers get for usual, odd and wrong requests, through a real server."""

import itertools
from collections import Counter

import pytest
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from pn_common.money import MAX_MICROS
from preferencenet.v1 import auction_pb2 as pb
from tests.server.calls import BIDS, anonymous, batch, refused, request

families = pytest.mark.parametrize("name", ["feed", "net"])


def run(server, *args, **fields):
    """Run an auction, and check its prices against the request."""
    sent = request(*args, **fields)
    response = server.auctions.RunAuction(sent)
    prices = {bid.bidder_id: bid.price_micros for bid in sent.bids}
    for award in response.awards:
        assert award.slot_id in prices[award.bidder_id]
        floor = sent.floor_micros.get(award.slot_id, 0)
        assert floor <= award.price_micros <= prices[award.bidder_id][award.slot_id]
    return response


def rejections(response):
    return {(one.bidder_id, one.slot_id): one.reason for one in response.rejected_bids}


def warnings(response):
    return {(one.code, one.bidder_id) for one in response.warnings}


@families
def test_an_answer_is_a_whole_billing_record(server, name):
    response = run(server, name, request_id="r-1", currency="usd")
    assert (response.request_id, response.currency) == ("r-1", "USD")
    assert response.mechanism_version == server.models.current(name)
    assert [bidder.bidder_id for bidder in response.bidders] == list(BIDS)
    assert response.HasField("preference_score")
    assert response.preference_met == (response.preference_score >= 0.5)
    kind = pb.REGRET_KIND_PROVEN if name == "feed" else pb.REGRET_KIND_LOWER_BOUND
    assert {(b.HasField("regret_micros"), b.regret_kind) for b in response.bidders} == {
        (True, kind)
    }
    assert response.warnings == response.rejected_bids == []
    assert not response.HasField("error")
    again = run(server, name, request_id="r-1", seed=response.seed)
    assert again.auction_id != response.auction_id
    assert anonymous(again) == anonymous(response)


def test_unchecked_regret_is_not_shown_as_zero(server):
    for bidder in run(server, regret_check=pb.REGRET_CHECK_NONE).bidders:
        assert not bidder.HasField("regret_micros")
        assert bidder.regret_kind == pb.REGRET_KIND_UNSPECIFIED


@families
def test_no_bids_is_an_auction_without_awards(server, name):
    response = run(server, name, {})
    assert response.auction_id
    assert response.awards == response.bidders == []


@families
def test_one_bidder(server, name):
    response = run(server, name, {"acme": BIDS["acme"]})
    assert sum(response.bidders[0].allocation.values()) > 0
    assert warnings(response) == {(pb.WARNING_CODE_EMPTY_SEATS, "")}


@families
def test_bids_of_zero_are_bids(server, name):
    response = run(server, name, {id_: {"women": 0, "men": 0} for id_ in BIDS})
    assert not response.rejected_bids
    assert [bidder.expected_payment_micros for bidder in response.bidders] == [0, 0]


@families
def test_equal_bids_give_one_result_in_every_order_and_favour_nobody(server, name):
    wins = Counter()
    orders = [dict.fromkeys(ids, BIDS["acme"]) for ids in itertools.permutations("abc")]
    sent = [request(name, bids, seed=seed) for seed in range(300) for bids in orders]
    responses = batch(server, sent)
    for start in range(0, len(sent), len(orders)):
        first, *others = responses[start : start + len(orders)]
        assert all(other.awards == first.awards for other in others)
        wins.update(award.bidder_id for award in first.awards)
    assert min(wins[id_] for id_ in "abc") > 0.22 * wins.total()


@families
@pytest.mark.parametrize("floor", [500_000, MAX_MICROS - 1])
@pytest.mark.parametrize("step", [-1, 0, 1])
def test_a_bid_one_micro_from_the_floor(server, name, floor, step):
    bids = {"acme": {"women": floor + step}, "zenith": {"men": 900_000}}
    response = run(server, name, bids, floor_micros={"women": floor})
    under = {("acme", "women"): pb.REJECTION_REASON_UNDER_FLOOR}
    assert rejections(response) == (under if step < 0 else {})
    assert step >= 0 or response.bidders[0].allocation["women"] == 0
    assert (pb.WARNING_CODE_FLOOR_OUT_OF_RANGE, "") in warnings(response)


@families
def test_bad_prices_among_good_bids_are_dropped(server, name):
    good = {**BIDS, "acme": {"men": 800_000}}
    bad = {**BIDS, "acme": {"women": -5, "men": 800_000, "kids": 1}, "": {"men": 1}}
    response, clean = run(server, name, bad, seed=3), run(server, name, good, seed=3)
    assert rejections(response) == {
        ("acme", "women"): pb.REJECTION_REASON_NEGATIVE_PRICE,
        ("acme", "kids"): pb.REJECTION_REASON_UNKNOWN_SLOT,
        ("", "men"): pb.REJECTION_REASON_UNKNOWN_BIDDER,
    }
    assert (response.awards, response.bidders[:2]) == (clean.awards, clean.bidders[:])
    assert warnings(response) == {(pb.WARNING_CODE_MISSING_BIDS, "acme")}


@families
@pytest.mark.parametrize("price", [10_000 * 1_000_000, MAX_MICROS])
def test_a_huge_bid_is_billed_within_bounds_and_warned_of(server, name, price):
    for seed in range(5):
        response = run(server, name, {**BIDS, "acme": {"women": price, "men": price}}, seed=seed)
        assert warnings(response) == {(pb.WARNING_CODE_BID_OUT_OF_RANGE, "acme")}
        assert all(0 <= bidder.expected_payment_micros <= 2 * price for bidder in response.bidders)


def test_seats_are_drawn_without_regard_to_prices(server):
    left_out = Counter()
    for seed in range(60):
        unseated = []
        for prices in (1, 2, 3, 4), (900_000, 500, 70_000, 4):
            bids = {id_: {"men": price} for id_, price in zip("abcd", prices, strict=True)}
            unseated.append(rejections(run(server, "feed", bids, seed=seed)))
        assert unseated[0] == unseated[1]
        assert list(unseated[0].values()) == [pb.REJECTION_REASON_NO_SEAT] * 2
        left_out.update(unseated[0].keys())
    assert min(left_out[id_, "men"] for id_ in "abcd") >= 15


def test_only_the_delivered_segment_is_awarded(server):
    bids = {**BIDS, "stranger": {"men": 1}}
    responses = [run(server, "segments", bids, seed=s, deliver_slot="men") for s in range(20)]
    assert {award.slot_id for response in responses for award in response.awards} == {"men"}
    assert rejections(responses[0]) == {("stranger", "men"): pb.REJECTION_REASON_UNKNOWN_BIDDER}
    whole = run(server, "segments", bids, seed=0, dry_run=True)
    for one, other in zip(responses[0].bidders, whole.bidders, strict=True):
        assert one.allocation == other.allocation
        assert one.expected_payment_micros == other.expected_payment_micros


def test_draws_vary_under_one_request_id(server):
    calls = [server.auctions.RunAuction.future(request("net", request_id="1")) for _ in range(1000)]
    responses = [call.result() for call in calls]
    assert (
        len({one.seed for one in responses}) == len({one.auction_id for one in responses}) == 1000
    )
    assert len({tuple((a.slot_id, a.bidder_id) for a in one.awards) for one in responses}) > 3


TWICE = pb.RunAuctionRequest(mechanism="feed", bids=[{"bidder_id": "acme"}] * 2)
WRONG = {
    "bidder twice": (TWICE, "INVALID_ARGUMENT", "'acme' appears twice"),
    "currency": (request(currency="EUR"), "INVALID_ARGUMENT", "USD"),
    "floor key": (request(floor_micros={"woman": 1}), "INVALID_ARGUMENT", "'woman'"),
    "negative floor": (request(floor_micros={"men": -1}), "INVALID_ARGUMENT", "negative"),
    "no supply": (request(deliver_slot="men"), "INVALID_ARGUMENT", "supply"),
    "segment": (request("segments", deliver_slot="kids"), "INVALID_ARGUMENT", "'kids'"),
    "check": (request(regret_check=9), "INVALID_ARGUMENT", "regret_check"),
    "bidders": (request(bids={str(n): {} for n in range(4097)}), "INVALID_ARGUMENT", "4096"),
    "prices": (request(bids={"a": {str(n): 1 for n in range(257)}}), "INVALID_ARGUMENT", "256"),
    "long id": (request(bids={"語" * 9000: {}}), "INVALID_ARGUMENT", "256"),
    "mechanism": (request("fed"), "NOT_FOUND", "'feed'"),
    "version": (request(mechanism_version="1"), "NOT_FOUND", "no version 1"),
    "path": (request(mechanism_version="../net"), "NOT_FOUND", "not a mechanism or version"),
}


@pytest.mark.parametrize(("sent", "code", "cause"), WRONG.values(), ids=WRONG)
def test_an_ambiguous_request_is_refused_with_the_cause(server, sent, code, cause):
    with refused(code, cause):
        server.auctions.RunAuction(sent)


def test_batches_and_streams_answer_each_request_as_if_alone(server):
    kinds = {"feed": "", "net": "", "segments": "men"}
    good = [request(k, seed=seed, deliver_slot=kinds[k]) for seed in range(100) for k in kinds]
    good[7].regret_check = pb.REGRET_CHECK_THOROUGH
    alone = [anonymous(server.auctions.RunAuction(sent)) for sent in good]
    sent = [*good[:5], request("fed", request_id="x"), TWICE, *good[5:]]
    for responses in batch(server, sent), list(server.auctions.StreamAuctions(iter(sent))):
        unknown, twice = responses.pop(5), responses.pop(5)
        assert (unknown.request_id, unknown.error.code, twice.error.code) == ("x", 5, 3)
        assert list(map(anonymous, responses)) == alone
    assert batch(server, []) == list(server.auctions.StreamAuctions(iter([]))) == []


def test_thorough_checks_find_more_and_hold_up_no_other_call(server):
    thorough = request("net", seed=1, regret_check=pb.REGRET_CHECK_THOROUGH)
    slow = server.auctions.BatchRunAuctions.future(
        pb.BatchRunAuctionsRequest(requests=[thorough] * 4000)
    )
    fast, checked = run(server, "net", seed=1), server.auctions.RunAuction(thorough)
    assert slow.cancel()
    assert fast.awards == checked.awards
    for quick, deep in zip(fast.bidders, checked.bidders, strict=True):
        assert deep.regret_micros >= quick.regret_micros
        assert deep.better_bid_micros


def test_the_stated_limits_hold(server):
    ask = pb.GetMechanismRequest(mechanism="feed")
    limits = server.auctions.GetMechanism(ask).mechanism.limits
    with refused("INVALID_ARGUMENT", str(limits.max_batch)):
        batch(server, [request()] * (limits.max_batch + 1))
    with refused("RESOURCE_EXHAUSTED"):
        run(server, request_id="x" * limits.max_message_bytes)
    crowd = {str(number): BIDS["acme"] for number in range(limits.max_bidders)}
    assert len(run(server, "feed", crowd).bidders) == limits.max_bidders


def test_bytes_that_are_no_request_are_refused(server):
    with refused("INVALID_ARGUMENT", "RunAuctionRequest"):
        server.channel.unary_unary("/preferencenet.v1.AuctionService/RunAuction")(b"\xff\xff")


def test_mechanisms_describe_themselves(server):
    listed = server.auctions.ListMechanisms(pb.ListMechanismsRequest()).mechanisms
    got = server.auctions.GetMechanism(pb.GetMechanismRequest(mechanism="segments")).mechanism
    assert got in listed
    assert (got.slots, got.supply, got.seats) == (["women", "men"], [0.8, 0.2], 3)
    assert got.bidder_ids == ["acme", "zenith", "orbit"]
    assert got.version == got.rollout.current_version == server.models.current("segments")
    assert got.preference.rests_on
    with refused("NOT_FOUND"):
        server.auctions.GetMechanism(pb.GetMechanismRequest(mechanism="../models"))


def test_health_and_reflection(server):
    assert all(map(server.is_serving, ["", "AuctionService", "LabelService"]))
    assert "preferencenet.v1.LabelService" in (
        ProtoReflectionDescriptorDatabase(server.channel).get_services()
    )

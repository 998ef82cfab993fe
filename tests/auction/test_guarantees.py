"""The guarantees of docs/guarantees.md, on random parameters and requests."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from pn_common.money import MAX_MICROS
from pn_core.arrays import NO_BID
from pn_core.formats.slots.outcome import infer
from pn_core.records import Bid, RegretCheck, RejectionReason, Request, WarningCode
from pn_core.seeds import seat_rank

BIDDERS = ["acme", "zenith", "orbit", "nadir", "apex"]
USUAL = st.integers(0, 1_000_000)
HUGE = st.integers(0, MAX_MICROS) | st.integers(MAX_MICROS - 2000, MAX_MICROS)


@st.composite
def requests(draw, bundle, *, usual=False):
    slots = bundle.auction.slots
    amounts = USUAL if usual else st.one_of(USUAL, USUAL, USUAL, HUGE, st.just(0))
    floors = draw(st.dictionaries(st.sampled_from(slots), amounts.map(lambda x: x // 3) | amounts))
    bids = []
    for bidder_id in draw(st.permutations(BIDDERS))[draw(st.integers(0, len(BIDDERS))) :]:
        prices = {}
        for slot in (*slots, "elsewhere"):
            near_floor = [min(floors.get(slot, 0) + step, MAX_MICROS) for step in (-1, 0, 1)]
            if draw(st.integers(0, 9)) < (8 if slot in slots else 1):
                prices[slot] = draw(st.one_of(amounts, amounts, st.sampled_from(near_floor)))
        bids.append(Bid(bidder_id, prices))
    delivered = draw(st.sampled_from(slots)) if bundle.auction.supply else ""
    seed = draw(st.integers(0, 2**64 - 1))
    return Request("feed", bids, seed, floors, deliver_slot=delivered, dry_run=not delivered)


def is_valid(request, bid, slot):
    return bid.price_micros.get(slot, -1) >= request.floor_micros.get(slot, 0)


def weights(bundle):
    return dict(zip(bundle.auction.slots, bundle.auction.slot_weights, strict=True))


def best_selling_request(bundle):
    """Random parameters sell little on most bids."""
    rng = np.random.default_rng(1)
    slots, ids = bundle.auction.slots, BIDDERS[: bundle.auction.seats]
    tried = [
        Request(
            "feed",
            [Bid(id_, {slot: int(rng.integers(1_000_000)) for slot in slots}) for id_ in ids],
            0,
            {slots[0]: 100_000},
            regret_check=RegretCheck.NONE,
            dry_run=True,
        )
        for _ in range(200)
    ]
    sold = [
        sum(sum(bidder.allocation.values()) for bidder in result.bidders)
        for result in bundle.run(tried)
    ]
    return tried[np.argmax(sold)]


@given(st.data())
def test_billing(bundle, data):
    request = data.draw(requests(bundle))
    result = bundle.run_one(request)
    bids = {bid.bidder_id: bid for bid in request.bids}
    assert [bidder.bidder_id for bidder in result.bidders] == list(bids)
    for slot in bundle.auction.slots:
        assert sum(bidder.allocation[slot] for bidder in result.bidders) <= 1
    for bidder in result.bidders:
        bid = bids[bidder.bidder_id]
        least = most = 0
        for slot, share in bidder.allocation.items():
            assert share == 0 or (share > 0 and is_valid(request, bid, slot))
            least += share * weights(bundle)[slot] * request.floor_micros.get(slot, 0)
            most += share * weights(bundle)[slot] * bid.price_micros.get(slot, 0)
        rounding = 1e-3 + 1e-12 * most
        assert least - rounding <= bidder.expected_payment_micros <= most + rounding
        assert bundle.auction.demand == "additive" or sum(bidder.allocation.values()) <= 1
    shares = {bidder.bidder_id: bidder.allocation for bidder in result.bidders}
    for award in result.awards:
        assert shares[award.bidder_id][award.slot_id] > 0
        assert request.floor_micros.get(award.slot_id, 0) <= award.price_micros
        assert award.price_micros <= bids[award.bidder_id].price_micros[award.slot_id]
        assert request.deliver_slot in ("", award.slot_id)
    assert len({award.slot_id for award in result.awards}) == len(result.awards)
    if bundle.auction.demand == "unit":
        assert len({award.bidder_id for award in result.awards}) == len(result.awards)


def test_awards_average_to_the_allocation_and_prices_to_the_expected_payment(bundle):
    draws, request = 4000, best_selling_request(bundle)
    rng = np.random.default_rng(0)
    slots, supply = bundle.auction.slots, bundle.auction.supply
    delivered = rng.choice(slots, draws, p=supply).tolist() if supply else [""] * draws
    sent = [replace(request, seed=seed, deliver_slot=slot) for seed, slot in enumerate(delivered)]
    expected, seen = Counter(), Counter()
    for result in bundle.run(sent):
        for bidder in result.bidders:
            expected[bidder.bidder_id] += bidder.expected_payment_micros / 1e6
            for slot, share in bidder.allocation.items():
                expected[bidder.bidder_id, slot] += share * weights(bundle)[slot]
        for award in result.awards:
            seen[award.bidder_id] += award.price_micros / 1e6
            seen[award.bidder_id, award.slot_id] += 1
    assert seen.total() > draws / 20
    for key, mean in expected.items():
        # Four standard errors: one draw adds at most 1 for a slot, and 2 for a payment.
        assert abs(seen[key] - mean) <= 4 * np.sqrt(mean * (1 if type(key) is tuple else 2)), key


@given(st.data())
def test_the_score_is_of_the_allocation_as_served(bundle, data):
    request = data.draw(requests(bundle))
    result = bundle.run_one(request)
    auction = bundle.auction
    present = [bid for bid in request.bids if any(is_valid(request, bid, s) for s in auction.slots)]
    order = auction.bidder_ids or sorted(
        (bid.bidder_id for bid in present), key=lambda id_: seat_rank(request.seed, id_)
    )
    rows = max(auction.seats, len(present) if bundle.open else 0)
    allocation = np.zeros((1, rows, len(auction.slots)))
    eligible = np.zeros(allocation.shape, bool)
    for bid, bidder in zip(request.bids, result.bidders, strict=True):
        if bid in present and bid.bidder_id in order[:rows]:
            seat = order.index(bid.bidder_id)
            allocation[0, seat] = [bidder.allocation[slot] for slot in auction.slots]
            eligible[0, seat] = [is_valid(request, bid, slot) for slot in auction.slots]
    assert 0 <= result.preference_score <= 1
    assert result.preference_score == bundle.score(allocation, eligible)[0]


@pytest.mark.parametrize("check", [RegretCheck.FAST, RegretCheck.THOROUGH])
@settings(max_examples=12)
@given(st.data())
def test_the_better_bid_gains_the_regret_on_the_auction_as_served(bundle, check, data):
    request = replace(data.draw(requests(bundle, usual=True)), regret_check=check)

    def utility(bidder, values):
        shares = bidder.allocation.items()
        worth = sum(share * weights(bundle)[s] * values.get(s, 0) for s, share in shares)
        return worth - bidder.expected_payment_micros

    for position, bidder in enumerate(bundle.run_one(request).bidders):
        assert (bidder.regret_micros > 0) == (bidder.better_bid_micros is not None)
        if bidder.regret_micros > 0:
            assert not bidder.regret_proven
            bids = list(request.bids)
            bids[position] = Bid(bidder.bidder_id, bidder.better_bid_micros)
            lie = replace(request, bids=bids, regret_check=RegretCheck.NONE)
            values = request.bids[position].price_micros
            gain = utility(bundle.run_one(lie).bidders[position], values)
            assert gain - utility(bidder, values) == pytest.approx(bidder.regret_micros, abs=0.01)


@given(st.data())
def test_unchecked_regret_is_absent_and_changes_nothing_else(bundle, data):
    request = data.draw(requests(bundle))
    unchecked = bundle.run_one(replace(request, regret_check=RegretCheck.NONE))
    assert all(b.regret_micros is None and not b.regret_proven for b in unchecked.bidders)
    assert unchecked.awards == bundle.run_one(request).awards


@given(st.data())
def test_the_order_of_bids_and_the_request_id_make_no_difference(bundle, data):
    request = data.draw(requests(bundle))
    bids = [
        Bid(bid.bidder_id, dict(reversed(bid.price_micros.items())))
        for bid in data.draw(st.permutations(request.bids))
    ]
    results = [
        bundle.run_one(one) for one in (request, replace(request, bids=bids, request_id="x"))
    ]
    for result in results:
        result.bidders.sort(key=lambda bidder: bidder.bidder_id)
    assert results[0] == results[1]


@settings(max_examples=15)
@given(st.data())
def test_a_batch_gives_what_each_auction_gives_alone(bundle, data):
    checks = st.sampled_from([RegretCheck.FAST, RegretCheck.NONE])
    batch = [
        replace(request, regret_check=data.draw(checks))
        for request in data.draw(st.lists(requests(bundle), min_size=2, max_size=9))
    ]
    alone = [bundle.run_one(one) for one in batch] * 8
    for together, single in zip(bundle.run(batch * 8), alone, strict=True):
        # Regret is searched for in float32, whose last bits depend on the size of the batch.
        for ours, theirs in zip(together.bidders, single.bidders, strict=True):
            if theirs.regret_micros:
                assert ours.regret_micros == pytest.approx(theirs.regret_micros, rel=0.01)
                ours.regret_micros = theirs.regret_micros
                ours.better_bid_micros = theirs.better_bid_micros
        assert together == single


@given(st.data())
def test_the_rest_run_as_if_a_rejected_bid_had_not_been_sent(bundle, data):
    request = replace(data.draw(requests(bundle)), regret_check=RegretCheck.NONE)
    result = bundle.run_one(request)
    rejected = [(one.bidder_id, one.slot_id) for one in result.rejected_bids]
    assert len(set(rejected)) == len(rejected)
    kept = [
        Bid(id_, {slot: price for slot, price in prices.items() if (id_, slot) not in rejected})
        for id_, prices in ((bid.bidder_id, bid.price_micros) for bid in request.bids)
    ]
    clean = bundle.run_one(replace(request, bids=[bid for bid in kept if bid.price_micros]))
    assert not clean.rejected_bids
    warnings = [each for each in result.warnings if each.code is not WarningCode.BIDDERS_DROPPED]
    assert (clean.awards, clean.warnings) == (result.awards, warnings)
    assert clean.preference_score == result.preference_score
    assert all(bidder in result.bidders for bidder in clean.bidders)


@given(st.data())
def test_each_rejection_has_its_reason(bundle, data):
    request = data.draw(requests(bundle))
    result = bundle.run_one(request)
    reasons = {(one.bidder_id, one.slot_id): one.reason for one in result.rejected_bids}
    for bid in request.bids:
        for slot, price in bid.price_micros.items():
            reason = reasons.get((bid.bidder_id, slot))
            if bid.bidder_id not in (bundle.auction.bidder_ids or BIDDERS):
                assert reason is RejectionReason.UNKNOWN_BIDDER
            elif slot not in bundle.auction.slots:
                assert reason is RejectionReason.UNKNOWN_SLOT
            elif price < 0:
                assert reason is RejectionReason.NEGATIVE_PRICE
            elif not is_valid(request, bid, slot):
                assert reason is RejectionReason.UNDER_FLOOR
            else:
                assert reason is None or (reason is RejectionReason.NO_SEAT and not bundle.open)


def test_the_graph_itself_ignores_a_price_under_its_floor(bundle):
    """Training, the audit and the regret checks all pass it such prices."""
    rng = np.random.default_rng(0)
    values = rng.integers(1e6, size=(200, bundle.auction.seats, len(bundle.auction.slots))) * 1.0
    floors = rng.integers(6e5, size=values[:, 0].shape) * 1.0
    withdrawn = np.where(values >= floors[:, None], values, NO_BID)
    gaps = (
        infer(bundle.seated, values, floors).payments
        - infer(bundle.seated, withdrawn, floors).payments
    )
    assert abs(gaps).max() < 1e-3

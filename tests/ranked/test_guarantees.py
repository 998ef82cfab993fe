"""The guarantees of ranked auctions, for trained and random parameters and any bids."""

import gc
import math
import random
from fractions import Fraction
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from pn_common.errors import InvalidInputError
from pn_common.money import MAX_MICROS
from pn_core.records import (
    Bid,
    Candidates,
    LossReason,
    PriceCause,
    RejectionReason,
    Request,
    WarningCode,
)
from tests.support.job_board import POSITIONS
from tests.support.ranked import VALUES, make_ranked

NAMES, WEIGHTS = list(POSITIONS), list(POSITIONS.values())
KINDS = pytest.mark.parametrize("kind", ["trained", "random", "squashed"])
PRICINGS = pytest.mark.parametrize("pricing", ["truthful", "next"])
USUAL = st.integers(0, 4_000_000) | st.sampled_from([0, 1, 500_000, 1_000_000, 2_000_000])
ANY_AMOUNT = USUAL | st.integers(0, MAX_MICROS) | st.sampled_from([MAX_MICROS, 2**53 + 1])
QUALITIES = st.floats(1e-4, 1) | st.sampled_from([0.0, 0.02, 1.0])


@cache
def bundle_of(kind, pricing="truthful"):
    return make_ranked(kind, pricing=pricing)


def request_of(ads, **fields):
    """Each ad is its bidder and bid, then perhaps quality, category, floor and adjustment."""
    defaults = ("", 0, 1.0, "c0", 0, 0)
    columns = [*map(list, zip(*((*ad, *defaults[len(ad) :]) for ad in ads), strict=True))]
    ids, bids, qualities, categories, floors, adjustments = columns or [[]] * 6
    attributes = {"category": categories, "size": ["small"] * len(ids)}
    return Request(
        "jobs",
        [],
        **{"seed": 0, "context": {"page": "page1"}, "explain": True} | fields,
        candidates=Candidates(ids, bids, qualities, attributes, floor_micros=floors),
        adjustments_micros=adjustments,
    )


@st.composite
def auctions(draw, amounts=ANY_AMOUNT, qualities=QUALITIES, steered=True, distinct=True):
    floors = st.just(0) | amounts.map(lambda amount: max(amount, 0))
    ad = st.tuples(
        st.text("abcdefghij", min_size=1, max_size=1),
        amounts,
        qualities,
        st.sampled_from([*VALUES["category"][:3], "new"]),
        floors,
        st.just(0) | st.integers(-50_000, 50_000) if steered else st.just(0),
    )
    ads = draw(st.lists(ad, max_size=8, unique_by=(lambda ad: ad[0]) if distinct else None))
    if not distinct:
        ads = [(*ad[:5], 0) for ad in ads]
    fields = {"seed": st.integers(0, 2**64 - 1), "positions": st.integers(0, 4)}
    return ads, draw(st.fixed_dictionaries(fields | {"bid_floor_micros": floors}))


def with_bid(ads, place, bid):
    return [(ad[0], bid, *ad[2:]) if number == place else ad for number, ad in enumerate(ads)]


def outcome(result, ad):
    """The ad's place, and its utility if its bid is its value."""
    for place, award in enumerate(result.awards):
        if award.bidder_id == ad[0]:
            return place, WEIGHTS[place] * ad[2] * (ad[1] - award.price_micros)
    return len(WEIGHTS), 0


@KINDS
@PRICINGS
@given(auctions(ANY_AMOUNT | st.integers(-(2**63), 0), st.floats() | QUALITIES, distinct=False))
def test_billing(kind, pricing, auction):
    ads, fields = auction
    result = bundle_of(kind, pricing).run_one(request_of(ads, **fields))
    assert [award.slot_id for award in result.awards] == NAMES[: len(result.awards)]
    assert len({award.bidder_id for award in result.awards}) == len(result.awards)
    assert len(result.awards) <= (fields["positions"] or 4)
    awards = {award.bidder_id: award for award in result.awards}
    for (bidder, bid, quality, _, floor, _), entry in zip(ads, result.bidders, strict=True):
        assert entry.bidder_id == bidder
        assert math.isfinite(entry.expected_payment_micros)
        if entry.loss_reason is None:
            award = awards.pop(bidder)
            assert quality > 0
            assert max(floor, fields["bid_floor_micros"]) <= award.price_micros <= bid
            assert sum(part.amount_micros for part in award.parts) == award.price_micros
            assert all(part.amount_micros >= 0 for part in award.parts)
    assert not awards


@KINDS
@PRICINGS
@given(auctions(), ANY_AMOUNT)
def test_a_higher_bid_never_gives_a_worse_position(kind, pricing, auction, other):
    ads, fields = auction
    for place, ad in enumerate(ads):
        bids = sorted([other, ad[1], min(ad[1] + 1, MAX_MICROS)])
        results = bundle_of(kind, pricing).run(
            [request_of(with_bid(ads, place, bid), **fields) for bid in bids]
        )
        places = [outcome(result, ad)[0] for result in results]
        assert places == sorted(places, reverse=True)


def best_gain(bundle, ads, fields, place):
    """By search: the least bid for each position, found by bisection, and some others."""
    ad = ads[place]

    def outcomes(bids):
        fast = fields | {"explain": False}
        requests = [request_of(with_bid(ads, place, bid), **fast) for bid in bids]
        return [outcome(result, ad) for result in bundle.run(requests)]

    ranges = [(-1, MAX_MICROS)] * len(WEIGHTS)
    while any(high - low > 1 for low, high in ranges):
        middles = [(low + high + 1) // 2 for low, high in ranges]
        ranges = [
            (low, middle) if held <= wanted else (min(middle, high - 1), high)
            for wanted, ((low, high), middle, (held, _)) in enumerate(
                zip(ranges, middles, outcomes(middles), strict=True)
            )
        ]
    honest, *others = outcomes([ad[1], 0, ad[1] // 2, *(high for _, high in ranges)])
    return max(0, max(utility for _, utility in others) - honest[1])


@KINDS
@PRICINGS
@given(auctions(), st.integers(0, 7))
def test_search_finds_just_the_regret_that_is_reported(kind, pricing, auction, place):
    (ads, fields), bundle = auction, bundle_of(kind, pricing)
    if not ads:
        return
    place %= len(ads)
    result = bundle.run_one(request_of(ads, **fields))
    entry, ad = result.bidders[place], ads[place]
    rounding = ad[2] * (1 + 1e-11 * ad[1])
    assert entry.regret_proven
    assert entry.regret_micros == pytest.approx(best_gain(bundle, ads, fields, place), abs=rounding)
    assert pricing == "next" or entry.regret_micros == 0
    for position, bid in (entry.better_bid_micros or {}).items():
        held, utility = outcome(bundle.run_one(request_of(with_bid(ads, place, bid), **fields)), ad)
        assert NAMES[held] == position
        assert utility - outcome(result, ad)[1] == pytest.approx(entry.regret_micros, abs=rounding)


@KINDS
@given(auctions(amounts=USUAL))
def test_a_loser_is_told_the_least_bid_that_wins(kind, auction):
    (ads, fields), bundle = auction, bundle_of(kind)
    for place, entry in enumerate(bundle.run_one(request_of(ads, **fields)).bidders):
        least = entry.least_winning_bid_micros
        assert (least is not None) == (entry.loss_reason not in (None, LossReason.ZERO_QUALITY))
        if least is not None:
            tries = [request_of(with_bid(ads, place, bid), **fields) for bid in (least - 1, least)]
            assert [each.bidders[place].loss_reason is None for each in bundle.run(tries)] == [0, 1]


@PRICINGS
@given(auctions(steered=False))
def test_without_learning_prices_are_the_textbook_ones(pricing, auction):
    ads, fields = auction
    ads = [ad[:3] for ad in ads]
    result = bundle_of("plain", pricing).run_one(request_of(ads, positions=fields["positions"]))
    weights = [*map(Fraction, WEIGHTS[: fields["positions"] or 4])]
    worth = {bidder: bid * Fraction(quality) for bidder, bid, quality in ads}
    ranked = sorted(worth.values(), reverse=True)
    assert len(result.awards) == min(len(weights), sum(each > 0 for each in ranked))
    for place, award in enumerate(result.awards):
        assert worth[award.bidder_id] == pytest.approx(ranked[place], rel=1e-15)
        others = ranked[:place] + ranked[place + 1 :]
        quality = next(Fraction(ad[2]) for ad in ads if ad[0] == award.bidder_id)
        if pricing == "next":
            expected = [*others, 0][place] / quality
        else:  # What its presence costs the others.
            without = sum(map(Fraction.__mul__, weights, others))
            beside = sum(map(Fraction.__mul__, weights[:place] + weights[place + 1 :], others))
            expected = (without - beside) / (weights[place] * quality)
        assert award.price_micros == pytest.approx(expected, rel=1e-14, abs=0.51)


@KINDS
@PRICINGS
@given(
    st.lists(auctions(distinct=False), min_size=1, max_size=3), st.randoms(use_true_random=False)
)
def test_order_and_company_make_no_difference(kind, pricing, several, rng):
    bundle = bundle_of(kind, pricing)
    shuffled = [request_of(rng.sample(ads, len(ads)), **fields) for ads, fields in several]
    for (ads, fields), other in zip(several, bundle.run(shuffled), strict=True):
        alone = bundle.run_one(request_of(ads, **fields))
        in_request_order = {"bidders": [], "winning_places": []}
        assert replace(alone, **in_request_order) == replace(other, **in_request_order)
        assert sorted(map(repr, alone.bidders)) == sorted(map(repr, other.bidders))


def test_the_seed_breaks_ties_evenly():
    ads = [(bidder, 3_000_000) for bidder in "abcdefgh"]
    results = bundle_of("trained").run([request_of(ads, seed=seed) for seed in range(800)])
    firsts = [result.awards[0].bidder_id for result in results]
    assert all(60 < firsts.count(bidder) < 140 for bidder, _ in ads)


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (("x", -1), RejectionReason.NEGATIVE_PRICE),
        (("x", 10**7, -0.1), RejectionReason.BAD_QUALITY),
        (("x", 10**7, math.nan), RejectionReason.BAD_QUALITY),
        (("x", 10**7, math.inf), RejectionReason.BAD_QUALITY),
        (("x", 10**7, None), RejectionReason.BAD_QUALITY),
        (("x", 10**7, 1.0, "c0", 10**7 + 1), RejectionReason.UNDER_FLOOR),
        (("", 10**7), RejectionReason.UNKNOWN_BIDDER),
        (("a", 9_000_000, 0.3), RejectionReason.DUPLICATE_BIDDER),
    ],
)
def test_a_bad_candidate_is_listed_and_changes_nothing(bad, reason):
    ads, bundle = [("a", 3_000_000), ("b", 2_000_000)], bundle_of("trained")
    result = bundle.run_one(request_of([bad, *ads]))
    assert [(each.bidder_id, each.reason) for each in result.rejected_bids] == [(bad[0], reason)]
    assert result.awards == bundle.run_one(request_of(ads)).awards != []


def test_each_part_of_a_price_and_each_loss_names_its_cause():
    bundle = bundle_of("squashed")  # Its reserve on this page is 0.5.
    ads = [("a", 3_000_000), ("b", 2_000_000, 1.0, "c0", 900_000), ("c", 400_000)]
    ads += [("d", 5_000_000, 0.0), ("e", 1, 1.0, "c0", 2), ("f", 600_000, 1.0, "c0", 0, -700_000)]
    result = bundle.run_one(request_of(ads, positions=3))
    a, b = ([(part.cause, part.rival_id) for part in each.parts] for each in result.awards)
    assert a == [(PriceCause.RIVAL, "b"), (PriceCause.RESERVE, ""), (PriceCause.RESERVE, "")]
    assert b == [(PriceCause.FLOOR, "")] * 2
    assert [each.price_micros for each in result.awards] == [950_000, 900_000]
    losses = ["under_reserve", "zero_quality", "under_floor", "delivery_goal"]
    assert [each.loss_reason for each in result.bidders] == [None, None, *losses]
    assert bundle.run_one(request_of(ads, positions=1)).bidders[1].loss_reason == "outbid"


def test_all_of_the_most_candidates_take_part():
    ads = [(f"ad{number}", 2_000_000 + number) for number in range(4096)]
    random.Random(0).shuffle(ads)
    result = bundle_of("trained").run_one(request_of(ads, explain=False))
    assert [each.bidder_id for each in result.bidders] == ["ad4095", "ad4094", "ad4093", "ad4092"]


def test_an_unknown_value_is_served_as_the_pool_with_a_warning():
    def run(category, **fields):
        result = bundle_of("trained").run_one(
            request_of([("a", 9_000_000, 1.0, category)], **fields)
        )
        assert all(each.code is WarningCode.UNKNOWN_VALUE for each in result.warnings)
        return result.awards[0].price_micros, [each.message for each in result.warnings]

    assert run(" C1 ") == run("c1") == (run("c1")[0], [])
    assert run("new")[0] == run("")[0] != run("c1")[0]
    assert "'new'" in run("new")[1][0]
    assert "page is missing" in run("c1", context={})[1][0]
    assert "'teens'" in run("c1", segment="teens")[1][0]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"bids": [Bid("a", {"top": 1})]}, "ranked auction: send candidates"),
        ({"positions": 5}, "positions is 5"),
        ({"bid_floor_micros": -1}, "negative"),
        ({"currency": "EUR"}, "runs in USD"),
        ({"candidates": Candidates(["a" * 257], [1])}, "256 characters"),
        ({"candidates": Candidates(["a"] * 4097, [1] * 4097)}, "limit is 4096"),
        ({"candidates": Candidates(["a"], [1, 2])}, "differ in length"),
    ],
)
def test_an_ambiguous_request_is_refused_and_its_neighbours_run(changes, cause):
    good = request_of([("a", 3_000_000)])
    first, refusal, last = bundle_of("trained").run([good, replace(good, **changes), good])
    assert isinstance(refusal, InvalidInputError)
    assert cause in str(refusal)
    assert first.awards == last.awards != []


@PRICINGS
def test_a_batch_leaves_nothing_for_the_garbage_collector(pricing):
    bundle, request = bundle_of("trained", pricing), request_of([("a", 10**7), ("b", 10**7)])
    bundle.run([request])
    gc.collect()
    bundle.run([request] * 3)
    assert gc.collect() == 0

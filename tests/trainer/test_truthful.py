import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from pn_core.arrays import NO_BID
from pn_core.formats.slots.outcome import infer
from pn_core.formats.slots.regret import fast_regret, thorough_regret, under_floor
from pn_trainer.families.learner import Stage, revenues
from pn_trainer.families.truthful.description import plans_in_words
from pn_trainer.families.truthful.design import Design
from pn_trainer.families.truthful.learner import TruthfulLearner
from pn_trainer.families.truthful.matching import best_matching, contributions
from pn_trainer.families.truthful.shapes import one_lot
from pn_trainer.simulation.verdicts import Rules
from pn_trainer.traffic.market import SimulatedMarket
from tests.support.bundles import make_bundle, make_spec, random_open_plans, random_plans

SPARSE = {"uniform": [0, 1], "presence": 0.8, "bid_rate": 0.8, "floors": [0, 0.4]}


def market_of(bidders=2, slots=2, **settings):
    spec = make_spec(family="truthful", bidders=bidders, slots=list("abcdef"[:slots]), **settings)
    return spec, SimulatedMarket(spec, torch.device("cpu"))


def trained(spec, market):
    rules = Rules(spec.preference, spec.auction) if spec.preference.rule else None
    learner = TruthfulLearner(spec, market, fair=bool(rules))
    for number in range(7):
        learner.learn(Stage(number, 7, rules), lambda part: None)
    return learner.mechanism()


def best_total(gains):
    seats, lots = gains.shape
    return max(
        sum(gains[seat, lot] for lot, seat in enumerate(takers) if seat < seats)
        for takers in itertools.permutations(range(seats + lots), lots)
    )


@given(st.integers(1, 4), st.integers(1, 3), st.integers(0, 1000), st.sampled_from([2, 1000]))
def test_matching_and_contributions_agree_with_brute_force(seats, lots, seed, levels):
    table = np.random.default_rng(seed).integers(-levels // 2, levels + 1, (seats, lots)) / 1024
    gains = torch.tensor(table).view(seats, 1, lots, 1)
    matching = best_matching(gains)
    assert matching.sum(0).max() <= 1
    assert matching.sum(2).max() <= 1
    assert float((matching * gains).sum()) == best_total(table)
    falls = [best_total(table) - best_total(np.delete(table, seat, 0)) for seat in range(seats)]
    assert contributions(gains, matching).flatten().tolist() == falls


def assert_no_lie_gains(plans, market, reach):
    count, shape = 400, (400, min(market.rows, 6), len(market.auction.slots))

    def prices():
        far = torch.where(torch.rand(count, shape[1], 1) < 0.3, reach, 1.0)
        return (torch.rand(shape, dtype=torch.float64) * far).round(decimals=1)

    floors = (torch.rand(count, shape[2]) * 0.4 * (torch.rand(count, 1) < 0.5)).double()
    values = (floors.unsqueeze(1) + prices()).where(torch.rand(shape) < 0.85, NO_BID)
    worth = (values - floors.unsqueeze(1)).relu() * plans.slot_weights

    def utilities(bids):
        allocation, premiums = plans(bids, floors)
        assert premiums.min() > -1e-8
        return (allocation * worth).sum(2) - premiums

    truthful = utilities(values)
    assert truthful.min() > -1e-8
    for seat, _ in itertools.product(range(shape[1]), range(4)):
        lies = torch.where(torch.rand(shape) < 0.5, values * 2 * torch.rand(shape), prices())
        bids = values.clone()
        bids[:, seat] = lies.where((values >= 0) & (torch.rand(shape) < 0.9), NO_BID)[:, seat]
        assert (utilities(bids) - truthful)[:, seat].max() < 1e-8


@pytest.mark.parametrize("reach", [1.0, 10_000.0])
@pytest.mark.parametrize(
    ("auction", "design"),
    [
        ({}, {}),
        ({}, {"fixed_by_slot": True}),
        ({"supply": [0.7, 0.2, 0.1]}, {}),
        ({}, {"matched": 3}),
        ({}, {"count": 4, "matched": 2}),
        ({"demand": "unit"}, {}),
    ],
)
def test_no_lie_gains_under_random_parameters(auction, design, reach):
    for bidders in (1, 2, 4):
        _, market = market_of(bidders, 3, **auction)
        assert_no_lie_gains(random_plans(market, **design), market, reach)


@pytest.mark.parametrize("low", [0, 0.3])
@pytest.mark.parametrize("auction", [{}, {"supply": [0.7, 0.2, 0.1]}, {"demand": "unit"}])
def test_no_lie_gains_in_a_crowd_under_random_parameters(auction, low):
    _, market = market_of(2, 3, values={"uniform": [low, 1]}, **auction)
    assert_no_lie_gains(random_open_plans(market.crowds, count=3), market.crowds, 10_000.0)


@given(st.integers(1, 40), st.integers(1, 14), st.integers(0, 1000), st.sampled_from([2, 1000]))
def test_large_matchings_agree_with_scipy(seats, lots, seed, levels):
    rng = np.random.default_rng(seed)
    # Bidders who like every lot crowd each other out, which makes for long paths and many ties.
    table = rng.integers(-levels, levels, (seats, 1)) + rng.integers(
        levels // 2 + 1, size=(seats, lots)
    )
    gains = torch.tensor(table / 1024).view(seats, 1, lots, 1)
    matching, best = best_matching(gains), linear_sum_assignment(table.clip(0), maximize=True)
    assert max(matching.sum(0).max(), matching.sum(2).max()) <= 1
    assert float((matching * gains).sum()) == table.clip(0)[best].sum() / 1024
    others = table[1:].clip(0)
    fall = table.clip(0)[best].sum() - others[linear_sum_assignment(others, maximize=True)].sum()
    assert contributions(gains, matching)[0] == fall / 1024


@pytest.mark.parametrize("fair", [False, True])
@pytest.mark.parametrize("demand", ["additive", "unit"])
def test_a_design_that_treats_bidders_alike_still_does_after_training(demand, fair):
    spec, market = market_of(
        3, demand=demand, preference={"rule": "quota"}, training={"effort": 0.1}
    )
    learner = TruthfulLearner(spec, market, fair=fair)
    learner.learn(
        Stage(0, 7, Rules(spec.preference, spec.auction) if fair else None), lambda _: None
    )
    bids, floors = (each.double() for each in market.sample(300))
    alike = [design for design in learner.designs if design.shape.alike]
    assert [each.shape.name for each in learner.designs[len(alike) :]] in (
        [],
        ["a menu of allocations"],
    )
    for design in alike:
        plans, order = design.plans(exact=True), [1, 2, 0]
        for first, swapped in zip(plans(bids, floors), plans(bids[:, order], floors), strict=True):
            torch.testing.assert_close(first[:, order], swapped, msg=design.shape.name)


@pytest.mark.parametrize(("demand", "rule"), [("additive", "quota"), ("unit", "tvf")])
def test_no_lie_gains_after_training(demand, rule):
    spec, market = market_of(
        demand=demand,
        values=SPARSE,
        preference={"rule": rule, "explicit": True},
        training={"effort": 0.15},
    )
    assert_no_lie_gains(trained(spec, market), market, 10_000.0)


@pytest.mark.parametrize("demand", ["additive", "unit"])
def test_search_finds_gains_only_for_bidders_under_a_floor(demand):
    bundle, rng = make_bundle(family="truthful", demand=demand), np.random.default_rng(0)
    values = np.rint(rng.random((300, 2, 2)) * rng.choice([1e6, 1e6, 1e10], (300, 2, 1)))
    floors = np.rint(rng.random((300, 2)) * 4e5)
    outcome = infer(bundle.seated, values, floors)
    under = under_floor(values, outcome) & outcome.eligible.any(2)
    for check in (fast_regret, thorough_regret):
        regret = check(bundle.seated, values, floors, outcome)
        assert (regret.proven == ~under).all()
        assert regret.gains[~under].max() == 0
        assert regret.gains[under].max() > 1000


def test_one_bidder_comes_close_to_the_known_optimum():
    spec, market = market_of(1, training={"effort": 0.4})
    auctions = market.sample(1_000_000)
    allocation, premiums = trained(spec, market)(auctions.values.double(), auctions.floors.double())
    revenue = revenues(market, auctions, allocation.float(), premiums).mean()
    assert 0.545 < revenue < 0.5492 + 0.0012  # Manelli and Vincent, with three standard errors.


def test_a_single_lot_has_one_price_and_a_rule_is_not_told_twice():
    _, market = market_of()
    designs = [Design(one_lot(each), each) for each in (market, market.crowds)]
    for design in designs:
        design.boosts.data.fill_(-0.1)
    seated = " ".join(plans_in_words("one lot", designs[0].plans(), market))
    crowded = " ".join(plans_in_words("one lot", designs[1].plans(), market.crowds, seated))
    assert "hurdle" not in seated + crowded
    assert (seated + crowded).count("A lot is a set") == 1
    assert "With more than 2 bidders" in crowded
    assert "with a reserve of" in crowded

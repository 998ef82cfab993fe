import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from pn_trainer.evaluation.baselines import simple_auction, tuned_reserves
from pn_trainer.families.truthful.design import Design
from pn_trainer.families.truthful.shapes import by_slot
from pn_trainer.traffic.market import SimulatedMarket
from tests.support.bundles import make_spec


def test_they_earn_what_theory_says():
    market = SimulatedMarket(make_spec(), torch.device("cpu"))
    reserves, auctions = tuned_reserves(market), [each.numpy() for each in market.sample(400_000)]
    earned = [simple_auction(market.auction, *auctions, r).prices.sum(1) for r in (0, reserves)]
    assert reserves == pytest.approx([0.5, 0.5], abs=0.03)
    assert np.mean(earned, 1) == pytest.approx([2 / 3, 5 / 6], abs=2e-3)


@given(st.integers(1, 6), st.integers(1, 4), st.integers(0, 1000))
def test_vcg_charges_each_winner_what_it_costs_the_others(bidders, slots, seed):
    def best(table):
        return table.clip(0)[linear_sum_assignment(table.clip(0), maximize=True)].sum()

    bids = np.random.default_rng(seed).integers(-1, 8, (bidders, slots)).astype(float)
    auction = make_spec(demand="unit", slots=list("abcd"[:slots])).auction
    sale = simple_auction(auction, bids[None], np.zeros((1, slots)), np.full(slots, 2.0))
    sold = {slot: winner for slot, winner in enumerate(sale.winners[0]) if winner >= 0}
    assert len(set(sold.values())) == len(sold)
    assert sum(bids[winner, slot] - 2 for slot, winner in sold.items()) == best(bids - 2)
    for slot, winner in sold.items():
        added = best(bids - 2) - best(np.delete(bids, winner, 0) - 2)
        assert sale.prices[0, slot] == bids[winner, slot] - added


@pytest.mark.parametrize("demand", ["additive", "unit"])
def test_the_first_design_is_the_tuned_baseline(demand):
    spec = make_spec(demand=demand, values={"uniform": [0, 1], "floors": [0, 0.8], "bid_rate": 0.8})
    crowds = SimulatedMarket(spec, torch.device("cpu")).crowds
    bids, floors = (each.double() for each in crowds.sample(300))
    allocation, premiums = Design(by_slot(crowds), crowds).plans(exact=True)(bids, floors)
    sale = simple_auction(spec.auction, bids.numpy(), floors.numpy(), tuned_reserves(crowds))
    paid = premiums.sum(1) + (allocation.sum(1) * floors).sum(1)
    np.testing.assert_allclose(paid, sale.prices.sum(1), atol=1e-6)
    np.testing.assert_array_equal(allocation, sale.allocation(crowds.rows))

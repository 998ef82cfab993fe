"""The menu of splits, whose plans are chosen afresh during training."""

import pytest
import torch

from pn_trainer.families.truthful import renewal
from pn_trainer.families.truthful.learner import TruthfulLearner
from pn_trainer.families.truthful.menu import Menu
from pn_trainer.families.truthful.objective import trial
from pn_trainer.traffic.market import SimulatedMarket
from tests.support.bundles import make_spec

SPARSE = {"uniform": [0, 1], "presence": 0.8, "bid_rate": 0.8, "floors": [0, 0.4]}


class RunnerUp:
    """The second bidder has at least 40% as much as the first, so a lone winner is unfair."""

    def margin(self, allocation, eligible):
        first, second = allocation.mean(2).topk(2).values.T
        return (second - 0.4 * first + 0.005) / 0.003


class Cap:
    def margin(self, allocation, eligible):
        return (0.7 - allocation.amax((1, 2))) / 0.003


def learner_and_menu(bidders=3, **settings):
    spec = make_spec(family="truthful", bidders=bidders, slots=list("abc"), **settings)
    learner = TruthfulLearner(spec, SimulatedMarket(spec, torch.device("cpu")), fair=True)
    return learner, next(each for each in learner.designs if isinstance(each, Menu))


def test_renewal_alone_finds_a_fair_menu_that_earns_most_of_the_best():
    torch.manual_seed(0)
    learner, menu = learner_and_menu()
    renewal.renew(menu, RunnerUp(), effort=1)
    result = trial(menu.plans(), learner.market.sample(20_000), learner.market, RunnerUp())
    assert 3 <= len(menu.boosts) <= menu.shape.most_plans
    assert result.failures.mean() < 0.01
    # The three splits into two slots and one earn 1.51 together, at their best hurdle.
    assert result.revenues.mean() > 1.45


@pytest.mark.parametrize(("margin", "kept"), [(1.0, 1), (10.0, 2)])
def test_a_plan_that_adds_little_is_pruned_only_at_the_edge_of_the_preference(margin, kept):
    class DoubtsSplits:
        def margin(self, allocation, eligible):
            return torch.where((allocation.sum(2) > 0).sum(1) > 1, margin, 10.0)

    torch.manual_seed(0)
    _, menu = learner_and_menu()
    lots = torch.zeros(2, 3, 3)
    lots[:, 0], lots[1, :2, 2] = 1, torch.tensor([0.8, 0.2])
    menu.take(menu.extended(lots, torch.zeros(3, 2, 3), torch.full((2,), -0.38)), [1, 2])
    renewal.prune(menu, DoubtsSplits())
    assert len(menu.boosts) == kept
    assert menu.plans().lots[0, 0].min() > 0.99


@pytest.mark.parametrize("bidders", [3, ["x", "y"]])
def test_a_renewed_menu_resumes_from_a_checkpoint_of_another_size(bidders):
    torch.manual_seed(0)
    (first, menu), (second, resumed) = (learner_and_menu(bidders, values=SPARSE) for _ in range(2))
    renewal.renew(menu, Cap(), effort=0.2)
    assert len(menu.boosts) > len(resumed.boosts)
    second.load_state_dict(first.state_dict())
    auctions = first.market.sample(500)
    torch.testing.assert_close(resumed.plans()(*auctions), menu.plans()(*auctions), rtol=0, atol=0)

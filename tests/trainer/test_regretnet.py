import torch

from pn_trainer.families.learner import Stage
from pn_trainer.families.regretnet.learner import RegretNetLearner
from pn_trainer.families.regretnet.network import RegretNet
from pn_trainer.traffic.market import SimulatedMarket
from tests.support.bundles import make_spec


def test_it_does_not_escape_a_budget_by_selling_nothing():
    spec = make_spec(training={"effort": 0.3, "regret_budget": 1e-9})
    learner = RegretNetLearner(spec, SimulatedMarket(spec, torch.device("cpu")), fair=False)
    for number in range(4):
        learner.learn(Stage(number, 4, None), lambda part: None)
        revenue, _, _ = learner.recent
        assert revenue > 0.3


def test_it_does_a_stage_again_if_it_loses_the_preference():
    class Halves:
        """It wants even shares, but gives no gradient on the first try."""

        def margin(self, allocation, eligible):
            gap = (allocation - allocation.mean(1, keepdim=True)).abs().amax((1, 2))
            return 3 - 30 * (gap if learner.softened else gap.detach())

    spec = make_spec(training={"effort": 0.4})
    learner = RegretNetLearner(spec, SimulatedMarket(spec, torch.device("cpu")), fair=True)
    learner.learn(Stage(0, 1, Halves()), lambda part: None)
    _, _, failures = learner.recent
    assert failures < 0.1
    assert learner.softened


def test_the_bottom_of_the_trained_range_is_a_reserve():
    market = SimulatedMarket(make_spec(values={"uniform": [2, 4]}), torch.device("cpu"))
    bids, floors = torch.tensor([[[0.5, 0.9], [0.49, 0.2]]]), torch.zeros(1, 2)
    allocation, premiums = RegretNet(market)(bids, floors)
    assert allocation[0, 0].all()
    assert not allocation[0, 1].any()
    assert 0.499 * allocation.sum() < premiums.sum() < (allocation * bids).sum()


def test_a_nearly_unsold_slot_is_rounded_to_nothing_for_all_bidders():
    network = RegretNet(SimulatedMarket(make_spec(), torch.device("cpu")))
    logits = torch.tensor([[0.4, 3e-4], [0.4, 5e-5]]).log()
    network.network.forward = lambda bids, floors: logits.expand(2, 2, 2).unsqueeze(3)
    allocation, _ = network(torch.ones(1, 2, 2), torch.zeros(1, 2))
    assert (allocation[0] > 0).tolist() == [[True, False], [True, False]]

import pytest
import torch

from pn_trainer.families.learner import Stage
from pn_trainer.pipeline.recipes import preference_source
from pn_trainer.research.paper import learner as paper
from pn_trainer.research.paper.evidence import SelfLabelling
from pn_trainer.traffic.market import SimulatedMarket
from tests.support.bundles import make_spec, random_bundle


def start(rule="tvf", explicit=False, **training):
    preference = {"rule": rule, "explicit": explicit, "labels": 4000}
    spec = make_spec(preference=preference, training={"recipe": "paper", **training})
    learner = paper.PaperLearner(spec, SimulatedMarket(spec, torch.device("cpu")), fair=True)
    evidence = preference_source(spec, "", None)
    evidence.prepare(0, learner, None)
    return learner, evidence


def test_it_asks_for_the_papers_number_of_labels():
    spec = make_spec(preference={"rule": "tvf"}, training={"recipe": "Paper"})
    assert spec.preference.labels == 80_000


@pytest.mark.parametrize("rule", ["tvf", "quota"])
def test_the_classifier_learns_balanced_labels_and_then_its_own_verdicts(rule):
    learner, evidence = start(rule, effort=3)
    shares, fair = (evidence.state()[name] for name in ("allocations", "fair"))
    everybody = torch.ones_like(shares)
    assert (len(fair), fair.sum()) == (4000, 2000)
    assert (evidence.rules.approval(shares.double(), everybody.double()) == fair).all()
    assert ((evidence.preference.score(shares, everybody) >= 0.5) == fair).float().mean() > 0.9

    earlier = SelfLabelling(evidence.spec)
    earlier.restore({name: each.clone() for name, each in evidence.state().items()})
    evidence.prepare(1, learner, None)
    own, verdicts = (evidence.state()[name][4000:] for name in ("allocations", "fair"))
    assert len(own) == 5000
    assert (verdicts == (earlier.preference.margin(own, torch.ones_like(own)) >= 0)).all()
    assert evidence.info().labels.simulated == 4000


@pytest.mark.parametrize("multipliers", [False, True])
def test_multipliers_grow_by_rho_times_their_term(multipliers, monkeypatch):
    monkeypatch.setattr(paper, "_MULTIPLIER_EVERY", 1)
    learner, evidence = start(effort=0.001, preference_multipliers=multipliers)
    learner.taken += 2500
    learner.learn(Stage(0, 40, evidence.preference), lambda part: None)
    regret = float(learner.recent[1])
    # One step, at rho = 2, of which the running mean takes 3%.
    assert (learner.multipliers[:2] - 5).sum() == pytest.approx(2 * regret / 0.03, 1e-3)
    assert (learner.multipliers[2] > 1) == multipliers


def test_the_explicit_rule_trains_on_its_formula_and_exports():
    learner, evidence = start(explicit=True, effort=0.03)
    auctions = learner.market.sample(1000)

    def lead():
        return evidence.preference.formula(learner.network(*auctions)[0], auctions.eligible.float())

    with torch.no_grad():
        learner.network.network.layers[-1].bias[4] += 1  # The first seat's claim on the first slot.
        before = lead().mean()
    learner.learn(Stage(0, 40, evidence.preference), lambda part: None)
    assert lead().mean() > before + 0.1
    bids, floors = (each.double() for each in auctions)
    shares, _ = random_bundle(learner.spec, scorer=False, learner=learner).seated.mechanism(
        bids=1e6 * bids.numpy(), floors=floors.numpy()
    )
    assert shares == pytest.approx(learner.mechanism()(bids, floors)[0].detach().numpy(), abs=1e-9)

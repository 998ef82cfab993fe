import numpy as np
import pytest
import torch

from pn_core.labels.label_set import LabelSet
from pn_trainer.preference.fitting import fit_scorer
from pn_trainer.preference.miniature import shrink
from pn_trainer.preference.pool import build_pool, varied
from pn_trainer.preference.scorer import Scorer
from pn_trainer.simulation import labellers as simulated
from pn_trainer.simulation.rules.quota import quota
from pn_trainer.simulation.rules.tvf import tvf
from pn_trainer.simulation.verdicts import Rule, Rules
from pn_trainer.traffic.market import SimulatedMarket
from tests.support.bundles import make_spec, random_plans

SPEC = make_spec()


def allocations(count, spec=SPEC):
    market = SimulatedMarket(spec, torch.device("cpu"))
    return varied(torch.ones(count, spec.auction.seats, len(spec.auction.slots)), market)


def labels_of(a, said_yes, *, b=None, labeller=None):
    yes, count, everybody = np.asarray(said_yes, float), len(a), np.ones(a.shape, bool)
    return LabelSet(
        a.numpy(),
        everybody,
        (0 * a if b is None else b).numpy(),
        everybody & (b is not None),
        np.full(count, b is not None),
        np.zeros(count, bool),
        yes,
        1 - yes,
        np.full(count, -1) if labeller is None else labeller,
    )


def scores(fit, shares):
    return fit.scorer.score(shares, torch.ones_like(shares))


def is_even(shares):
    return tvf(shares, None) < 0.204


def test_a_member_that_is_stuck_on_one_answer_does_not_rule_out_everything(monkeypatch):
    standardise = Scorer.standardise

    def with_a_stuck_member(scorer, features):
        standardise(scorer, features)
        scorer.first_bias.data[0, 0] = -1000

    monkeypatch.setattr(Scorer, "standardise", with_a_stuck_member)
    shares = allocations(200)
    scorer = fit_scorer(labels_of(shares, is_even(shares)), SPEC.auction, 0.5).scorer
    all_pass = scorer.logits(shares, torch.ones_like(shares)).amin(1) > 0
    assert (all_pass == is_even(shares)).float().mean() > 0.95


@pytest.mark.parametrize(
    ("name", "threshold"), [("tvf", 0.204), ("entropy", 1.379), ("quota", 0.2)]
)
def test_thresholds_are_the_papers(name, threshold):
    assert float(Rule(name, SPEC.auction).thresholds[2]) == pytest.approx(threshold, abs=1.5e-3)


@pytest.mark.parametrize("name", ["tvf", "entropy", "quota"])
def test_rules_pass_selling_nothing_and_leave_out_absent_bidders(name):
    rule, shares = Rule(name, make_spec(bidders=3).auction), allocations(200)
    assert rule.slack(torch.zeros(1, 3, 2), torch.ones(1, 3, 2)) >= 0
    padded = [torch.cat([each, torch.zeros(200, 1, 2)], 1) for each in (shares, 0 * shares + 1)]
    alone = Rule(name, SPEC.auction).slack(shares, torch.ones_like(shares))
    torch.testing.assert_close(rule.slack(*padded), alone, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["tvf", "entropy", "quota"])
def test_a_rule_judges_a_crowd_as_it_would_with_a_seat_for_everybody(name):
    auction = make_spec(bidders=30).auction
    shares = allocations(500, make_spec(bidders=30))
    seated = Rule(name, auction).slack(shares, torch.ones_like(shares))
    padded = [torch.cat([each, torch.zeros(500, 2, 2)], 1) for each in (shares, 0 * shares + 1)]
    assert 0.02 < (seated >= 0).float().mean() < 0.98
    assert ((Rule(name, SPEC.auction).slack(*padded) >= 0) == (seated >= 0)).float().mean() > 0.98


def test_a_miniature_keeps_the_winners_the_totals_and_the_worst_off_bidders_part():
    eligible = (torch.rand(200, 40, 2) < 0.8).float()
    shares = torch.rand(200, 1, 2) / 80 * eligible
    shares[:, [7, 20]] += torch.rand(200, 2, 2) / 4 * eligible[:, [7, 20]]
    small, kept = shrink(shares, eligible, 3)
    assert small.shape == (200, 3, 2)
    torch.testing.assert_close(small.sum(1), shares.sum(1))
    torch.testing.assert_close(quota(small, kept), quota(shares, eligible))
    pair = shrink(shares, torch.ones_like(shares), 2)
    torch.testing.assert_close(
        quota(*pair), quota(shares, torch.ones_like(shares)), atol=1e-3, rtol=0
    )
    shares[:, 33] = 0
    assert quota(*shrink(shares, torch.ones_like(shares), 3)).max() < 1e-3


def test_a_scorer_of_two_bidders_fails_a_crowd_in_which_only_the_top_three_get_anything():
    asked = allocations(500)
    fit = fit_scorer(labels_of(asked, simulate(asked, rule="quota")), SPEC.auction, 0.75)
    shares = torch.zeros(2, 20, 2)
    shares[:, :3], shares[1] = 1 / 3, 1 / 20
    judged = fit.scorer.for_crowds(3).score(shares, torch.ones_like(shares))
    assert (judged >= 0.5).tolist() == [False, True]


def test_a_quota_counts_only_those_eligible_for_the_slot():
    shares, rule = torch.tensor([[[0.5, 1.0], [0.5, 0.0]]]), Rule("quota", SPEC.auction)
    assert rule.slack(shares, torch.ones_like(shares)) < 0
    assert rule.slack(shares, (shares > 0).float()) > 0


def simulate(shares, **preference):
    spec = make_spec(preference=preference).preference
    everybody = np.ones(shares.shape, bool)
    return simulated.verdicts(Rules(spec, SPEC.auction), spec, shares.numpy(), everybody).votes_for


def test_simulated_labellers_follow_noise_bands_and_mixtures():
    def fair(row, **preference):
        return simulate(torch.tensor([[row, [0.0, 0.0]]]).expand(4000, -1, -1), **preference).mean()

    assert fair([1.0, 0.0], rule="tvf") == 0
    assert fair([1.0, 0.0], rule="tvf", noise="probit") == pytest.approx(0.15, abs=0.02)
    assert fair([0.602, 0.5], rule="tvf", noise="probit") == pytest.approx(0.5, abs=0.03)
    assert [fair([x, 0.5], rule="tvf", band=[0.3, 0.5]) for x in (0.5, 0.7, 0.9)] == [0, 1, 0]
    assert fair([1.0, 1.0], rule={"tvf": 3, "quota": 1}) == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize(
    ("bidders", "rule"),
    [
        (3, lambda x: x[:, :, 1].amax(1) < 0.5),
        (["a", "b", "c"], lambda x: x[:, 2].sum(1) > 0.4),
    ],
    ids=["a slot", "a named bidder"],
)
def test_it_learns_a_preference_that_singles_out(bidders, rule):
    spec = make_spec(bidders=bidders)
    asked, fresh = allocations(500, spec), allocations(2000, spec)
    fit = fit_scorer(labels_of(asked, rule(asked)), spec.auction, 0.75)
    assert ((scores(fit, fresh) >= 0.5) == rule(fresh)).float().mean() > 0.95


def test_scores_are_calibrated_under_noise():
    asked, fresh = allocations(3000), allocations(20_000)
    noisy = {"rule": "tvf", "noise": "probit"}
    fit = fit_scorer(labels_of(asked, simulate(asked, **noisy)), SPEC.auction, 0.75)
    predicted, answers = scores(fit, fresh).numpy(), simulate(fresh, **noisy)
    for low in (0, 0.25, 0.5, 0.75):
        part = (low <= predicted) & (predicted < low + 0.25)
        assert predicted[part].mean() == pytest.approx(answers[part].mean(), abs=0.06)


def test_random_labellers_are_left_out_but_not_those_who_disagree():
    asked, labeller = allocations(1000), np.arange(1000) % 10
    answers = np.where(labeller < 2, np.random.default_rng(0).random(1000) < 0.5, is_even(asked))
    answers = np.where(labeller == 2, ~answers, answers)
    fit = fit_scorer(labels_of(asked, answers, labeller=labeller), SPEC.auction, 0.75)
    assert set(labeller[fit.careless]) == {0, 1}


@pytest.mark.parametrize("split", [False, True])
def test_training_aims_for_what_everybody_accepts_where_labellers_split(split):
    asked, fresh = allocations(4000), allocations(20_000)
    mixture = {"tvf": 3, "quota": 1} if split else "tvf"
    fit = fit_scorer(labels_of(asked, simulate(asked, rule=mixture)), SPEC.auction, 0.75)
    assert (fit.scorer.unanimous_logit > 0) == split
    safe = fresh[fit.scorer.margin(fresh, torch.ones_like(fresh)) >= 1]
    assert len(safe) > 1000
    assert simulate(safe, rule=mixture).mean() > 0.99


def test_coin_flips_teach_nothing():
    fit = fit_scorer(labels_of(allocations(300), torch.rand(300) < 0.5), SPEC.auction, 0.75)
    assert not fit.informative


@pytest.mark.parametrize("strictness", [0.5, 0.75])
def test_with_comparisons_alone_strictness_sets_the_pass_mark(strictness):
    a, b = allocations(500), allocations(500)
    fit = fit_scorer(labels_of(a, tvf(a, None) < tvf(b, None), b=b), SPEC.auction, strictness)
    passed = scores(fit, torch.cat([a, b])) >= 0.5
    assert passed.float().mean() == pytest.approx(1 - strictness, abs=0.02)
    assert fit.held_out_accuracy > 0.9


@pytest.mark.parametrize("demand", ["additive", "unit"])
def test_questions_are_feasible_distinct_and_near_the_pass_mark(demand):
    spec = make_spec(demand=demand, values={"uniform": [0, 1], "bid_rate": 0.9})
    market, asked = SimulatedMarket(spec, torch.device("cpu")), allocations(500, spec)
    fit, plans = (
        fit_scorer(labels_of(asked, is_even(asked)), spec.auction, 0.75),
        random_plans(market),
    )

    def mechanism(bids, floors):
        return [each.float() for each in plans(bids.double(), floors.double())]

    blind, informed = (build_pool(market, [mechanism], scorer) for scorer in (None, fit.scorer))
    shares = informed.allocations
    assert shares.sum(1).max() <= 1 + 1e-6
    assert demand == "additive" or shares.sum(2).max() <= 1 + 1e-6
    assert not shares[~informed.eligible].any()
    assert len(np.unique(shares + 2 * informed.eligible, axis=0)) == len(shares) > 3000
    assert (informed.pairs[:, 0] != informed.pairs[:, 1]).all()
    near = [
        (tvf(torch.tensor(pool.allocations[:250]), None) - 0.204).abs().lt(0.06).sum()
        for pool in (blind, informed)
    ]
    assert near[1] > 1.5 * near[0]

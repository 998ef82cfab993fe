import tracemalloc

import numpy as np
import pytest
import torch

from pn_core.formats.slots.outcome import infer
from pn_core.formats.slots.regret import fast_regret, thorough_regret
from pn_core.formats.slots.search import Effort
from pn_trainer.evaluation.audit import AuditPlan, audit_afresh, audit_bundle
from pn_trainer.evaluation.baselines import tuned_reserves
from pn_trainer.evaluation.means import RunningMeans
from pn_trainer.families.learner import Stage
from pn_trainer.families.regretnet.learner import RegretNetLearner
from pn_trainer.tensors import auctions_first, auctions_last, best_rival, leader
from pn_trainer.traffic.market import SimulatedMarket
from tests.support.bundles import make_bundle, make_spec, random_bundle, random_learner


def sealed_bid(*, first_price, slots, **settings):
    def mechanism(bids, floors):
        bids = auctions_last(bids).relu()
        wins = leader(bids, bids.amax(0))
        return auctions_first(wins), (wins * (bids if first_price else best_rival(bids))).sum(1).T

    spec = make_spec(slots=list("abcdefghij"[:slots]), **settings)
    learner = random_learner(spec)
    learner.mechanism, learner.adversary = lambda: mechanism, lambda: None
    return random_bundle(spec, scorer=False, learner=learner)


def test_the_audit_finds_first_prices_known_regret():
    audit = audit_afresh(sealed_bid(first_price=True, slots=2), 20_000, seed=0)
    # The winner could have bid the other's value: E|v1 - v2| = 1/3 on each slot.
    assert audit.regret.mean.value == pytest.approx(2 / 3, abs=3 * audit.regret.mean.error)
    assert audit.revenue.value == pytest.approx(4 / 3, abs=0.01)
    assert audit.regret.best_response_revenue.value < 0.6 * audit.regret.truthful_revenue.value


def test_the_search_finds_most_of_first_prices_regret_at_ten_slots():
    bundle = sealed_bid(first_price=True, slots=10)
    values, floors = np.rint(np.random.default_rng(0).random((40, 2, 10)) * 1e6), np.zeros((40, 10))
    found = thorough_regret(
        bundle.seated, values, floors, infer(bundle.seated, values, floors)
    ).gains.sum()
    assert 0.9 < found / np.abs(values[:, 0] - values[:, 1]).sum() <= 1


def test_a_false_proof_is_caught_among_many_seats():
    bundle = sealed_bid(first_price=True, slots=1, family="truthful", bidders=12)
    values, floors = np.arange(1.0, 13).reshape(1, 12, 1) * 80_000, np.zeros((1, 1))
    regret = thorough_regret(bundle.seated, values, floors, infer(bundle.seated, values, floors))
    assert regret.proven.tolist() == [[True] * 11 + [False]]
    assert regret.gains[0, 11] == pytest.approx(80_000, rel=0.05)


def test_regret_in_range_leaves_out_bids_under_the_range():
    spec = make_spec(bidders=1, slots=["a"], values={"uniform": [2, 3]})
    learner = random_learner(spec)
    learner.mechanism = lambda: lambda bids, floors: ((bids >= 0).to(bids), bids[..., 0].relu())
    learner.adversary = lambda: None
    audit = audit_afresh(random_bundle(spec, scorer=False, learner=learner), 1000, 500, seed=0)
    # A lone bidder who pays its bid would bid 0, or within the range 2.
    assert audit.regret.mean.value == pytest.approx(2.5, abs=0.05)
    assert audit.regret.in_range.value == pytest.approx(audit.regret.mean.value - 2, abs=1e-3)


def test_baselines_see_the_bidders_that_a_bundle_drops(tmp_path):
    rng = np.random.default_rng(0)
    rows = [f"{at},b{bidder},{rng.random():.3f}" for at in range(2000) for bidder in range(11)]
    (tmp_path / "bids.csv").write_text("\n".join(["auction,bidder,bid", *rows]))
    bundle = sealed_bid(first_price=False, slots=1, bidders=3)
    spec = bundle.manifest.spec | {"values": {"log": str(tmp_path / "bids.csv")}}
    audit = audit_afresh(bundle.revised(spec=spec), searched=2, seed=0)
    assert audit.baselines["second price"].value == pytest.approx(10 / 12, abs=0.02)
    assert audit.gains["second price"].value == pytest.approx(2 / 4 - 10 / 12, abs=0.04)


def test_running_means_agree_with_the_whole_sample():
    sample, means = 1e9 + np.random.default_rng(0).random(1000), RunningMeans()
    for part in np.split(sample, [1, 10, 700]):
        means.add({"revenue": part})
    assert means["revenue"].value == pytest.approx(sample.mean(), abs=1e-6)
    assert means["revenue"].error == pytest.approx(sample.std(ddof=1) / 1000**0.5, rel=1e-5)


def test_the_audits_memory_does_not_grow_with_its_auctions(monkeypatch):
    bundle, peaks = make_bundle(family="truthful"), []
    market = SimulatedMarket(make_spec(family="truthful"), torch.device("cpu"))
    monkeypatch.setattr("pn_trainer.evaluation.batches._THREADS", 1)
    tuned_reserves(market)
    bundle = bundle.revised(preference=None)
    bundle.seated.scorer = None
    monkeypatch.setattr("pn_trainer.traffic.market.CELLS_PER_BATCH", 2**12)
    for auctions in (40_000, 160_000):
        tracemalloc.start()
        audit_bundle(bundle, market, AuditPlan(1, auctions), lambda part: None)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


def test_the_audit_finds_none_in_second_price():
    audit = audit_afresh(sealed_bid(first_price=False, slots=2), 20_000, 500, seed=0)
    assert audit.regret.worst == 0
    assert audit.revenue.value == pytest.approx(audit.baselines["second price"].value, abs=1e-5)


@pytest.mark.parametrize(("slots", "demand", "low"), [(2, "additive", 0), (4, "unit", 2)])
def test_ten_times_the_effort_finds_at_most_a_tenth_more(slots, demand, low):
    values = {"uniform": [low, low + 1]}
    spec = make_spec(
        slots=list("abcd"[:slots]), demand=demand, values=values, training={"effort": 0.5}
    )
    market = SimulatedMarket(spec, torch.device("cpu"))
    learner = RegretNetLearner(spec, market, fair=False)
    learner.learn(Stage(0, 1, None), lambda part: None)
    bundle = random_bundle(spec, scorer=False, learner=learner)
    values, floors = (
        np.rint(each.double().numpy() * market.scale_micros) for each in market.sample(40)
    )
    outcome = infer(bundle.seated, values, floors)
    usual = thorough_regret(bundle.seated, values, floors, outcome)
    tenfold = thorough_regret(
        bundle.seated, values, floors, outcome, Effort(64, restarts=10, steps=60)
    )
    assert 0 < tenfold.gains.sum() <= 1.1 * usual.gains.sum()
    assert fast_regret(bundle.seated, values, floors, outcome).gains.sum() <= usual.gains.sum()

    bids = values.copy()
    bids[:, 0] = usual.bids[:, 0]
    lied = infer(bundle.seated, bids, floors)
    extra = (
        ((lied.allocation - outcome.allocation) * values).sum(2) - lied.payments + outcome.payments
    )
    np.testing.assert_allclose(extra[:, 0], usual.gains[:, 0], atol=0.05)

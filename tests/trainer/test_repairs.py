"""Which tuning results lead to a further stage of training."""

from types import SimpleNamespace

import pytest
import torch

from pn_core.bundles.manifest import Estimate
from pn_trainer.evaluation.audit import Audited, audit_afresh
from pn_trainer.pipeline import repairs
from tests.support.bundles import make_bundle, make_spec

BUDGET = 0.01


@pytest.mark.parametrize(
    ("regret", "searches", "repaired"),
    [
        (0.85, [1000], False),
        (0.93, [1000, 4000], False),
        (0.98, [1000, 4000], True),
        (1.30, [1000], True),
    ],
)
def test_regret_near_the_budget_is_searched_for_longer_before_any_repair(
    monkeypatch, regret, searches, repaired
):
    draft, searched, trained = make_bundle(), [], []
    audit = audit_afresh(draft, auctions=200, searched=2, seed=0)

    def measure(bundle, market, plan, advance):
        searched.append(plan.searched)
        mean = Estimate(value=regret * BUDGET, error=1.6 * BUDGET / plan.searched**0.5)
        found = audit.regret.model_copy(update={"mean": mean})
        return Audited(audit.model_copy(update={"regret": found, "scorer_pca": None}), None)

    monkeypatch.setattr(repairs, "audit_bundle", measure)
    monkeypatch.setattr(repairs, "audit_traffic", measure)
    spec = make_spec(training={"regret_budget": BUDGET, "min_sold": 0})
    run = SimpleNamespace(
        spec=spec,
        market=None,
        source=SimpleNamespace(failures=list, exists=True),
        seated=SimpleNamespace(spec=spec, stages=7, repairs=2, caution=torch.ones(2)),
        seated_stages=7,
        open=None,
        open_stages=0,
        seed=lambda *purpose: None,
        searched_in_audit=lambda draft: 2000,
        train_seated=trained.append,
    )
    assert repairs.repair(run, draft, lambda part: None) == repaired
    assert (searched, len(trained), run.seated.caution[0] < 1) == (searches, repaired, repaired)

from datetime import UTC, datetime

import numpy as np
import pytest
import safetensors.numpy

from pn_common.errors import InvalidInputError
from pn_core.bundles import rollout as rollouts
from pn_core.bundles.bundle import LABELS
from pn_core.bundles.manifest import Estimate
from pn_core.bundles.models import Models
from pn_core.formats.slots.bundle import SlotsBundle
from pn_core.formats.slots.manifest import RegretAudit, SlotsAudit
from pn_trainer.evaluation.gates import failed_gates
from pn_trainer.pipeline.recipes import preference_source
from pn_trainer.specs.slots import SlotsTraining
from tests.support.bundles import make_bundle, make_spec


def audit_of(regret=0.001, scorer_pca=1.0, rule_pca=1.0, sold=0.5):
    def exactly(value):
        return Estimate(value=value, error=0)

    others = dict.fromkeys(
        ["p99", "under_floor", "best_response_revenue", "truthful_revenue"], exactly(0)
    )
    return SlotsAudit(
        auctions=1,
        revenue=exactly(1),
        share_sold=exactly(sold),
        scorer_pca=exactly(scorer_pca),
        rule_pca=exactly(rule_pca),
        regret=RegretAudit(auctions=1, mean=exactly(regret), worst=regret, **others),
        baselines={},
    )


@pytest.mark.parametrize(
    ("gates", "passing", "failing", "named"),
    [
        ({}, {"regret": 0.0034}, {"regret": 0.0036}, "regret_budget"),
        ({"regret_budget": 0.01}, {"regret": 0.01}, {"regret": 0.011}, "regret_budget"),
        ({}, {"scorer_pca": 0.99, "rule_pca": 0}, {"scorer_pca": 0.989}, "min_pca"),
        ({"min_pca": 0.9}, {"scorer_pca": 0.9}, {"scorer_pca": 0.89}, "min_pca"),
        ({}, {"sold": 0.1}, {"sold": 0.09}, "min_sold"),
    ],
)
def test_each_gate(gates, passing, failing, named):
    assert failed_gates(SlotsTraining(**gates), audit_of(**passing)) == []
    (failure,) = failed_gates(SlotsTraining(**gates), audit_of(**failing))
    assert named in failure


@pytest.mark.parametrize(
    ("auction", "keeps_preference", "named"),
    [
        ({}, False, "preference"),
        ({"slots": ("women", "teens")}, True, 'slot "men"'),
        ({"bidders": ("a", "b")}, True, "open to any bidder"),
        ({"currency": "EUR"}, True, "currency USD"),
    ],
)
def test_a_version_may_not_drop_what_callers_rely_on(tmp_path, auction, keeps_preference, named):
    models, current = Models(tmp_path), make_bundle()
    models.publish(current)
    rollouts.promote(models, "feed", current.version)
    changes = {
        "created_at": datetime.now(UTC),
        "auction": current.auction.model_copy(update=auction),
        "preference": current.manifest.preference if keeps_preference else None,
    }
    new = SlotsBundle.seal(current.manifest.model_copy(update=changes), current.files)
    models.publish(new)
    with pytest.raises(InvalidInputError, match=named):
        rollouts.promote(models, "feed", new.version)
    assert models.current("feed") == current.version
    rollouts.promote(models, "feed", new.version, force=True)
    assert models.current("feed") == new.version


def test_training_stops_if_the_current_labels_have_vanished(tmp_path):
    bundle = make_bundle()
    used = safetensors.numpy.save({"fingerprints": np.arange(3, dtype=np.uint64)})
    current = SlotsBundle.seal(bundle.manifest, {**bundle.files, LABELS: used})
    with pytest.raises(InvalidInputError, match=r"3 of the 3 labels .* were not deleted"):
        preference_source(make_spec(), f"sqlite:///{tmp_path}/labels.db", current)
    assert not list(tmp_path.iterdir())

from datetime import UTC, datetime

import numpy as np
import pytest
import safetensors.numpy
import torch

from pn_common.errors import InvalidInputError
from pn_core.bundles import rollout as rollouts
from pn_core.bundles.bundle import LABELS, SAMPLE
from pn_core.bundles.manifest import Estimate
from pn_core.bundles.models import Models
from pn_core.bundles.promotion import compare_revenue, objections
from pn_core.formats.slots.bundle import SlotsBundle
from pn_core.formats.slots.manifest import RegretAudit, SlotsAudit
from pn_trainer.evaluation.gates import failed_gates
from pn_trainer.evaluation.sample import sample_file
from pn_trainer.pipeline.recipes import preference_source
from pn_trainer.traffic.market import SimulatedMarket
from tests.auction.kinds import KINDS
from tests.support.bundles import make_bundle, make_spec


def audit_of(regret=0.001, scorer_pca=1.0, rule_pca=1.0, sold=0.5, gain=(0, 0), crowded=None):
    def exactly(value):
        return None if value is None else Estimate(value=value, error=0)

    others = dict.fromkeys(
        ["p99", "under_floor", "best_response_revenue", "truthful_revenue"], exactly(0)
    )
    return SlotsAudit(
        auctions=1,
        revenue=exactly(1),
        share_sold=exactly(sold),
        scorer_pca=exactly(scorer_pca),
        rule_pca=exactly(rule_pca),
        regret=RegretAudit(auctions=1, mean=exactly(regret), worst=0, **others),
        baselines={"second price": exactly(1 - gain[0])},
        gains={"second price": Estimate(value=gain[0], error=gain[1])},
        crowded=crowded and audit_of(**crowded),
    )


LOSING = {"scorer_pca": None, "gain": (-0.05, 0.01)}


@pytest.mark.parametrize(
    ("gates", "passing", "failing", "named"),
    [
        ({}, {"regret": 0.0034}, {"regret": 0.0036}, "regret_budget"),
        ({"regret_budget": 0.01}, {"regret": 0.01}, {"regret": 0.011}, "regret_budget"),
        ({}, {"scorer_pca": 0.99, "rule_pca": 0}, {"scorer_pca": 0.989}, "min_pca"),
        ({"min_pca": 0.9}, {"scorer_pca": 0.9}, {"scorer_pca": 0.89}, "min_pca"),
        ({}, {"sold": 0.1}, {"sold": 0.09}, "min_sold"),
        ({}, LOSING | {"scorer_pca": 1}, LOSING, "4.8% less than plain second price"),
        ({}, LOSING | {"gain": (-0.05, 0.02)}, LOSING, "less than plain"),
        ({}, {}, {"regret": np.nan}, "regret.mean is not a number"),
        ({}, {}, {"crowded": {"scorer_pca": np.nan}}, "crowded.scorer_pca is not a number"),
        ({}, {"crowded": LOSING}, {"crowded": {"scorer_pca": 0.9}}, "more than 2 bidders, PCA"),
        ({}, {}, {"crowded": {"regret": 0.1}}, "more than 2 bidders, regret"),
    ],
)
def test_each_gate(gates, passing, failing, named):
    spec = make_spec(training=gates)
    assert failed_gates(spec, audit_of(**passing)) == []
    (failure,) = failed_gates(spec, audit_of(**failing))
    assert named in failure


@pytest.mark.parametrize(
    ("auction", "keeps_preference", "named"),
    [
        ({}, False, "preference"),
        ({"slots": ("women", "teens")}, True, 'slot "men"'),
        ({"bidders": ("a", "b")}, True, "open to any bidder"),
        ({"currency": "EUR"}, True, "currency USD"),
        ({"demand": "unit"}, True, "demand from additive to unit"),
        ({"supply": (0.5, 0.5)}, True, "supply from none to"),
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


def test_a_version_may_not_go_back_to_dropping_bidders():
    current = make_bundle(**KINDS["regretnet-additive"])
    assert not list(current.breaks(make_bundle()))
    (broken,) = make_bundle().breaks(current)
    assert "room for more than 2 bidders" in broken


def test_revenue_is_compared_with_whichever_version_is_current_at_promotion(tmp_path):
    models, usual = Models(tmp_path), make_bundle(family="truthful")
    sample = {SAMPLE: sample_file(SimulatedMarket(make_spec(), torch.device("cpu")))}
    other = make_bundle().revised(sample)
    if compare_revenue(other, usual).loss > 0:
        poor, rich = other, usual
    else:
        poor, rich = usual.revised(sample), other
    loss = compare_revenue(poor, rich).loss
    assert loss > 0.1
    for bundle in (poor, rich):
        models.publish(bundle)
    assert objections(models, poor) == []
    rollouts.promote(models, "feed", rich.version)
    with pytest.raises(InvalidInputError, match=f"{loss:.1%} less .* same 2,000 auctions"):
        rollouts.promote(models, "feed", poor.version)
    assert objections(models, poor.revised(max_revenue_loss=loss + 0.01)) == []


def test_training_stops_if_the_current_labels_have_vanished(tmp_path):
    bundle = make_bundle()
    used = safetensors.numpy.save({"fingerprints": np.arange(3, dtype=np.uint64)})
    current = SlotsBundle.seal(bundle.manifest, {**bundle.files, LABELS: used})
    with pytest.raises(InvalidInputError, match=r"3 of the 3 labels .* were not deleted"):
        preference_source(make_spec(), f"sqlite:///{tmp_path}/labels.db", current)
    assert not list(tmp_path.iterdir())

"""What a release stored opens whole in every later one. Never regenerate these fixtures: add more.

The label store's fixture is in tests/labels.
"""

import shutil
from pathlib import Path

import pytest
import safetensors.numpy
import torch

from pn_common.errors import BrokenBundleError
from pn_core.auction_log.files import read_entries
from pn_core.auction_log.replay import replay
from pn_core.bundles.bundle import LABELS, WEIGHTS
from pn_core.bundles.manifest import FORMAT_VERSION
from pn_core.bundles.models import Models
from pn_trainer.report.page import render
from pn_trainer.traffic.logged_market import open_market
from tests.support.bundles import make_spec
from tests.support.trainer import pn_trainer

STORED = Path(__file__).parent / "fixtures/format-1"


@pytest.mark.parametrize("name", ["feed", "feed-regretnet"])
def test_a_bundle_opens_whole(name):
    bundle = Models(STORED / "models").open(name)
    assert bundle.manifest.audit.rule_pca.value > 0.99
    assert len(bundle.pool.allocations) == len(bundle.pool.pairs) > 1000
    assert safetensors.numpy.load(bundle.files[WEIGHTS])
    assert len(safetensors.numpy.load(bundle.files[LABELS])["fingerprints"]) == 0
    assert bundle.version in render(bundle, Models(STORED / "models"))


def test_logged_auctions_replay_with_the_same_awards():
    assert pn_trainer(STORED, "replay", "auctions").startswith("120 of 120 ")


def test_logged_auctions_can_be_trained_on():
    market = open_market(make_spec(values={"log": STORED / "auctions"}), torch.device("cpu"))
    assert (
        sum(len(each.values) for part in ("known", "audit") for each in market.whole(part, 100))
        == 60
    )
    assert market.conditions.max_floor_micros > 0


def test_a_newer_bundle_format_is_refused(tmp_path):
    models = Models(shutil.copytree(STORED / "models", tmp_path / "models"))
    bundle = models.open("feed")
    manifest = bundle.manifest.model_copy(update={"format_version": FORMAT_VERSION + 1})
    newer = bundle.seal(manifest, bundle.files)
    models.publish(newer)
    with pytest.raises(BrokenBundleError, match="upgrade PreferenceNet"):
        models.open("feed", newer.version)


def test_a_ranked_bundle_with_goals_opens_whole_and_its_log_replays():
    stored = STORED.with_name("format-2-ranked")
    models = Models(stored / "models")
    bundle = models.open("jobs")
    assert [goal.state for goal in bundle.manifest.audit.delivery.goals] == ["on_track"]
    assert bundle.version in render(bundle, models)
    entries = list(read_entries(stored / "auctions"))
    assert any(any(entry.request.adjustments_micros) for entry in entries)
    for entry, answer, _ in replay(entries, models, None):
        assert answer.awards == entry.result.awards

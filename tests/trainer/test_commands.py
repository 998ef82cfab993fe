import json
import subprocess

import pytest
import safetensors.torch
import torch
from rich.progress import Progress

from pn_core.bundles.bundle import WEIGHTS
from pn_core.bundles.models import Models
from pn_trainer.pipeline.checkpoint import Checkpoint
from pn_trainer.pipeline.stages import Stages
from pn_trainer.pipeline.workshop import Workshop
from pn_trainer.specs.slots import SlotsSpec
from tests.support.server import eventually
from tests.support.trainer import PN_TRAINER, SPEC, pn_trainer


def test_train_evaluate_report_promote_and_roll_back(tmp_path):
    models, markup = Models(tmp_path / "models"), "<b>$x_{[/red]$"
    (tmp_path / "spec.toml").write_text(SPEC.replace('"men"', f'"{markup}"'))
    assert "revenue alone" in pn_trainer(tmp_path, "train", "spec.toml")
    first = models.current("feed")
    assert not (tmp_path / "labels.db").exists()

    audit = json.loads(pn_trainer(tmp_path, "evaluate", "feed", "--json", "--searched", "100"))
    assert audit["version"] == first
    assert audit["revenue"]["value"] > max(each["value"] for each in audit["baselines"].values())
    assert audit["regret"]["worst"] == 0

    pn_trainer(tmp_path, "report", "feed")
    page = (tmp_path / "feed-report.html").read_text()
    assert "&lt;b&gt;$x_{[/red]$" in page
    assert markup not in page
    assert "with a reserve of" in page
    assert "://" not in page

    (tmp_path / "spec.toml").write_text(SPEC + "min_sold = 1.0")
    refusal = pn_trainer(tmp_path, "train", "spec.toml", fails=True)
    assert "under min_sold" in refusal
    assert "drops the current version's slot" in refusal
    _, failed = models.versions("feed")
    assert f"{failed} failed: the share sold" in pn_trainer(tmp_path, "list")
    assert "--force" in pn_trainer(tmp_path, "promote", "feed", failed, fails=True)
    assert models.current("feed") == first
    pn_trainer(tmp_path, "promote", "feed", "newest", "--force")
    assert models.current("feed") == failed
    pn_trainer(tmp_path, "rollback", "feed")
    assert models.current("feed") == first


def unbroken_weights(bundle, folder):
    """Those of both designs and the scorer, from a run in this process that skips the export."""
    spec, models = SlotsSpec.model_validate(bundle.manifest.spec), Models(folder / "unbroken")
    quiet = Progress(disable=True)
    run = Stages(spec, Workshop(models, f"sqlite:///{folder}/no.db", torch.device("cpu"), quiet))
    for _ in range(run.seated.stages):
        run.train_seated(lambda part: None)
    for _ in range(run.open.stages):
        run.train_open(lambda part: None)
    return run.weights()


def test_a_run_killed_in_training_and_in_export_ends_as_an_unbroken_one(tmp_path):
    (tmp_path / "spec.toml").write_text(SPEC + '[preference]\nrule = "tvf"\nlabels = 400')
    models = Models(tmp_path / "models")

    def stages():
        saved = [Checkpoint.load(path) for path in models.root.glob("feed/.check*.safetensors")]
        return saved[0].stages if saved and saved[0] else 0

    for done in (2, 7):
        with subprocess.Popen([PN_TRAINER, "train", "spec.toml"], cwd=tmp_path) as process:
            eventually(lambda done=done: stages() >= done, 300)
            process.kill()
        assert models.versions("feed") == []
    assert "Resuming" in pn_trainer(tmp_path, "train", "spec.toml")
    assert stages() == 0
    resumed = models.open("feed")
    weights = safetensors.torch.load(resumed.files[WEIGHTS])
    torch.testing.assert_close(weights, unbroken_weights(resumed, tmp_path), rtol=0, atol=0)
    assert resumed.manifest.audit.rule_pca.value >= 0.99
    assert resumed.manifest.preference.labels.simulated == 400


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["evaluate", "feed"], 'no mechanism "feed"'),
        (["retrain", "feed"], 'no mechanism "feed"'),
        (["rollback", "../feed"], "not a mechanism or version name"),
        (["train", "absent.toml"], "does not exist"),
        (["train", "log.toml"], "there is no bid log at"),
        (["shadow", "feed", "newest"], 'no mechanism "feed"'),
    ],
)
def test_a_mistake_gets_its_cause(tmp_path, arguments, complaint):
    (tmp_path / "log.toml").write_text(SPEC.replace("uniform = [0.0, 1.0]", 'log = "bids.csv"'))
    assert complaint in pn_trainer(tmp_path, *arguments, fails=True)

import pytest
import torch

from pn_core.models import Models
from tests.support.trainer import SPEC, pn_trainer

HAS_GPU = torch.cuda.is_available()


@pytest.mark.skipif(not HAS_GPU, reason="torch finds no GPU")
@pytest.mark.parametrize("family", ["truthful", "regretnet"])
def test_a_bundle_trained_on_a_gpu_passes_its_gates(tmp_path, family):
    spec = f'family = "{family}"' + SPEC.replace("effort = 0.2", '[preference]\nrule = "tvf"')
    (tmp_path / "spec.toml").write_text(spec)
    pn_trainer(tmp_path, "train", "spec.toml", "--device", "cuda")
    audit = Models(tmp_path / "models").manifest("feed").audit
    assert audit.rule_pca.value >= 0.99
    assert audit.revenue.value > 0.83


@pytest.mark.skipif(HAS_GPU, reason="there is a GPU")
def test_asking_for_a_gpu_that_is_absent_fails_with_the_cause(tmp_path):
    (tmp_path / "spec.toml").write_text(SPEC)
    assert "--device cpu" in pn_trainer(
        tmp_path, "train", "spec.toml", "--device", "cuda", fails=True
    )

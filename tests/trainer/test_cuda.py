import json
import os

import numpy as np
import pytest
import torch

from pn_common.errors import InvalidInputError
from pn_trainer.pipeline.devices import choose_device
from pn_trainer.steps import run_steps
from tests.support import job_board
from tests.support.ranked import spec_text
from tests.support.trainer import SPEC, pn_trainer

HAS_GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="torch finds no GPU")


@needs_gpu
@pytest.mark.parametrize("family", ["truthful", "regretnet"])
def test_a_bundle_trained_on_a_gpu_passes_its_gates(tmp_path, family):
    spec = f'family = "{family}"' + SPEC.replace("effort = 0.2", '[preference]\nrule = "tvf"')
    (tmp_path / "spec.toml").write_text(spec)
    pn_trainer(tmp_path, "train", "spec.toml", "--device", "cuda")
    audit = json.loads(pn_trainer(tmp_path, "evaluate", "feed", "--json"))
    assert audit["rule_pca"]["value"] >= 0.99
    assert audit["revenue"]["value"] > (0.83 if family == "truthful" else 0.87)
    assert audit["regret"]["mean"]["value"] < 0.0035


def slots_spec(family, auction="bidders = 3", values="uniform = [0, 1]", rule=""):
    preference = f'[preference]\nrule = "{rule}"' if rule else ""
    return f"""
name = "feed"
family = "{family}"
[auction]
slots = ["women", "men"]
{auction}
[values]
{values}
[training]
effort = 0.5
{preference}
"""


UNIT = 'bidders = 3\ndemand = "unit"'
SPARSE = "uniform = [0, 1]\nbid_rate = 0.8\nfloors = [0, 0.3]"
SPECS = {
    "ranked": spec_text("feed"),
    "truthful, unit demand and a quota": slots_spec("truthful", UNIT, rule="quota"),
    "truthful, named bidders": slots_spec("truthful", 'bidders = ["acme", "zenith"]', SPARSE),
    "truthful, from a log": slots_spec("truthful", values='log = "slots.csv"', rule="entropy"),
    "regretnet, unit demand and floors": slots_spec("regretnet", UNIT, SPARSE, "tvf"),
    "regretnet, from a log": slots_spec("regretnet", values='log = "slots.csv"'),
}


@needs_gpu
@pytest.mark.parametrize("kind", SPECS)
def test_a_gpu_earns_what_the_cpu_does(tmp_path, kind):
    rng, market = np.random.default_rng(0), job_board.Market()
    market.write(market.sample(3000, rng), tmp_path / "bids.csv")
    bids = np.ndenumerate(rng.lognormal(0, 0.4, (5000, 3, 2)))
    rows = [
        f"{key},{bidder},{('women', 'men')[slot]},{bid:.2f}" for (key, bidder, slot), bid in bids
    ]
    (tmp_path / "slots.csv").write_text("\n".join(["auction,bidder,slot,bid", *rows]))
    (tmp_path / "spec.toml").write_text(SPECS[kind])
    revenue = {}
    for device in "cuda", "cpu":
        pn_trainer(tmp_path, "train", "spec.toml", "--device", device, "--models", device)
        audit = json.loads(pn_trainer(tmp_path, "evaluate", "feed", "--json", "--models", device))
        revenue[device] = audit["revenue"]["value"]
    assert revenue["cuda"] == pytest.approx(revenue["cpu"], rel=0.02)


@needs_gpu
def test_replays_read_each_row_and_draw_new_numbers():
    schedule = torch.arange(10, device="cuda").unsqueeze(1)
    drawn = torch.zeros(10, device="cuda")

    def step(row):
        drawn.index_add_(0, row, 1 + torch.rand(1, device="cuda"))

    run_steps(step, schedule, lambda part: None)
    assert len(drawn.unique()) == 10
    assert 1 <= drawn.min() <= drawn.max() <= 2


@pytest.mark.skipif(HAS_GPU, reason="there is a GPU")
def test_a_card_that_is_counted_but_cannot_compute_is_not_chosen(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert choose_device("auto").type == "cpu"
    with pytest.raises(InvalidInputError, match="cannot compute on the GPU"):
        choose_device("cuda")


def test_training_needs_no_c_compiler():
    assert os.environ["TORCH_DISABLE_NATIVE_JIT"] == "1"


@pytest.mark.skipif(HAS_GPU, reason="there is a GPU")
def test_asking_for_a_gpu_that_is_absent_fails_with_the_cause(tmp_path):
    (tmp_path / "spec.toml").write_text(SPEC)
    assert "--device cpu" in pn_trainer(
        tmp_path, "train", "spec.toml", "--device", "cuda", fails=True
    )

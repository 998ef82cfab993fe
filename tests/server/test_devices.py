"""Choosing a device. For faults, a stand-in for ONNX Runtime's CUDA provider fails as it does."""

import ctypes
import logging

import numpy as np
import onnx
import pytest

from pn_common.errors import InvalidInputError
from pn_core.bundles import rollout, runtime
from pn_core.bundles.models import Models
from tests.server.calls import batch, request
from tests.support import job_board
from tests.support.bundles import make_bundle
from tests.support.ranked import make_ranked, messages
from tests.support.server import running_server
from tests.support.trainer import pn_trainer

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


@pytest.fixture(autouse=True)
def back_on_the_cpu():
    yield
    runtime.use_device("cpu")


@pytest.fixture
def missing(monkeypatch):
    """The operators that fail on the stand-in GPU. They fail only when they run."""
    operators = set()

    class Session(runtime.onnxruntime.InferenceSession):
        def __init__(self, model, options, providers):
            super().__init__(model, options, [CPU])
            self.provider = providers[0][0]
            self.operators = {node.op_type for node in onnx.load_from_string(model).graph.node}

        def get_providers(self):
            return [self.provider]

        def run(self, *arguments):
            if self.provider == CUDA and self.operators & operators:
                raise RuntimeError("libcudnn.so.9: cannot open shared object file")
            return super().run(*arguments)

    monkeypatch.setattr(runtime.onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(runtime.onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(runtime.onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(ctypes, "CDLL", lambda name: None)
    return operators


def test_cuda_runs_or_fails_with_the_cause():
    if runtime.use_device("auto") != runtime.use_device("cpu"):
        pytest.skip("this machine has a GPU")
    with pytest.raises(InvalidInputError, match=r"--device cuda cannot be used: .*(driver|CUDA)"):
        runtime.use_device("cuda")


@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_what_a_gpu_answered_replays_on_the_cpu(tmp_path, device):
    if CUDA not in runtime.use_device("auto"):
        pytest.skip("ONNX Runtime finds no GPU")
    rng, market = np.random.default_rng(0), job_board.Market()
    requests = list(messages(market, market.sample(500, rng)))
    bundles = [make_ranked()]
    for family in "truthful", "regretnet":
        for demand in "additive", "unit":
            name = f"{family}-{demand}"
            bundles.append(make_bundle(name=name, family=family, demand=demand, crowds=True))
            for count in [2] * 200 + [7] * 50:
                prices = rng.integers(10**6, size=(count, 2)).tolist()
                bids = {f"b{n}": {"women": one, "men": two} for n, (one, two) in enumerate(prices)}
                requests.append(request(name, bids))
    models = Models(tmp_path / "models")
    for bundle in bundles:
        models.publish(bundle)
        rollout.promote(models, bundle.name, bundle.version, force=True)
    options = "--device", device, "--auction-log", tmp_path / "auctions"
    with running_server(tmp_path / "models", f"sqlite:///{tmp_path}/labels.db", *options) as server:
        assert CUDA in server.events("starting")[0]["providers"]
        for start in range(0, len(requests), 250):
            assert all(each.auction_id for each in batch(server, requests[start : start + 250]))
        assert not server.events("a graph failed on the GPU, and now runs on the CPU")
    assert f"{len(requests):,}" in pn_trainer(tmp_path, "replay", "auctions")


def test_without_cudnn_auto_uses_the_cpu_and_says_why(missing, caplog):
    assert runtime.use_device("auto") == [CPU, CUDA]
    missing.add("ReduceMax")
    with caplog.at_level(logging.INFO):
        assert runtime.use_device("auto") == [CPU]
    assert "libcudnn" in caplog.records[-1].cause
    with pytest.raises(InvalidInputError, match=r"libcudnn.*\[cuda\] extra"):
        runtime.use_device("cuda")


def test_a_graph_that_fails_on_the_gpu_later_moves_to_the_cpu(request, caplog):
    scorer = make_bundle().files["scorer.onnx"]
    feed = {"allocation": np.random.default_rng(0).random((32, 2, 2))}
    feed["eligible"] = np.ones((32, 2, 2))
    expected = runtime.Graph(scorer)(**feed)
    missing = request.getfixturevalue("missing")
    runtime.use_device("auto")
    graph = runtime.Graph(scorer)
    missing.update(node.op_type for node in onnx.load_from_string(scorer).graph.node)
    for _ in range(2):
        assert np.array_equal(graph(**feed), expected)
    assert ["libcudnn" in record.cause for record in caplog.records] == [True]

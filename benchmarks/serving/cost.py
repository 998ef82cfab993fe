"""Server CPU for each auction, beside an empty echo and MLServer on the same ONNX graph."""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import grpc
import numpy as np

from benchmarks.serving.bench import (
    ON_SERVER_CORE,
    Workload,
    cpu_s,
    report,
    saturate,
    serving,
    size_of,
    title,
)
from benchmarks.serving.load import Traffic
from pn_core.formats.slots.bundle import SlotsBundle
from pn_core.formats.slots.design import SEATED
from tests.support.server import Server, eventually, free_port

HERE = Path(__file__).parent
MLSERVER_REQUIREMENTS = ["mlserver==1.7.1", "uvloop==0.21.*", "onnxruntime"]
_MLSERVER_PYTHON = "python3.12"
"""The newest that MLServer supports."""
MLSERVER_BATCHES = (32, 64)


class PeerJob(NamedTuple):
    """A graph for MLServer, each call's inputs, and the first output that it must give."""

    graph: bytes
    inputs: list[dict[str, np.ndarray]]
    answers: list[np.ndarray]


def measure(bundles: list[SlotsBundle], mlserver_venv: Path, seconds: float) -> None:
    costs_us = {}
    with serving(bundles, "--max-wait-ms", 1000) as (server, _):
        report("empty grpc.aio echo, 64 in flight", f"{_echo_us(bundles[0], seconds):.1f} µs")
        for bundle in bundles:
            name, work = title(bundle), Workload(bundle)
            ours = server.address, server.process.pid
            unary_us, _ = saturate(*ours, work.unary(), 64, seconds)
            batch_us, _ = saturate(*ours, work.batches(256), 2, seconds)
            stream_us = stream_cpu_us(server, work, int(seconds * 1e6 / unary_us))
            peer_us = mlserver_us(mlserver_venv, _slots_job(bundle, work), seconds)
            costs_us[name] = unary_us, batch_us
            report(f"{name}: MLServer, graph alone, 64 in flight", f"{peer_us:.1f} µs")
            for what, cost_us, divisor in [
                ("unary, 64 in flight", unary_us, 2),
                ("in a batch of 256", batch_us, 10),
                ("in a stream", stream_us, None),
            ]:
                limit_us = peer_us / divisor if divisor and size_of(bundle) == "2x2" else None
                target = (f"{limit_us:.1f} µs", cost_us <= limit_us) if limit_us else ()
                report(f"{name}: pn-server, {what}", f"{cost_us:.1f} µs", *target)
    if {"2x2 truthful", "5x10 truthful"} <= costs_us.keys():
        ratios = np.divide(costs_us["5x10 truthful"], costs_us["2x2 truthful"])
        for what, ratio in zip(("unary", "in a batch"), ratios, strict=True):
            report(f"5x10 over 2x2 truthful, {what}", f"{ratio:.2f}", "3", ratio <= 3)


def stream_cpu_us(server: Server, work: Workload, count: int) -> float:
    before_s = cpu_s(server.process.pid)
    responses = server.auctions.StreamAuctions(islice(cycle(work.requests), count))
    assert sum(map(work.is_right, cycle(range(len(work.requests))), responses)) == count
    return (cpu_s(server.process.pid) - before_s) / count * 1e6


@contextmanager
def _peer(command: list[object], address: str, traffic: Traffic, **options) -> Iterator[int]:
    """Start another server on the server's core, and give its pid once it answers."""

    def answers() -> bool:
        assert process.poll() is None, f"{command} stopped"
        try:
            with grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
                return bool(channel.unary_unary(traffic.path)(traffic.bodies[0], timeout=5))
        except grpc.RpcError:
            return False

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*ON_SERVER_CORE, *map(str, command)], **quiet, **options) as process:
        try:
            eventually(answers)
            yield process.pid
        finally:
            process.kill()


def _echo_us(bundle: SlotsBundle, seconds: float) -> float:
    bodies, address = Workload(bundle).unary().bodies, f"127.0.0.1:{free_port()}"
    traffic = Traffic("/Echo/Echo", bodies, lambda number, reply: reply == bodies[number])
    with _peer([sys.executable, HERE / "echo_peer.py", address], address, traffic) as pid:
        return saturate(address, pid, traffic, 64, seconds)[0]


def _install_mlserver(venv: Path) -> None:
    if not (venv / "bin/mlserver").exists():
        subprocess.run([_MLSERVER_PYTHON, "-m", "venv", "--upgrade-deps", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "-q", *MLSERVER_REQUIREMENTS], check=True)


def _slots_job(bundle: SlotsBundle, work: Workload) -> PeerJob:
    slots = bundle.auction.slots
    bids = [[[bid.price_micros[s] for s in slots] for bid in one.bids] for one in work.requests]
    floors = np.zeros((1, len(slots)))
    inputs = [{"bids": np.array([table], float), "floors": floors} for table in bids]
    answers = [bundle.seated.mechanism(**each)[0] for each in inputs]
    return PeerJob(bundle.files[SEATED.mechanism], inputs, answers)


def mlserver_us(venv: Path, job: PeerJob, seconds: float) -> float:
    """MLServer's CPU for each call, at the better of its batch sizes."""
    _install_mlserver(venv)
    inputs = [{name: array.tolist() for name, array in each.items()} for each in job.inputs]
    encode = [venv / "bin/python", HERE / "mlserver_peer.py"]
    bodies = subprocess.check_output(encode, input=json.dumps(inputs), text=True).split()
    traffic = Traffic(
        "/inference.GRPCInferenceService/ModelInfer",
        list(map(bytes.fromhex, bodies)),
        lambda number, reply: job.answers[number].tobytes() in reply,
    )
    return min(_batching_us(venv, job.graph, traffic, size, seconds) for size in MLSERVER_BATCHES)


def _batching_us(venv: Path, graph: bytes, traffic: Traffic, batch: int, seconds: float) -> float:
    """In one process, with adaptive batching, and without metrics or access logs."""
    settings = {
        "host": "127.0.0.1",
        "grpc_port": free_port(),
        "http_port": free_port(),
        "parallel_workers": 0,
        "metrics_endpoint": None,
        "debug": False,
    }
    model = {
        "name": "mechanism",
        "implementation": "mlserver_peer.Mechanism",
        "max_batch_size": batch,
        "max_batch_time": 0.05,  # Long enough that every batch fills.
    }
    address = f"127.0.0.1:{settings['grpc_port']}"
    with tempfile.TemporaryDirectory() as home:
        Path(home, "settings.json").write_text(json.dumps(settings))
        Path(home, "model-settings.json").write_text(json.dumps(model))
        Path(home, "graph.onnx").write_bytes(graph)
        shutil.copy(HERE / "mlserver_peer.py", home)
        with _peer([venv / "bin/mlserver", "start", "."], address, traffic, cwd=home) as pid:
            return saturate(address, pid, traffic, 64, seconds)[0]

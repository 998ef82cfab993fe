"""How long a small auction waits beside the largest requests, and what memory those take."""

import multiprocessing
import os
import re
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import cycle, repeat
from pathlib import Path
from typing import NamedTuple

import grpc
import numpy as np
import psutil
from grpc_health.v1 import health_pb2

from benchmarks.serving.bench import SERVICE, report, serving
from benchmarks.serving.pauses import watching_for_pauses
from pn_core.bundles.bundle import Bundle
from preferencenet.v1 import auction_pb2 as pb
from preferencenet.v1 import labels_pb2
from tests.server.calls import request
from tests.support import large
from tests.support.bundles import make_bundle
from tests.support.delivery import make_steered
from tests.support.labelling import verdict
from tests.support.ranked import make_ranked

WAIT_MS, MEMORY_MB = 50, 500
_LABELS = "/preferencenet.v1.LabelService/"
_ONE, _BATCH, _STREAM = (
    SERVICE + each for each in ("RunAuction", "BatchRunAuctions", "StreamAuctions")
)
_THOROUGH = {"regret_check": "REGRET_CHECK_THOROUGH"}


class Flood(NamedTuple):
    path: str
    message: Callable[[], object]
    """Gives the message, or a list of them to send in turn."""
    calls: int
    """How many are kept open."""
    connections: int = 1
    repeats: int = 1
    """How many times a stream sends its message."""


def _labels(kind: type, count: int) -> object:
    labels = [verdict(f"{number:0>120}", labeller_id="flood") for number in range(count)]
    return kind(mechanism="feed", labels=labels)


def _report(report_id: str = "flood") -> pb.ReportDeliveryRequest:
    shown = [
        pb.Impressions(bidder_id=f"{report_id}-{number}", slot_id="top", segment="women", count=500)
        for number in range(10_000)
    ]
    return pb.ReportDeliveryRequest(mechanism="shown", report_id=report_id, impressions=shown)


def _new_bidders(batch: int) -> pb.BatchRunAuctionsRequest:
    auctions = [large.candidates(100) for _ in range(50)]
    for number, auction in enumerate(auctions):
        auction.mechanism, auction.segment = "shown", "women"
        for candidate in auction.candidates:
            candidate.bidder_id += f"-{batch}-{number}"
    return pb.BatchRunAuctionsRequest(requests=auctions)


def _old_versions() -> list[Bundle]:
    """More of them than a worker keeps in memory."""
    bundle = make_bundle(name="net", bidders=48, slots=tuple("abc"))
    return [bundle.revised(created_at=datetime(2020, 1, day, tzinfo=UTC)) for day in range(1, 25)]


def _pinning() -> list[pb.RunAuctionRequest]:
    versions = [each.version for each in _old_versions()]
    return [large.bids(2, "net", slots="abc", mechanism_version=each) for each in versions]


FLOODS = {
    "small calls": Flood(_ONE, request, 3000),
    "100 candidates": Flood(_ONE, lambda: large.candidates(100), 3000),
    "100 candidates, 20 connections": Flood(_ONE, lambda: large.candidates(100), 3000, 20),
    "100 candidates, 200 connections": Flood(_ONE, lambda: large.candidates(100), 3000, 200),
    "small calls, 20 connections": Flood(_ONE, request, 5000, 20),
    "4,096 bids, 20 connections": Flood(_ONE, lambda: large.bids(4096), 400, 20),
    "4,096 bids": Flood(_ONE, lambda: large.bids(4096), 100),
    "4,096 bids, many at once": Flood(_ONE, lambda: large.bids(4096), 2000),
    "800 bids": Flood(_ONE, lambda: large.bids(800), 100),
    "3,500 bids, 160 unknown slots": Flood(_ONE, lambda: large.unknown_slots(3500, 160), 100),
    "512 bids, 256 unknown slots": Flood(_ONE, lambda: large.unknown_slots(512, 256), 100),
    "80 bids, 256 unknown slots": Flood(_ONE, lambda: large.unknown_slots(80, 256), 100),
    "3 bids, 256 unknown slots": Flood(_ONE, lambda: large.unknown_slots(3, 256), 300),
    "4,096 bids, 32 unknown slots, 1 KB ids": Flood(
        _ONE, lambda: large.unknown_slots(4096, 32, id_letter="😀"), 100
    ),
    "48x3 regretnet": Flood(_ONE, lambda: large.bids(48, "net", slots="abc"), 300),
    "thorough checks": Flood(_ONE, lambda: large.bids(48, "net", slots="abc", **_THOROUGH), 100),
    "2,000 candidates, explained": Flood(_ONE, lambda: large.candidates(2000, explain=True), 100),
    "4,096 long candidates, explained": Flood(
        _ONE, lambda: large.candidates(4096, attributes=16, id_length=256, explain=True), 100
    ),
    "batches of 4,096 small": Flood(_BATCH, lambda: large.batch_of(request(), 4096), 100),
    "batches of 4,096 small, 20 connections": Flood(
        _BATCH, lambda: large.batch_of(request(), 4096), 400, 20
    ),
    "batches of 50 by 4,096 bids, 20 connections": Flood(
        _BATCH, lambda: large.batch_of(large.bids(4096), 50), 100, 20
    ),
    "batches of 256 by 500 bids": Flood(_BATCH, lambda: large.batch_of(large.bids(500), 256), 50),
    "batches of 50 by 4,096 bids": Flood(_BATCH, lambda: large.batch_of(large.bids(4096), 50), 50),
    "batches of 1,200 by 100 candidates": Flood(
        _BATCH, lambda: large.batch_of(large.candidates(100, explain=True), 1200), 50
    ),
    "batches for an unknown mechanism": Flood(
        _BATCH, lambda: large.batch_of(request("feed" * 20), 4096), 50
    ),
    "pinned versions": Flood(_ONE, _pinning, 200),
    "streams of small": Flood(_STREAM, request, 100),
    "long streams of 100 candidates": Flood(_STREAM, lambda: large.candidates(100), 50, 5, 500),
    "streams of 4,096 bids, 1 KB ids": Flood(
        _STREAM, lambda: large.unknown_slots(4096, 32, id_letter="😀"), 100
    ),
    "reports of 10,000 impressions": Flood(SERVICE + "ReportDelivery", _report, 50),
    "reports that fill the ledger": Flood(
        SERVICE + "ReportDelivery", lambda: [_report(str(each)) for each in range(30)], 50
    ),
    "auctions that fill the ledger": Flood(_BATCH, lambda: [*map(_new_bidders, range(100))], 50),
    "standings of 10,000 bidders": Flood(
        SERVICE + "GetDelivery", lambda: pb.GetDeliveryRequest(mechanism="shown", limit=10_000), 50
    ),
    "lists of mechanisms": Flood(SERVICE + "ListMechanisms", pb.ListMechanismsRequest, 3000),
    "health checks": Flood("/grpc.health.v1.Health/Check", health_pb2.HealthCheckRequest, 3000, 20),
    "single labels": Flood(
        _LABELS + "SubmitLabels", lambda: _labels(labels_pb2.SubmitLabelsRequest, 1), 3000
    ),
    "10,000 allocations to score": Flood(
        _LABELS + "ScoreAllocations", lambda: large.allocations(10_000), 50
    ),
    "imports of 30,000 labels": Flood(
        _LABELS + "ImportLabels", lambda: _labels(labels_pb2.ImportLabelsRequest, 30_000), 20
    ),
}


def _flood(name: str, calls: int, address: str, started, stop, outcomes) -> None:
    """Each call is sent again as soon as it ends, whatever its outcome."""
    os.nice(10)  # It shares a core with the small calls' client.
    path, messages = FLOODS[name].path, FLOODS[name].message()
    messages = messages if isinstance(messages, list) else [messages]
    bodies = cycle([each.SerializeToString() for each in messages])
    options = ("grpc.max_receive_message_length", -1), ("grpc.use_local_subchannel_pool", 1)
    channels = cycle(
        grpc.insecure_channel(address, options) for _ in range(FLOODS[name].connections)
    )
    codes: Counter[str] = Counter()
    readers = ThreadPoolExecutor(calls)

    def send() -> grpc.Future:
        channel, body = next(channels), next(bodies)
        if path != _STREAM:
            return channel.unary_unary(path).future(body)
        stream = channel.stream_stream(path)(repeat(body, FLOODS[name].repeats))
        readers.submit(list, stream)
        return stream

    started.set()
    pending = [send() for _ in range(calls)]
    while not stop.wait(0.005):
        for place, call in enumerate(pending):
            if call.done():
                codes[call.code().name] += 1
                pending[place] = send()
    outcomes.put(dict(codes))


def _peak_mb(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def _small_calls(server, seconds: float) -> tuple[np.ndarray, Counter[str]]:
    """Each call's start and end, with the CPU time that the worker used meanwhile; the outcomes."""
    send, small = server.auctions.RunAuction, [request(), large.candidates(10)]
    clock = ~server.process.pid << 3 | 2  # Linux's clock for another process's CPU time.
    waits, codes, until_s = [], Counter(), time.monotonic() + seconds
    while (sent_s := time.monotonic()) < until_s:
        cpu_s = time.clock_gettime(clock)
        try:
            send(small[len(waits) % 2], timeout=30)
            codes["OK"] += 1
        except grpc.RpcError as error:
            codes[error.code().name] += 1
        waits.append((sent_s, time.monotonic(), time.clock_gettime(clock) - cpu_s))
        time.sleep(0.005)
    return np.array(waits), codes


def measure(seconds: float, only: str) -> None:
    """A fresh server for each kind of request: first one such call at a time, then a flood."""
    bundles = [
        *_old_versions(),
        make_bundle(family="truthful"),
        make_bundle(name="net", bidders=48, slots=tuple("abc")),
        make_ranked(),
        make_steered(name="shown", count="reports"),
    ]
    spawn = multiprocessing.get_context("spawn")
    for name in [name for name in FLOODS if re.search(only, name)]:
        with (
            tempfile.TemporaryDirectory() as log,
            watching_for_pauses() as pauses,
            serving(bundles, "--auction-log", log) as (server, _),
        ):
            if FLOODS[name].path.endswith("GetDelivery"):
                for number in range(10):
                    server.auctions.ReportDelivery(_report(str(number)))
            _small_calls(server, 0.1)
            for calls in 1, FLOODS[name].calls:
                started, stop, outcomes = spawn.Event(), spawn.Event(), spawn.Queue()
                arguments = name, calls, server.address, started, stop, outcomes
                (sender := spawn.Process(target=_flood, args=arguments, daemon=True)).start()
                assert started.wait(60), "the flood did not start"
                timings, codes = _small_calls(server, seconds)
                stop.set()
                flood_codes = outcomes.get(timeout=120)
                sender.kill()
                waits_ms, cpu_ms = (timings[:, 1] - timings[:, 0]) * 1e3, timings[:, 2] * 1e3
                paused = np.array([pauses.touch(*each) for each in timings[:, :2]])
                met = waits_ms.max() <= WAIT_MS and codes.keys() <= {"OK", "RESOURCE_EXHAUSTED"}
                figure = f"{waits_ms.max():.0f} ms"
                report(f"{name}, {calls} open: longest wait", figure, f"{WAIT_MS} ms", met)
                print(
                    f"    p99 {np.percentile(waits_ms, 99):.0f} ms; the worker's CPU meanwhile "
                    f"at most {cpu_ms.max():.0f} ms; small {dict(codes)}; large {flood_codes}"
                )
                if paused.any():
                    print(
                        f"    the machine paused during {paused.sum()} calls; the others waited "
                        f"at most {waits_ms[~paused].max():.0f} ms"
                    )
            worker = psutil.Process(server.process.pid)
            own_mb, helper_mb = _peak_mb(worker), max(map(_peak_mb, worker.children()), default=0)
            figure, met = f"{own_mb:.0f}, {helper_mb:.0f} MB", own_mb < MEMORY_MB
            report(f"{name}: peak memory, worker and side process", figure, f"{MEMORY_MB} MB", met)
            server.process.kill()

"""Both formats under traffic, rollouts and kills. Then the log is checked against the answers."""

import os
import random
import signal
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import grpc
import numpy as np
import psutil

from benchmarks.serving.bench import put_in_service, report
from pn_core.auction_log.files import log_files, read_entries
from pn_core.auction_log.replay import Comparison, replay
from pn_core.bundles import rollout as rollouts
from pn_core.bundles.models import Models
from preferencenet.v1 import auction_pb2 as pb
from preferencenet.v1.auction_pb2_grpc import AuctionServiceStub
from tests.server.calls import new_channel, request
from tests.support import job_board, large
from tests.support.bundles import make_bundle
from tests.support.delivery import make_steered
from tests.support.ranked import messages
from tests.support.server import Server, eventually, running_server

_WORKERS = 2
_VERSIONS = {
    "feed": lambda turn: make_bundle(family=("truthful", "regretnet")[turn % 2]),
    "jobs": lambda turn: make_steered(kind=("trained", "squashed")[turn % 2]),
}
_KILLED = {"UNAVAILABLE"}
"""What a caller gets from a worker that is killed."""


def _bill(version: str, awards: Iterable) -> int:
    return hash((version, *((each.slot_id, each.bidder_id, each.price_micros) for each in awards)))


class _Callers:
    """Unary calls, batches, streams and large auctions of each format, on their own connections."""

    def __init__(self, address: str, calls_per_s: float) -> None:
        self.bills: dict[str, int] = {}
        """By auction id."""
        self.failures: list[str] = []
        self.stop = threading.Event()
        self._address, self._calls_per_s = address, calls_per_s

    def start(self, threads: ThreadPoolExecutor) -> list:
        rng, market = np.random.default_rng(0), job_board.Market()
        prices = rng.integers(0, 1_000_000, (1000, 3, 2)).tolist()
        slots = [
            request(
                bids={id_: {"women": a, "men": b} for id_, (a, b) in zip("abc", own, strict=True)}
            )
            for own in prices
        ]
        ranked = list(messages(market, market.sample(1000, rng)))
        crowds = [large.bids(4096), large.candidates(4096, attributes=4)]
        kinds: list[tuple[Callable, list, int, float]] = [(_unary, crowds, 1, 5)]
        for requests in slots, ranked:
            kinds += [
                (_unary, requests, 1, 1 / self._calls_per_s),
                (_batch, requests, 32, 32 / self._calls_per_s),
                (_stream, requests, 32, 32 / self._calls_per_s),
            ]
        return [threads.submit(self._repeat, *kind) for kind in kinds]

    def _repeat(self, send: Callable, requests: list, size: int, pause_s: float) -> None:
        stub, source = AuctionServiceStub(new_channel(self._address)), cycle(requests)
        while not self.stop.wait(pause_s):
            try:
                for answer in send(stub, list(islice(source, size))):
                    if answer.error.code:
                        self.failures.append(answer.error.message)
                    else:
                        self.bills[answer.auction_id] = _bill(
                            answer.mechanism_version, answer.awards
                        )
            except grpc.RpcError as error:
                self.failures.append(error.code().name)
                time.sleep(0.05)


def _unary(stub: AuctionServiceStub, requests: list) -> list:
    return [stub.RunAuction(requests[0], timeout=60)]


def _batch(stub: AuctionServiceStub, requests: list) -> list:
    message = pb.BatchRunAuctionsRequest(requests=requests)
    return stub.BatchRunAuctions(message, timeout=60).responses[:]


def _stream(stub: AuctionServiceStub, requests: list) -> Iterable:
    return stub.StreamAuctions(iter(requests), timeout=60)


def _roll_out(models: Models, turn: int) -> None:
    """In turn for each mechanism: a shadow, a canary, two promotions and a rollback."""
    for name, new_version in _VERSIONS.items():
        if turn % 5 == 4:
            rollouts.rollback(models, name)
            continue
        models.publish(bundle := new_version(turn))
        if turn % 5 == 0:
            rollouts.set_shadow(models, name, bundle.version)
        elif turn % 5 == 1:
            rollouts.set_canary(models, name, bundle.version, 0.3, force=True)
        else:
            rollouts.promote(models, name, bundle.version, force=True)


def _workers(server: Server) -> list[int]:
    eventually(lambda: server.metric("pn_workers_serving") == _WORKERS)
    dead = {event["worker_pid"] for event in server.events("worker died")}
    return [event["pid"] for event in server.events("starting") if event["pid"] not in dead]


def measure(seconds: float, kills: int, calls_per_s: float) -> None:
    with tempfile.TemporaryDirectory() as home:
        models, log = Models(Path(home, "models")), Path(home, "auctions")
        for new_version in _VERSIONS.values():
            new_version(1)  # Exported now, and not while the clock runs.
            put_in_service(models, new_version(0))
        options = "--workers", _WORKERS, "--auction-log", log, "--metrics", "127.0.0.1:0"
        with (
            running_server(models.root, f"sqlite:///{home}/labels.db", *options) as server,
            ThreadPoolExecutor(8) as threads,
        ):
            callers, peak_mb, pick = _Callers(server.address, calls_per_s), 0.0, random.Random(0)
            running, started_s = callers.start(threads), time.monotonic()
            try:
                for step in range(1, 2 * kills + 1):
                    due_s = started_s + seconds * step / (2 * kills + 1)
                    time.sleep(max(0, due_s - time.monotonic()))
                    _roll_out(models, step)
                    workers = _workers(server)
                    sizes = [psutil.Process(pid).memory_info().rss / 2**20 for pid in workers]
                    peak_mb = max(peak_mb, *sizes)
                    if step % 2 == 0:
                        os.kill(pick.choice(workers), signal.SIGKILL)
                        eventually(
                            lambda kills=step // 2: len(server.events("worker died")) >= kills
                        )
                time.sleep(max(0, started_s + seconds - time.monotonic()))
            finally:
                callers.stop.set()
            for each in running:
                each.result()
            counted = {
                name: server.metric(f"pn_{name}_total")
                for name in ("worker_restarts", "auction_log_dropped", "auction_log_late")
            }
        _check_log(callers.bills, log, models)
    restarts = counted["worker_restarts"]
    report("workers killed and replaced", f"{restarts:.0f}", str(kills), restarts == kills)
    for what in "dropped", "late":
        report(f"entries counted as {what}", f"{counted[f'auction_log_{what}']:.0f}")
    failures = Counter(callers.failures)
    report("calls that failed", str(dict(failures)), "only by kills", failures.keys() <= _KILLED)
    report("a worker's memory before any step, at most", f"{peak_mb:.0f} MB")


def _check_log(bills: dict[str, int], log: Path, models: Models) -> None:
    answered, comparison, kinds = len(bills), Comparison(), Counter()
    for replayed in replay(read_entries(log), models, None):
        comparison.add(replayed)
        entry = replayed.entry
        logged = entry.result
        if bills.get(logged.auction_id) == _bill(logged.mechanism_version, logged.awards):
            del bills[logged.auction_id]
        kinds[entry.request.mechanism + " steered" * any(entry.request.adjustments_micros)] += 1
    report(f"missing from the log, of {answered:,} answered", str(len(bills)), "0", not bills)
    differing = comparison.auctions - comparison.identical
    report(f"not replayed, of {comparison.auctions:,} logged", str(differing), "0", not differing)
    size_bytes = sum(path.stat().st_size for path in log_files(log))
    report(
        "bytes of log for each auction", f"{size_bytes / comparison.auctions:.0f}", str(dict(kinds))
    )

"""What the serving benchmarks share: bundles, traffic, a pinned server and a way to report."""

import gc
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import click
import numpy as np
import psutil

from benchmarks.serving.load import Connection, Run, Traffic
from pn_common.errors import NotFoundError
from pn_core.bundles import rollout as rollouts
from pn_core.bundles.bundle import Bundle
from pn_core.bundles.models import Models
from pn_core.formats.slots.bundle import SlotsBundle
from pn_server.api.wire import read_request
from preferencenet.v1 import auction_pb2 as pb
from tests.support.server import Server, running_server

ON_SERVER_CORE = ("taskset", "-c", "0")
LOAD_CORE = 1
SERVICE = "/preferencenet.v1.AuctionService/"


def size_of(bundle: SlotsBundle) -> str:
    return f"{bundle.auction.seats}x{len(bundle.auction.slots)}"


def title(bundle: SlotsBundle) -> str:
    unit = " unit" if bundle.auction.demand == "unit" else ""
    unscored = "" if bundle.seated.scorer else ", no scorer"
    return f"{size_of(bundle)}{unit} {bundle.manifest.family}{unscored}"


def load_bundles(folder: Path, size: str | None = None) -> list[SlotsBundle]:
    """The current, or else the newest, version of each mechanism, smallest first."""
    models = Models(folder)
    bundles = [
        models.open(name, models.current(name) or models.versions(name)[-1])
        for name in models.names()
    ]
    bundles = [bundle for bundle in bundles if size in (None, size_of(bundle))]
    if not bundles:
        raise NotFoundError(f"no {size or 'trained'} mechanism in {folder}; run `train` first")
    return sorted(bundles, key=lambda one: (one.auction.cells, title(one)))


def new_version(bundle: SlotsBundle, name: str) -> SlotsBundle:
    return bundle.revised(name=name, created_at=datetime.now(UTC))


def put_in_service(models: Models, bundle: SlotsBundle) -> None:
    models.publish(bundle)
    rollouts.promote(models, bundle.name, bundle.version, force=True)


@contextmanager
def serving(bundles: Iterable[SlotsBundle], *options: object) -> Iterator[tuple[Server, Models]]:
    """pn-server on one core and a scratch models folder, with this process on the other core."""
    os.sched_setaffinity(0, {LOAD_CORE})
    gc.freeze()  # A full collection in this process would count as the server's latency.
    with tempfile.TemporaryDirectory() as home:
        models = Models(Path(home, "models"))
        for bundle in bundles:
            put_in_service(models, bundle)
        labels, metrics = f"sqlite:///{home}/labels.db", ("--metrics", "127.0.0.1:0")
        with running_server(models.root, labels, *metrics, *options, prefix=ON_SERVER_CORE) as one:
            yield one, models


def requests_for(bundle: SlotsBundle, count: int, seed: int = 0) -> list[pb.RunAuctionRequest]:
    """Every seat filled, with bids from the trained range and default diagnostics."""
    rng = np.random.default_rng(seed)
    auction, trained = bundle.auction, bundle.manifest.conditions
    ids = auction.bidder_ids or [f"bidder-{seat}" for seat in range(auction.seats)]
    shape = count, len(auction.slots), auction.seats
    prices = rng.integers(trained.low_micros, trained.high_micros, shape, endpoint=True)
    return [
        pb.RunAuctionRequest(
            request_id=f"request-{number}",
            mechanism=bundle.name,
            seed=int(rng.integers(2**63)),
            bids=[
                pb.Bid(bidder_id=id_, price_micros=dict(zip(auction.slots, row, strict=True)))
                for id_, row in zip(ids, table, strict=True)
            ],
        )
        for number, table in enumerate(prices.transpose(0, 2, 1).tolist())
    ]


class Workload:
    """Requests for one mechanism, and the awards that each of its versions must give for them."""

    def __init__(self, bundle: Bundle, requests: list[pb.RunAuctionRequest] | None = None) -> None:
        self.requests = requests or requests_for(bundle, 512)
        self._awards: dict[str, list[list[tuple[str, str, int]]]] = {}
        self.expect(bundle)

    def expect(self, bundle: SlotsBundle) -> None:
        results = bundle.run(list(map(read_request, self.requests)))
        self._awards[bundle.version] = [_awards(result) for result in results]

    def is_right(self, number: int, response: pb.RunAuctionResponse) -> bool:
        expected = self._awards.get(response.mechanism_version)
        return expected is not None and _awards(response) == expected[number]

    def unary(self) -> Traffic:
        return Traffic(
            SERVICE + "RunAuction",
            [request.SerializeToString() for request in self.requests],
            lambda number, reply: self.is_right(number, pb.RunAuctionResponse.FromString(reply)),
        )

    def batches(self, size: int) -> Traffic:
        def is_right(number: int, reply: bytes) -> bool:
            responses = pb.BatchRunAuctionsResponse.FromString(reply).responses[:]
            return (
                len(responses) == size
                and len({response.mechanism_version for response in responses}) == 1
                and all(map(self.is_right, range(number * size, number * size + size), responses))
            )

        bodies = [
            pb.BatchRunAuctionsRequest(requests=self.requests[at : at + size]).SerializeToString()
            for at in range(0, len(self.requests), size)
        ]
        return Traffic(SERVICE + "BatchRunAuctions", bodies, is_right, size)


def _awards(result) -> list[tuple[str, str, int]]:
    return [(award.slot_id, award.bidder_id, award.price_micros) for award in result.awards[:]]


def cpu_s(pid: int) -> float:
    """User and system time of a process and its children."""
    total_s = 0.0
    for process in (root := psutil.Process(pid)), *root.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total_s += sum(process.cpu_times()[:2])
    return total_s


def memory_mb(server: Server) -> float:
    return psutil.Process(server.process.pid).memory_info().rss / 2**20


def saturate(
    address: str, pid: int, traffic: Traffic, in_flight: int, seconds: float
) -> tuple[float, float]:
    """The server's CPU for each auction in microseconds, and the calls answered each second."""
    with Connection(address, traffic) as connection:
        connection.in_flight(in_flight, seconds / 5)
        before_s = cpu_s(pid)
        run = all_good(connection.in_flight(in_flight, seconds))
        spent_s = cpu_s(pid) - before_s
    return spent_s / (run.good * traffic.auctions_a_call) * 1e6, run.good / run.seconds


def all_good(run: Run) -> Run:
    if run.failures:
        raise click.ClickException(f"calls failed: {dict(run.failures)}")
    return run


def report(what: str, figure: str, target: str = "", met: bool | None = None) -> None:
    verdict = "" if met is None else f"target {target}: {'met' if met else 'MISSED'}"
    click.echo(f"{what:<58}{figure:>14}   {verdict or target}".rstrip())

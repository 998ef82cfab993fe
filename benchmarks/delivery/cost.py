"""What goals add to a call's CPU, and the p99 latency with 100,000 bidders in the ledger."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click
import numpy as np

from benchmarks.serving.bench import SERVICE, Workload, report, saturate, serving
from benchmarks.serving.cost import mlserver_us
from benchmarks.serving.load import Connection, Run, Traffic
from benchmarks.serving.ranked_cost import peer_job, requests_of
from pn_core.delivery.ledger import PERIODS, LedgerShape
from pn_core.delivery.pages import APPEARANCES, EXPOSURE
from pn_core.delivery.store import DeliveryStore, Write
from pn_core.delivery.tally import Tally
from pn_core.formats.ranked.bundle import RankedBundle
from preferencenet.v1 import auction_pb2 as pb
from tests.support.delivery import PARITY, make_steered
from tests.support.ranked import make_ranked
from tests.support.server import Server, eventually

CANDIDATES, BIDDERS, ROUNDS = 100, 100_000, range(15)


def _traffic(requests: list[pb.RunAuctionRequest]) -> Traffic:
    """Steering changes the awards from call to call, so a reply need only have all four."""
    bodies = [request.SerializeToString() for request in requests]
    return Traffic(
        SERVICE + "RunAuction",
        bodies,
        lambda _, reply: len(pb.RunAuctionResponse.FromString(reply).awards) == 4,
    )


def _from_many_bidders(name: str = "jobs") -> Traffic:
    rng, requests = np.random.default_rng(0), []
    for _ in range(16):
        requests += requests_of(CANDIDATES, name)
    for request in requests:
        drawn = rng.choice(BIDDERS, CANDIDATES, replace=False)
        for candidate, number in zip(request.candidates, drawn, strict=True):
            candidate.bidder_id = f"bidder-{number}"
    return _traffic(requests)


def _fill(url: str, bundle: RankedBundle) -> None:
    """Every bidder is in every period of the window. A tenth of them have enough to be judged."""
    store, layout, rng = (
        DeliveryStore(url),
        LedgerShape.of(bundle.delivery),
        np.random.default_rng(0),
    )
    columns = {
        "bidder": [f"bidder-{number}" for number in range(BIDDERS)],
        "size": rng.choice(["small", "large"], BIDDERS, p=[0.25, 0.75]).tolist(),
    }
    usual = rng.lognormal(0, 1.35, BIDDERS)
    for age in range(PERIODS - 1):
        tally, then = Tally(layout), time.time() - age * layout.window_s / PERIODS
        for segment in 0, 1:
            tally.requests[segment] = 500_000
            for kind in EXPOSURE, APPEARANCES:
                tally.add(kind, segment, columns, rng.poisson(usual).tolist())
        pages = tally.drain(layout.period_at(then))
        store.append(bundle.name, Write(1, age, layout.window_s, pages), then)
    store.close()


class _Case(NamedTuple):
    server: Server
    traffic: Traffic

    def saturate(self, seconds: float) -> tuple[float, float]:
        return saturate(self.server.address, self.server.process.pid, self.traffic, 64, seconds)

    def at_half_capacity(self, seconds: float) -> list[float]:
        """Each call's latency. Capacity is measured first, since a shared machine's drifts."""
        rate = self.saturate(0.7)[1] / 2
        with Connection(self.server.address, self.traffic) as connection:
            run = connection.at_rate(rate, seconds)
        # A call that was refused counts as one that took a second.
        return run.latencies_s + [1.0] * sum(run.failures.values())


@contextmanager
def _case(bundle: RankedBundle, *, many: bool = False) -> Iterator[_Case]:
    """A server of its own, so that its work in the background is not charged to another case."""
    with tempfile.TemporaryDirectory() as folder:
        url = f"sqlite:///{folder}/delivery.db"
        if many and bundle.delivery:
            _fill(url, bundle)
        traffic = _from_many_bidders() if many else _traffic(requests_of(CANDIDATES))
        with serving([bundle], "--delivery", url) as (server, _):
            if bundle.delivery:
                standing = pb.GetDeliveryRequest(mechanism=bundle.name)
                eventually(lambda: server.auctions.GetDelivery(standing).age_seconds < 0.5)
            yield _Case(server, traffic)


@click.command(help=__doc__)
@click.option("--seconds", default=0.7, help="For each cost, in each of 15 rounds.")
@click.option("--latency-seconds", default=100, help="The store is compacted about once a minute.")
@click.option(
    "--mlserver",
    type=click.Path(path_type=Path, resolve_path=True),
    help="MLServer's own virtual environment, to compare with it. It is created if it is missing.",
)
def main(seconds: float, latency_seconds: int, mlserver: Path | None) -> None:
    plain, large = make_ranked(), f"parity and a share, {BIDDERS:,} bidders in the ledger"
    unsteered = f"no goals, {BIDDERS:,} bidders"
    with ExitStack() as stack:
        cases = {
            "no goals": stack.enter_context(_case(plain)),
            "parity": stack.enter_context(_case(make_steered(PARITY))),
            "parity and a share": stack.enter_context(_case(make_steered())),
            unsteered: stack.enter_context(_case(plain, many=True)),
            large: stack.enter_context(_case(make_steered(), many=True)),
        }
        # Taking turns spreads the machine's slow moments over all of them.
        rounds = [{title: case.saturate(seconds) for title, case in cases.items()} for _ in ROUNDS]
        limit_us = None
        if mlserver:
            job = peer_job(plain, Workload(plain, requests_of(CANDIDATES)))
            limit_us = mlserver_us(mlserver, job, 3 * seconds) / 2
        for title in cases:
            cpu_us = median(each[title][0] for each in rounds)
            same_requests = unsteered if title in (unsteered, large) else "no goals"
            added = median(each[title][0] / each[same_requests][0] for each in rounds) - 1
            report(title, f"{cpu_us:.0f} µs, {added:+.0%}", "+25%", added <= 0.25)
            if limit_us:
                report("  beside half of MLServer's", "", f"{limit_us:.0f} µs", cpu_us <= limit_us)
        runs = {"no goals": Run(), large: Run()}
        for title in cases.keys() - runs.keys():  # Even an idle server takes turns on the core.
            cases[title].server.process.kill()
        for _ in range(latency_seconds // 10):
            runs["no goals"].latencies_s += cases["no goals"].at_half_capacity(3)
            runs[large].latencies_s += cases[large].at_half_capacity(10)
    for title, run in runs.items():
        what = "p99 at half of capacity, " + ("many bidders" if title == large else title)
        report(what, f"{run.ms(99):.1f} ms", "5 ms", run.ms(99) < 5)


if __name__ == "__main__":
    main()

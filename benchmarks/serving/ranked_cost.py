"""Server CPU for a ranked auction, beside MLServer on the same graph, and a lone call's time."""

import statistics
import time
from pathlib import Path

import click
import numpy as np

from benchmarks.serving.bench import Workload, report, saturate, serving
from benchmarks.serving.cost import PeerJob, mlserver_us, stream_cpu_us
from pn_core.formats.ranked.bundle import RankedBundle
from pn_core.formats.ranked.scoring import SCORES
from pn_server.api.wire import read_request
from preferencenet.v1 import auction_pb2 as pb
from tests.support.job_board import Market
from tests.support.ranked import make_ranked, messages
from tests.support.server import Server

SIZES = (10, 100, 500, 4096)


def requests_of(candidates: int, name: str = "jobs", **fields) -> list[pb.RunAuctionRequest]:
    """Job board auctions of one size, with two attributes and one context key."""
    market = Market(typical=10**9, most=candidates, ads=max(300, candidates))
    auctions = market.sample(min(256, 2**16 // candidates), np.random.default_rng(0))
    return list(messages(market, auctions, name, seed=1, **fields))


def peer_job(bundle: RankedBundle, work: Workload) -> PeerJob:
    """MLServer is given the attributes already coded, and neither ranks nor prices."""
    fields = [bundle.screener.screen([read_request(each)]).field for each in work.requests]
    inputs = [{"bids": f.bids * 1.0, "qualities": f.qualities, "codes": f.codes.T} for f in fields]
    answers = [bundle.scoring.scores(f.bids * 1.0, f.qualities, f.codes) for f in fields]
    return PeerJob(bundle.files[SCORES], inputs, answers)


def _lone_ms(server: Server, work: Workload) -> float:
    call = server.channel.unary_unary(work.unary().path)
    times_s = []
    for body in work.unary().bodies * 4:
        started_s = time.perf_counter()
        call(body)
        times_s.append(time.perf_counter() - started_s)
    return statistics.median(times_s) * 1e3


@click.command()
@click.option("--seconds", default=4.0, help="For each figure.")
@click.option("--size", "sizes", multiple=True, default=SIZES, help="Candidates in an auction.")
@click.option(
    "--mlserver",
    type=click.Path(path_type=Path, resolve_path=True),
    default=Path.home() / ".cache/preferencenet/mlserver",
    help="MLServer's own virtual environment. It is created if it is missing.",
)
def main(seconds: float, sizes: tuple[int, ...], mlserver: Path) -> None:
    """Measure pn-server on core 0, with the load on core 1. Needs Linux, and a quiet machine."""
    bundle, next_price = make_ranked(), make_ranked(name="next", pricing="next")
    with serving([bundle, next_price]) as (server, _):
        ours = server.address, server.process.pid
        for size in sizes:
            work, title = Workload(bundle, requests_of(size)), f"{size:,} candidates"
            cost_us, _ = saturate(*ours, work.unary(), min(64, 2**14 // size), seconds)
            lone_ms = _lone_ms(server, work)
            if size != 100:
                report(f"{title}: unary", f"{cost_us:.0f} µs")
                report(f"{title}: a lone call, median", f"{lone_ms:.2f} ms")
                continue
            limit_us = mlserver_us(mlserver, peer_job(bundle, work), seconds) / 2
            report(f"{title}: MLServer, scores alone", f"{2 * limit_us:.0f} µs")
            report(
                f"{title}: unary", f"{cost_us:.0f} µs", f"{limit_us:.0f} µs", cost_us <= limit_us
            )
            report(f"{title}: a lone call, median", f"{lone_ms:.2f} ms", "1 ms", lone_ms < 1)
            report(f"{title}: in a stream", f"{stream_cpu_us(server, work, 5000):.0f} µs")
            for what, traffic in {
                "in a batch of 64": work.batches(64),
                "next-price, with regret": Workload(next_price, requests_of(size, "next")).unary(),
                "explained": Workload(bundle, requests_of(size, explain=True)).unary(),
            }.items():
                in_flight = max(2, 64 // traffic.auctions_a_call)
                report(
                    f"{title}: {what}", f"{saturate(*ours, traffic, in_flight, seconds)[0]:.0f} µs"
                )


if __name__ == "__main__":
    main()

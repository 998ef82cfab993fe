"""What goals add to a call's CPU, and the p99 latency with 100,000 bidders in the ledger."""

import statistics
import tempfile
import time
from pathlib import Path

import click
import numpy as np

from benchmarks.serving.bench import SERVICE, Workload, all_good, report, saturate, serving
from benchmarks.serving.cost import mlserver_us
from benchmarks.serving.load import Connection, Traffic
from benchmarks.serving.ranked_cost import peer_job, requests_of
from pn_core.delivery.ledger import PERIODS, LedgerShape
from pn_core.delivery.pages import APPEARANCES, EXPOSURE
from pn_core.delivery.store import DeliveryStore, Write
from pn_core.delivery.tally import Tally
from pn_core.formats.ranked.bundle import RankedBundle
from preferencenet.v1 import auction_pb2 as pb
from tests.support.delivery import PARITY, make_steered
from tests.support.ranked import make_ranked
from tests.support.server import eventually

CANDIDATES, BIDDERS, ROUNDS = 100, 100_000, 5


def _traffic(requests: list[pb.RunAuctionRequest]) -> Traffic:
    """Steering changes the awards from call to call, so a reply need only have all four."""
    bodies = [request.SerializeToString() for request in requests]
    return Traffic(
        SERVICE + "RunAuction",
        bodies,
        lambda _, reply: len(pb.RunAuctionResponse.FromString(reply).awards) == 4,
    )


def _from_many_bidders(name: str) -> Traffic:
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


def _costs(
    bundles: list[RankedBundle], url: str, traffics: dict[str, Traffic], seconds: float
) -> tuple[dict[str, float], tuple[float, float]]:
    """The CPU for a call of each traffic. For the last, half of capacity and the p99 there."""
    with serving(bundles, "--delivery", url) as (server, _):
        standing = pb.GetDeliveryRequest(mechanism=bundles[-1].name)
        eventually(lambda: server.auctions.GetDelivery(standing).age_seconds < 0.5)
        ours = server.address, server.process.pid
        # Taking turns spreads the machine's slow moments over all of them.
        rounds = [
            {name: saturate(*ours, each, 64, seconds) for name, each in traffics.items()}
            for _ in range(ROUNDS)
        ]
        *_, last = traffics
        rate = statistics.median(each[last][1] for each in rounds) / 2
        with Connection(server.address, traffics[last]) as connection:
            p99_ms = all_good(connection.at_rate(rate, 10 * seconds)).ms(99)
    cpu_us = {name: statistics.median(each[name][0] for each in rounds) for name in traffics}
    return cpu_us, (rate, p99_ms)


@click.command(help=__doc__)
@click.option("--seconds", default=1.5, help="For each figure, in each of five rounds.")
@click.option(
    "--mlserver",
    type=click.Path(path_type=Path, resolve_path=True),
    help="MLServer's own virtual environment, to compare with it. It is created if it is missing.",
)
def main(seconds: float, mlserver: Path | None) -> None:
    plain = make_ranked(name="plain")
    bundles = [plain, make_steered(PARITY, name="parity"), make_steered(name="both")]
    traffics = {each.name: _traffic(requests_of(CANDIDATES, each.name)) for each in bundles}
    with tempfile.TemporaryDirectory() as folder:
        url = f"sqlite:///{folder}/delivery.db"
        cpu_us, (_, usual_p99_ms) = _costs(bundles, url, traffics, seconds)
        # In a server of its own, so that its work in the background is not charged to the others.
        _fill(url, large := make_steered(name="large"))
        large_us, (rate, p99_ms) = _costs(
            [large], url, {"large": _from_many_bidders("large")}, seconds
        )
    cpu_us |= large_us
    limit_us = None
    if mlserver:
        job = peer_job(plain, Workload(plain, requests_of(CANDIDATES, "plain")))
        limit_us = mlserver_us(mlserver, job, 3 * seconds) / 2

    report(f"{CANDIDATES} candidates, unary: no goals", f"{cpu_us['plain']:.0f} µs")
    titles = {"parity": "parity", "both": "parity and a share", "large": f"{BIDDERS:,} bidders too"}
    for name, title in titles.items():
        added = cpu_us[name] / cpu_us["plain"] - 1
        report(f"  {title}", f"{cpu_us[name]:.0f} µs, {added:+.0%}", "+25%", added <= 0.25)
        if limit_us:
            report(
                "    beside half of MLServer's", "", f"{limit_us:.0f} µs", cpu_us[name] <= limit_us
            )
    report("p99 with 300 bidders, at half of capacity", f"{usual_p99_ms:.1f} ms")
    report(
        f"p99 with {BIDDERS:,} bidders, at {rate:,.0f} calls/s",
        f"{p99_ms:.1f} ms",
        "5 ms",
        p99_ms < 5,
    )


if __name__ == "__main__":
    main()

"""Every feature through the interface that users call, at a usual size and at ten times that.

python -m benchmarks.features [--only training]
"""

import http.cookiejar
import json
import random
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import click
import numpy as np
from google.protobuf.json_format import MessageToDict

from benchmarks.label_store import write_file
from benchmarks.serving.bench import new_version, put_in_service, requests_for
from benchmarks.training import runs
from pn_client import Client
from pn_core.bundles.models import Models
from preferencenet.v1 import auction_pb2 as pb
from tests.support.bundles import make_bundle
from tests.support.job_board import Market
from tests.support.labelling import PN_CLIENT
from tests.support.ranked import spec_text
from tests.support.server import PN_SERVER, running_server
from tests.support.trainer import PN_TRAINER
from tests.survey.visit import running_survey

Timings = Iterator[tuple[str, str, float]]
"""A feature, a size and its seconds."""
SIZES = [(4, 3), (40, 3), (4, 30)]


def seconds(work: Callable[[], object], times: int = 1) -> float:
    taken_s = []
    for _ in range(times):
        started_s = time.perf_counter()
        work()
        taken_s.append(time.perf_counter() - started_s)
    return statistics.median(taken_s)


def command(home: Path, *words: object, times: int = 1) -> float:
    def run() -> None:
        ended = subprocess.run(list(map(str, words)), cwd=home, capture_output=True, text=True)
        assert not ended.returncode, ended.stderr

    return seconds(run, times)


def starting(home: Path) -> Timings:
    for program in PN_CLIENT, PN_SERVER, PN_TRAINER:
        yield f"{Path(program).name} --help", "", command(home, program, "--help", times=5)
    bundle, models = make_bundle(), Models(home / "models")
    for count in 3, 30:
        for number in range(len(models.names()), count):
            put_in_service(models, new_version(bundle, f"feed{number}"))
        started_s = time.perf_counter()
        with running_server(models.root, runs.labels_url(home)) as server:
            assert server.is_serving("AuctionService")
            yield "pn-server, until ready", f"{count} mechanisms", time.perf_counter() - started_s
        yield "pn-trainer list", f"{count} mechanisms", command(home, PN_TRAINER, "list")


def training(home: Path) -> Timings:
    for seats, slots in SIZES:
        size, name = f"{seats}x{slots}", f"truthful{seats}x{slots}"
        spec = runs.spec_of(seats, slots, name=name, preference={"rule": "tvf"})
        yield (
            "train, truthful",
            size,
            command(home, PN_TRAINER, "train", runs.write_spec(home, spec)),
        )
        yield "evaluate, truthful", size, command(home, PN_TRAINER, "evaluate", name)
        yield "report", size, command(home, PN_TRAINER, "report", name)
    for rows in 100_000, 1_000_000:
        lines = (f"{n // 12},b{n // 3 % 4},s{n % 3 + 1},{random.random():.4f}" for n in range(rows))
        (home / "bids.csv").write_text("\n".join(["auction,bidder,slot,bid", *lines]))
        spec = runs.write_spec(home, runs.spec_of(4, 3, values={"log": "bids.csv"}))
        yield "train on a bid log", f"{rows:,} rows", command(home, PN_TRAINER, "train", spec)


def auctions(home: Path) -> Timings:
    bundles = [
        make_bundle(name=f"{family}{n}x{m}", family=family, bidders=n, slots=[*map(str, range(m))])
        for family in ("truthful", "regretnet")
        for n, m in SIZES
    ]
    for bundle in bundles:
        put_in_service(Models(home / "models"), bundle)
    with (
        running_server(home / "models", runs.labels_url(home)) as server,
        Client(server.address, timeout_s=60) as client,
    ):
        for bundle in bundles:
            (request,) = requests_for(bundle, 1)
            family = bundle.manifest.family
            size = bundle.name.removeprefix(family)
            for check, times in ("FAST", 50), ("THOROUGH", 3):
                request.regret_check = pb.RegretCheck.Value(f"REGRET_CHECK_{check}")
                took_s = seconds(lambda request=request: client.run_request(request), times)
                yield f"Client.run_auction, {family}, {check.lower()} check", size, took_s
    for count in 1000, 10_000:
        requests = requests_for(bundles[0], count)
        (home / "bids.json").write_text(json.dumps([*map(MessageToDict, requests)]))
        log, size = home / f"log{count}", f"{count:,} auctions"
        with running_server(home / "models", runs.labels_url(home), "--auction-log", log) as server:
            run = PN_CLIENT, "auction", bundles[0].name, "bids.json", "--server", server.address
            yield "pn-client auction", size, command(home, *run)
            yield "pn-client auction --json", size, command(home, *run, "--json")
            for _ in range(8):
                *_, last = server.auctions.StreamAuctions(iter(requests))
        size = f"{10 * count:,} logged"
        yield "replay", size, command(home, PN_TRAINER, "replay", log)
        explain = PN_TRAINER, "replay", log, "--auction", last.auction_id
        yield "replay --auction", size, command(home, *explain)


def ranked(home: Path) -> Timings:
    goal = '[[goals]]\nname = "parity"\nkind = "parity"\n'
    (home / "jobs.toml").write_text(spec_text() + goal)
    for count in 10_000, 100_000:
        size, market = f"{count:,} auctions", Market(ads=300, most=60)
        market.write(market.sample(count, np.random.default_rng(0)), home / "bids.csv")
        yield "inspect", size, command(home, PN_TRAINER, "inspect", "bids.csv")
        yield "train, ranked, with a goal", size, command(home, PN_TRAINER, "train", "jobs.toml")
        yield "report, ranked", size, command(home, PN_TRAINER, "report", "jobs")
    for count in 1000, 10_000:
        log, size = home / f"log{count}", f"{count:,} auctions"
        market.write(market.sample(count, np.random.default_rng(1)), home / "now.csv")
        options = "--auction-log", log, "--delivery", f"sqlite:///{home}/delivery{count}.db"
        with (
            running_server(home / "models", runs.labels_url(home), *options) as server,
            Client(server.address, timeout_s=60) as client,
        ):
            at = "--server", server.address
            run = PN_CLIENT, "auction", "jobs", "now.csv", *at
            yield "pn-client auction, ranked", size, command(home, *run)
            yield "pn-client auction --explain", size, command(home, *run, "--explain")
            yield "pn-client delivery", size, command(home, PN_CLIENT, "delivery", "jobs", *at)
            ads = [
                {"bidder_id": f"ad{n}", "bid_micros": 10**6 + n, "attributes": {"size": "small"}}
                for n in range(count // 10)
            ]
            for explain in False, True:
                call = partial(client.run_auction, "jobs", candidates=ads, explain=explain)
                title = "Client.run_auction, ranked" + ", explained" * explain
                yield title, f"{len(ads):,} candidates", seconds(call, 50)
        yield "replay, ranked", f"{2 * count:,} logged", command(home, PN_TRAINER, "replay", log)


def labels(home: Path) -> Timings:
    spec = runs.write_spec(home, runs.spec_of(4, 3))
    command(home, PN_TRAINER, "train", spec)
    for count in 10_000, 100_000:
        size, url = f"{count:,} labels", f"sqlite:///{home}/labels{count}.db"
        with running_server(home / "models", url) as server, Client(server.address) as client:
            questions = client.next_questions(runs.NAME, "everything", count=5000)
            write_file(home / "labels.csv", questions, count, 0, with_question_ids=True)
            at = "--server", server.address
            yield (
                "pn-client import",
                size,
                command(home, PN_CLIENT, "import", runs.NAME, "labels.csv", *at),
            )
            yield "pn-client export", size, command(home, PN_CLIENT, "export", runs.NAME, *at)
            with running_survey(server.address, runs.NAME) as page:
                yield "the survey's first page", size, seconds(lambda page=page: _visit(page), 20)
        yield "retrain", size, command(home, PN_TRAINER, "retrain", runs.NAME, "--labels", url)


def _visit(url: str) -> None:
    cookies = urllib.request.HTTPCookieProcessor(http.cookiejar.CookieJar())
    urllib.request.build_opener(urllib.request.ProxyHandler({}), cookies).open(url).read()


@click.command(help=__doc__)
@runs.only_option
def main(only: str) -> None:
    random.seed(0)
    for group in starting, ranked, auctions, labels, training:
        if only in group.__name__:
            with tempfile.TemporaryDirectory() as home:
                for feature, size, took_s in group(Path(home)):
                    click.echo(f"{feature:<48}{size:<18}{took_s:>10.4f} s")


if __name__ == "__main__":
    main()

"""What is timed. Each group runs at a scale of 1 and of 10, and yields the same features."""

import html
import re
import urllib.parse
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np

from benchmarks.features.timing import Timing, call, command, timed
from benchmarks.label_store import write_file
from benchmarks.training import runs
from pn_client import Client, auction_request
from pn_core.bundles import rollout
from pn_core.bundles.models import Models
from preferencenet.v1 import auction_pb2 as pb
from tests.support.delivery import make_steered
from tests.support.job_board import SEGMENTS, SIZES, Market
from tests.support.labelling import PN_CLIENT, ROOT
from tests.support.ranked import messages, spec_text
from tests.support.server import Server, eventually, running_server
from tests.support.trainer import PN_TRAINER
from tests.survey.visit import running_survey

Timings = Iterator[tuple[str, str, Timing]]
"""A feature, its size and its time."""
_MARKET = Market(most=60)


def _write_log(path: Path, auctions: int) -> str:
    _MARKET.write(_MARKET.sample(auctions, np.random.default_rng(0)), path)
    return f"{auctions:,} auctions"


def _goal(kind: str) -> str:
    return f'[[goals]]\nname = "{kind}"\nkind = "{kind}"\n'


@contextmanager
def _serving(home: Path, models: Path | None = None) -> Iterator[tuple[Server, Client]]:
    log = "--auction-log", home / "auctions"
    with (
        running_server(models or home / "models", runs.labels_url(home), *log) as server,
        Client(server.address, timeout_s=60) as client,
    ):
        yield server, client


def _publish_steered(home: Path, **settings: str) -> None:
    models, bundle = Models(home / "models"), make_steered(**settings)
    models.publish(bundle)
    rollout.promote(models, bundle.name, bundle.version)


def training(home: Path, scale: int) -> Timings:
    size = _write_log(home / "bids.csv", 10_000 * scale)
    trainer = partial(command, home, PN_TRAINER)
    (home / "jobs.toml").write_text(spec_text() + _goal("parity"))
    yield "`pn-trainer inspect`", size, trainer("inspect", "bids.csv")
    yield "`pn-trainer train`, with a goal", size, trainer("train", "jobs.toml")
    yield "`pn-trainer report`", size, trainer("report", "jobs")


def ranked(home: Path, scale: int) -> Timings:
    _publish_steered(home)
    ads = [
        {"bidder_id": f"ad{n}", "bid_micros": 10**6 + n, "attributes": {"size": SIZES[n % 2]}}
        for n in range(100 * scale)
    ]
    with _serving(home) as (server, client):
        for explain, words in (False, ""), (True, ", explained"):
            options = {"candidates": ads, "segment": "women", "explain": explain, "dry_run": True}
            send = partial(server.auctions.RunAuction, auction_request("jobs", **options))
            size = f"{len(ads)} candidates"
            yield f"`RunAuction`{words}", size, call(send)
            run = partial(client.run_auction, "jobs", **options)
            yield f"`Client.run_auction`{words}", size, call(run)
        size = _write_log(home / "bids.csv", 1000 * scale)
        run_file = partial(command, home, PN_CLIENT, "auction", "jobs", "bids.csv")
        for flag in "", " --explain", " --json":
            timing = run_file(*flag.split(), "--server", server.address)
            yield f"`pn-client auction{flag}`", size, timing
        requests = [*messages(_MARKET, _MARKET.sample(1000 * scale, np.random.default_rng(1)))]
        answers: list[pb.RunAuctionResponse] = []
        streamed = timed(lambda: answers.extend(client.stream_auctions(requests)))
        yield "`Client.stream_auctions`", size, streamed
    size, replay = f"{4000 * scale:,} logged", (home, PN_TRAINER, "replay", "auctions")
    yield "`pn-trainer replay`", size, command(*replay)
    yield (
        "`pn-trainer replay --auction`",
        size,
        command(*replay, "--auction", answers[-1].auction_id),
    )


def delivery(home: Path, scale: int) -> Timings:
    _publish_steered(home, count="reports")
    shown = [
        {
            "bidder_id": f"ad{n}",
            "slot_id": "top",
            "segment": SEGMENTS[n % 2],
            "attributes": {"size": SIZES[n % 3 == 0]},
            "count": 400,
        }
        for n in range(10_000 * scale)
    ]
    with _serving(home) as (server, client):
        for start in range(0, len(shown), 10_000):
            client.report_delivery("jobs", shown[start : start + 10_000])
        eventually(lambda: sum(client.get_delivery("jobs").exposure.values()) >= 400 * len(shown))
        size, request = f"{len(shown):,} bidders", pb.GetDeliveryRequest(mechanism="jobs")
        yield "`GetDelivery`", size, call(partial(server.auctions.GetDelivery, request))
        show = PN_CLIENT, "delivery", "jobs", "--server", server.address
        yield "`pn-client delivery`", size, command(home, *show)

        some, numbers = shown[: 1000 * scale], count()
        size = f"{len(some):,} entries"
        report = pb.ReportDeliveryRequest(mechanism="jobs", impressions=some)

        def send() -> None:
            report.report_id = str(next(numbers))
            server.auctions.ReportDelivery(report)

        yield "`ReportDelivery`", size, call(send)
        yield "`Client.report_delivery`", size, call(partial(client.report_delivery, "jobs", some))


def slots(home: Path, scale: int) -> Timings:
    """A stored bundle of two seats, whose open design serves larger auctions."""
    prices = np.random.default_rng(0).integers(10**6, size=(20 * scale, 2)).tolist()
    bids = {f"b{n}": dict(zip(SEGMENTS, own, strict=True)) for n, own in enumerate(prices)}
    with _serving(home, ROOT / "tests/fixtures/format-2-slots/models") as (_, client):
        run = partial(client.run_auction, "feed", bids)
        yield "`Client.run_auction`, slots", f"{len(bids)} bidders", call(run)


def labels(home: Path, scale: int) -> Timings:
    _write_log(home / "bids.csv", 1000)
    (home / "jobs.toml").write_text(spec_text() + _goal("learned"))
    command(home, PN_TRAINER, "train", "jobs.toml")
    size = f"{10_000 * scale:,} labels"
    with _serving(home) as (server, client):
        questions, at = client.next_questions("jobs", "all", count=5000), server.address
        write_file(home / "labels.csv", questions, 10_000 * scale, 0, with_question_ids=True)
        for verb, *more in ["import", "labels.csv"], ["export"]:
            timing = command(home, PN_CLIENT, verb, "jobs", *more, "--server", at)
            yield f"`pn-client {verb}`", size, timing
        yield "`NextQuestions`", size, call(partial(client.next_questions, "jobs", "new", count=30))
        with running_survey(at, "jobs") as url:
            yield "The survey, all of one person's pages", size, call(partial(_take_survey, url))
    yield "`pn-trainer retrain`, a learned goal", size, command(home, PN_TRAINER, "retrain", "jobs")


def _take_survey(url: str) -> None:
    """Press the first button of each page, as a browser without scripts would."""
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    browser = urllib.request.build_opener(*handlers)
    page = browser.open(url).read().decode()
    while "Thank you" not in page:
        fields = dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', page), choice="0")
        form = urllib.parse.urlencode({name: html.unescape(each) for name, each in fields.items()})
        page = browser.open(url, form.encode()).read().decode()


GROUPS = training, ranked, delivery, slots, labels

"""Stated goals through gRPC: how many ads end within their band, and what that costs."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import grpc
import numpy as np

from benchmarks.delivery import traffic
from benchmarks.delivery.sellers import WEIGHTS, Delivered, multiplying, play, through
from benchmarks.delivery.traffic import Week
from benchmarks.training.runs import NAME, RESULTS, Row, labels_url, train
from pn_core.bundles.models import Models
from pn_core.formats.ranked.bundle import RankedBundle
from preferencenet.v1 import auction_pb2 as pb
from preferencenet.v1.auction_pb2_grpc import AuctionServiceStub
from tests.support.delivery import PARITY, SMALL
from tests.support.job_board import Market
from tests.support.ranked import AUCTION
from tests.support.server import Server, running_server
from tests.support.services import postgres_cluster

MARKETS = {"market 0": (0, 14), "market 1": (1, 6), "market 2": (2, 30)}


def train_on(home: Path, week: Week, *goals: Row) -> RankedBundle:
    week.write_log(home / "bids.csv")
    auction, values = AUCTION | {"segments": week.segments}, {"log": "bids.csv"}
    bundle = train(home, {"name": NAME, "auction": auction, "values": values, "goals": goals})
    assert not bundle.manifest.failures, bundle.manifest.failures
    return bundle


@contextmanager
def with_parity(title: str, week: Week) -> Iterator[tuple[Path, RankedBundle]]:
    """A scratch folder that serves parity. Weeks that share a log share one training run."""
    kept = RESULTS / "delivery-models" / f"{title}, {len(week.segments)} segments"
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        if not kept.exists():
            train_on(home, week, PARITY)
            shutil.copytree(home / "models", kept, dirs_exist_ok=True)
        shutil.copytree(kept, home / "models", dirs_exist_ok=True)
        yield home, Models(home / "models").open(NAME)


@contextmanager
def serving(home: Path, *options: object, ledger: str = "") -> Iterator[Server]:
    ledger = ledger or f"sqlite:///{home}/delivery.db"
    with running_server(home / "models", labels_url(home), "--delivery", ledger, *options) as one:
        yield one


def served(home: Path, week: Week, budgets: np.ndarray | None = None) -> Delivered:
    with serving(home) as server:
        return play(week, through(week, lambda _: [server.auctions]), budgets)


def optimum(week: Week) -> float:
    return sum(week.market.optimum(auctions, WEIGHTS).sum() for auctions in week.joined())


def figures(steered: Delivered, free: Delivered) -> Row:
    """`free` is the same auction without steering."""
    kept = (steered.exposure.sum(1) / free.exposure.sum(1).clip(1e-9))[free.judged]
    return {
        "ads judged": int(steered.judged.sum()),
        "within 5, unsteered": free.within(5),
        "within 5": steered.within(5),
        "within 10": steered.within(10),
        "of unsteered revenue": steered.paid.sum() / free.paid.sum(),
        "exposure kept: least, median, most": ", ".join(
            f"{each:.2f}" for each in np.quantile(kept, [0, 0.5, 1])
        ),
    }


def parity(title: str, auctions: int) -> Row:
    week = Week(Market(*MARKETS[title]), auctions)
    with with_parity(title, week) as (home, bundle):
        steered, free = served(home, week), play(week, multiplying(bundle, week, 1))
    of_best = steered.paid.sum() / optimum(week)
    met = bool(steered.within(5) >= 0.99 and of_best >= 0.99)
    return figures(steered, free) | {"of the optimum": of_best, "met": met}


def baseline(title: str, auctions: int, factor: float) -> Row:
    week = Week(Market(*MARKETS[title]), auctions)
    with with_parity(title, week) as (_, bundle):
        steered, free = (play(week, multiplying(bundle, week, each)) for each in (factor, 1))
    return figures(steered, free) | {"of the optimum": steered.paid.sum() / optimum(week)}


def parity_and_share(title: str, auctions: int) -> Row:
    week = Week(Market(*MARKETS[title]), auctions)
    small = week.market.size == 1
    with with_parity(title, week) as (home, bundle):
        free = play(week, multiplying(bundle, week, 1))
        target = round(free.share_of(small) + 0.07, 4)
        train_on(home, week, PARITY, SMALL | {"at_least": target})
        steered = served(home, week)
    share, of_best = steered.share_of(small), steered.paid.sum() / optimum(week)
    met = bool(steered.within(5) >= 0.99 and share >= target and of_best >= 0.98)
    row = {"of the optimum": of_best, "small sellers": f"{share:.2%} for {target:.2%}", "met": met}
    return figures(steered, free) | row


def disturbed(title: str, auctions: int, kind: type[Week], sell: Callable = served) -> Row:
    week = kind(Market(*MARKETS[title]), auctions)
    with with_parity(title, week) as (home, bundle):
        steered, free = sell(home, week), play(week, multiplying(bundle, week, 1))
    return figures(steered, free) | {"met": steered.within(5) >= 0.99}


def budgeted(title: str, auctions: int) -> Row:
    """Each ad's daily budget is from 0.4 to 1.5 times what it would spend without one."""
    week = traffic.WomenEarlier(Market(*MARKETS[title]), auctions)
    with with_parity(title, week) as (home, bundle):
        spending = play(week, multiplying(bundle, week, 1)).paid / traffic.DAYS
        budgets = spending * np.random.default_rng(0).uniform(0.4, 1.5, len(spending))
        steered, free = (
            served(home, week, budgets),
            play(week, multiplying(bundle, week, 1), budgets),
        )
    return figures(steered, free) | {"met": steered.within(5) >= 0.99}


def confined(title: str, auctions: int) -> Row:
    week = traffic.ConfinedAds(Market(*MARKETS[title]), auctions)
    with with_parity(title, week) as (home, bundle), serving(home) as server:
        steered = play(week, through(week, lambda _: [server.auctions]))
        free = play(week, multiplying(bundle, week, 1))
        reply = server.auctions.GetDelivery(pb.GetDeliveryRequest(mechanism=NAME, limit=300))
    shown = {
        each.bidder_id
        for each in reply.goals[0].furthest
        if each.state == pb.GOAL_STATE_OUT_OF_REACH
    }
    ads = traffic.CONFINED
    kept = (steered.exposure.sum(1) / free.exposure.sum(1))[ads].min()
    is_right = shown == {f"ad{ad}" for ad in ads}
    steered.exposure[ads] = free.exposure[ads] = 0
    note = f"{len(shown)} of {len(ads)} shown out of reach; they keep {kept:.0%} or more"
    met = bool(steered.within(5) >= 0.99 and is_right and kept >= 0.5)
    return figures(steered, free) | {"note": note, "met": met}


def by_four_workers(home: Path, week: Week) -> Delivered:
    with serving(home, "--workers", 4) as server, ExitStack() as channels:
        apart = [("grpc.use_local_subchannel_pool", 1)]
        stubs = [
            AuctionServiceStub(channels.enter_context(grpc.insecure_channel(server.address, apart)))
            for _ in range(24)
        ]
        return play(week, through(week, lambda _: stubs))


def by_two_replicas(home: Path, week: Week) -> Delivered:
    """One is killed and replaced, and later the database is down for a tenth of the week."""
    with postgres_cluster() as database, ExitStack() as servers:
        database.start()

        def replica() -> Server:
            return servers.enter_context(serving(home, ledger=database.url))

        replicas = [replica(), replica()]
        events = {
            0.3: lambda: replicas.pop().process.kill(),
            0.4: lambda: replicas.append(replica()),
            0.6: database.crash,
            0.7: database.start,
        }

        def stubs(done: int) -> list[AuctionServiceStub]:
            if events and done >= min(events) * week.auctions:
                events.pop(min(events))()
            return [each.auctions for each in replicas]

        return play(week, through(week, stubs))


def cases(auctions: int) -> dict[str, Callable[[], Row]]:
    kinds = {
        "parity": parity,
        "baseline, bids times 1.5": partial(baseline, factor=1.5),
        "baseline, bids times 2.5": partial(baseline, factor=2.5),
        "parity and a share": parity_and_share,
        "women go from 40% to 55%": partial(disturbed, kind=traffic.MovingAudience),
        "daily budgets, women earlier": budgeted,
        "retrieved twice as often for one": partial(disturbed, kind=traffic.SkewedRetrieval),
        "five segments": partial(disturbed, kind=traffic.FiveSegments),
        "four workers": partial(disturbed, kind=Week, sell=by_four_workers),
        "two replicas, a kill and an outage": partial(disturbed, kind=Week, sell=by_two_replicas),
        "ten ads meet only women": confined,
    }
    return {
        f"{name}, {title}": partial(case, title, auctions)
        for name, case in kinds.items()
        for title in MARKETS
    }

"""The markets of the ranked benchmark. Each gives a log to train on and fresh auctions."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

from tests.support import job_board
from tests.support.job_board import Auctions, Market

TEST_AUCTIONS = 20_000


@dataclass(frozen=True)
class Case:
    market: Market
    train: Auctions
    test: Auctions
    positions: dict[str, float]
    attributes: tuple[str, ...] = ("category", "size")
    context: tuple[str, ...] = ("page",)
    has_optimum: bool = False

    @property
    def weights(self) -> np.ndarray:
        return np.array(list(self.positions.values()))


def _rngs(seed: int) -> tuple[np.random.Generator, np.random.Generator]:
    return np.random.default_rng([seed, 1]), np.random.default_rng([seed, 2])


def _drawn(market: Market, auctions: int, seed: int) -> tuple[Auctions, Auctions]:
    train, test = _rngs(seed)
    return market.sample(auctions, train), market.sample(TEST_AUCTIONS, test)


def board(market: Market, auctions: int, seed: int, positions=job_board.POSITIONS) -> Case:
    return Case(market, *_drawn(market, auctions, seed), positions, has_optimum=True)


def _with_bids(auctions: Auctions, bids: np.ndarray) -> Auctions:
    return dataclasses.replace(auctions, bid=np.where(auctions.ad >= 0, bids.round(4), -1))


def common_factor(seed: int) -> Case:
    """All of a request's bids rise and fall together, by a factor that the log does not show."""
    market, rng = Market(3), np.random.default_rng(seed)
    parts = [
        _with_bids(part, part.bid * rng.lognormal(0, 0.6, (len(part.bid), 1)))
        for part in _drawn(market, 10_000, seed)
    ]
    return Case(market, *parts, job_board.POSITIONS)


def repeated_bids(seed: int, changing: float) -> Case:
    """Each ad keeps one round price through the log. Afterwards a share of them choose anew."""
    market, rng = Market(4), np.random.default_rng(seed)
    usual = market.mu[market.category, market.size, 1, 0]
    before, anew = (rng.lognormal(usual, 0.5).round(1).clip(0.1) for _ in range(2))
    after = np.where(rng.random(len(usual)) < changing, anew, before)
    train, test = _drawn(market, 10_000, seed)
    parts = _with_bids(train, before[train.ad]), _with_bids(test, after[test.ad])
    return Case(market, *parts, job_board.POSITIONS)


def many_categories(seed: int) -> Case:
    """1,000 categories of about 15 ads. Every ad is as likely to be retrieved as any other."""
    market, small = Market(5, ads=15_000, categories=1000), Market(5)
    parts = []
    for part, rng in zip(_drawn(small, 10_000, seed), _rngs(seed + 1), strict=True):
        # Each ad of the small market stands for 50 of the large one, so none comes twice.
        ad = np.where(part.ad >= 0, part.ad * 50 + rng.integers(50, size=part.ad.shape), -1)
        cell = market.category[ad], market.size[ad], part.page[:, None]
        high = (rng.random(ad.shape) < market.high[cell]).astype(int)
        bids = rng.lognormal(market.mu[(*cell, high)], market.sigma[(*cell, high)])
        parts.append(_with_bids(dataclasses.replace(part, ad=ad), bids))
    return Case(market, *parts, job_board.POSITIONS, has_optimum=True)


def _from_table(table: pl.DataFrame) -> Auctions:
    """From rows of auction, ad, bid, quality and floor, keeping each ad's highest bid."""
    table = table.group_by("auction", "ad", maintain_order=True).max()
    row = table["auction"].rank("dense").to_numpy() - 1
    column = table.select(pl.int_range(pl.len()).over("auction")).to_numpy()[:, 0]
    arrays = {}
    for name, absent in ("ad", -1), ("bid", -1.0), ("quality", 1.0), ("floor", 0.0):
        arrays[name] = np.full((row.max() + 1, max(column.max() + 1, 5)), absent)
        arrays[name][row, column] = table[name].to_numpy()
    zeros = np.zeros(row.max() + 1, int)
    return Auctions(**arrays | {"floor": arrays["floor"].max(1)}, page=zeros, segment=zeros)


def auction_net(data: Path, trained_on: int) -> Case:
    """Simulated traffic of Su et al. (2024): one period to train on, and the other to run."""
    table = pl.read_csv(data / "auctionnet.csv.gz").select(
        period="deliveryPeriodIndex",
        auction="pvIndex",
        ad="advertiserNumber",
        bid="CPAConstraint",
        quality="pValue",
        floor=0.0,
    )
    train, test = (table.filter(period=each) for each in (trained_on, 1 - trained_on))
    positions = {"first": 1.0, "second": 0.8, "third": 0.6}
    return Case(Market(), _from_table(train), _from_table(test), positions, (), ())


def ebay(data: Path, name: str, half: int, floors: bool) -> Case:
    """Every other auction to train on, and the rest to run."""
    table = pl.read_csv(data / f"ebay_{name}.csv").select(
        auction="auctionid",
        ad=pl.col("bidder").fill_null("").rank("dense").cast(int),
        bid="bid",
        quality=1.0,
        floor="openbid" if floors else 0.0,
    )
    train, test = (table.filter(pl.col("auction") % 2 == each) for each in (half, 1 - half))
    market = Market(ads=table["ad"].max() + 1)
    return Case(market, _from_table(train), _from_table(test), {"item": 1.0}, (), ())


def cases(data: Path | None, seed: int) -> dict[str, Callable[[], Case]]:
    boards = {"0": (0, 14), "1, typical 6": (1, 6), "2, typical 30": (2, 30)}
    named = {
        f"job board {title}, {auctions:,} auctions": (
            lambda settings=settings, auctions=auctions: board(Market(*settings), auctions, seed)
        )
        for auctions in (10_000, 500)
        for title, settings in boards.items()
    }
    named |= {
        "a hidden common factor": lambda: common_factor(seed),
        "bids that repeat": lambda: repeated_bids(seed, changing=0),
        "bids that repeat, then half change": lambda: repeated_bids(seed, changing=0.5),
        "1,000 categories": lambda: many_categories(seed),
        "one position": lambda: board(Market(6), 10_000, seed, {"top": 1.0}),
    }
    for part in (0, 1) if data else ():
        named[f"AuctionNet, trained on period {part}"] = partial(auction_net, data, part)
        for name, floors in product(("palm", "xbox"), (True, False)):
            title = f"eBay {name}, half {part}, {'with' if floors else 'without'} floors"
            named[title] = partial(ebay, data, name, part, floors)
    return named

"""Ways to sell a week's auctions: through servers, or here with no steering or the baseline's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from benchmarks.delivery.traffic import BATCH, DAYS, Week, without
from benchmarks.training.runs import NAME
from pn_core.formats.ranked.bundle import RankedBundle
from pn_core.formats.ranked.pricing import price
from pn_core.formats.ranked.ranking import Field, rank
from preferencenet.v1 import auction_pb2 as pb
from preferencenet.v1.auction_pb2_grpc import AuctionServiceStub
from tests.support import job_board
from tests.support.job_board import Auctions
from tests.support.ranked import messages

WEIGHTS = np.array(list(job_board.POSITIONS.values()))
MIN_EXPOSURE = 300


class Awards(NamedTuple):
    """An entry for each award. Money is in units of the currency."""

    auctions: np.ndarray
    ads: np.ndarray
    exposure: np.ndarray
    paid: np.ndarray


@dataclass
class Delivered:
    """What has been sold so far, counted apart from the server's ledger."""

    exposure: np.ndarray
    """[ads, segments]"""
    requests: np.ndarray
    paid: np.ndarray
    """[ads]"""

    @property
    def differences(self) -> np.ndarray:
        """[ads, segments]: each ad's share less the audience's."""
        mix = self.exposure / self.exposure.sum(1, keepdims=True).clip(1e-9)
        return mix - self.requests / max(self.requests.sum(), 1)

    @property
    def gaps(self) -> np.ndarray:
        return np.abs(self.differences).sum(1) / 2

    @property
    def judged(self) -> np.ndarray:
        return self.exposure.sum(1) >= MIN_EXPOSURE

    def within(self, points: float) -> float:
        return float((self.gaps[self.judged] <= points / 100).mean())

    def share_of(self, ads: np.ndarray) -> float:
        return float(self.exposure[ads].sum() / self.exposure.sum())


Seller = Callable[[Auctions, Delivered], Awards]


def play(week: Week, sell: Seller, daily_budgets: np.ndarray | None = None) -> Delivered:
    ads, segments = len(week.market.appeal), len(week.segments)
    so_far, day = Delivered(np.zeros((ads, segments)), np.zeros(segments), np.zeros(ads)), -1
    for number, auctions in enumerate(week):
        if day < (day := number * BATCH * DAYS // week.auctions):
            paid_before_today = so_far.paid.copy()
        if daily_budgets is not None:
            spent = so_far.paid - paid_before_today >= daily_budgets
            auctions = without(auctions, spent[auctions.ad])
        won = sell(auctions, so_far)
        np.add.at(so_far.exposure, (won.ads, auctions.segment[won.auctions]), won.exposure)
        np.add.at(so_far.paid, won.ads, won.paid)
        np.add.at(so_far.requests, auctions.segment, 1)
    return so_far


def through(week: Week, stubs: Callable[[int], Sequence[AuctionServiceStub]]) -> Seller:
    """By gRPC. Given how many auctions have run, `stubs` gives the connections that take turns."""

    def sell(auctions: Auctions, so_far: Delivered) -> Awards:
        requests = list(
            messages(week.market, replace(auctions, segment=auctions.segment * 0), NAME)
        )
        for request, segment in zip(requests, auctions.segment, strict=True):
            request.segment = week.segments[segment]
        done = int(so_far.requests.sum())
        connections = stubs(done)
        stub = connections[done // BATCH % len(connections)]
        reply, rows = stub.BatchRunAuctions(pb.BatchRunAuctionsRequest(requests=requests)), []
        for number, answer in enumerate(reply.responses):
            assert not answer.HasField("error"), answer.error
            for award, winner in zip(answer.awards, answer.bidders, strict=True):
                weight, paid = job_board.POSITIONS[award.slot_id], winner.expected_payment_micros
                rows.append((number, int(award.bidder_id.removeprefix("ad")), weight, paid / 1e6))
        return Awards(*map(np.array, zip(*rows, strict=True)))

    return sell


def sell_here(
    bundle: RankedBundle,
    market: job_board.Market,
    auctions: Auctions,
    multipliers: np.ndarray | None = None,
    adjustments: np.ndarray | None = None,
) -> Awards:
    """By the bundle's own ranking and truthful prices. The two options are [ads, segments]."""
    rows, columns = np.nonzero(auctions.ad >= 0)
    ads, segments = auctions.ad[rows, columns], auctions.segment[rows]
    factors = np.ones(len(ads)) if multipliers is None else multipliers[ads, segments]
    names = [f"c{n}" for n in range(6)], job_board.SIZES, [f"page{n}" for n in range(3)]
    values = market.category[ads], market.size[ads], auctions.page[rows]
    codes = [
        np.array(list(map(vocabulary.code_of, own)))[value]
        for vocabulary, own, value in zip(
            bundle.manifest.vocabularies.values(), names, values, strict=True
        )
    ]
    given = Field(
        np.bincount(rows, minlength=len(auctions.ad)),
        np.full(len(auctions.ad), len(WEIGHTS)),
        np.rint(auctions.bid[rows, columns] * factors * 1e6).astype(np.int64),
        auctions.quality[rows, columns],
        np.rint(auctions.floor[rows] * factors * 1e6).astype(np.int64),
        np.array(codes),
        np.zeros(len(ads)) if adjustments is None else adjustments[ads, segments],
        np.ones(len(ads), bool),
    )
    ranking = rank(given, bundle.scoring, len(WEIGHTS))
    won = price(given, ranking, bundle.scoring, WEIGHTS, truthful=True)
    paid = won.events * won.prices / factors[won.rows] / 1e6
    return Awards(won.auctions, ads[won.rows], WEIGHTS[won.places], paid)


def multiplying(bundle: RankedBundle, week: Week, factor: float) -> Seller:
    """The baseline: past a gap of 3 points, an ad's bids in its lagging segments are multiplied.

    A factor of 1 is no steering at all.
    """

    def sell(auctions: Auctions, so_far: Delivered) -> Awards:
        lagging = (so_far.differences < 0) & (so_far.gaps[:, None] > 0.03)
        lagging &= so_far.exposure.any(1, keepdims=True)
        return sell_here(bundle, week.market, auctions, np.where(lagging, factor, 1.0))

    return sell

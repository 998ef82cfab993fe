"""Simple truthful auctions on every bidder: what a learned mechanism has to beat.

They share no code with the families, so that a fault in one cannot hide in both. Bids are
[auctions, bidders, slots], floors [auctions, slots] and reserves [slots], all in one unit.
"""

from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from pn_core.arrays import Floats, Ints
from pn_core.formats.slots.settings import SlotsAuction
from pn_trainer.tensors import seed
from pn_trainer.traffic.market import JUST_UNDER, Market

_tuned: WeakKeyDictionary[Market, Floats] = WeakKeyDictionary()


class BaselineNames(NamedTuple):
    plain: str
    tuned: str


def baseline_names(auction: SlotsAuction) -> BaselineNames:
    if auction.demand == "unit":
        return BaselineNames("VCG", "VCG with a tuned reserve")
    return BaselineNames("second price", "item-wise second price with tuned reserves")


class Sale(NamedTuple):
    """Each [auctions, slots]."""

    winners: Ints
    """The row of each slot's winner, or -1."""
    prices: Floats

    def allocation(self, bidders: int) -> Floats:
        return np.asarray(self.winners[:, None] == np.arange(bidders)[:, None], float)


def simple_auction(auction: SlotsAuction, bids: Floats, floors: Floats, reserves: Floats) -> Sale:
    """Second price on each slot or, under unit demand, VCG."""
    least = np.maximum(floors, reserves)
    gains = bids - least[:, None]
    winners = np.where(gains.max(1) >= 0, gains.argmax(1), -1)
    if auction.demand == "unit":
        _match(gains, winners)
        premiums = _clearing_prices(gains, winners)
    else:
        np.put_along_axis(gains, winners[:, None], 0, 1)
        premiums = gains.max(1)
    return Sale(winners, np.where(winners >= 0, least + premiums, 0))


def _match(gains: Floats, winners: Ints) -> None:
    """Where one bidder leads on several slots, put the best assignment in `winners` instead."""
    ordered = np.sort(winners, 1)
    clashes = np.flatnonzero(((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)).any(1))
    # Selling at exactly the reserve must count for more than not selling.
    tables = gains[clashes]
    tables = np.where(tables >= 0, tables + 1e-12 * tables.max(initial=1), 0)
    if not len(tables):
        return
    pairs = np.array([linear_sum_assignment(table, maximize=True) for table in tables])
    auctions, bidders, slots = clashes[:, None], pairs[:, 0], pairs[:, 1]
    winners[clashes] = -1
    winners[auctions, slots] = np.where(gains[auctions, bidders, slots] >= 0, bidders, -1)


def _clearing_prices(gains: Floats, winners: Ints) -> Floats:
    """The lowest prices at which nobody prefers another's slot. They are VCG's (Leonard 1983)."""
    auctions, sold = np.arange(len(gains))[:, None], winners >= 0
    winning = np.where(sold[..., None], gains[auctions, winners], -np.inf)
    own = np.where(sold, np.diagonal(winning, axis1=1, axis2=2), 0)
    wins = np.zeros((len(gains), gains.shape[1] + 1), bool)
    wins[auctions, winners] = True
    prices: Floats = gains.max(1, where=~wins[:, :-1, None], initial=0)
    for _ in range(min(gains.shape[1:])):
        raised = np.maximum(prices, (winning - (own - prices)[..., None]).max(1))
        if np.allclose(raised, prices, rtol=1e-12, atol=0):
            break
        prices = raised
    return prices


def tuned_reserves(market: Market) -> Floats:
    """[slots], in trained ranges: those that earn the most on all that training may see."""
    if market not in _tuned:
        # Seeded apart, so that the first design and the audit get the same ones in any process.
        with torch.random.fork_rng([market.device] if market.device.type == "cuda" else []):
            seed(market.spec.seed, "reserves")
            tune = _common_reserve if market.auction.demand == "unit" else _reserve_of_each_slot
            _tuned[market] = tune(market) * JUST_UNDER
    return _tuned[market]


def _known(market: Market, count: int) -> Iterator[tuple[Floats, Floats]]:
    for values, floors in market.whole("known", count):
        yield values.cpu().double().numpy(), floors.cpu().double().numpy()


def _reserve_of_each_slot(market: Market) -> Floats:
    none = np.zeros(len(market.auction.slots))
    sales = [
        (bids.max(1), simple_auction(market.auction, bids, floors, none))
        for bids, floors in _known(market, 2**21 // market.cells)
    ]
    tops = np.concatenate([np.where(sale.winners >= 0, top, 0) for top, sale in sales])
    prices = np.concatenate([sale.prices for _, sale in sales])
    return np.array([*map(_best_reserve, np.sort(tops.T), np.sort(prices.T))])


def _best_reserve(tops: Floats, prices: Floats) -> float:
    """From a slot's highest bids and its prices without a reserve, each in rising order."""
    # A reserve r earns each price from r up, and r itself where only the top bid reaches it.
    under_price, under_top = np.searchsorted(prices, tops), np.searchsorted(tops, tops)
    prices_from = np.append(prices[::-1].cumsum()[::-1], 0)
    return float(tops[(prices_from[under_price] + tops * (under_price - under_top)).argmax()])


def _common_reserve(market: Market) -> Floats:
    batches = list(_known(market, max(2000, 2**15 // market.cells)))
    ones = np.ones(len(market.auction.slots))

    def earned(reserve: float) -> float:
        sales = (simple_auction(market.auction, *batch, reserve * ones) for batch in batches)
        return sum(float(sale.prices.sum()) for sale in sales)

    best = low = float(market.low.min())
    high = min(1.0, max(float(bids.max()) for bids, _ in batches))
    for _ in range(3):
        best = max(np.linspace(low, high, 9), key=earned)
        step = (high - low) / 8
        low, high = max(0.0, best - step), best + step
    return best * ones

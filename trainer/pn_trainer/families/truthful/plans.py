"""An affine maximiser (Roberts 1979) over plans of lots and fixed shares.

Each lot goes to the highest weighted bid less its reserve, and the plan with the highest total W
runs. A bidder pays the value it receives less (W - W without it) / its weight. Its utility is then
the total that the mechanism maximises, up to terms that it cannot change, so no lie helps.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pn_trainer.families.truthful.matching import best_matching, contributions
from pn_trainer.tensors import auctions_first, auctions_last, indicator, leader

MAX_BID = 2.0**20
"""In trained ranges. A higher bid counts as this, which keeps its price exact."""
_BARRED = 2.0**60
"""Taken off the offer for a lot when a bid on one of its slots is missing."""
_STEPS = 2.0**32


class Bids(NamedTuple):
    """Bids as the plans see them, with each slot weighted by its supply."""

    surplus: Tensor
    """[seats, slots, auctions]: bid less floor, or 0."""
    missing: Tensor
    """[seats, slots, auctions]: 1 where there is no valid bid."""
    floors: Tensor
    """[slots, auctions]"""


class Offers(NamedTuple):
    """What each seat and each plan would add to the total."""

    lots: Tensor
    """[seats, plans, lots, auctions]"""
    fixed: Tensor | None
    """[seats, plans, auctions]: negative where the seat cannot take its fixed shares."""
    boosts: Tensor
    """[plans, auctions]"""


class Choice(NamedTuple):
    winners: Tensor
    """[seats, plans, lots, auctions]: who would win each lot."""
    won: Tensor
    """The same shape: the winners' offers."""
    totals: Tensor
    """[plans, auctions]"""
    best: Tensor
    """[auctions]: W. The empty plan's total is 0."""


class CommonShare(NamedTuple):
    """A part of each slot, split evenly at a posted price among all who bid that much for it.

    No bid changes that price or the bidder's own share, so adding this keeps a mechanism truthful.
    """

    shares: Tensor
    """[slots]"""
    prices: Tensor
    """[slots], weighted by supply."""
    fewest: int
    """It is split into at least this many parts, which bounds what one bidder can get."""

    def split(self, bids: Bids) -> tuple[Tensor, Tensor]:
        """The allocation [seats, slots, auctions] and the premiums [seats, auctions]."""
        premiums = (self.prices.unsqueeze(1) - bids.floors).relu()
        takers = indicator(bids.surplus >= premiums, premiums) * (1 - bids.missing)
        allocation = takers * (self.shares.unsqueeze(1) / takers.sum(0).clamp(min=self.fewest))
        return allocation, (allocation * premiums).sum(1)


@dataclass(frozen=True)
class Plans:
    """A truthful mechanism. Money is in trained ranges.

    With no fixed shares, and one row of reserves and weights, it takes any number of bidders.
    """

    lots: Tensor
    """[plans, lots, slots] shares."""
    reserves: Tensor
    """[seats, plans, lots], never negative."""
    fixed: Tensor | None
    """[seats, plans, slots] shares given outright."""
    boosts: Tensor
    """[plans]"""
    floor_boosts: Tensor
    """[plans, slots]: what a plan's boost gains for each unit of a slot's floor."""
    weights: Tensor
    """[seats]"""
    slot_weights: Tensor
    matched: int
    """The lots come in runs of this many, and no bidder wins two of one run."""
    fixed_by_slot: bool
    """Whether a bidder takes its fixed share of each slot it bids on, or all of them or none."""
    common: CommonShare | None = None

    def __call__(self, bids: Tensor, floors: Tensor) -> tuple[Tensor, Tensor]:
        """The allocation [auctions, seats, slots] and the premiums over the floors."""
        seen = self.read(bids, floors)
        offers = _on_grid(self.offers(seen))
        choice = self.choose(offers)
        allocation = self.allocation(seen, offers, choice)
        premiums = (allocation * seen.surplus).sum(1) - self.utilities(offers, choice)
        if self.common is not None:
            shared, charged = self.common.split(seen)
            allocation, premiums = allocation + shared, premiums + charged
        return auctions_first(allocation), premiums.T

    def read(self, bids: Tensor, floors: Tensor) -> Bids:
        floors, weights = auctions_last(floors), self.slot_weights.unsqueeze(1)
        surplus = auctions_last(bids) - floors
        return Bids(
            surplus.clamp(0, MAX_BID) * weights,
            indicator(surplus < 0, bids),
            floors.clamp(max=MAX_BID) * weights,
        )

    def offers(self, bids: Bids) -> Offers:
        weights = self.weights.view(-1, 1, 1)
        features = torch.cat([bids.surplus * weights, bids.missing], 1)
        shares, shape = self.lots.flatten(0, 1), self.lots.shape[:2]
        reserves = (self.reserves.flatten(1).unsqueeze(2) - shares @ bids.floors).relu()
        lots = torch.unflatten(_barring(shares, _BARRED) @ features - weights * reserves, 1, shape)
        fixed = None
        if self.fixed is not None:
            fixed = _barring(self.fixed, 0.0 if self.fixed_by_slot else _BARRED) @ features
        return Offers(lots, fixed, self.boosts.unsqueeze(1) + self.floor_boosts @ bids.floors)

    def choose(self, offers: Offers) -> Choice:
        gains = offers.lots.detach()
        if self.matched > 1:
            winners = torch.unflatten(best_matching(self._runs(gains)), 1, (len(self.lots), -1))
            winners = winners.flatten(2, 3)
        else:
            winners = leader(gains, gains.amax(0).clamp(min=0.25 / _STEPS))
        won = winners * offers.lots
        totals = offers.boosts + won.sum(0).sum(1)
        if offers.fixed is not None:
            totals = totals + offers.fixed.relu().sum(0)
        return Choice(winners, won, totals, totals.amax(0).relu())

    def allocation(self, bids: Bids, offers: Offers, choice: Choice) -> Tensor:
        """[seats, slots, auctions], without the common share."""
        runs = leader(choice.totals, choice.best)
        allocation = self.lots.flatten(0, 1).T @ (choice.winners * runs.unsqueeze(1)).flatten(1, 2)
        if self.fixed is None or offers.fixed is None:
            return allocation
        given = self.fixed.transpose(1, 2) @ (runs * indicator(offers.fixed >= 0, runs))
        return allocation + given * (1 - bids.missing)

    def utilities(self, offers: Offers, choice: Choice) -> Tensor:
        """[seats, auctions]: how far the best total falls without each bidder, for its weight."""
        without = self.totals_without(offers, choice).amax(1).relu()
        return (choice.best - without) / self.weights.unsqueeze(1)

    def totals_without(self, offers: Offers, choice: Choice) -> Tensor:
        """[seats, plans, auctions]: each plan's total if that bidder were absent."""
        if self.matched > 1:
            lost = contributions(self._runs(offers.lots), self._runs(choice.winners))
            lost = torch.unflatten(lost, 1, (len(self.lots), -1)).sum(2)
        else:
            runner_up = (offers.lots - choice.won).amax(0).relu()
            lost = (choice.won - choice.winners * runner_up).sum(2)
        if offers.fixed is not None:
            lost = lost + offers.fixed.relu()
        return choice.totals - lost

    def _runs(self, table: Tensor) -> Tensor:
        """[seats, plans, lots, auctions] with each run of lots as a plan of its own."""
        return torch.unflatten(table, 2, (-1, self.matched)).flatten(1, 2)


def _barring(shares: Tensor, penalty: float) -> Tensor:
    """Shares, then a penalty on each slot that they touch: the weights of [surplus, missing]."""
    return torch.cat([shares, -penalty * indicator(shares > 0, shares)], -1)


def _on_grid(offers: Offers) -> Offers:
    """Offers as multiples of a power of two: sums are exact, so ties fall alike in any batch."""

    def snap(money: Tensor) -> Tensor:
        return (money * _STEPS).floor() / _STEPS

    fixed = None if offers.fixed is None else snap(offers.fixed)
    # Half a step more lets a bid that just meets its reserve win.
    return Offers(snap(offers.lots) + 0.5 / _STEPS, fixed, snap(offers.boosts))

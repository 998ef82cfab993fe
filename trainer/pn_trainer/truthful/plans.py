"""An affine maximiser (Roberts 1979) over plans of lots and fixed shares.

Each lot goes to the highest weighted bid less its reserve, and the plan with the highest total W
runs. A bidder pays the value it receives less (W - W without it) / its weight. Its utility is then
the total that the mechanism maximises, up to terms that it cannot change, so no lie helps.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pn_trainer.tensors import leader
from pn_trainer.truthful.matching import best_matching, contributions

MAX_BID = 2.0**20
"""In trained ranges. A higher bid counts as this, which keeps its price exact."""
BARRED = 2.0**60
"""Taken off the bid of a seat that may not have a lot."""
_STEPS = 2.0**32


class Bids(NamedTuple):
    """Bids as the plans see them, with each slot weighted by its supply."""

    surplus: Tensor
    """[auctions, seats, slots]: bid less floor, or 0."""
    missing: Tensor
    """[auctions, seats, slots]: 1 where there is no valid bid."""
    floors: Tensor
    """[auctions, slots]"""


class Offers(NamedTuple):
    """What each seat and each plan would add to the total."""

    lots: Tensor
    """[auctions, seats, plans, lots]"""
    fixed: Tensor | None
    """[auctions, seats, plans]: negative where the seat cannot take its fixed shares."""
    boosts: Tensor
    """[auctions, plans]"""


class Choice(NamedTuple):
    winners: Tensor
    """[auctions, seats, plans, lots]: who would win each lot."""
    totals: Tensor
    """[auctions, plans]"""
    best: Tensor
    """[auctions]: W. The empty plan's total is 0."""


@dataclass(frozen=True)
class Plans:
    """A truthful mechanism. Money is in trained ranges."""

    lots: Tensor
    """[plans, lots, slots] shares."""
    reserves: Tensor
    """[seats, plans, lots], never negative; `BARRED` where the plan does not admit the seat."""
    fixed: Tensor | None
    """[plans, seats, slots] shares given outright."""
    boosts: Tensor
    """[plans]"""
    floor_boosts: Tensor
    """[slots, plans]: what a plan's boost gains for each unit of a slot's floor."""
    weights: Tensor
    """[seats]"""
    slot_weights: Tensor
    one_lot_each: bool
    """Whether lots are matched to bidders, so that none wins two."""
    fixed_by_slot: bool
    """Whether a bidder takes its fixed share of each slot it bids on, or all of them or none."""

    def __call__(self, bids: Tensor, floors: Tensor) -> tuple[Tensor, Tensor]:
        """The allocation [auctions, seats, slots] and the premiums over the floors."""
        seen = self.read(bids, floors)
        offers = _on_grid(self.offers(seen))
        choice = self.choose(offers)
        allocation = self.allocation(seen, offers, choice)
        without = self.totals_without(offers, choice).amax(2).relu()
        utilities = (choice.best.unsqueeze(1) - without) / self.weights
        return allocation, (allocation * seen.surplus).sum(2) - utilities

    def read(self, bids: Tensor, floors: Tensor) -> Bids:
        surplus = bids - floors.unsqueeze(1)
        return Bids(
            surplus.clamp(0, MAX_BID) * self.slot_weights,
            (surplus < 0).to(bids.dtype),
            floors.clamp(max=MAX_BID) * self.slot_weights,
        )

    def offers(self, bids: Bids, tilt: float = 0.0) -> Offers:
        """With `tilt`, that much more of the bids' full value counts: see `objective.py`."""
        surplus = bids.surplus * self.weights.unsqueeze(1)
        if tilt:
            surplus = surplus + tilt * (
                bids.surplus + bids.floors.unsqueeze(1) * (1 - bids.missing)
            )
        features = torch.cat([surplus, bids.missing], 2)
        shares = self.lots.flatten(0, 1)
        worth = (features @ _barring(shares).T).unflatten(2, self.lots.shape[:2])
        carried = (bids.floors @ shares.T).unflatten(1, self.lots.shape[:2]).unsqueeze(1)
        lots = worth - self.weights.view(-1, 1, 1) * (self.reserves - carried).relu()
        fixed = None
        if self.fixed is not None:
            given = _barring(self.fixed, 0.0 if self.fixed_by_slot else BARRED)
            fixed = (features.transpose(0, 1) @ given.permute(1, 2, 0)).transpose(0, 1)
        return Offers(lots, fixed, self.boosts + bids.floors @ self.floor_boosts)

    def choose(self, offers: Offers) -> Choice:
        gains = offers.lots.detach()
        if self.one_lot_each:
            winners = best_matching(gains)
        else:
            winners = (leader(gains) & (gains > 0)).to(gains.dtype)
        totals = offers.boosts + (winners * offers.lots).sum(1).sum(2)
        if offers.fixed is not None:
            totals = totals + offers.fixed.relu().sum(1)
        return Choice(winners, totals, totals.amax(1).relu())

    def allocation(self, bids: Bids, offers: Offers, choice: Choice) -> Tensor:
        runs = (leader(choice.totals) & (choice.totals >= 0)).to(self.lots.dtype).unsqueeze(1)
        allocation = (choice.winners * runs.unsqueeze(3)).flatten(2) @ self.lots.flatten(0, 1)
        if self.fixed is None or offers.fixed is None:
            return allocation
        takes = (runs * (offers.fixed >= 0).to(runs.dtype)).transpose(0, 1)
        given = (takes @ self.fixed.transpose(0, 1)).transpose(0, 1)
        return allocation + given * (1 - bids.missing)

    def totals_without(self, offers: Offers, choice: Choice) -> Tensor:
        """[auctions, seats, plans]: each plan's total with one bidder absent."""
        if self.one_lot_each:
            lost = contributions(offers.lots, choice.winners)
        else:
            runner_up = (offers.lots * (1 - choice.winners)).amax(1, keepdim=True).relu()
            lost = (choice.winners * (offers.lots - runner_up)).sum(3)
        if offers.fixed is not None:
            lost = lost + offers.fixed.relu()
        return choice.totals.unsqueeze(1) - lost


def _barring(shares: Tensor, penalty: float = BARRED) -> Tensor:
    """Shares, then a penalty on each slot that they touch: the weights of [surplus, missing]."""
    return torch.cat([shares, -penalty * (shares > 0).to(shares.dtype)], -1)


def _on_grid(offers: Offers) -> Offers:
    """Offers as multiples of a power of two: sums are exact, so ties fall alike in any batch."""

    def snap(money: Tensor) -> Tensor:
        return (money * _STEPS).floor() / _STEPS

    fixed = None if offers.fixed is None else snap(offers.fixed)
    # Half a step more lets a bid that just meets its reserve win.
    return Offers(snap(offers.lots) + 0.5 / _STEPS, fixed, snap(offers.boosts))

"""Auctions to train and to audit on, drawn as the spec's `[values]` says and seated as served."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

import torch
from torch import Tensor

from pn_common.errors import InvalidInputError
from pn_common.money import MICROS_PER_UNIT
from pn_core.arrays import NO_BID
from pn_core.formats.slots.manifest import Conditions
from pn_trainer.specs.slots import SlotsSpec

JUST_UNDER = 1 - 1e-6
"""A reserve placed at a bid must still let that bid win after rounding."""
TOP_QUANTILE = 0.999
"""Where the trained range ends, for values that have no upper bound."""


class Auctions(NamedTuple):
    """Money is in trained ranges: 1 is `Market.scale_micros`."""

    values: Tensor
    """[auctions, seats, slots], `NO_BID` where there is none."""
    floors: Tensor
    """[auctions, slots]"""

    @property
    def eligible(self) -> Tensor:
        return self.values >= self.floors.unsqueeze(1)

    def split(self, size: int) -> list["Auctions"]:
        return list(map(Auctions, torch.split(self.values, size), torch.split(self.floors, size)))


class Market(ABC):
    """A source of auctions. Draws use torch's global generator."""

    def __init__(self, spec: SlotsSpec, conditions: Conditions, device: torch.device) -> None:
        self.auction = spec.auction
        self.cells = spec.auction.cells
        self.conditions = conditions
        self.device = device
        self.scale_micros = float(max(conditions.high_micros))
        self.low = self._scaled(conditions.low_micros)
        self.high = self._scaled(conditions.high_micros)
        self.slot_weights = torch.tensor(spec.auction.slot_weights, device=device)
        values = self.sample(max(256, 2**18 // self.cells)).values
        priced = values[values >= 0].clamp(max=1)
        if len(priced) < 20:
            raise InvalidInputError(
                "next to no bid reaches its floor: lower values.floors, or raise the values, "
                "presence or bid_rate"
            )
        self.mean = float(priced.mean())
        self.spread = max(float(priced.std()), self.mean / 100)

    @abstractmethod
    def sample(self, count: int) -> Auctions:
        """Fresh auctions to train on."""

    def tuning(self, count: int) -> Auctions:
        """Up to `count` independent auctions on which to compare mechanisms."""
        return self.sample(count)

    def held_out(self, count: int, at_once: int) -> Iterator[Auctions]:
        """Up to `count` independent auctions that training never sees, in parts."""
        for start in range(0, count, at_once):
            yield self.sample(min(at_once, count - start))

    def in_ranges(self, money: Decimal) -> float:
        return float(money) * MICROS_PER_UNIT / self.scale_micros

    def _scaled(self, micros: tuple[int, ...]) -> Tensor:
        return torch.tensor([each / self.scale_micros for each in micros], device=self.device)

    def _seated(self, values: Tensor, floors: Tensor) -> Auctions:
        """As the server seats bidders: those with a valid bid fill the first seats, at random."""
        present = (values >= floors.unsqueeze(1)).any(2)
        values = values.where(present.unsqueeze(2), NO_BID)
        if self.auction.bidder_ids is None:
            order = (present + torch.rand_like(present, dtype=values.dtype)).topk(
                self.auction.seats
            )
            values = values.take_along_dim(order.indices.unsqueeze(2), 1)
        return Auctions(values, floors)


class SimulatedMarket(Market):
    """Independent uniform or lognormal values."""

    def __init__(self, spec: SlotsSpec, device: torch.device) -> None:
        self._given = given = spec.values
        ranges = [(float(low), float(high)) for low, high in given.ranges]
        if given.lognormal is not None:
            deviations = float(torch.special.ndtri(torch.tensor(TOP_QUANTILE)))
            ranges = [(0.0, math.exp(given.lognormal.mu + deviations * given.lognormal.sigma))]
        ranges *= spec.auction.seats // len(ranges)
        self._floors_micros = [float(end) * MICROS_PER_UNIT for end in given.floors or (0, 0)]
        lows = tuple(round(low * MICROS_PER_UNIT) for low, _ in ranges)
        missing_bids = given.bid_rate < 1 or self._floors_micros[1] > min(lows)
        conditions = Conditions(
            low_micros=lows,
            high_micros=tuple(max(1, round(high * MICROS_PER_UNIT)) for _, high in ranges),
            max_floor_micros=round(self._floors_micros[1]),
            empty_seats=given.presence < 1 or missing_bids,
            missing_bids=missing_bids,
        )
        super().__init__(spec, conditions, device)

    def sample(self, count: int) -> Auctions:
        given, seats, slots = self._given, self.auction.seats, len(self.auction.slots)
        values = torch.empty(count, seats, slots, device=self.device)
        if given.lognormal is None:
            values = torch.lerp(self.low.unsqueeze(1), self.high.unsqueeze(1), values.uniform_())
        else:
            values.log_normal_(given.lognormal.mu, given.lognormal.sigma)
            values *= MICROS_PER_UNIT / self.scale_micros
        lowest, highest = (end / self.scale_micros for end in self._floors_micros)
        floors = torch.empty_like(values[:, 0]).uniform_(lowest, highest)
        if not self.conditions.empty_seats:
            return Auctions(values, floors)
        present = torch.rand_like(values[..., :1]) < given.presence
        bidding = present & (torch.rand_like(values) < given.bid_rate)
        return self._seated(values.where(bidding, NO_BID), floors)

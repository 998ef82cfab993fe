"""Auctions to train and to audit on, drawn as the spec's `[values]` says and seated as served."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from pn_common.errors import InvalidInputError
from pn_common.money import MICROS_PER_UNIT
from pn_core.arrays import NO_BID
from pn_core.formats.slots.manifest import Conditions
from pn_core.formats.slots.settings import SlotsAuction
from pn_core.labels.grid import MAX_CELLS
from pn_trainer.specs.slots import SlotsSpec

JUST_UNDER = 1 - 1e-6
"""A reserve placed at a bid must still let that bid win after rounding."""
TOP_QUANTILE = 0.999
"""Where the trained range ends, for values that have no upper bound."""
CELLS_PER_BATCH = 2**19
"""Bounds the memory that going through many auctions takes."""

Part = Literal["known", "tuning", "audit"]
"""Designs and repairs are chosen on "tuning" auctions, and only "audit" ones give the published
figures. "known" is all that a run may see before its audit: the training and tuning auctions."""


class Auctions(NamedTuple):
    """Money is in trained ranges: 1 is `Market.scale_micros`."""

    values: Tensor
    """[auctions, bidders, slots], `NO_BID` where there is none."""
    floors: Tensor
    """[auctions, slots]"""

    @property
    def eligible(self) -> Tensor:
        return self.values >= self.floors.unsqueeze(1)

    def split(self, size: int) -> list[Auctions]:
        return list(map(Auctions, torch.split(self.values, size), torch.split(self.floors, size)))


def crowd_sizes(auction: SlotsAuction) -> tuple[int, int]:
    """The fewest and most bidders of the crowds that an open design is trained on."""
    affordable = MAX_CELLS // len(auction.slots)
    return auction.seats + 1, max(auction.seats + 8, min(max(4 * auction.seats, 24), affordable))


def random_sizes(sizes: tuple[int, int], count: int, device: torch.device) -> Tensor:
    """[count] numbers of bidders. Each doubling is as likely as the next."""
    fewest, most = sizes
    spread = torch.empty(count, device=device).uniform_(math.log(fewest), math.log(most + 1))
    return spread.exp().long().clamp(fewest, most)


class Market(ABC):
    """A source of auctions. Draws use torch's global generator."""

    notes: tuple[str, ...] = ()
    """What a user should know of its data."""
    bidders_alike: bool
    """Whether all bidders are known to draw their values in the same way."""

    def __init__(
        self, spec: SlotsSpec, conditions: Conditions, device: torch.device, rows: int
    ) -> None:
        """`rows` is the room for bidders in a training auction: the seats, or more for crowds."""
        self.spec, self.auction = spec, spec.auction
        self.rows, self.cells = rows, rows * len(spec.auction.slots)
        self.is_crowded = rows > spec.auction.seats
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

    @abstractmethod
    def tuning(self, count: int) -> Auctions:
        """Up to `count` independent auctions like the training ones, to compare designs on."""

    @abstractmethod
    def whole(self, part: Part, count: int) -> Iterator[Auctions]:
        """Up to `count` independent auctions with every one of their bidders, in batches."""

    @abstractmethod
    def _crowded(self) -> Market: ...

    @cached_property
    def crowds(self) -> Market | None:
        """The same traffic with more bidders than seats, which named bidders never have."""
        return self._crowded() if self.auction.bidder_ids is None else None

    def in_ranges(self, money: Decimal) -> float:
        return float(money) * MICROS_PER_UNIT / self.scale_micros

    def _scaled(self, micros: tuple[int, ...]) -> Tensor:
        return torch.tensor([each / self.scale_micros for each in micros], device=self.device)

    def _seated(self, values: Tensor, floors: Tensor) -> Auctions:
        """As the server seats bidders: those with a valid bid fill the first seats, at random."""
        present = (values >= floors.unsqueeze(1)).any(2)
        values = values.where(present.unsqueeze(2), NO_BID)
        if self.auction.bidder_ids is None:
            order = (present + torch.rand_like(present, dtype=values.dtype)).topk(values.shape[1])
            values = values.take_along_dim(order.indices.unsqueeze(2), 1)
        return Auctions(values, floors)


class SimulatedMarket(Market):
    """Independent uniform or lognormal values."""

    def __init__(
        self, spec: SlotsSpec, device: torch.device, sizes: tuple[int, int] | None = None
    ) -> None:
        """`sizes` gives the fewest and most bidders of a crowd, in place of seats and presence."""
        self._given = given = spec.values
        self._sizes, self.bidders_alike = sizes, len(set(given.ranges)) <= 1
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
        super().__init__(spec, conditions, device, sizes[1] if sizes else spec.auction.seats)

    def sample(self, count: int) -> Auctions:
        given = self._given
        values = torch.empty(count, self.rows, len(self.auction.slots), device=self.device)
        if given.lognormal is None:
            low, high = (end[: 1 if self._sizes else None, None] for end in (self.low, self.high))
            values = torch.lerp(low, high, values.uniform_())
        else:
            values.log_normal_(given.lognormal.mu, given.lognormal.sigma)
            values *= MICROS_PER_UNIT / self.scale_micros
        lowest, highest = (end / self.scale_micros for end in self._floors_micros)
        floors = torch.empty_like(values[:, 0]).uniform_(lowest, highest)
        if self._sizes:
            sizes = random_sizes(self._sizes, count, self.device).view(-1, 1, 1)
            present = torch.arange(self.rows, device=self.device).unsqueeze(1) < sizes
        elif self.conditions.empty_seats:
            present = torch.rand_like(values[..., :1]) < given.presence
        else:
            return Auctions(values, floors)
        if not self.conditions.empty_seats:
            return Auctions(values.where(present, NO_BID), floors)
        bidding = present & (torch.rand_like(values) < given.bid_rate)
        return self._seated(values.where(bidding, NO_BID), floors)

    def tuning(self, count: int) -> Auctions:
        return self.sample(count)

    def whole(self, part: Part, count: int) -> Iterator[Auctions]:
        at_once = max(1, CELLS_PER_BATCH // self.cells)
        for start in range(0, count, at_once):
            yield self.sample(min(at_once, count - start))

    def _crowded(self) -> Market:
        return SimulatedMarket(self.spec, self.device, crowd_sizes(self.auction))

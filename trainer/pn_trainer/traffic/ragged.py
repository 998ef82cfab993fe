"""Logged auctions of different sizes as tensors, in which each takes only the rows that it has."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pn_core.arrays import NO_BID, Ints
from pn_core.formats.slots.seating import padded_rows
from pn_trainer.traffic.log_table import BidLog
from pn_trainer.traffic.market import CELLS_PER_BATCH, Auctions, random_sizes


@dataclass(frozen=True)
class RaggedAuctions:
    rows: Tensor
    """[rows, slots]: one bidder's prices in one auction, of which at least one is valid."""
    seats: Tensor | None
    """[rows]: each one's seat, where bidders are named."""
    starts: Tensor
    """[auctions]: each one's first row. Past the last row, an auction goes on from the first."""
    counts: Tensor
    floors: Tensor
    """[auctions, slots]"""

    @classmethod
    def of(cls, log: BidLog, seat_of: Ints | None) -> Self:
        """In micros, and in the order of the auctions' keys.

        `seat_of` gives the seat of each of the log's bidders, or -1 to leave it out.
        """
        order = log.key.argsort()
        bidder = log.bidder.codes if seat_of is None else seat_of[log.bidder.codes]
        valid = log.bid_micros >= log.floors_micros[log.auction, log.slot]
        # A request has no floor for one bidder alone, so a bid under such a floor is left out.
        kept = (bidder >= 0) & ~(valid & (log.bid_micros < log.floor_micros))
        # An odd multiplier for each auction shuffles its bidders, and merges none of them.
        places = (order.argsort().astype(np.uint64) << 32)[log.auction]
        places |= bidder.astype(np.uint32) * (log.key.astype(np.uint32) | 1)[log.auction]
        entered = np.unique(places[kept & valid])
        row = entered.searchsorted(places).clip(max=max(len(entered) - 1, 0))
        kept &= entered[row] == places if len(entered) else False
        del places
        row, rows = row[kept], np.full((len(entered), log.floors_micros.shape[1]), NO_BID)
        rows[row, log.slot[kept]] = log.bid_micros[kept]
        seats = None
        if seat_of is not None:
            seats = torch.zeros(len(rows), dtype=torch.long)
            seats[row] = torch.from_numpy(bidder[kept]).long()
        counts = torch.from_numpy((entered >> 32).astype(np.int64)).bincount(minlength=len(order))
        floors = torch.from_numpy(log.floors_micros[order])
        return cls(torch.from_numpy(rows), seats, counts.cumsum(0) - counts, counts, floors)

    def __len__(self) -> int:
        return len(self.counts)

    def to(self, device: torch.device) -> Self:
        moved = {name: each.to(device) for name, each in vars(self).items() if each is not None}
        return replace(self, **moved)

    def between(self, first: int, end: int) -> Self:
        """A run of the auctions as `of` gives them, with none of the others' rows."""
        starts, counts = self.starts[first:end], self.counts[first:end]
        own = slice(int(starts[0]), int(starts[-1] + counts[-1]))
        seats = None if self.seats is None else self.seats[own]
        return type(self)(self.rows[own], seats, starts - own.start, counts, self.floors[first:end])

    def where(self, chosen: Tensor) -> Self:
        starts, counts, floors = (each[chosen] for each in (self.starts, self.counts, self.floors))
        return replace(self, starts=starts, counts=counts, floors=floors)

    def merged(self, sizes: tuple[int, int]) -> Self:
        """Crowds of these sizes: each auction, joined by the bidders of those that follow it."""
        return replace(self, counts=random_sizes(sizes, len(self), self.counts.device))

    def table(self, picks: Tensor, width: int) -> Auctions:
        """These auctions with room for `width` bidders. Of a larger one, a random part."""
        counts = self.counts[picks].unsqueeze(1)
        places = torch.arange(width, device=picks.device)
        turned = (places + torch.randint_like(counts, 2**31)) % counts.clamp(min=1)
        rows = (self.starts[picks].unsqueeze(1) + turned) % len(self.rows)
        absent = (places >= counts).unsqueeze(2)
        values = self.rows[rows].masked_fill(absent, NO_BID)
        if self.seats is not None:
            seats = self.seats[rows].unsqueeze(2).expand_as(values)
            values = torch.full_like(values, NO_BID).scatter_reduce(1, seats, values, "amax")
        return Auctions(values, self.floors[picks])

    def batches(self, count: int, seats: int) -> Iterator[Auctions]:
        """The first `count` auctions with all their bidders, those of about one size together."""
        sizes, size_of = torch.unique(self.counts[:count], return_inverse=True)
        widths = [seats if size <= seats else padded_rows(size) for size in sizes.tolist()]
        width_of = sizes.new_tensor(widths)[size_of]
        for width in dict.fromkeys(widths):
            at_once = max(1, CELLS_PER_BATCH // (width * self.rows.shape[1]))
            for picks in torch.split((width_of == width).nonzero()[:, 0], at_once):
                yield self.table(picks, width)

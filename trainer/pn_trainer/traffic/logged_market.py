"""Auctions from a bid log or from the server's auction log."""

import zlib
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from pn_common.errors import InvalidInputError
from pn_core.arrays import NO_BID
from pn_core.auction_log import files as auction_log
from pn_core.formats.slots.manifest import Conditions
from pn_trainer.specs.slots import SlotsSpec
from pn_trainer.traffic.bid_log import read_bid_log
from pn_trainer.traffic.market import TOP_QUANTILE, Auctions, Market, SimulatedMarket

MIN_AUCTIONS = 20
_HELD_OUT_SHARE = 0.2


def open_market(spec: SlotsSpec, device: torch.device) -> Market:
    return LoggedMarket(spec, device) if spec.values.log else SimulatedMarket(spec, device)


class LoggedMarket(Market):
    """Takes logged bids as values. A fifth of the auctions is kept for the audit."""

    def __init__(self, spec: SlotsSpec, device: torch.device) -> None:
        rows, counts, floors, lots = _read(spec)
        lots, order = lots.sort(stable=True)
        held = int((lots < _HELD_OUT_SHARE).sum().clamp(2, len(order) // 2))
        owner = torch.arange(len(counts)).repeat_interleave(counts)
        seen = torch.isin(owner, order[held:])
        valid = (rows >= floors[owner]) & seen.unsqueeze(1)
        if not rows[valid].any():
            raise InvalidInputError(f"{spec.values.log} has no bid above 0 that reaches its floor")
        bidding = valid.any(1)
        bidders = torch.bincount(owner[bidding], minlength=len(counts))[order[held:]]
        top = np.quantile(rows[valid & (rows > 0)].numpy(), TOP_QUANTILE, method="higher")
        conditions = Conditions(
            low_micros=(int(rows[valid].min()),) * spec.auction.seats,
            high_micros=(int(top),) * spec.auction.seats,
            max_floor_micros=int(floors[order[held:]].max()),
            empty_seats=bool(bidders.min() < spec.auction.seats),
            missing_bids=not valid[bidding].all(),
        )
        # The last row is an absent bidder, which pads auctions to one width.
        rows = torch.cat([(rows / top).where(rows >= 0, NO_BID), torch.full_like(rows[:1], NO_BID)])
        self._rows, self._floors = rows.to(device), (floors / top).to(device)
        self._counts, self._starts = counts.to(device), (counts.cumsum(0) - counts).to(device)
        self._width = max(spec.auction.seats, int(counts.max()))
        self._held_out, self._training = order[:held].to(device), order[held:].to(device)
        super().__init__(spec, conditions, device)

    def sample(self, count: int) -> Auctions:
        picks = torch.randint(len(self._training), (count,), device=self.device)
        values, floors = (each.float() for each in self._gather(self._training[picks]))
        # Jitter, so that a mechanism cannot learn a short log by heart.
        level = torch.empty_like(floors[:, :1]).log_normal_(0, 0.04)
        own = torch.empty_like(values).log_normal_(0, 0.04)
        surplus = values - floors.unsqueeze(1)
        moved = (floors.unsqueeze(1) + surplus * own).clamp(min=0) * level.unsqueeze(1)
        return Auctions(moved.where(values >= 0, NO_BID), floors * level)

    def tuning(self, count: int) -> Auctions:
        return Auctions(*(each.float() for each in self._gather(self._training[:count])))

    def held_out(self, count: int, at_once: int) -> Iterator[Auctions]:
        return map(self._gather, torch.split(self._held_out[:count], at_once))

    def _gather(self, auctions: Tensor) -> Auctions:
        places = torch.arange(self._width, device=self.device)
        rows = self._starts[auctions].unsqueeze(1) + places
        rows = rows.where(places < self._counts[auctions].unsqueeze(1), -1)
        return self._seated(self._rows[rows], self._floors[auctions])


def _read(spec: SlotsSpec) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """All bidders' rows of bids in micros; then for each auction its rows, floors and a number.

    That number, from 0 to 1, follows from the bids, so an auction stays held out as a log grows.
    """
    path, slots, named = spec.values.log, spec.auction.slots, spec.auction.bidder_ids
    assert path is not None
    logged = (
        auction_log.read_bids(path, spec.name)
        if auction_log.is_auction_log(path)
        else read_bid_log(path, spec.values.columns, slots)
    )
    rows, counts, floors, lots = [], [], [], []
    unseen = set(named or ())
    for bids, auction_floors in logged:
        bidders = list(bids.values())
        if named:
            # A file may spell an id in another case. Other bidders have no seat, as when served.
            by_id = {bidder.casefold(): prices for bidder, prices in bids.items()}
            bidders = [by_id.get(bidder.casefold(), {}) for bidder in named]
            unseen -= {bidder for bidder, prices in zip(named, bidders, strict=True) if prices}
        table = [[float(prices.get(slot, NO_BID)) for slot in slots] for prices in bidders]
        rows += table
        lots.append(zlib.crc32(repr(sorted(table)).encode(), spec.seed) / 2**32)
        counts.append(len(bidders))
        floors.append([float(auction_floors.get(slot, 0)) for slot in slots])
    if len(counts) < MIN_AUCTIONS:
        raise InvalidInputError(
            f"{path} has {len(counts)} auctions; training and its audit need {MIN_AUCTIONS} or more"
        )
    if unseen:
        raise InvalidInputError(
            f"{path} has no bid from {', '.join(sorted(unseen))}; check the ids in auction.bidders"
        )
    return (
        torch.tensor(rows, dtype=torch.float64).view(-1, len(slots)),
        torch.tensor(counts),
        torch.tensor(floors, dtype=torch.float64),
        torch.tensor(lots),
    )

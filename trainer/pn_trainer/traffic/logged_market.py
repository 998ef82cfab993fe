"""Auctions from a bid log or from the server's auction log."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pn_common.errors import InvalidInputError
from pn_core.arrays import NO_BID, Ints
from pn_core.formats.slots.manifest import Conditions
from pn_trainer.specs.slots import SlotsSpec
from pn_trainer.traffic.log_reading import MAX_ROWS, MIN_AUCTIONS, read_log
from pn_trainer.traffic.log_table import BidLog
from pn_trainer.traffic.market import (
    TOP_QUANTILE,
    Auctions,
    Market,
    Part,
    SimulatedMarket,
    crowd_sizes,
)
from pn_trainer.traffic.outliers import cap_outliers
from pn_trainer.traffic.ragged import RaggedAuctions

_AUDIT_SHARE, _TUNING_SHARE = 0.2, 0.15
_MOST_PRICES = 2**25
"""In memory, where each bidder of an auction has a place for every slot."""


class _Split(NamedTuple):
    training: RaggedAuctions
    tuning: RaggedAuctions
    audit: RaggedAuctions

    def having(self, wanted: Callable[[Tensor], Tensor]) -> _Split | None:
        """The auctions with a wanted number of bidders, unless some part has too few of them."""
        parts = _Split(*(part.where(wanted(part.counts)) for part in self))
        enough = (
            len(some) >= max(2, min(len(part) / 10, 200))
            for some, part in zip(parts, self, strict=True)
        )
        return parts if all(enough) else None


class _Log(NamedTuple):
    """Money is in trained ranges."""

    split: _Split
    known: RaggedAuctions
    conditions: Conditions
    notes: tuple[str, ...]


def open_market(spec: SlotsSpec, device: torch.device) -> Market:
    if spec.values.log is None:
        return SimulatedMarket(spec, device)
    return LoggedMarket(spec, _read(spec, device), device)


class LoggedMarket(Market):
    """Takes logged bids as values.

    Each design trains on the auctions that it will serve. Where the log has few of those, larger
    auctions are thinned to the seats, or smaller ones are merged into crowds.
    """

    def __init__(
        self, spec: SlotsSpec, log: _Log, device: torch.device, *, crowded: bool = False
    ) -> None:
        self._log, self.notes, self.bidders_alike = log, log.notes, False
        rows = seats = spec.auction.seats
        if crowded:
            sizes, real = crowd_sizes(spec.auction), log.split.having(lambda count: count > seats)
            self._own = self._whole = real or _Split(*(part.merged(sizes) for part in log.split))
            rows = min(int(self._own.training.counts.max()), sizes[1])
        else:
            self._whole = log.split
            self._own = log.split.having(lambda count: (count > 0) & (count <= seats)) or log.split
        super().__init__(spec, log.conditions, device, rows)

    def sample(self, count: int) -> Auctions:
        picks = torch.randint(len(self._own.training), (count,), device=self.device)
        values, floors = self._gather(self._own.training, picks)
        # Jitter, so that a mechanism cannot learn a short log by heart.
        level = torch.empty_like(floors[:, :1]).log_normal_(0, 0.04)
        own = torch.empty_like(values).log_normal_(0, 0.04)
        surplus = values - floors.unsqueeze(1)
        moved = (floors.unsqueeze(1) + surplus * own).clamp(min=0) * level.unsqueeze(1)
        return Auctions(moved.where(values >= 0, NO_BID), floors * level)

    def tuning(self, count: int) -> Auctions:
        picks = torch.arange(min(count, len(self._own.tuning)), device=self.device)
        return self._gather(self._own.tuning, picks)

    def whole(self, part: Part, count: int) -> Iterator[Auctions]:
        # The baselines of crowds are those of the whole log, so their reserves are tuned on it.
        auctions: RaggedAuctions = (
            self._log.known if part == "known" else getattr(self._whole, part)
        )
        return (self._seated(*batch) for batch in auctions.batches(count, self.auction.seats))

    def _crowded(self) -> Market:
        return LoggedMarket(self.spec, self._log, self.device, crowded=True)

    def _gather(self, auctions: RaggedAuctions, picks: Tensor) -> Auctions:
        return Auctions(*(each.float() for each in self._seated(*auctions.table(picks, self.rows))))


def _read(spec: SlotsSpec, device: torch.device) -> _Log:
    path, auction = spec.values.log, spec.auction
    assert path is not None
    log = read_log(
        path,
        spec.values.columns,
        mechanism=spec.name,
        currency=auction.currency,
        slots=auction.slots,
        max_rows=min(MAX_ROWS, _MOST_PRICES // len(auction.slots)),
    )
    if log.auctions < MIN_AUCTIONS:
        raise InvalidInputError(
            f"{path} has {log.auctions} auctions; training needs {MIN_AUCTIONS} or more"
        )
    log, outliers = cap_outliers(log, auction.slots)
    everything = RaggedAuctions.of(log, _seats_of_bidders(log, spec))
    # An auction's part follows from its id, so that it stays there as the log grows.
    cuts = np.sort(log.key / 2**64).searchsorted([_AUDIT_SHARE, _AUDIT_SHARE + _TUNING_SHARE])
    audit = int(np.clip(cuts[0], 2, log.auctions // 3))
    tuning = int(np.clip(cuts[1], audit + 2, 2 * log.auctions // 3))
    notes, count = (*log.notes, *outliers), log.auctions
    del log
    ends = [(tuning, count), (audit, tuning), (0, audit)]
    if not all(everything.between(*each).rows.gt(0).any() for each in ends):
        raise InvalidInputError(f"{path} has next to no bid above 0 that reaches its floor")
    conditions = _conditions(everything.between(audit, count), auction.seats)
    for money in (everything.rows, everything.floors):
        money.div_(conditions.high_micros[0]).masked_fill_(money < 0, NO_BID)
    everything = everything.to(device)
    split = _Split(*(everything.between(*each) for each in ends))
    return _Log(split, everything.between(audit, count), conditions, notes)


def _seats_of_bidders(log: BidLog, spec: SlotsSpec) -> Ints | None:
    """A file may spell an id in another case. Other bidders have no seat, as when served."""
    named = spec.auction.bidder_ids
    if named is None:
        return None
    seat_of = {bidder.casefold(): seat for seat, bidder in enumerate(named)}
    seats = np.array([seat_of.get(name.casefold(), -1) for name in log.bidder.names], np.int32)
    if unseen := sorted(bidder for seat, bidder in enumerate(named) if seat not in seats):
        raise InvalidInputError(
            f"{spec.values.log} has no bid from {', '.join(unseen)}; check the ids in "
            "auction.bidders"
        )
    return seats


def _conditions(known: RaggedAuctions, seats: int) -> Conditions:
    valid = known.rows >= known.floors.repeat_interleave(known.counts, 0)
    prices = known.rows.numpy()[valid.numpy()]
    positive = prices[prices > 0]
    top = np.quantile(positive, TOP_QUANTILE, method="higher") if len(positive) else 1
    return Conditions(
        low_micros=(int(prices.min()),) * seats,
        high_micros=(max(1, int(top)),) * seats,
        max_floor_micros=int(known.floors.max()),
        empty_seats=bool(known.counts.min() < seats),
        missing_bids=not valid.all(),
    )

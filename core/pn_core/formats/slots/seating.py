"""From a request to seated bids: what is refused, what is dropped, and who sits where."""

import math
from collections import Counter
from operator import attrgetter

from msgspec import Struct

from pn_common.errors import InvalidInputError
from pn_core.arrays import NO_BID
from pn_core.bundles.bundle import check_request
from pn_core.formats.slots.manifest import SlotsManifest
from pn_core.records import (
    MAX_ID_LENGTH,
    MAX_PRICES,
    AuctionWarning,
    Bid,
    RejectedBid,
    RejectionReason,
    Request,
    WarningCode,
)
from pn_core.seeds import seat_rank


class Entrant(Struct, gc=False):
    """A bidder with at least one valid price."""

    bid: Bid
    place: int
    """In the request."""
    rank: bytes
    """Interchangeable bidders take seats in this order."""
    values: list[float]
    """For each slot: its price, even one under the floor, or NO_BID."""
    valid_slots: tuple[str, ...]
    lowest: float
    """Of its valid prices."""
    highest: float


_BY_RANK, _BIDDER_ID = attrgetter("rank"), attrgetter("bidder_id")


class Seating(Struct, gc=False):
    """One auction, ready for the mechanism."""

    request: Request
    seated: dict[int, Entrant]
    """By row."""
    rows: int
    """The seats or, with more bidders than that, their number rounded up so that it batches."""
    values: list[float]
    """Rows times slots, row by row."""
    floors: list[int]
    rejected_bids: list[RejectedBid]
    warnings: list[AuctionWarning]


def padded_rows(bidders: int) -> int:
    """Auctions of about the same size get the same number of rows, at most a quarter too many."""
    step = 1 << max(bidders.bit_length() - 3, 2)
    return -(-bidders // step) * step


class Seater:
    """Seats requests for one bundle. Validity is decided on integers, never on floats."""

    def __init__(self, manifest: SlotsManifest) -> None:
        auction = manifest.auction
        self._auction = auction
        self._conditions = manifest.conditions
        self._is_open = manifest.open is not None
        self._slots = auction.slots
        self._seats = auction.seats
        self._named = {id_: seat for seat, id_ in enumerate(auction.bidder_ids or ())}
        self._no_floors = [0] * len(auction.slots)
        self._no_bids = [NO_BID] * len(auction.slots)

    def seat(self, request: Request) -> Seating:
        """Raises InvalidInputError for a request that is ambiguous as a whole."""
        self._check(request)
        floors = self._floors(request) if request.floor_micros else self._no_floors
        rejected: list[RejectedBid] = []
        entrants = self._entrants(request, floors, rejected)
        rows, dropped = self._seats, []
        if self._named:
            by_seat = dict(sorted((self._named[each.bid.bidder_id], each) for each in entrants))
            values, width = self._no_bids * rows, len(floors)
            for seat, entrant in by_seat.items():
                values[seat * width : (seat + 1) * width] = entrant.values
        else:
            entrants.sort(key=_BY_RANK)
            if len(entrants) > rows:
                if self._is_open:
                    rows = padded_rows(len(entrants))
                else:
                    entrants, dropped = entrants[:rows], entrants[rows:]
            by_seat, values = {}, []
            for seat, entrant in enumerate(entrants):
                by_seat[seat] = entrant
                values += entrant.values
            values += self._no_bids * (rows - len(entrants))
        warnings = self._warnings(by_seat, floors)
        if dropped:
            for entrant in dropped:
                rejected += _reject(entrant.bid, entrant.valid_slots, RejectionReason.NO_SEAT)
            message = (
                f"this version has {rows} seats, and left out {len(dropped)} more bidders by "
                f"lottery; pn-trainer retrain {request.mechanism} gives one that serves them all"
            )
            warnings.append(AuctionWarning(WarningCode.BIDDERS_DROPPED, message))
        if rejected:
            rejected.sort()
        return Seating(request, by_seat, rows, values, floors, rejected, warnings)

    def _check(self, request: Request) -> None:
        auction, bids = self._auction, request.bids
        if request.candidates or request.bid_floor_micros or request.positions:
            raise InvalidInputError(
                f"{request.mechanism} is a slots auction: send bids and floor_micros, not "
                "candidates, bid_floor_micros or positions"
            )
        check_request(request, auction.currency)
        if len({*map(_BIDDER_ID, bids)}) < len(bids):
            twice = Counter(bid.bidder_id for bid in bids).most_common(1)[0][0]
            raise InvalidInputError(
                f"bidder id {twice[:80]!r} appears twice; send one bid with all of its prices"
            )
        if request.deliver_slot:
            if auction.supply is None:
                raise InvalidInputError(
                    f"deliver_slot is only for a mechanism with supply, and {request.mechanism} "
                    "has none; leave it empty"
                )
            self._check_slot("deliver_slot", request.deliver_slot)
        elif auction.supply and not request.dry_run:
            raise InvalidInputError(
                f"{request.mechanism} has supply, so an impression is in just one of its slots: "
                "name it in deliver_slot, or set dry_run to see all of them without billing"
            )

    def _check_slot(self, field: str, slot: str) -> None:
        if slot not in self._slots:
            raise InvalidInputError(
                f"{field} names the unknown slot {slot[:80]!r}; the slots are "
                + ", ".join(self._slots)
            )

    def _floors(self, request: Request) -> list[int]:
        for slot, floor in request.floor_micros.items():
            self._check_slot("floor_micros", slot)
            if floor < 0:
                raise InvalidInputError(f"the floor for {slot!r} is negative; give 0 or more")
        return [request.floor_micros.get(slot, 0) for slot in self._slots]

    def _entrants(
        self, request: Request, floors: list[int], rejected: list[RejectedBid]
    ) -> list[Entrant]:
        slots, top_floor = self._slots, 0 if floors is self._no_floors else max(floors)
        entrants = []
        for place, bid in enumerate(request.bids):
            prices, bidder_id = bid.price_micros, bid.bidder_id
            if len(bidder_id) > MAX_ID_LENGTH or len(prices) > MAX_PRICES:
                raise InvalidInputError(
                    f"the bid of {bidder_id[:80]!r} is over the limit of {MAX_ID_LENGTH} "
                    f"characters in an id or {MAX_PRICES} prices in a bid"
                )
            if not bidder_id or (self._named and bidder_id not in self._named):
                rejected += _reject(bid, tuple(prices), RejectionReason.UNKNOWN_BIDDER)
                continue
            values = [*map(prices.get, slots, self._no_bids)]
            rank = seat_rank(request.seed, bidder_id)
            ordered = sorted(values)  # Quicker than min and max.
            if ordered[0] >= top_floor and len(prices) == len(slots):  # Nothing to drop.
                entrants.append(Entrant(bid, place, rank, values, slots, ordered[0], ordered[-1]))
            elif entrant := self._screen(bid, place, rank, values, floors, rejected):
                entrants.append(entrant)
        return entrants

    def _screen(
        self,
        bid: Bid,
        place: int,
        rank: bytes,
        values: list[float],
        floors: list[int],
        rejected: list[RejectedBid],
    ) -> Entrant | None:
        """Drop a bid's bad prices, and mend `values` to match."""
        valid = {}
        for slot, price in bid.price_micros.items():
            if slot not in self._slots:
                reason = RejectionReason.UNKNOWN_SLOT
            elif price >= floors[column := self._slots.index(slot)]:
                valid[slot] = price
                continue
            elif price < 0:
                reason = RejectionReason.NEGATIVE_PRICE
                values[column] = NO_BID
            else:
                reason = RejectionReason.UNDER_FLOOR
                # Regret takes it as a value. Above 2**53 it could round up to its floor.
                values[column] = min(price, math.nextafter(floors[column], 0))
            rejected.append(RejectedBid(bid.bidder_id, slot, reason))
        if not valid:
            return None
        return Entrant(
            bid, place, rank, values, tuple(valid), min(valid.values()), max(valid.values())
        )

    def _warnings(self, by_seat: dict[int, Entrant], floors: list[int]) -> list[AuctionWarning]:
        trained = self._conditions
        warnings = []
        for seat, entrant in by_seat.items():
            ranged = seat if self._named else 0
            low, high = trained.low_micros[ranged], trained.high_micros[ranged]
            if entrant.lowest < low or entrant.highest > high:
                message = f"a price is outside the trained range of {low} to {high} micros"
                warnings.append(
                    AuctionWarning(WarningCode.BID_OUT_OF_RANGE, message, entrant.bid.bidder_id)
                )
            if len(entrant.valid_slots) < len(floors) and not trained.missing_bids:
                message = "no valid price on some slot, which training did not see"
                warnings.append(
                    AuctionWarning(WarningCode.MISSING_BIDS, message, entrant.bid.bidder_id)
                )
        if len(by_seat) < self._seats and not trained.empty_seats:
            message = f"{len(by_seat)} of {self._seats} seats are filled; in training all were"
            warnings.append(AuctionWarning(WarningCode.EMPTY_SEATS, message))
        if floors is not self._no_floors and max(floors) > trained.max_floor_micros:
            message = f"a floor is above the highest in training, {trained.max_floor_micros} micros"
            warnings.append(AuctionWarning(WarningCode.FLOOR_OUT_OF_RANGE, message))
        return warnings


def _reject(bid: Bid, slots: tuple[str, ...], reason: RejectionReason) -> list[RejectedBid]:
    return [RejectedBid(bid.bidder_id, slot, reason) for slot in slots]

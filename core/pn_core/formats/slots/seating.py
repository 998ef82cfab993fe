"""From a request to seated bids: what is refused, what is dropped, and who sits where."""

import math
from collections import Counter

from msgspec import Struct

from pn_common.errors import InvalidInputError
from pn_core.arrays import NO_BID
from pn_core.bundles.bundle import Bundle
from pn_core.records import (
    MAX_BIDDERS,
    MAX_ID_LENGTH,
    MAX_PRICES,
    AuctionWarning,
    Bid,
    RejectedBid,
    RejectionReason,
    Request,
    WarningCode,
)
from pn_core.seeds import SEEDS, seat_rank


class _Entrant(Struct, gc=False):
    """A bidder with at least one valid price."""

    bid: Bid
    values: list[float]
    """For each slot: its price, even one under the floor, or NO_BID."""
    valid_slots: tuple[str, ...]
    lowest: float
    """Of its valid prices."""
    highest: float


class Table(Struct, gc=False):
    """One auction, ready for the mechanism."""

    request: Request
    seated: dict[int, Bid]
    """By seat."""
    values: list[float]
    """Seats times slots, row by row."""
    floors: list[int]
    rejected_bids: list[RejectedBid]
    warnings: list[AuctionWarning]


class Seater:
    """Seats requests for one bundle. Validity is decided on integers, never on floats."""

    def __init__(self, bundle: Bundle) -> None:
        auction = bundle.auction
        self._auction = auction
        self._conditions = bundle.manifest.conditions
        self._slots = auction.slots
        self._seats = auction.seats
        self._named = {id_: seat for seat, id_ in enumerate(auction.bidder_ids or ())}
        self._no_floors = [0] * len(auction.slots)
        self._no_bids = [NO_BID] * bundle.cells

    def seat(self, request: Request) -> Table:
        """Raises InvalidInputError for a request that is ambiguous as a whole."""
        self._check(request)
        floors = self._floors(request) if request.floor_micros else self._no_floors
        rejected: list[RejectedBid] = []
        entrants = self._entrants(request, floors, rejected)
        if self._named:
            by_seat = sorted((self._named[entrant.bid.bidder_id], entrant) for entrant in entrants)
        else:
            seed = request.seed
            entrants.sort(key=lambda entrant: seat_rank(seed, entrant.bid.bidder_id))
            for entrant in entrants[self._seats :]:
                rejected += _reject(entrant.bid, entrant.valid_slots, RejectionReason.NO_SEAT)
            by_seat = list(enumerate(entrants[: self._seats]))
        seated, values, width = {}, self._no_bids.copy(), len(floors)
        for seat, entrant in by_seat:
            seated[seat] = entrant.bid
            values[seat * width : (seat + 1) * width] = entrant.values
        rejected.sort()
        return Table(request, seated, values, floors, rejected, self._warnings(by_seat, floors))

    def _check(self, request: Request) -> None:
        auction, bids = self._auction, request.bids
        if len(bids) > MAX_BIDDERS:
            raise InvalidInputError(f"{len(bids)} bids in one auction; the limit is {MAX_BIDDERS}")
        if len(request.request_id) > MAX_ID_LENGTH:
            raise InvalidInputError(f"request_id is over the limit of {MAX_ID_LENGTH} characters")
        if request.seed >= SEEDS:
            raise InvalidInputError("the seed does not fit in 64 bits")
        if len({bid.bidder_id for bid in bids}) < len(bids):
            twice = Counter(bid.bidder_id for bid in bids).most_common(1)[0][0]
            raise InvalidInputError(
                f"bidder id {twice[:80]!r} appears twice; send one bid with all of its prices"
            )
        if request.currency and request.currency.upper() != auction.currency:
            raise InvalidInputError(
                f"the currency is {request.currency[:80]!r}, but {request.mechanism} runs in "
                f"{auction.currency}; convert the bids and floors"
            )
        if request.deliver_slot:
            if auction.supply is None:
                raise InvalidInputError(
                    f"deliver_slot is only for a mechanism with supply, and {request.mechanism} "
                    "has none; leave it empty"
                )
            self._check_slot("deliver_slot", request.deliver_slot)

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
    ) -> list[_Entrant]:
        slots, top_floor = self._slots, max(floors)
        entrants = []
        for bid in request.bids:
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
            ordered = sorted(values)  # Quicker than min and max.
            if ordered[0] >= top_floor and len(prices) == len(slots):  # Nothing to drop.
                entrants.append(_Entrant(bid, values, slots, ordered[0], ordered[-1]))
            elif entrant := self._screen(bid, values, floors, rejected):
                entrants.append(entrant)
        return entrants

    def _screen(
        self, bid: Bid, values: list[float], floors: list[int], rejected: list[RejectedBid]
    ) -> _Entrant | None:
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
        return _Entrant(bid, values, tuple(valid), min(valid.values()), max(valid.values()))

    def _warnings(
        self, by_seat: list[tuple[int, _Entrant]], floors: list[int]
    ) -> list[AuctionWarning]:
        trained = self._conditions
        warnings = []
        for seat, entrant in by_seat:
            low, high = trained.low_micros[seat], trained.high_micros[seat]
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
        if max(floors) > trained.max_floor_micros:
            message = f"a floor is above the highest in training, {trained.max_floor_micros} micros"
            warnings.append(AuctionWarning(WarningCode.FLOOR_OUT_OF_RANGE, message))
        return warnings


def _reject(bid: Bid, slots: tuple[str, ...], reason: RejectionReason) -> list[RejectedBid]:
    return [RejectedBid(bid.bidder_id, slot, reason) for slot in slots]

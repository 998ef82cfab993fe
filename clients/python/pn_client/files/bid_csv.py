"""Auctions from a CSV file of bids. The formats are in docs/client.md."""

from pathlib import Path

from pn_common.bid_tables import HEADERS, Amounts, Names, spelled_twice
from pn_common.errors import InvalidInputError
from pn_common.tables import OldTable, fold, quote
from preferencenet.v1.auction_pb2 import Bid, Mechanism, RunAuctionRequest

_EXPECTED = "bidder, slot and bid, or with bidder and a column for each slot"


def read_bid_table(path: Path, text: str, mechanism: Mechanism) -> list[RunAuctionRequest]:
    """One row for each bid, or one for each bidder with a column for each slot.

    A price that the server would reject is passed on, so that it shows among the rejected bids.
    """
    slots = Names(mechanism.slots)
    role_of = {fold(name): role for role, names in HEADERS.items() for name in names}

    def is_header(cells: list[str]) -> bool:
        roles = {role_of.get(fold(cell)) for cell in cells}
        one_row_a_bid = "bid" in roles and ("slot" in roles or len(mechanism.slots) == 1)
        return "bidder" in roles and (one_row_a_bid or any(map(slots.find, cells)))

    table = OldTable(
        path, text, is_header, f"{_EXPECTED} ({', '.join(map(quote, mechanism.slots))})"
    )
    at = {role: table.column(*names) for role, names in HEADERS.items()}
    slot_at = _slot_columns(table, slots, mechanism) if at["bid"] is None else {}
    price_places = [*slot_at.values(), at["bid"]]
    amounts = Amounts(table, [*price_places, at["floor"]])
    auctions: dict[str, _Auction] = {}
    for line, cells in table.rows(p for p in [*at.values(), *price_places] if p is not None):
        named = {role: cells[place] for role, place in at.items() if place is not None}
        key = named.get("auction", "")
        if key not in auctions:
            auctions[key] = _Auction(key, mechanism)
        floor = amounts.micros(line, cells, at["floor"])
        if slot_at:
            prices = {slot: amounts.micros(line, cells, place) for slot, place in slot_at.items()}
        else:
            typed = named.get("slot", mechanism.slots[0])
            prices = {slots.find(typed) or typed: amounts.micros(line, cells, at["bid"])}
        try:
            if named.get("auction") == "":
                raise InvalidInputError("its auction is empty")
            auctions[key].add(named["bidder"], prices, floor)
        except InvalidInputError as error:
            raise table.error(line, error) from None
    requests = [auction.request for auction in auctions.values()] or [RunAuctionRequest()]
    for request in requests:
        if cause := spelled_twice(bid.bidder_id for bid in request.bids):
            raise InvalidInputError(f"{path}: {cause}")
        request.currency = amounts.currency
    return requests


def _slot_columns(table: OldTable, slots: Names, mechanism: Mechanism) -> dict[str, int]:
    found: dict[str, int] = {}
    for place, name in enumerate(table.header):
        if (slot := slots.find(name)) and found.setdefault(slot, place) != place:
            raise InvalidInputError(f"{table.path} has two columns for the slot {quote(slot)}")
    if missing := [slot for slot in mechanism.slots if slot not in found]:
        # Read as "no bids", a mistyped header would go unnoticed.
        raise InvalidInputError(
            f"{table.path} has no column for the slot {quote(missing[0])}; add one, and leave it "
            "empty if nobody bids"
        )
    return found


class _Auction:
    def __init__(self, request_id: str, mechanism: Mechanism) -> None:
        self.request = RunAuctionRequest(request_id=request_id)
        self._bidders = Names(mechanism.bidder_ids)
        self._bids: dict[str, Bid] = {}

    def add(self, bidder: str, prices: dict[str, int | None], floor: int | None) -> None:
        if floor is not None:
            for slot in prices:
                if self.request.floor_micros.setdefault(slot, floor) != floor:
                    raise InvalidInputError(f"an earlier row gives {quote(slot)} another floor")
        given = {slot: micros for slot, micros in prices.items() if micros is not None}
        if given and not (bidder and all(given)):
            raise InvalidInputError("a bid needs a bidder and a slot")
        if not bidder:
            return
        bidder = self._bidders.find(bidder) or bidder
        if bidder not in self._bids:
            self._bids[bidder] = self.request.bids.add(bidder_id=bidder)
        for slot, micros in given.items():
            if slot in self._bids[bidder].price_micros:
                raise InvalidInputError(f"{quote(bidder)} bids on {quote(slot)} twice; keep one")
            self._bids[bidder].price_micros[slot] = micros

"""Auctions from a CSV file of bids. The formats are in docs/files.md."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from pn_client.files.bid_rows import BidFileColumns, BidRow, understand
from pn_common.columns import Choices
from pn_common.errors import InvalidInputError
from pn_common.names import Names, spelled_twice
from pn_common.numerals import Numerals
from pn_common.tables import NO_TEXT, Table, quote
from preferencenet.v1.auction_pb2 import FORMAT_RANKED, Bid, Mechanism, RunAuctionRequest

_ROLES = ("auction", "bidder", "bid", "floor", "currency", "date")


def read_bid_table(
    path: Path, text: str, mechanism: Mechanism, choices: Choices
) -> tuple[list[RunAuctionRequest], list[str]]:
    """The auctions, and notes for the user.

    A price that the server would reject is passed on, so that it shows among the rejected bids.
    """
    keys = [*mechanism.ranked.attributes, *mechanism.ranked.context]
    kind = _RankedAuction if mechanism.format == FORMAT_RANKED else _SlotsAuction
    choices.check_roles([*_ROLES, *kind.ROLES, *(keys or mechanism.slots)])
    table = Table(
        path,
        text,
        lambda header: understand(header, choices, mechanism),
        by_position=choices.by_position,
    )
    _find_segment(table, mechanism.ranked.segments)
    columns, notes = table.columns, [table.columns.summary()]
    numerals = Numerals(table, columns.numeric)
    auctions: dict[tuple[str, ...], _Auction] = {}
    for line, cells in table.rows(columns.used):
        row = BidRow(table, numerals, line, cells, notes)
        key = tuple(row.ids("auction"))
        if not all(key):
            raise row.error("its auction is empty")
        if key not in auctions:
            auctions[key] = kind("/".join(key), mechanism)
        auctions[key].shared(row, "date")
        auctions[key].add(row)
    try:
        return [auction.finish() for auction in auctions.values()] or [RunAuctionRequest()], notes
    except InvalidInputError as error:
        raise InvalidInputError(f"{path}: {error}") from None


def _find_segment(table: Table[BidFileColumns], segments: Sequence[str]) -> None:
    """A column such as `Gender` is known by holding nothing but the mechanism's segments."""
    if not segments or "segment" in table.columns.places:
        return
    names, rows = Names(segments), [cells for _, cells in islice(table.rows(), 1000)]
    values = {place: {row[place] for row in rows} - {*NO_TEXT} for place in table.columns.free()}
    found = [place for place, cells in values.items() if cells and all(map(names.find, cells))]
    if len(found) == 1 and not all(map(str.isdigit, segments)):
        table.columns.places["segment"] = found


class _Auction:
    ROLES: Sequence[str] = ()

    def __init__(self, request_id: str, mechanism: Mechanism) -> None:
        self.request = RunAuctionRequest(request_id=request_id)
        self.mechanism = mechanism
        self._shared: dict[str, str] = {}

    def add(self, row: BidRow) -> None:
        raise NotImplementedError

    def shared(self, row: BidRow, role: str) -> str:
        """What this and earlier rows say of the whole auction."""
        if (text := row.text(role)) and self._shared.setdefault(role, text) != text:
            raise row.error(
                f"an earlier row of this auction has another {role}. If they are separate "
                "auctions, give --column auction=HEADER for each column that tells them apart"
            )
        return self._shared.get(role, "")

    def finish(self) -> RunAuctionRequest:
        bidders = [bid.bidder_id for bid in self.request.bids or self.request.candidates]
        if cause := spelled_twice(bidders):
            raise InvalidInputError(cause)
        return self.request


class _SlotsAuction(_Auction):
    """One row for each bid, or one for each bidder with a column for each slot."""

    ROLES = ("slot",)

    def __init__(self, request_id: str, mechanism: Mechanism) -> None:
        super().__init__(request_id, mechanism)
        self._slots, self._bidders = Names(mechanism.slots), Names(mechanism.bidder_ids)
        self._bids: dict[str, Bid] = {}

    def add(self, row: BidRow) -> None:
        if "bid" in row.columns.places:
            typed = row.text("slot") if "slot" in row.columns.places else self.mechanism.slots[0]
            prices = {self._slots.find(typed) or typed: row.bid(row.columns.require("bid"))}
        else:
            prices = {slot: row.bid(place) for slot, place in row.columns.slot_bids.items()}
        floors = dict.fromkeys(prices, row.micros(row.columns.find("floor")))
        for slot, place in row.columns.slot_floors.items():
            if (own := row.micros(place)) is not None:
                floors[slot] = max(own, floors.get(slot) or 0)
        for slot, floor in floors.items():
            if floor is not None and self.request.floor_micros.setdefault(slot, floor) != floor:
                raise row.error(f"an earlier row gives {quote(slot)} another floor")
        given = {slot: micros for slot, micros in prices.items() if micros is not None}
        if given and not (row.bidder and all(given)):
            raise row.error("a bid needs a bidder and a slot")
        if not (bidder := row.bidder):
            return
        bidder = self._bidders.find(bidder) or bidder
        if bidder not in self._bids:
            self._bids[bidder] = self.request.bids.add(bidder_id=bidder)
        for slot, micros in given.items():
            if slot in self._bids[bidder].price_micros:
                raise row.error(f"{quote(bidder)} bids on {quote(slot)} twice; keep one")
            self._bids[bidder].price_micros[slot] = micros


class _RankedAuction(_Auction):
    """One row for each candidate. A floor on a row without a bidder holds for all of them."""

    ROLES = ("quality", "ad", "segment", "positions")

    def add(self, row: BidRow) -> None:
        request, ranked = self.request, self.mechanism.ranked
        request.segment = self.shared(row, "segment")
        if self.shared(row, "positions") and (positions := row.number("positions")) is not None:
            if not (0 <= positions < 2**31 and positions.is_integer()):
                raise row.error("positions must be a whole number, from 0")
            request.positions = int(positions)
        for key in ranked.context:
            if value := self.shared(row, key):
                request.context[key] = value
        bid, floor = row.bid(row.columns.require("bid")), row.micros(row.columns.find("floor"))
        if not row.bidder:
            if bid is not None:
                raise row.error("a bid needs a bidder")
            request.bid_floor_micros = max(request.bid_floor_micros, floor or 0)
        elif bid is not None:
            if (quality := row.number("quality")) is None and "quality" in row.columns.places:
                row.note("it has no quality, so that is taken as 1")
            attributes = {key: row.text(key) for key in ranked.attributes if key != "bidder"}
            request.candidates.add(
                bidder_id=row.bidder,
                ad_id=row.text("ad"),
                bid_micros=bid,
                quality=quality,
                floor_micros=floor,
                attributes={key: value for key, value in attributes.items() if value},
            )

    def finish(self) -> RunAuctionRequest:
        """The floor that all candidates have is the auction's, so that --floor replaces it."""
        request = self.request
        common = min((candidate.floor_micros for candidate in request.candidates), default=0)
        request.bid_floor_micros = max(request.bid_floor_micros, common)
        for candidate in request.candidates:
            if candidate.floor_micros == common >= 0:
                candidate.floor_micros = 0
        return super().finish()

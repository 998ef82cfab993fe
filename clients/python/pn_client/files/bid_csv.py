"""Auctions from a CSV file of bids. The formats are in docs/files.md."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from functools import cache
from pathlib import Path

from pn_common.bid_columns import BidColumns
from pn_common.columns import Choices, MissingColumnError
from pn_common.errors import InvalidInputError
from pn_common.names import NO_NAME, Names, read_bidder, read_id, read_name, spelled_twice
from pn_common.numerals import NOT_FINITE
from pn_common.tables import Row, Table
from pn_common.text import explained, fold, quote
from pn_common.times import LONGEST_AUCTION_S, Times
from preferencenet.v1.auction_pb2 import FORMAT_RANKED, Bid, Mechanism, RunAuctionRequest

_ROLES = ("auction", "bidder", "bid", "floor", "currency", "date", "time")
_RANKED_ROLES = ("quality", "ad", "segment", "positions")
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_KEY_HINT = (
    "If they are separate auctions, give --column auction=HEADER for each column that tells them "
    "apart; if not, --ignore the column"
)
_HINT = "map columns with --column ROLE=HEADER, and set one aside with --ignore HEADER"


def read_bid_table(
    path: Path, text: str, mechanism: Mechanism, choices: Choices
) -> tuple[list[RunAuctionRequest], list[str]]:
    """The auctions, and notes for the user.

    A price that the server would reject is passed on, so that it shows among the rejected bids.
    """
    keys = [*mechanism.ranked.attributes, *mechanism.ranked.context]
    ranked = mechanism.format == FORMAT_RANKED
    choices.check_roles(
        [*_ROLES, *([*_RANKED_ROLES, *keys] if ranked else ["slot", *mechanism.slots])]
    )

    def understand(header: Sequence[str]) -> BidColumns:
        with explained(hint=_HINT):
            columns = BidColumns(header, choices, mechanism.currency)
            columns.require("bidder", *["bid"] * ranked)
            for key in keys:
                columns.find(key, key)
            if not ranked:
                _find_slots(columns, mechanism.slots)
            for role in [*_RANKED_ROLES * ranked, "auction", "date", "time"]:
                columns.find(role)
            columns.settle_money(() if ranked else mechanism.slots)
            return columns

    table = Table(path, text, understand, choices.by_position)
    _settle_by_content(table, mechanism.ranked.segments)
    columns, reader = table.columns, _Reader(table, mechanism)
    auctions: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    currencies, ids = columns.of("currency"), columns.of("auction")
    for row in table.rows(columns.used):
        for place in currencies:
            row.read(place, columns.check_currency)
        if not all(key := tuple(row.read(place, read_id) or "" for place in ids)):
            raise row.error("its auction is empty")
        auctions[key].append(row)
    requests = [reader.request("/".join(key), rows) for key, rows in auctions.items()]
    return requests or [RunAuctionRequest()], reader.notes


def _find_slots(columns: BidColumns, slots: Sequence[str]) -> None:
    """A file has one row for each bid, or one for each bidder with a column for each slot."""
    if columns.find("bid"):
        if len(slots) > 1:
            columns.require("slot")
        columns.find("slot", "slot", "slot_id")
        return
    for slot in columns.places.keys() & slots:
        columns.places[f"bid of {slot}"] = columns.places.pop(slot)
    columns.find_for_slots("bid", slots, [""])
    if not columns.amounts():
        columns.find_for_slots("bid", slots, ["bid", "cpm", "price"])
    missing = [slot for slot in slots if f"bid of {slot}" not in columns]
    if len(missing) == len(slots):
        raise MissingColumnError("it has no column for 'bid', nor one for each slot")
    if missing:
        # Read as "no bids", a mistyped header would go unnoticed.
        raise InvalidInputError(
            f"there is no column for the slot {quote(missing[0])}; add one, and leave it empty "
            "if nobody bids"
        )


def _settle_by_content(table: Table[BidColumns], segments: Sequence[str]) -> None:
    """A column such as `Gender` is known by holding nothing but the mechanism's segments."""
    names, rows = Names(segments), table.sample()
    values = {place: {row[place] for row in rows} - {*NO_NAME} for place in table.columns.free()}
    with explained(str(table.path)):
        table.columns.settle_by_content(values)
    found = [place for place, cells in values.items() if cells and all(map(names.find, cells))]
    if len(found) == 1 and not all(map(str.isdigit, segments)):
        table.columns.places.setdefault("segment", found)


class _Reader:
    def __init__(self, table: Table[BidColumns], mechanism: Mechanism) -> None:
        self.notes = [table.columns.summary()]
        self._columns, self._mechanism = table.columns, mechanism
        numerals = table.numerals(table.columns.amounts() + table.columns.of("quality"))
        times = Times(lambda: (row["time"] for row in table.sample()))
        # Cells repeat a lot, and reading one is the slow part.
        self._number = cache(numerals.plain)
        self._amount = cache(lambda cell, role: table.columns.micros(cell, role, numerals))
        self._time = cache(lambda cell: times.read(cell, strict=False) if cell else None)
        self._slots, self._bidders = Names(mechanism.slots), Names(mechanism.bidder_ids)

    def request(self, request_id: str, rows: list[Row]) -> RunAuctionRequest:
        request = RunAuctionRequest(request_id=request_id)
        _shared(rows, "date")
        times = [time for cell in {row["time"] for row in rows} if (time := self._time(cell))]
        if times and request_id and max(times) - min(times) > timedelta(seconds=LONGEST_AUCTION_S):
            raise rows[0].error(f"this auction's rows are over an hour apart. {_KEY_HINT}", "time")
        if self._mechanism.format == FORMAT_RANKED:
            self._add_page(request, rows)
            self._add_candidates(request, rows)
        else:
            self._add_bids(request, rows)
        if cause := spelled_twice(bid.bidder_id for bid in request.bids or request.candidates):
            raise InvalidInputError(f"{rows[0].table.path}: {cause}")
        return request

    def _add_bids(self, request: RunAuctionRequest, rows: list[Row]) -> None:
        slots = self._mechanism.slots
        own_floors = [slot for slot in slots if f"floor of {slot}" in self._columns]
        bids: dict[str, Bid] = {}
        for row in rows:
            if "bid" in self._columns:
                typed = (read_name(row["slot"]) or "") if "slot" in self._columns else slots[0]
                prices = {self._slots.find(typed) or typed: self._bid(row, "bid")}
            else:
                prices = {slot: self._bid(row, f"bid of {slot}") for slot in slots}
            floors = dict.fromkeys(prices, self._micros(row, "floor"))
            for slot in own_floors:
                if (own := self._micros(row, f"floor of {slot}")) is not None:
                    floors[slot] = max(own, floors.get(slot) or 0)
            for slot, floor in floors.items():
                if floor is not None and request.floor_micros.setdefault(slot, floor) != floor:
                    raise row.error(f"an earlier row gives {quote(slot)} another floor")
            bidder = row.read("bidder", read_bidder) or ""
            if fold(bidder) in ("floor", "floors", "floorprice", "reserveprice"):
                raise row.error("this row looks like floors; give them in columns like floor_SLOT")
            if (bidder := self._bidders.find(bidder) or bidder) and bidder not in bids:
                bids[bidder] = request.bids.add(bidder_id=bidder)
            for slot, micros in prices.items():
                if micros is None:
                    continue
                if not (bidder and slot):
                    raise row.error("a bid needs a bidder and a slot")
                if slot in bids[bidder].price_micros:
                    raise row.error(f"{quote(bidder)} bids on {quote(slot)} twice; keep one")
                bids[bidder].price_micros[slot] = micros

    def _add_page(self, request: RunAuctionRequest, rows: list[Row]) -> None:
        if row := _shared(rows, "segment"):
            request.segment = row["segment"]
        if row := _shared(rows, "positions"):
            positions = row.read("positions", self._number) or 0.0
            if not (0 <= positions < 2**31 and positions.is_integer()):
                raise row.error("positions must be a whole number, from 0")
            request.positions = int(positions)
        for key in self._mechanism.ranked.context:
            if row := _shared(rows, key):
                request.context[key] = row[key]

    def _add_candidates(self, request: RunAuctionRequest, rows: list[Row]) -> None:
        """A floor on a row without a bidder holds for all of them."""
        keys = [key for key in self._mechanism.ranked.attributes if key != "bidder"]
        for row in rows:
            bid, floor = self._bid(row, "bid"), self._micros(row, "floor") or 0
            if not (bidder := row.read("bidder", read_bidder)):
                if bid is not None:
                    raise row.error("a bid needs a bidder")
                request.bid_floor_micros = max(request.bid_floor_micros, floor)
            elif bid is not None:
                quality = row.read("quality", self._number)
                if quality is None and "quality" in self._columns:
                    self.notes.append(f"{row.error('it has no quality, so that is taken as 1')}.")
                request.candidates.add(
                    bidder_id=bidder,
                    ad_id=read_name(row["ad"]),
                    bid_micros=bid,
                    quality=quality,
                    floor_micros=floor,
                    attributes={key: cell for key in keys if (cell := row[key]) not in NO_NAME},
                )
        # The floor that all candidates have is the auction's, so that --floor replaces it.
        common = min((candidate.floor_micros for candidate in request.candidates), default=0)
        request.bid_floor_micros = max(request.bid_floor_micros, common)
        for candidate in request.candidates:
            if candidate.floor_micros == common >= 0:
                candidate.floor_micros = 0

    def _bid(self, row: Row, role: str) -> int | None:
        """One price that a calculation spoiled is listed, and does not lose the whole file."""
        if NOT_FINITE.fullmatch(cell := row[role]) or _SPREADSHEET_ERROR.fullmatch(cell):
            cause = f"{quote(cell)} is not a price, so that bid is left out"
            self.notes.append(f"{row.error(cause, role)}.")
            return None
        return self._micros(row, role)

    def _micros(self, row: Row, role: str) -> int | None:
        return row.read(role, self._amount, role)


def _shared(rows: list[Row], role: str) -> Row | None:
    """A row that gives a value of which the whole auction has one."""
    if role not in (columns := rows[0].table.columns):
        return None
    place = columns[role]
    filled = [row for row in rows if row.cells[place] not in NO_NAME]
    for row in filled:
        if row.cells[place] != filled[0].cells[place]:
            raise row.error(f"an earlier row of this auction has another {role}. {_KEY_HINT}")
    return filled[0] if filled else None

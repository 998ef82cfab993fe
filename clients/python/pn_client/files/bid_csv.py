"""Auctions from a CSV file of bids. The formats are in docs/files.md."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pn_common import names
from pn_common.bid_columns import TELL_AUCTIONS_APART, BidColumns
from pn_common.columns import Choices, MissingColumnError
from pn_common.errors import InvalidInputError
from pn_common.names import NO_NAME, Names, read_name
from pn_common.numerals import NOT_FINITE, Numerals
from pn_common.tables import SAMPLE_ROWS, Table
from pn_common.text import explained, fold, quote
from pn_common.times import LONGEST_AUCTION_S, Times, without_clock
from preferencenet.v1.auction_pb2 import FORMAT_RANKED, Bid, Mechanism, RunAuctionRequest

_ROLES = ("auction", "bidder", "bid", "floor", "currency", "date", "time")
_RANKED_ROLES = ("quality", "ad", "segment", "positions")
_SPOILED = re.compile(rf"{NOT_FINITE.pattern}|#[A-Z/0]+[!?]")
"""What a failed calculation leaves in place of a price."""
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
            columns.settle([*_RANKED_ROLES * ranked, "auction"], () if ranked else mechanism.slots)
            return columns

    table = Table(path, text, understand, choices.by_position)
    _settle_by_content(table, mechanism.ranked.segments)
    reader = _Reader(table, mechanism)
    requests = [reader.request("/".join(key), rows) for key, rows in reader.auctions().items()]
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
    known, rows = Names(segments), table.sample()
    free = table.columns.free()
    values = {at: {row[at] for row in rows} - {*NO_NAME} for at in free + table.columns.amounts()}
    with explained(str(table.path)):
        table.columns.settle_by_content(values, table.title)
    found = [place for place in free if values[place] and all(map(known.find, values[place]))]
    if len(found) == 1 and not all(map(str.isdigit, segments)):
        table.columns.places.setdefault("segment", found)


class _Reader:
    """Reads each column whole, as a list with None for what is missing. `rows` are indices."""

    def __init__(self, table: Table[BidColumns], mechanism: Mechanism) -> None:
        self._columns = columns = table.columns
        self._mechanism, self.notes = mechanism, [columns.summary()]
        self._rows = rows = list(table.rows(columns.used))
        self._slots, self._bidders = Names(mechanism.slots), Names(mechanism.bidder_ids)
        for place in columns.of("currency"):
            self._read(place, columns.check_currency)
        places = columns.amounts() + columns.of("quality")
        numerals = Numerals(lambda: (r.cells[at] for r in rows for at in places), table.separator)
        parsers: dict[str, Callable[[str], Any]] = {
            "bidder": names.read_bidder,
            "time": Times(lambda: (row["time"] for row in rows)).seconds,
            **dict.fromkeys(["quality", "positions"], numerals.plain),
            **dict.fromkeys(TELL_AUCTIONS_APART, lambda cell: read_name(without_clock(cell))),
        }
        self._values: dict[str, list[Any]] = defaultdict(lambda: [None] * len(rows))
        for role in filter(columns.of, parsers):
            self._values[role] = self._read(columns[role], parsers[role])
        for role in columns.amount_roles():
            self._values[role] = self._amounts(role, numerals)
        keys = [*mechanism.ranked.attributes, *mechanism.ranked.context]
        self._names = {
            key: self._read(columns.get(key)) for key in ("slot", "ad", "segment", *keys)
        }

    def auctions(self) -> dict[tuple[str, ...], list[int]]:
        places, auctions = self._columns.of("auction"), defaultdict(list)
        parts = [self._read(place, names.read_id) for place in places]
        for place, ids in zip(places, parts, strict=True):
            if None in ids:
                raise self._rows[ids.index(None)].error("its auction is empty")
            if names.lost_digits(set(ids[:SAMPLE_ROWS])):
                raise self._rows[0].error(names.ROUNDED_ID_CAUSE, place)
        for at, key in enumerate(zip(*parts, strict=True) if parts else [()] * len(self._rows)):
            auctions[key].append(at)
        return auctions

    def request(self, request_id: str, rows: list[int]) -> RunAuctionRequest:
        request, first = RunAuctionRequest(request_id=request_id), self._rows[rows[0]]
        for role in TELL_AUCTIONS_APART:
            self._shared(rows, role, self._values)
        times_s = {*map(self._values["time"].__getitem__, rows)} - {None}
        if times_s and request_id and max(times_s) - min(times_s) > LONGEST_AUCTION_S:
            raise first.error(f"this auction's rows are over an hour apart. {_KEY_HINT}", "time")
        if self._mechanism.format == FORMAT_RANKED:
            self._add_page(request, rows)
            self._add_candidates(request, rows)
        else:
            self._add_bids(request, rows)
        if cause := names.spelled_twice(b.bidder_id for b in request.bids or request.candidates):
            raise first.error(cause)
        return request

    def _add_bids(self, request: RunAuctionRequest, rows: list[int]) -> None:
        slots, values = self._mechanism.slots[:], self._values
        own_floors = [slot for slot in slots if f"floor of {slot}" in self._columns]
        bids: dict[str, Bid] = {}
        for at in rows:
            row, bidder = self._rows[at], values["bidder"][at] or ""
            if "bid" in self._columns:
                typed = (self._names["slot"][at] or "") if "slot" in self._columns else slots[0]
                prices = {self._slots.find(typed) or typed: values["bid"][at]}
            else:
                prices = {slot: values[f"bid of {slot}"][at] for slot in slots}
            floors = dict.fromkeys(prices, values["floor"][at])
            for slot in own_floors:
                if (own := values[f"floor of {slot}"][at]) is not None:
                    floors[slot] = max(own, floors.get(slot) or 0)
            for slot, floor in floors.items():
                if floor is not None and request.floor_micros.setdefault(slot, floor) != floor:
                    raise row.error(f"an earlier row gives {quote(slot)} another floor")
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

    def _add_page(self, request: RunAuctionRequest, rows: list[int]) -> None:
        request.segment = self._shared(rows, "segment", self._names) or ""
        positions = self._shared(rows, "positions", self._values) or 0.0
        if not (0 <= positions < 2**31 and positions.is_integer()):
            raise self._rows[rows[0]].error("positions must be a whole number, from 0")
        request.positions = int(positions)
        for key in self._mechanism.ranked.context:
            if value := self._shared(rows, key, self._names):
                request.context[key] = value

    def _add_candidates(self, request: RunAuctionRequest, rows: list[int]) -> None:
        """A floor on a row without a bidder holds for all of them."""
        bidders, bids, floors, qualities = map(
            self._values.__getitem__, ("bidder", "bid", "floor", "quality")
        )
        keys = [key for key in self._mechanism.ranked.attributes if key != "bidder"]
        # The floor that all candidates have is the auction's, so that --floor replaces it.
        common = min((floors[at] or 0 for at in rows if bids[at] is not None), default=0)
        request.bid_floor_micros = max(
            0, common, *(floors[at] or 0 for at in rows if not bidders[at])
        )
        for at in rows:
            if bids[at] is None:
                continue
            if not bidders[at]:
                raise self._rows[at].error("a bid needs a bidder")
            if qualities[at] is None and "quality" in self._columns:
                cause = self._rows[at].error("it has no quality, so that is taken as 1")
                self.notes.append(f"{cause}.")
            candidate = request.candidates.add(
                bidder_id=bidders[at],
                ad_id=self._names["ad"][at],
                bid_micros=bids[at],
                quality=qualities[at],
                floor_micros=0 if floors[at] == common >= 0 else floors[at],
            )
            for key in keys:
                if value := self._names[key][at]:
                    candidate.attributes[key] = value

    def _read(self, place: int | None, parse: Callable[[str], Any] = read_name) -> list[Any]:
        """Cells repeat a lot, so each distinct one is parsed once."""
        if place is None:
            return [None] * len(self._rows)
        cells, known = [row.cells[place] for row in self._rows], {}
        for cell in dict.fromkeys(cells):
            try:
                known[cell] = parse(cell)
            except InvalidInputError as error:
                raise self._rows[cells.index(cell)].error(error, place) from None
        return [known[cell] for cell in cells]

    def _amounts(self, role: str, numerals: Numerals) -> list[int | None]:
        """One price that a calculation spoiled is listed, and does not lose the whole file."""
        place = self._columns[role]
        for row in self._rows if role.startswith("bid") else ():
            if _SPOILED.fullmatch(cell := row.cells[place]):
                cause = f"{quote(cell)} is not a price, so that bid is left out"
                self.notes.append(f"{row.error(cause, place)}.")
                row.cells[place] = ""
        return self._read(place, partial(self._columns.micros, role=role, numerals=numerals))

    def _shared(self, rows: list[int], role: str, columns: dict[str, list[Any]]) -> Any:
        """A value of which the whole auction has one."""
        shared, values = None, columns[role]
        for at in rows if role in self._columns else ():
            if shared is None:
                shared = values[at]
            elif values[at] not in (None, shared):
                cause = f"an earlier row of this auction has another {role}. {_KEY_HINT}"
                raise self._rows[at].error(cause)
        return shared

"""The columns of a CSV file of bids, and the cells of one of its rows."""

import re
from collections.abc import Sequence

from pn_common.bid_columns import ROUNDED_ID, ROUNDED_ID_CAUSE, BidColumns
from pn_common.columns import Choices
from pn_common.currencies import amount_in_micros, check_currency
from pn_common.errors import InvalidInputError
from pn_common.names import Names
from pn_common.numerals import Numerals, is_missing
from pn_common.tables import NO_TEXT, MissingColumnError, Table, quote, tidy_id
from preferencenet.v1.auction_pb2 import FORMAT_RANKED, Mechanism

_NOT_FINITE = re.compile(r"(?i)[-+]?(?:nan|inf|infinity)")
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")
_HINT = "map columns with --column ROLE=HEADER, and set one aside with --ignore HEADER"


class BidFileColumns(BidColumns):
    slot_bids: dict[str, int]
    """The column of each slot, in a file that has one row for each bidder."""

    @property
    def numeric(self) -> list[int]:
        roles = [
            place for role in ("bid", "floor", "quality") for place in self.places.get(role, ())
        ]
        return [*roles, *self.slot_bids.values(), *self.slot_floors.values()]


def understand(header: Sequence[str], choices: Choices, mechanism: Mechanism) -> BidFileColumns:
    ranked = mechanism.format == FORMAT_RANKED
    try:
        columns = BidFileColumns(header, choices, mechanism.currency)
        columns.slot_bids = {}
        columns.required("bidder")
        if ranked:
            for key in [*mechanism.ranked.attributes, *mechanism.ranked.context]:
                columns.find(key, key)
            columns.required("bid")
            for role in ("quality", "ad", "segment", "positions"):
                columns.usual(role)
        elif columns.usual("bid") is None:
            _find_slot_bids(columns, mechanism.slots)
        elif len(mechanism.slots) > 1:
            columns.required("slot")
        else:
            columns.find("slot", "slot", "slot_id")
        columns.usual("auction")
        columns.usual("date")
        prices = [*columns.places.get("bid", ()), *columns.slot_bids.values()]
        columns.settle_money(prices, () if ranked else mechanism.slots)
    except InvalidInputError as error:
        raise type(error)(f"{error} ({_HINT})") from None
    return columns


def _find_slot_bids(columns: BidFileColumns, slots: Sequence[str]) -> None:
    names = Names(slots)
    found = {slot: place for slot in slots if (place := columns.find(slot)) is not None}
    for place in columns.free():
        slot = names.find(columns.header[place]) or names.find(columns.money[place].name)
        if slot and found.setdefault(slot, place) != place:
            raise InvalidInputError(f"there are two columns for the slot {quote(slot)}")
    if not found:
        raise MissingColumnError("it has no column for 'bid', nor one for each slot")
    if missing := [slot for slot in slots if slot not in found]:
        # Read as "no bids", a mistyped header would go unnoticed.
        raise InvalidInputError(
            f"there is no column for the slot {quote(missing[0])}; add one, and leave it empty "
            "if nobody bids"
        )
    columns.slot_bids = found
    columns.places |= {f"bid on {slot}": [place] for slot, place in found.items()}
    for slot in slots:
        if columns.places.get(slot) == [found[slot]]:
            del columns.places[slot]


class BidRow:
    def __init__(
        self,
        table: Table[BidFileColumns],
        numerals: Numerals,
        line: int,
        cells: list[str],
        notes: list[str],
    ) -> None:
        self.columns = table.columns
        self._table, self._numerals, self._notes = table, numerals, notes
        self._line, self._cells = line, cells
        (self.bidder,) = self.ids("bidder")
        for place in self.columns.places["currency"]:
            try:
                check_currency(
                    "" if is_missing(cells[place]) else cells[place], self.columns.currency
                )
            except InvalidInputError as error:
                raise self.error(error, place) from None

    def error(self, cause: object, place: int | None = None) -> InvalidInputError:
        return self._table.error(self._line, cause, place)

    def note(self, cause: str, place: int | None = None) -> None:
        self._notes.append(f"{self.error(cause, place)}.")

    def text(self, role: str) -> str:
        place = self.columns.find(role)
        return "" if place is None or self._cells[place] in NO_TEXT else self._cells[place]

    def ids(self, role: str) -> list[str]:
        """The cell of each of a role's columns."""
        places = self.columns.places.get(role, ())
        for place in places:
            if re.match(ROUNDED_ID, self._cells[place]):
                raise self.error(ROUNDED_ID_CAUSE, place)
        return ["" if self._cells[at] in NO_TEXT else tidy_id(self._cells[at]) for at in places]

    def bid(self, place: int) -> int | None:
        """One price that a calculation spoiled is listed, and does not lose the whole file."""
        cell = self._cells[place]
        if _NOT_FINITE.fullmatch(cell) or _SPREADSHEET_ERROR.fullmatch(cell):
            self.note(f"{quote(cell)} is not a price, so that bid is left out", place)
            return None
        return self.micros(place)

    def micros(self, place: int | None) -> int | None:
        if place is None or is_missing(self._cells[place]):
            return None
        number, stated = self._numerals.read(self._line, self._cells, place)
        try:
            unit = self.columns.unit_at(place)
            return amount_in_micros(number, stated, self.columns.currency, unit)
        except InvalidInputError as error:
            raise self.error(error, place) from None

    def number(self, role: str) -> float | None:
        if is_missing(cell := self.text(role)):
            return None
        try:
            return float(cell) if _NOT_FINITE.fullmatch(cell) else self._numerals.plain(cell)
        except InvalidInputError as error:
            raise self.error(error, self.columns.find(role)) from None

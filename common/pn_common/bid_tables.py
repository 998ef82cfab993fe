"""What bid logs and bid files share: columns of money, and slots matched by name."""

import unicodedata
from collections.abc import Iterable, Sequence

from pn_common.money import MAX_AMOUNT, to_micros
from pn_common.numerals import Numerals
from pn_common.tables import OldTable, fold, quote

HEADERS = {
    "auction": ("auction", "auction_id", "request_id"),
    "bidder": ("bidder", "bidder_id"),
    "slot": ("slot", "slot_id"),
    "bid": ("bid", "bid_price"),
    "floor": ("floor", "floor_price", "bid_floor"),
}
"""The headers that each column is known by, the usual one first."""

_REMEMBERED_AMOUNTS = 100_000
"""A log repeats its prices, and looking one up is far quicker than reading it."""
_CODES = {"€": "EUR", "£": "GBP", "₹": "INR", "US$": "USD"}


class Amounts:
    """Reads a table's columns of money as micros. They must all be in one currency."""

    def __init__(self, table: OldTable, columns: Iterable[int | None]) -> None:
        self._table = table
        self._numerals = Numerals(table, [column for column in columns if column is not None])
        self._unit = ""
        self._seen: dict[str, int] = {}

    @property
    def currency(self) -> str:
        """The code of the currency, where the amounts read so far say which it is."""
        return self._unit if self._unit.isalpha() else ""

    def micros(self, line: int, cells: list[str], column: int | None) -> int | None:
        """None for an empty cell or a column that the table lacks."""
        if column is None or not cells[column]:
            return None
        if (micros := self._seen.get(cells[column])) is None:
            micros = self._read(line, cells, column)
            if len(self._seen) < _REMEMBERED_AMOUNTS:
                self._seen[cells[column]] = micros
        return micros

    def _read(self, line: int, cells: list[str], column: int) -> int:
        amount, unit = self._numerals.read(line, cells, column)
        unit = _CODES.get(unit, unit)
        if unit == "%":
            cause = "is not an amount of money"
        elif unit and self._unit not in ("", unit):
            cause = f"is not in {self._unit}, as earlier amounts are; use one currency"
        elif abs(amount) > MAX_AMOUNT:
            cause = f"is above the largest amount, {MAX_AMOUNT}"
        else:
            self._unit = unit or self._unit
            return to_micros(amount)
        raise self._table.error(line, f"{quote(cells[column])} {cause}", column)


def spelling(bidder: str) -> str:
    """The same for `Acme` and `acme`. Codes with digits can differ by case alone, and are kept."""
    word = unicodedata.normalize("NFKC", bidder).casefold().rstrip(".")
    return word if word.replace(" ", "").isalpha() else bidder


def spelled_twice(bidders: Iterable[str]) -> str | None:
    """A complaint if one auction has a bidder in two spellings, which would bid against itself."""
    spellings: dict[str, str] = {}
    for bidder in bidders:
        if (other := spellings.setdefault(spelling(bidder), bidder)) != bidder:
            return (
                f"{quote(other)} and {quote(bidder)} look like one bidder; spell it in one way, "
                "or rename one of them"
            )
    return None


class Names:
    """Finds a slot or bidder by its name as someone typed it, where only one can be meant."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact = {name.casefold(): name for name in names}
        self._folded: dict[str, str | None] = {}
        for name in names:
            self._folded[fold(name)] = None if fold(name) in self._folded else name
        self._folded.pop("", None)

    def find(self, typed: str) -> str | None:
        return self._exact.get(typed.casefold()) or self._folded.get(fold(typed))

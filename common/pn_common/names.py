"""Ids, slots and bidders, as people type them and as programs export them."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal
from functools import lru_cache

from pn_common.errors import InvalidInputError
from pn_common.text import fold, quote

NO_NAME = ["", "-", "--", "null", "NULL", "\\N", "nan", "NaN", "<NA>", "#N/A", "undefined"]
"""The markers for a missing name. They are fewer than for a number: NA and None may be names."""
WHOLE_ID = r"^([0-9]+)\.0$"
"""How pandas writes a whole number in a column that has gaps."""
ROUNDED_ID = r"^[0-9](?:[.,][0-9]+[eE]\+?[0-9]|E\+[0-9]|e\+[1-9])[0-9]$"
"""Not `1e+05`, which is how R writes exactly 100000."""
ROUNDED_ID_CAUSE = (
    "a spreadsheet has rounded this id, so different ids now look alike; export the file again "
    "with the ids as text"
)
TOTALS = {"total", "totals", "grandtotal", "subtotal"}
"""What a report calls a row that adds up others."""
_LONG_NUMBER = re.compile(r"[1-9][0-9]{15,30}")
_TELLING_DIGITS = 4
"""So many digits past the 15th, over all ids, are too unlikely to look rounded by chance."""


def lost_digits(ids: Collection[str], *, stored_as_floats: bool = False) -> bool:
    """A spreadsheet shows 15 digits of a long number and then zeros, and stores a float."""
    long = all(map(_LONG_NUMBER.fullmatch, ids))
    if not long or sum(len(id_) - 15 for id_ in ids) < _TELLING_DIGITS:
        return False
    are_floats = all(2**53 < int(id_) in (float(id_), Decimal(repr(float(id_)))) for id_ in ids)
    return max(len(id_.rstrip("0")) for id_ in ids) == 15 or (stored_as_floats and are_floats)


def tidy_id(cell: str) -> str:
    return re.sub(WHOLE_ID, r"\1", cell) if cell.endswith(".0") else cell


def read_name(cell: str) -> str | None:
    return None if cell in NO_NAME else unicodedata.normalize("NFC", cell)


def read_id(cell: str) -> str | None:
    if re.match(ROUNDED_ID, cell):
        raise InvalidInputError(ROUNDED_ID_CAUSE)
    return read_name(tidy_id(cell))


def read_bidder(cell: str) -> str | None:
    """A name that was copied from a web page may have no-break spaces."""
    if fold(cell) in TOTALS:
        raise InvalidInputError("it looks like a row of totals; remove it, or rename the bidder")
    return read_id(cell.replace("\N{NO-BREAK SPACE}", " "))


@lru_cache(2**14)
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

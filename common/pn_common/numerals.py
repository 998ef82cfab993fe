"""Numbers as they are written in a table: decimal commas, thousands marks, currency signs."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import cached_property

from pn_common.currencies import CURRENCY_MARK
from pn_common.errors import InvalidInputError
from pn_common.text import quote

NOT_FINITE = re.compile(r"(?i)[-+]?(?:nan|inf|infinity)")
_MISSING = re.compile(
    r"(?i)[$€£¥] *-|- *€|[-\u2013\u2014]*|\\n|[(<#]?(?:null|none|nil|n[./]?a\.?|undefined"
    r"|missing|not set|blank|empty|no[ _-]?(?:bid|floor))[)>]?"
)
_PARTS = re.compile(
    rf"(?P<sign>[-+\u2212]?)(?P<before>{CURRENCY_MARK})?(?:(?<=USD) ?\$)? ?"
    r"(?P<digits>-?[0-9.,][0-9.,' \u2019]{0,60}?)"
    rf"(?P<exponent>[eE][-+]?[0-9]{{1,3}})? ?(?P<after>%|{CURRENCY_MARK})?"
)
_WRITTEN_WITH = {
    mark: re.compile(
        rf"-?(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}' \u2019][0-9]{{3}})+|(?=[{mark}][0-9]))"
        rf"(?:[{mark}][0-9]*)?"
    )
    for mark, group in (".,", ",.")
}
TWO_READINGS = r"[1-9][0-9]{0,2}\.[0-9]{3}$"
"""A number whose point may be a decimal mark or a thousands mark."""
PLAIN = re.compile(rf"(?!{TWO_READINGS})[0-9]{{1,30}}(?:\.[0-9]{{1,30}})?")
"""Digits with at most a decimal point, which can mean nothing else."""


def _split(cell: str) -> tuple[re.Match[str] | None, list[str]]:
    """A cell's parts, and each decimal mark with which it makes sense."""
    parts = _PARTS.fullmatch(unicodedata.normalize("NFKC", cell))
    if parts is None:
        return None, []
    return parts, [mark for mark, form in _WRITTEN_WITH.items() if form.fullmatch(parts["digits"])]


def is_missing(cell: str) -> bool:
    """Whether a cell is empty, or is one of the usual markers for a missing number."""
    return _MISSING.fullmatch(cell) is not None


class Numerals:
    """`1,234` and `1.234` can each be read in two ways. The other numbers of the table decide."""

    def __init__(self, others: Callable[[], Iterable[str]], separator: str) -> None:
        self._others = others
        self._separator = separator

    def parse(self, cell: str) -> tuple[Decimal, str]:
        """A cell's number, and its unit: a currency, `%` or nothing."""
        if PLAIN.fullmatch(cell):
            return Decimal(cell), ""
        parts, marks = _split(cell)
        if parts is None or not marks or (parts["sign"] and parts["digits"][0] == "-"):
            raise InvalidInputError(f"{quote(cell)} is not a number")
        digits = parts["digits"]
        mark = self._decimal_mark if len(marks) > 1 and set(digits) & {".", ","} else marks[0]
        if mark is None:
            raise InvalidInputError(
                f"{quote(cell)} may have a decimal mark or a thousands mark; write it with no "
                "thousands mark, and with other than three decimals"
            )
        plain = re.sub(rf"[^-0-9{mark}]", "", digits).replace(",", ".")
        number = Decimal(plain + (parts["exponent"] or ""))
        unit = max(parts["before"] or "", parts["after"] or "", key=len)  # "$5 CAD" is in CAD.
        return (number if parts["sign"] in ("", "+") else -number), unit

    def plain(self, cell: str) -> float | None:
        """A number that is no amount of money, or None if it is missing. It may be a percentage."""
        if PLAIN.fullmatch(cell) or NOT_FINITE.fullmatch(cell):
            return float(cell)
        if is_missing(cell):
            return None
        number, unit = self.parse(cell)
        if unit not in ("", "%"):
            raise InvalidInputError(f"{quote(cell)} is not a plain number")
        return float(number / 100 if unit else number)

    @cached_property
    def _decimal_mark(self) -> str | None:
        seen: set[str] = set()
        unsure = False
        for cell in set(self._others()):
            if PLAIN.fullmatch(cell):
                seen.update("." if "." in cell else "")
            elif len(marks := _split(cell)[1]) == 1:
                seen.add(marks[0])
            elif "," in cell:
                unsure = True
        if seen:
            return seen.pop() if len(seen) == 1 else None
        # Spreadsheets that write decimal commas separate their cells with semicolons.
        return None if unsure or self._separator == ";" else "."

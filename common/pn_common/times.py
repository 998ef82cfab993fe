"""Times as spreadsheets and survey tools write them, where they are not in ISO 8601."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_tz
from functools import cached_property

from pn_common.errors import InvalidInputError
from pn_common.text import quote

_DATES = ("%Y/%m/%d", "%Y-%m-%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%d %b %Y", "%b %d, %Y")
_SHORT_DATES = ("%m/%d/%y", "%d/%m/%y")
_CLOCKS = (" %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", "")
_FORMATS = [date + clock for date in _DATES + _SHORT_DATES for clock in _CLOCKS]
_FORMATS += ["%a %b %d %H:%M:%S %Y"]  # MTurk's, without its zone.
ZONE = r" (?:(?:GMT|UTC)([-+][0-9]{1,2})(?::?([0-9]{2}))?|(UTC|[A-Z]{2,3}T))\b"
SERIAL_DAY = r"[3-6][0-9]{4}(?:\.[0-9]+)?"
"""A spreadsheet's own number for a time of recent decades: the days since the end of 1899."""
SERIAL_OF_1970, DAY_S = 25_569, 86_400
LONGEST_AUCTION_S = 3600
"""Rows that are further apart are of separate auctions, whose id was reused."""


def _read(cell: str, form: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.strptime(cell, form)
    return None


def time_formats(cells: Iterable[str]) -> list[str]:
    """The formats that fit every cell. Two are left if no date shows which number is the day."""
    forms = _FORMATS
    for cell in cells:
        if not (forms := [form for form in forms if _read(cell, form)]):
            break
    return forms


class Times:
    """Reads one column of times. One that states no zone, or an unknown one, is taken as UTC."""

    def __init__(self, column: Callable[[], Iterable[str]]) -> None:
        self._column = column

    def read(self, cell: str, strict: bool) -> datetime | None:
        """None where the column does not show whether the day or the month comes first.

        A cell that is no time is refused if `strict`, and is otherwise None too.
        """
        with suppress(ValueError, OverflowError):
            time = datetime.fromisoformat(cell)
            return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
        if re.fullmatch(SERIAL_DAY, cell):
            return datetime.fromtimestamp(round((float(cell) - SERIAL_OF_1970) * DAY_S), UTC)
        readings = {_read(_without_zone(cell), form) for form in self._formats}
        if len(readings) == 1 and (local := readings.pop()):
            with suppress(OverflowError):
                return local.replace(tzinfo=UTC) - _offset(cell)
        if len(readings) > 1 or not strict:
            return None
        raise InvalidInputError(
            f"{quote(cell)} is not a time like 2026-03-31T14:00:00Z, or not like the other times "
            "in its column; correct or empty it"
        )

    @cached_property
    def _formats(self) -> list[str]:
        return time_formats(map(_without_zone, filter(None, self._column())))


def _without_zone(cell: str) -> str:
    return re.sub(ZONE, "", cell.replace("\u202f", " "))


def _offset(cell: str) -> timedelta:
    hours, minutes, name = zone.groups() if (zone := re.search(ZONE, cell)) else ("", "", "")
    if hours:
        return timedelta(hours=int(hours), minutes=int(hours[0] + (minutes or "0")))
    named = parsedate_tz(f"1 Jan 2000 00:00 {name}")
    return timedelta(seconds=(named and named[9]) or 0)

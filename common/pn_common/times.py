"""Times as spreadsheets and survey tools write them, where they are not in ISO 8601."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

_DATES = ("%Y/%m/%d", "%Y-%m-%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%d %b %Y", "%b %d, %Y")
_SHORT_DATES = ("%m/%d/%y", "%d/%m/%y")
_CLOCKS = (" %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", "")
_FORMATS = [date + clock for date in _DATES + _SHORT_DATES for clock in _CLOCKS]


def read_time(cell: str, form: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.strptime(cell, form)
    return None


def time_formats(cells: Iterable[str]) -> list[str]:
    """The formats that fit every cell. Two are left if no date shows which number is the day."""
    forms = _FORMATS
    for cell in cells:
        if not (forms := [form for form in forms if read_time(cell, form)]):
            break
    return forms

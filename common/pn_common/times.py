"""Times as logs, spreadsheets and survey tools write them."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_tz
from functools import cached_property, lru_cache
from typing import Any

LONGEST_AUCTION_S = 3600
"""Rows that are further apart are of separate auctions, whose id was reused."""
SERIAL_DAY = r"^[3-6][0-9]{4}(?:\.[0-9]+)?$"
"""A spreadsheet's own number for a time of recent decades: the days since the end of 1899."""
COMPACT = r"^(20[0-9]{2}[01][0-9][0-3][0-9])([0-9]{4}|[0-9]{6}|[0-9]{9})?$"
"""Such as `20260301140000`. As a Unix time, that would be in 1970 or beyond the year 2600."""
CLOCK = (
    r"(?i)T?([012]?[0-9]):([0-5][0-9])(?::([0-9]{2}(?:\.[0-9]+)?))?\s?([AP]M)?"
    r"(?:\s?(?:GMT|UTC)?([-+][0-9]{1,2}):?([0-9]{2})?\b|\s?([A-Z]+/[A-Z_/]+|[A-Z]{2,3}T|UTC|Z)\b)?"
)
"""A time of day, and the offset or the name of its zone."""
_DAYS = ["%Y %m %d", "%d %b %Y", "%d %B %Y", "%d %b %y", "%b %d %Y", "%B %d %Y", "%a %b %d %Y"]
_MONTH_FIRST, _DAY_FIRST = ["%m %d %Y", "%m %d %y"], ["%d %m %Y", "%d %m %y"]


def unix_s(number: Any) -> Any:
    """Seconds, from a number or a column of them. Since 1973, a Unix time has had 9 to 11 digits
    in seconds, and 3 more for each finer unit."""
    return number / 1000.0 ** sum((number >= 10.0**digits) * 1 for digits in (11, 14, 17))


class Times:
    """Reads one column of times. One that states no zone, or an unknown one, is taken as UTC."""

    def __init__(self, column: Callable[[], Iterable[str]]) -> None:
        self._column = column

    def readings(self, cell: str) -> list[datetime]:
        """Empty for a cell that is no time, and two if its day may be its month."""
        with suppress(ValueError, OverflowError, OSError):
            if re.match(SERIAL_DAY, cell):
                since = timedelta(seconds=round(float(cell) * 86_400))
                return [datetime(1899, 12, 30, tzinfo=UTC) + since]
            if compact := re.match(COMPACT, cell):
                clock = (compact[2] or "").ljust(9, "0")
                cell = f"{compact[1]}T{clock[:6]}.{clock[6:]}"
            elif re.fullmatch(r"[0-9]{9,19}(?:\.[0-9]+)?", cell):
                return [datetime.fromtimestamp(unix_s(float(cell)), UTC)]
            with suppress(ValueError):
                time = datetime.fromisoformat(cell)
                return [time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)]
            days = dict.fromkeys(_days(without_clock(cell))[order] for order in self._orders)
            return [day + _since_midnight(cell) for day in days if day]
        return []

    def seconds(self, cell: str) -> float | None:
        """By either reading, which is enough to tell how far apart two rows are."""
        return next((time.timestamp() for time in self.readings(cell)), None)

    @cached_property
    def _orders(self) -> list[int]:
        """Whether the month may come first (0), and the day (1), by all of the column's dates."""
        dates = [days for days in map(_days, set(map(without_clock, self._column()))) if any(days)]
        return [order for order in (0, 1) if all(days[order] for days in dates)]


def without_clock(cell: str) -> str:
    return re.sub(CLOCK, "", cell)


@lru_cache(2**12)
def _days(text: str) -> tuple[datetime | None, datetime | None]:
    """A date's midnight with the month first, and with the day first. With dots, the day is."""
    if len(words := re.findall(r"\w+", text)) not in (3, 4):
        return None, None

    def read(forms: list[str]) -> datetime | None:
        for form in forms:
            with suppress(ValueError):
                return datetime.strptime(" ".join(words), form).replace(tzinfo=UTC)
        return None

    return read(_DAYS + (_DAY_FIRST if "." in text else _MONTH_FIRST)), read(_DAYS + _DAY_FIRST)


def _since_midnight(cell: str) -> timedelta:
    """In UTC. The standard library knows the names of North America's zones."""
    if not (clock := re.search(CLOCK, cell)):
        return timedelta()
    hours, minutes, seconds, half, zone_hours, zone_minutes, name = clock.groups("0")
    hour = int(hours) if half == "0" else int(hours) % 12 + 12 * (half.upper() == "PM")
    named = parsedate_tz(f"1 Jan 2000 00:00 {name}")
    offset = timedelta(hours=int(zone_hours), minutes=int(zone_hours[0] + zone_minutes))
    offset += timedelta(seconds=(named and named[9]) or 0)
    return timedelta(hours=hour, minutes=int(minutes), seconds=float(seconds)) - offset

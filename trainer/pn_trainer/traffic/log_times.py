"""A log's column of times, as seconds."""

import re

import polars as pl

from pn_common.times import DAY_S, SERIAL_DAY, SERIAL_OF_1970, ZONE, time_formats

_ISO_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ISO_FORMATS = ["%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M", "%Y-%m-%d"]
_COMPACT_DATE = "20[0-9]{2}[01][0-9][0-3][0-9]"
_COMPACT_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S", 17: "%Y%m%d%H%M%S%3f"}
"""By their length. As Unix times, they would be in 1970 or beyond the year 2600."""


class LogTimes:
    """The first cells of a column show how all of them are written."""

    def __init__(self, first: pl.Series) -> None:
        distinct = first.drop_nulls().str.replace(ZONE, "").unique(maintain_order=True)
        sample = distinct.gather_every(len(distinct) // 200 + 1).to_list()
        self._serial = all(re.fullmatch(SERIAL_DAY, cell) for cell in sample)
        self._formats: list[str] | None
        if re.match(_ISO_DATE, sample[0]):
            self._formats = _ISO_FORMATS
        elif re.match(_COMPACT_DATE, sample[0]) and len(sample[0]) in _COMPACT_FORMATS:
            self._formats = [_COMPACT_FORMATS[len(sample[0])]]
        elif first.cast(pl.Float64, strict=False).count() * 2 > first.count():
            self._formats = None
        else:
            self._formats = time_formats(sample)
        self.unsure = self._formats is not _ISO_FORMATS and len(self._formats or ()) > 1
        """Whether a day may be read as the month."""

    def seconds(self, text: pl.Series) -> pl.Series:
        """Null for a cell that is not a time."""
        if self._formats is None:
            numbers = text.cast(pl.Float64, strict=False)
            numbers = numbers.set(numbers.is_infinite().fill_null(False), None).fill_nan(None)
            if self._serial:
                return ((numbers - SERIAL_OF_1970) * DAY_S).round(3)
            # Since 1973, a Unix time has had 9 to 11 digits in seconds, and 3 more for each
            # finer unit. Smaller numbers, such as steps, are kept as they are.
            return numbers / 1000.0 ** ((numbers.clip(1e8).log10() - 8) // 3).clip(0, 3)
        text = text.str.replace(f"^({_ISO_DATE})[T-]", "$1 ").str.replace(f"Z$|{ZONE}", "")
        times = pl.repeat(None, len(text), dtype=pl.Float64, eager=True)
        for form in self._formats:
            if times.count() < text.count():
                times = times.fill_null(
                    text.str.to_datetime(form, time_unit="us", strict=False).dt.epoch() / 1e6
                )
        return times

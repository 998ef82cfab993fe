"""The cells of a batch as ids, names, numbers and times.

Polars reads the ordinary cells. Each distinct unusual one, such as `€1.250,50`, goes to the
readers that bid files use, so that both kinds of file follow one set of rules.
"""

from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from pn_common.errors import InvalidInputError
from pn_common.money import MAX_MICROS
from pn_common.names import ROUNDED_ID, ROUNDED_ID_CAUSE, WHOLE_ID, lost_digits
from pn_common.numerals import TWO_READINGS, Numerals
from pn_common.tables import SAMPLE_ROWS
from pn_common.text import quote
from pn_common.times import CLOCK, COMPACT, SERIAL_DAY, Times, unix_s
from pn_trainer.traffic.log_sources import Batch, as_text

_COMPACT_SECONDS = r"^(20[0-9]{6})([0-9]{2})([0-9]{2})([0-9]{2})([0-9]{3})?$"
_SECONDS = r"([0-9]:[0-9]{2}):([0-9]{2}(?:\.[0-9]+)?)"


class Cells:
    """Reads the batches of one file in turn, remembering how it writes numbers and times."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.rows = batch, pl.DataFrame()
        self._first = batch
        self._numerals = Numerals(self._written_numbers, batch.separator)
        self._times: Times | None = None
        self.time_doubt = ""
        """Why the times cannot put the auctions in order."""

    def refuse(self, where: pl.Series, place: int, cause: object) -> None:
        """Raise for the first of the rows that `where` marks, if there is one."""
        for line in self.rows["line"].filter(where).head(1):
            title = quote(self.batch.columns.header[place])
            raise InvalidInputError(f"{self.batch.numbered} {line}, column {title}: {cause}")

    def text(self, place: int) -> pl.Series:
        return as_text(self.rows[str(place)])

    def read(
        self, cells: pl.Series, parse: Callable[[str], Any], dtype: type[pl.DataType]
    ) -> pl.Series:
        """Calls `parse` once for each distinct cell of a column."""
        known = {}
        for cell in cells.drop_nulls().unique(maintain_order=True):
            try:
                known[cell] = parse(cell)
            except InvalidInputError as error:
                self.refuse(cells == cell, int(cells.name), error)
        values = pl.Series(list(known.values()), dtype=dtype)
        return values.gather(cells.cast(pl.Enum(list(known))).to_physical()).alias(cells.name)

    def ids(self, place: int) -> pl.Series:
        ids = self.text(place)
        if ids.str.contains(r"[.,+]").any():
            self.refuse(ids.str.contains(ROUNDED_ID), place, ROUNDED_ID_CAUSE)
            ids = ids.str.replace(WHOLE_ID, "$1")
        first = ids.head(SAMPLE_ROWS).drop_nulls().unique().to_list()
        dtype = self.rows[str(place)].dtype
        if lost_digits(first, stored_as_floats=self.batch.from_workbook):
            self.refuse(ids.is_not_null(), place, ROUNDED_ID_CAUSE)
        if dtype.is_float():
            inexact = ids.cast(pl.Float64) > (2**53 if dtype == pl.Float64 else 2**24)
            self.refuse(inexact, place, "as a float it has been rounded; export the ids as text")
        return ids

    def micros(self, role: str) -> pl.Series:
        columns = self.batch.columns
        place, scale = columns[role], columns.micros_in(columns[role])
        micros = self._numbers(
            place, scale, lambda cell: columns.micros(cell, role, self._numerals)
        )
        self.refuse(micros > MAX_MICROS, place, "it is above the largest amount")
        return micros.round()

    def numbers(self, place: int) -> pl.Series:
        return self._numbers(place, 1, self._numerals.plain)

    def times_s(self, place: int, date: int) -> pl.Series:
        """Null for a cell that is not a time. A time of day is on the day in the column `date`."""
        if (cells := self.rows[str(place)]).dtype in (pl.Datetime, pl.Date):
            return cells.dt.epoch("us") / 1e6
        text = self.text(place).str.strip_prefix("1899-12-31 ")  # A workbook's time of day.
        if date != place and text.head(SAMPLE_ROWS).str.contains("^[0-9]{1,2}:").any():
            text = (self.text(date).str.replace(CLOCK, "") + " " + text).alias(text.name)
        numbers = text.cast(pl.Float64, strict=False)
        if numbers.count() * 2 > text.count() and not self._is_calendar(place):
            return pl.select(pl.when(numbers.is_finite()).then(unix_s(pl.lit(numbers))))[:, 0]
        # Without their seconds, few of a log's times are distinct.
        text = text.str.replace(_COMPACT_SECONDS, "$1 $2:$3:$4.${5}0")
        minutes = text.str.replace(_SECONDS, "$1")
        distinct = minutes.drop_nulls().unique(maintain_order=True)
        if self._times is None and len(distinct):
            self._times = Times(lambda: distinct)
            readings = {len(self._times.readings(cell)) for cell in distinct.head(SAMPLE_ROWS)}
            if 2 in readings:
                self.time_doubt = "No date shows whether the day or the month comes first"
            elif 1 not in readings:
                self.time_doubt = f"Times such as {quote(distinct[0])} cannot be read"
        seconds = text.str.extract(_SECONDS, 2).cast(pl.Float64).fill_null(0)
        return self.read(minutes, (self._times or Times(tuple)).seconds, pl.Float64) + seconds

    def _is_calendar(self, place: int) -> bool:
        """Whether a file's times in digits are dates, and not Unix times or numbered steps."""
        first = as_text(self._first.rows.select(str(place)).collect().to_series())
        return first.str.contains(f"{COMPACT}|{SERIAL_DAY}").all() and first.count() > 0

    def _numbers(self, place: int, scale: int, parse: Callable[[str], Any]) -> pl.Series:
        """Null where missing. NaN counts as missing, since that is how pandas marks it."""
        # By way of text, a 32-bit 210.67 stays that and does not become 210.669998.
        if (cells := self.rows[str(place)]).dtype == pl.Float32:
            cells = cells.cast(pl.String).cast(pl.Float64)
        if cells.dtype.is_numeric():
            numbers = cells.cast(pl.Float64) * scale
        else:
            text = self.text(place)
            numbers = text.cast(pl.Float64, strict=False) * scale
            usual = (numbers.is_not_null() & ~text.str.contains(f"^{TWO_READINGS}")).fill_null(
                False
            )
            numbers = numbers.zip_with(usual, self.read(text.set(usual, None), parse, pl.Float64))
        numbers = numbers.fill_nan(None)
        self.refuse(numbers < 0, place, "it is negative; correct or empty it")
        self.refuse(numbers.is_infinite(), place, "it is infinite; correct or empty it")
        return numbers

    def _written_numbers(self) -> Iterator[str]:
        """Cells that may show the file's decimal mark, from its first batch and this one."""
        for batch in (self._first, self.batch):
            for place in batch.columns.amounts() + batch.columns.of("quality"):
                text = as_text(batch.rows.select(str(place)).collect().to_series())
                marked = text.filter(text.str.contains("[.,]"))
                yield from marked.unique(maintain_order=True).head(SAMPLE_ROWS)

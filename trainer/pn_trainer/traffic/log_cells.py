"""The cells of a batch as ids, names, numbers and times.

Polars reads the ordinary cells. Each distinct unusual one, such as `€1.250,50`, goes to the
readers that bid files use, so that both kinds of file follow one set of rules.
"""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import polars as pl

from pn_common.errors import InvalidInputError
from pn_common.money import MAX_MICROS
from pn_common.names import ROUNDED_ID, ROUNDED_ID_CAUSE, WHOLE_ID
from pn_common.numerals import TWO_READINGS, Numerals
from pn_common.tables import SAMPLE_ROWS
from pn_common.text import quote
from pn_trainer.traffic.log_sources import Batch, as_text
from pn_trainer.traffic.log_times import LogTimes

_LONG_NUMBER = re.compile(r"[1-9][0-9]{15,30}")
_TELLING_DIGITS = 4
"""So many digits past the 15th, over all ids, are too unlikely to look rounded by chance."""


class Cells:
    """Reads the batches of one file in turn, remembering how it writes numbers and times."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.rows = batch, pl.DataFrame()
        self._first = batch
        self._numerals = Numerals(self._written_numbers, batch.separator)
        self.times: dict[int, LogTimes] = {}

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
        if self._lost_digits(ids.head(SAMPLE_ROWS).drop_nulls().unique().to_list()):
            self.refuse(ids.is_not_null(), place, ROUNDED_ID_CAUSE)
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

    def times_s(self, place: int) -> pl.Series:
        """Seconds, with null for a cell that is not a time."""
        if (cells := self.rows[str(place)]).dtype in (pl.Datetime, pl.Date):
            return cells.dt.epoch("us") / 1e6
        if not (text := self.text(place)).count():
            return text.cast(pl.Float64)
        if place not in self.times:
            self.times[place] = LogTimes(text)
        return self.times[place].seconds(text)

    def _lost_digits(self, ids: list[str]) -> bool:
        """A spreadsheet shows 15 digits of a long number and then zeros, and stores a float."""
        long = all(map(_LONG_NUMBER.fullmatch, ids))
        if not long or sum(len(id_) - 15 for id_ in ids) < _TELLING_DIGITS:
            return False
        are_floats = all(2**53 < int(id_) in (float(id_), Decimal(repr(float(id_)))) for id_ in ids)
        return max(len(id_.rstrip("0")) for id_ in ids) == 15 or (
            self.batch.from_workbook and are_floats
        )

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

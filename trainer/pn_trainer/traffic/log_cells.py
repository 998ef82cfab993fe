"""The cells of a batch as ids, names, numbers and times.

Polars reads the ordinary cells. Each distinct unusual one, such as `€1.250,50`, goes to the
readers that bid files use, so that both kinds of file follow one set of rules.
"""

import re
from collections.abc import Callable

import polars as pl

from pn_common.bid_columns import ROUNDED_ID, ROUNDED_ID_CAUSE
from pn_common.currencies import MICROS_IN, amount_in_micros, check_currency
from pn_common.errors import InvalidInputError
from pn_common.money import MAX_MICROS
from pn_common.numerals import NumberReader, is_missing
from pn_common.tables import NO_TEXT, WHOLE_ID, quote
from pn_common.times import time_formats
from pn_trainer.traffic.log_sources import Batch

_THOUSANDS_OR_DECIMALS = r"^[1-9][0-9]{0,2}\.[0-9]{3}$"
_LONG_NUMBER = re.compile(r"[1-9][0-9]{17,30}")
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_ISO_FORMATS = ("%Y-%m-%d %H:%M:%S%.f%#z", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M", "%Y-%m-%d")


class Cells:
    """Reads the batches of one file in turn, remembering how it writes numbers and times."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.rows = pl.DataFrame()
        self.times_unsure = False
        """Whether the times may be in the wrong order, for a day read as the month."""
        self._examples: dict[int, list[str]] = {}
        self._time_formats: dict[int, list[str]] = {}

    def error(self, where: pl.Series, place: int, cause: object) -> InvalidInputError:
        """For the first of the rows that `where` marks."""
        at = f"{self.batch.numbered_by} {self.rows['line'].filter(where)[0]}"
        title = quote(self.batch.columns.header[place])
        return InvalidInputError(f"{self.batch.source}, {at}, column {title}: {cause}")

    def refuse(self, where: pl.Series, place: int, cause: str) -> None:
        if where.any():
            raise self.error(where, place, cause)

    def text(self, place: int) -> pl.Series:
        """Stripped, and null where missing."""
        cells = self.rows[str(place)]
        if cells.dtype.is_integer():
            return cells.cast(pl.String)
        if cells.dtype == pl.Binary:
            return cells.bin.encode("hex")
        if cells.dtype.is_float():
            return cells.fill_nan(None).cast(pl.String).str.replace(WHOLE_ID, "$1")
        cells = cells.cast(pl.String).str.strip_chars()
        return cells.set(cells.is_in(NO_TEXT).fill_null(False), None)

    def ids(self, place: int) -> pl.Series:
        ids = self.text(place)
        if ids.str.contains(r"[.,+]").any():
            self.refuse(ids.str.contains(ROUNDED_ID), place, ROUNDED_ID_CAUSE)
            ids = ids.str.replace(WHOLE_ID, "$1")
        if self._lost_digits(ids.head(1000).drop_nulls().unique().to_list()):
            raise self.error(ids.is_not_null(), place, ROUNDED_ID_CAUSE)
        return ids

    def _lost_digits(self, ids: list[str]) -> bool:
        """A spreadsheet shows 15 digits of a long number and then zeros, and stores a float."""
        if len(ids) < 2 or not all(map(_LONG_NUMBER.fullmatch, ids)):
            return False
        if self.batch.from_workbook and all(float(id_) == int(id_) for id_ in ids):
            return True
        return max(len(id_.rstrip("0")) for id_ in ids) == 15

    def check_currency(self, place: int) -> None:
        def check(cell: str) -> None:
            if not is_missing(cell):
                check_currency(cell, self.batch.columns.currency)

        self._each_distinct(self.text(place), place, check)

    def micros(self, place: int) -> pl.Series:
        columns = self.batch.columns
        unit = columns.unit_at(place)
        micros = self._numbers(
            place,
            MICROS_IN[unit],
            lambda reader, cell: amount_in_micros(*reader.parse(cell), columns.currency, unit),
        )
        self.refuse(micros > MAX_MICROS, place, "it is above the largest amount")
        return micros.round()

    def numbers(self, place: int) -> pl.Series:
        return self._numbers(place, 1, NumberReader.plain)

    def times_s(self, place: int) -> pl.Series:
        """Seconds, with null for a cell that is not a time."""
        cells = self.rows[str(place)]
        if cells.dtype in (pl.Datetime, pl.Date):
            return cells.dt.epoch("us") / 1e6
        text = self.text(place)
        numbers = text.cast(pl.Float64, strict=False)
        if numbers.count() * 2 > text.count():
            # Since 1973, a Unix time has had 9 to 11 digits in seconds, and 3 more for each
            # finer unit. Smaller numbers, such as steps, are kept as they are.
            finer = ((numbers.clip(1e8).log10() - 8) // 3).clip(0, 3)
            return (numbers / 1000.0**finer).set(~numbers.is_finite().fill_null(False), None)
        if place not in self._time_formats and text.count():
            distinct = text.drop_nulls().unique(maintain_order=True)
            sample = distinct.gather_every(len(distinct) // 200 + 1).to_list()
            iso = _ISO_DATE.match(sample[0])
            forms = list(_ISO_FORMATS) if iso else time_formats(sample)
            self.times_unsure |= not iso and len(forms) > 1
            self._time_formats[place] = forms
        text = text.str.replace(r"([0-9])T", "$1 ").str.replace(r"Z$| UTC$", "")
        times = pl.repeat(None, len(text), dtype=pl.Float64, eager=True)
        for form in self._time_formats.get(place, ()):
            if times.count() < text.count():
                times = times.fill_null(text.str.to_datetime(form, strict=False).dt.epoch() / 1e6)
        return times

    def _numbers(
        self, place: int, scale: int, read: Callable[[NumberReader, str], float]
    ) -> pl.Series:
        """Null where missing. NaN counts as missing, since that is how pandas marks it."""
        cells = self.rows[str(place)]
        if cells.dtype.is_numeric():
            # By way of text, a 32-bit 210.67 stays that and does not become 210.669998.
            exact = cells.cast(pl.String) if cells.dtype == pl.Float32 else cells
            numbers = exact.cast(pl.Float64) * scale
        else:
            text = self.text(place)
            numbers = text.cast(pl.Float64, strict=False) * scale
            unusual = numbers.is_null() | text.str.contains(_THOUSANDS_OR_DECIMALS)
            odd = text.set(~unusual.fill_null(False), None)
            examples = self._examples.setdefault(place, [])
            examples.extend(text.filter(~unusual & text.str.contains(".", literal=True)).head(1))
            examples.extend(odd.drop_nulls().unique(maintain_order=True).head(1000))
            del examples[2000:]
            reader = NumberReader(
                lambda: [cell for some in self._examples.values() for cell in some],
                self.batch.separator,
            )
            known = self._each_distinct(
                odd, place, lambda cell: None if is_missing(cell) else float(read(reader, cell))
            )
            if known:
                read_apart = odd.replace_strict(known, default=None, return_dtype=pl.Float64)
                numbers = read_apart.zip_with(odd.is_not_null(), numbers)
        numbers = numbers.fill_nan(None)
        self.refuse(numbers < 0, place, "it is negative; correct or empty it")
        self.refuse(numbers.is_infinite(), place, "it is infinite; correct or empty it")
        return numbers

    def _each_distinct(
        self, cells: pl.Series, place: int, read: Callable[[str], float | None]
    ) -> dict[str, float | None]:
        known = {}
        for cell in cells.drop_nulls().unique(maintain_order=True):
            try:
                known[cell] = read(cell)
            except InvalidInputError as error:
                raise self.error(cells == cell, place, error) from None
        return known

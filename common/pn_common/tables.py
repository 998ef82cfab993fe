"""CSV files as people and spreadsheets save them: label files, bid files and bid logs."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

from pn_common.columns import Columns, MissingColumnError, no_header
from pn_common.errors import InvalidInputError
from pn_common.names import TOTALS
from pn_common.numerals import Numerals
from pn_common.text import explained, fold, quote

SAMPLE_ROWS = 1000
"""How many rows decide what a column means, so that one mistyped row cannot."""
_SEPARATORS = ",;\t|^\x01"
"""Ad Manager's older reports have the caret, and Athena and Hive write the last by default."""
_ROWS_ABOVE_HEADER = 50
_MAX_COLUMNS = 16_384
_NUMBER = re.compile(r"\W?[0-9][0-9.,]*")
_REMARK = re.compile(r"[#©]|```|\([0-9]+ rows?\b")


@dataclass(slots=True)
class Row:
    """Stripped cells, by their place or their role. A role without a column has an empty cell."""

    table: Table[Any]
    line: int
    cells: list[str]

    def __getitem__(self, column: int | str) -> str:
        if isinstance(column, int):
            return self.cells[column]
        return self.cells[at[0]] if (at := self.table.columns.places.get(column)) else ""

    def read[Value](self, column: int | str, parse: Callable[[str], Value]) -> Value | None:
        """None without such a column. If `parse` refuses the cell, the message gains its place."""
        if isinstance(column, str) and column not in self.table.columns.places:
            return None
        try:
            return parse(self[column])
        except InvalidInputError as error:
            raise self.error(error, column) from None

    def error(self, cause: object, column: int | str | None = None) -> InvalidInputError:
        place = self.table.columns.get(column) if isinstance(column, str) else column
        title = "" if place is None else f", column {quote(self.table.header[place])}"
        return InvalidInputError(f"{self.table.path}, line {self.line}{title}: {cause}")

    def refuse_totals(self) -> None:
        first, *rest = [cell for cell in self.cells if cell] or [""]
        if fold(first.partition(": ")[0]) in {*TOTALS, "sum"} and not any(
            cell[0].islower() for cell in rest
        ):
            raise self.error("the last row looks like a row of totals; remove it")


class Table[C: Columns]:
    """A table that starts at the first row which `understand` takes for its header.

    That function gives the table's `columns`, or raises MissingColumnError. If they all go
    `by_position`, a first row with a number in it is no header but the first row of data. `title`
    is the text above the header.
    """

    def __init__(
        self, path: Path, text: str, understand: Callable[[list[str]], C], by_position: bool
    ) -> None:
        self.path = path
        self.extra_header_rows = 0
        # Bytes take a quarter of the memory of a StringIO, and the table is read several times.
        self._content = text.encode()
        closest: tuple[list[str], object] = [], "it has no header"
        cells_left = _MAX_COLUMNS * 4
        for separator, first_line, last_line, cells in self._first_rows():
            # Understanding a header is slow enough that 200 very wide rows would take a minute.
            if (cells_left := cells_left - len(cells)) < 0:
                break
            self.separator, self.header_line, self.header = separator, last_line, cells
            if by_position and any(map(_NUMBER.fullmatch, cells)):
                self.header_line = first_line - 1
                self.header = [f"column {place + 1}" for place in range(len(cells))]
            with explained(f"{path}, line {first_line}"):
                try:
                    self.columns = understand(self.header)
                    self.title = "".join(islice(self._lines(), first_line - 1))
                    return
                except MissingColumnError as error:
                    closest = max(closest, (self.header, error), key=lambda each: len(each[0]))
        if not self._content.strip():
            raise MissingColumnError(f"{path} is empty")
        raise no_header(path, *closest)

    def rows(self, needed: Iterable[int] = ()) -> Iterator[Row]:
        """A row may stop early, but not before the `needed` places."""
        lines = islice(self._lines(), self.header_line, None)
        rows = islice(
            self.rows_in(lines, self.header_line + 1, needed), self.extra_header_rows, None
        )
        for row, following in pairwise(chain(rows, [None])):
            assert row is not None
            if following is None:
                row.refuse_totals()
            yield row

    def rows_in(
        self, lines: Iterable[str], first_line: int, needed: Iterable[int]
    ) -> Iterator[Row]:
        """As `rows`, for any stretch of the file below the header."""
        width, least = len(self.header), max(needed, default=-1) + 1
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        next_line = first_line
        try:
            for record in reader:
                line, next_line = next_line, first_line + reader.line_num
                cells = list(map(str.strip, record))
                if not any(cells) or cells == self.header:
                    continue
                if len(cells) != width:
                    if _REMARK.match(cells[0]) and len(cells) < max(least, 2):
                        continue
                    if len(cells) < least or any(cells[width:]):
                        raise Row(self, line, cells).error(
                            f"it has {len(cells)} cells and the header has {width}; fill in what "
                            f"is missing, and put quotes around a cell with {self.separator!r}",
                        )
                    cells = (cells + [""] * width)[:width]
                yield Row(self, line, cells)
        except csv.Error as error:
            raise Row(self, next_line, []).error(f"check its quotes ({error})") from None

    def sample(self) -> list[Row]:
        return list(islice(self.rows(), SAMPLE_ROWS))

    def numerals(self, places: list[int]) -> Numerals:
        """A reader for the numbers in these columns, which share one decimal mark."""
        return Numerals(lambda: (row[at] for row in self.rows() for at in places), self.separator)

    def _lines(self) -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(self._content), encoding="utf-8")

    def _first_rows(self) -> Iterator[tuple[str, int, int, list[str]]]:
        """The rows that may be the header: a separator, the first and last line, and the cells."""
        for separator in _SEPARATORS:
            reader = csv.reader(self._lines(), delimiter=separator, skipinitialspace=True)
            line = 1
            with suppress(csv.Error):
                for record in islice(reader, _ROWS_ABOVE_HEADER):
                    cells = list(map(str.strip, record))
                    if sum(map(bool, cells)) > 1 and len(cells) <= _MAX_COLUMNS:
                        yield separator, line, reader.line_num, cells
                    line = reader.line_num + 1

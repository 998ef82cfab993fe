"""CSV files as people and spreadsheets save them: label files, bid files and bid logs."""

import csv
import io
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Generic, TypeVar
from zipfile import BadZipFile, ZipFile

from charset_normalizer import from_bytes

from pn_common.errors import InvalidInputError

MAX_FILE_BYTES = 2**30
ZIP = b"PK\x03\x04"
ZIP_ERRORS = (BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)
NO_TEXT = ["", "-", "null", "NULL", "\\N"]
"""The markers for a missing name. They are fewer than for a number: NA and None may be names."""
WHOLE_ID = r"^([0-9]+)\.0$"
"""How pandas writes a whole number in a column that has gaps."""
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SEPARATORS = ",;\t|"
_ROWS_ABOVE_HEADER = 50
_MAX_COLUMNS = 16_384
_LEFTOVERS = re.compile(r"\x00|\x1b\[[0-9;]{0,20}m")
"""The padding of fixed-width exports, and the colours of text copied from a terminal."""
_UNIT = re.compile(r"[(\[](?:[A-Z]{3}|[$€£¥%])[)\]]$")
_NOT_A_LETTER = re.compile(r"[\W_]+")
_FORMULA = re.compile(r"'*[=+\-@]")
_NUMBER = re.compile(r"\W?[0-9][0-9.,]*")
_Columns = TypeVar("_Columns")
_TOTALS = {"total", "totals", "grandtotal", "sum", "subtotal"}


class MissingColumnError(InvalidInputError):
    """A row lacks a column that is needed, so the header may yet be further down."""


def read_text(path: Path) -> str:
    """A file in UTF-8, UTF-16 or Windows-1252, with accents composed. It may be zipped."""
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if content.startswith(ZIP):
        with suppress(*ZIP_ERRORS), ZipFile(io.BytesIO(content)) as archive:
            if name := zipped_table(archive):
                content = archive.open(name).read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise InvalidInputError(f"{path} is larger than 1 GiB; split it")
    if content.startswith((ZIP, b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1")):
        raise InvalidInputError(f"{path} is a workbook or an archive; save its table as CSV")
    return decode(content, path)


def zipped_table(archive: ZipFile) -> str | None:
    """The only table in an archive. Google Forms and Qualtrics zip their exports."""
    names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
    tables = [name for name in names if name.lower().endswith((".csv", ".tsv"))]
    return tables[0] if len(tables) == 1 else None


def decode(content: bytes, path: Path) -> str:
    # The first that decodes, not the library's likeliest: that is often wrong about short UTF-8.
    matches = from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None:
        raise InvalidInputError(f"{path} is not text; save it as UTF-8")
    text = str(match)
    if "\0" in text or "\x1b" in text:
        text = _LEFTOVERS.sub("", text)
    return unicodedata.normalize("NFC", text)


def is_json_list(text: str) -> bool:
    return re.match(r"\s*\[\s*[{\]]", text) is not None


def fold(name: str) -> str:
    """A name without its case, spaces and punctuation: `Votes A` and `votes_a` fold alike."""
    return _NOT_A_LETTER.sub("", unicodedata.normalize("NFKC", name).casefold())


def tidy_id(cell: str) -> str:
    return re.sub(WHOLE_ID, r"\1", cell) if cell.endswith(".0") else cell


def quote(text: str) -> str:
    """A user's text for a message: short, and with control characters spelled out."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def bare(title: str) -> str:
    """A header without the unit that may end it, as in `Share (%)`."""
    return _UNIT.sub("", title).strip()


def reads_back(name: str) -> bool:
    """Whether a header cell is safe to print and is read exactly as it was written."""
    return name.isprintable() and name == bare(unicodedata.normalize("NFC", name))


def guard_formula(text: str) -> str:
    """Text that a spreadsheet shows as it is and never runs. `unguard_formula` undoes it."""
    return "'" + text if _FORMULA.match(text) else text


def unguard_formula(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell


def no_header(path: object, cause: object, header: Sequence[str]) -> MissingColumnError:
    found = ", ".join(map(quote, header[:20])) or "none"
    return MissingColumnError(f"{path}: {cause}. Its columns are {found}")


class Table(Generic[_Columns]):
    """A table that starts at the first row which `understand` takes for its header.

    That function gives the table's `columns`, or raises MissingColumnError. If they all go
    `by_position`, a first row with a number in it is no header but the first row of data.
    """

    def __init__(
        self,
        path: Path,
        text: str,
        understand: Callable[[list[str]], _Columns],
        *,
        by_position: bool = False,
    ) -> None:
        self.path = path
        # Bytes take a quarter of the memory of a StringIO, and the table is read several times.
        self._content = text.encode()
        closest: tuple[list[str], object] = [], "it has no header"
        cells_left = _MAX_COLUMNS * 4
        for separator, first_line, last_line, cells in self._first_rows():
            # Understanding a header is slow enough that 200 very wide rows would take a minute.
            if (cells_left := cells_left - len(cells)) < 0:
                break
            self.separator, self.header_line, self.header = separator, last_line, cells
            if by_position and any(map(_NUMBER.fullmatch, self.header)):
                self.header_line = first_line - 1
                self.header = [f"column {place + 1}" for place in range(len(self.header))]
            try:
                self.columns = understand(self.header)
                return
            except MissingColumnError as error:
                closest = max(closest, (self.header, error), key=lambda each: len(each[0]))
            except InvalidInputError as error:
                raise self.error(max(self.header_line, 1), error) from None
        if not self._content.strip():
            raise MissingColumnError(f"{path} is empty")
        raise no_header(path, closest[1], closest[0])

    def rows(self, needed: Iterable[int] = ()) -> Iterator[tuple[int, list[str]]]:
        """Line numbers and stripped cells. A row may stop early, but not before `needed` ones."""
        below_header = islice(self._lines(), self.header_line, None)
        held = None
        for row in self.rows_in(below_header, self.header_line + 1, needed):
            if held:
                yield held
            held = row
        if held:
            self.refuse_totals(*held)
            yield held

    def rows_in(
        self, lines: Iterable[str], first_line: int, needed: Iterable[int]
    ) -> Iterator[tuple[int, list[str]]]:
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
                    if cells[0].startswith(("#", "```")) and len(cells) < max(least, 2):
                        continue
                    if len(cells) < least or any(cells[width:]):
                        raise self.error(
                            line,
                            f"it has {len(cells)} cells and the header has {width}; fill in what "
                            f"is missing, and put quotes around a cell with {self.separator!r}",
                        )
                    cells = (cells + [""] * width)[:width]
                yield line, cells
        except csv.Error as error:
            raise self.error(next_line, f"check its quotes ({error})") from None

    def refuse_totals(self, line: int, last_row: Sequence[str | None]) -> None:
        first, *rest = [cell for cell in last_row if cell] or [""]
        if fold(first) in _TOTALS and not any(cell[0].islower() for cell in rest):
            raise self.error(line, "the last row looks like a row of totals; remove it")

    def error(self, line: int, cause: object, column: int | None = None) -> InvalidInputError:
        place = "" if column is None else f", column {quote(self.header[column])}"
        return InvalidInputError(f"{self.path}, line {line}{place}: {cause}")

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

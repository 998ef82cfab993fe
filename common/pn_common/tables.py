"""CSV files as people and spreadsheets save them: label files, bid files and bid logs."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from charset_normalizer import from_bytes

from pn_common.errors import InvalidInputError

MAX_FILE_BYTES = 2**30
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SEPARATORS = ",;\t|"
_ROWS_ABOVE_HEADER = 50
_MAX_COLUMNS = 16_384
_LEFTOVERS = re.compile(r"\x00|\x1b\[[0-9;]{0,20}m")
"""The padding of fixed-width exports, and the colours of text copied from a terminal."""
_UNIT = re.compile(r"[(\[](?:[A-Z]{3}|[$€£¥%])[)\]]$")
_NOT_A_LETTER = re.compile(r"[\W_]+")
_FORMULA = re.compile(r"'*[=+\-@]")
_TOTALS = {"total", "totals", "grandtotal", "sum", "subtotal"}


def read_text(path: Path) -> str:
    """A file in UTF-8, UTF-16 or Windows-1252, with accents composed."""
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise InvalidInputError(f"{path} is larger than 1 GiB; split it")
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise InvalidInputError(f"{path} is a workbook or an archive; save its table as CSV")
    # The first that decodes, not the library's likeliest: that is often wrong about short UTF-8.
    matches = from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None:
        raise InvalidInputError(f"{path} is not text; save it as UTF-8")
    return unicodedata.normalize("NFC", _LEFTOVERS.sub("", str(match)))


def fold(name: str) -> str:
    """A name without its case, spaces and punctuation: `Votes A` and `votes_a` fold alike."""
    return _NOT_A_LETTER.sub("", unicodedata.normalize("NFKC", name).casefold())


def quote(text: str) -> str:
    """A user's text for a message: short, and with control characters spelled out."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def reads_back(name: str) -> bool:
    """Whether a header cell is safe to print and is read exactly as it was written."""
    return name.isprintable() and name == _UNIT.sub("", unicodedata.normalize("NFC", name)).strip()


def guard_formula(text: str) -> str:
    """Text that a spreadsheet shows as it is and never runs. `unguard_formula` undoes it."""
    return "'" + text if _FORMULA.match(text) else text


def unguard_formula(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell


class Table:
    """A table that starts at the first row which `is_header` accepts, whatever its separator.

    `expected` says in words what the header should hold, for the message when there is none.
    """

    def __init__(
        self, path: Path, text: str, is_header: Callable[[list[str]], bool], expected: str
    ) -> None:
        self.path = path
        # Bytes take a quarter of the memory of a StringIO, and the table is read several times.
        self._content = text.encode()
        self.separator, self._header_line, self.header = self._find_header(is_header, expected)

    def column(self, *names: str) -> int | None:
        """The position of the first of these names that the header has."""
        for name in names:
            exact = [at for at, cell in enumerate(self.header) if cell == name]
            found = exact or [at for at, cell in enumerate(self.header) if fold(cell) == fold(name)]
            if len(found) > 1:
                raise self.error(self._header_line, f"there are two columns named {quote(name)}")
            if found:
                return found[0]
        return None

    def rows(self, needed: Iterable[int | None] = ()) -> Iterator[tuple[int, list[str]]]:
        """Line numbers and stripped cells. A row may stop early, but not before `needed` ones."""
        width = len(self.header)
        least = max((column + 1 for column in needed if column is not None), default=0)
        held: tuple[int, list[str]] | None = None
        for line, cells in self._records():
            if not any(cells) or cells[:width] == self.header:
                continue
            if len(cells) != width:
                if cells[0].startswith(("#", "```")) and len(cells) < max(least, 2):
                    continue
                if len(cells) < least or any(cells[width:]):
                    raise self.error(
                        line,
                        f"it has {len(cells)} cells and the header has {width}; fill in what is "
                        f"missing, and put quotes around a cell that holds {self.separator!r}",
                    )
                cells = (cells + [""] * width)[:width]
            if held:
                yield held
            held = line, cells
        if held:
            first, *rest = filter(None, held[1])
            if fold(first) in _TOTALS and not any(cell[0].islower() for cell in rest):
                raise self.error(held[0], "the last row looks like a row of totals; remove it")
            yield held

    def error(self, line: int, cause: object, column: int | None = None) -> InvalidInputError:
        place = "" if column is None else f", column {quote(self.header[column])}"
        return InvalidInputError(f"{self.path}, line {line}{place}: {cause}")

    def _lines(self) -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(self._content), encoding="utf-8")

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        below_header = islice(self._lines(), self._header_line, None)
        reader = csv.reader(
            below_header, delimiter=self.separator, skipinitialspace=True, strict=True
        )
        line = self._header_line + 1
        try:
            for cells in reader:
                yield line, list(map(str.strip, cells))
                line = self._header_line + reader.line_num + 1
        except csv.Error as error:
            raise self.error(line, f"check its quotes ({error})") from None

    def _find_header(
        self, is_header: Callable[[list[str]], bool], expected: str
    ) -> tuple[str, int, list[str]]:
        widest: list[str] = []
        for separator in _SEPARATORS:
            reader = csv.reader(self._lines(), delimiter=separator, skipinitialspace=True)
            with suppress(csv.Error):
                for cells in islice(reader, _ROWS_ABOVE_HEADER):
                    names = [_UNIT.sub("", cell.strip()).strip() for cell in cells]
                    while names and not names[-1]:
                        names.pop()
                    if 1 < len(names) <= _MAX_COLUMNS and is_header(names):
                        return separator, reader.line_num, names
                    widest = max(widest, names, key=len)
        if not self._content.strip():
            raise InvalidInputError(f"{self.path} is empty")
        found = ", ".join(map(quote, widest[:12])) or "none"
        raise InvalidInputError(f"{self.path} needs a header with {expected}; it has {found}")

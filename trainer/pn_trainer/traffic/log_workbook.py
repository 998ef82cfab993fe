"""A workbook's sheets as CSV, so that the rules for titles, headers and numbers apply alike."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

import fastexcel

from pn_common.currencies import MoneyHeader, check_currency
from pn_common.errors import InvalidInputError
from pn_common.text import MAX_FILE_BYTES, explained

_MAX_SHEET_CELLS = 20_000_000
_CELL = re.compile(rb' r="([A-Z]{1,3})([0-9]{1,9})"')
_STYLES = "xl/styles.xml"
_BRACKETS = re.compile(r"\[(?:\$([^\]-]*))?[^\]]*\]")
"""In a number format: a colour, a locale, or a currency and a locale, as in `[$€-407]`."""


def sheets_as_csv(file: Path, currency: str) -> Iterator[tuple[str, str]]:
    """The name and the text of each sheet. The currency is empty while it is yet to be found."""
    if is_zipfile(file):
        with ZipFile(file) as archive:
            _check_size(file, archive)
            if currency and _STYLES in archive.namelist():
                _check_formats(file, archive.read(_STYLES), currency)
    book = fastexcel.read_excel(file.read_bytes())
    for name in book.sheet_names:
        cells = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
        yield name, cells.write_csv(include_header=False)


def _check_formats(file: Path, styles: bytes, currency: str) -> None:
    """A cell that shows `1.20 €` holds only 1.2. The sign is in its number format."""
    root = ElementTree.fromstring(styles)
    used = {style.get("numFmtId") for style in root.iterfind("{*}cellXfs/{*}xf")}
    hint = "if those are not bids or floors, save the table as CSV"
    for form in root.iterfind("{*}numFmts/{*}numFmt"):
        if form.get("numFmtId") in used:
            shown = _BRACKETS.sub(r" \1 ", form.get("formatCode", "")[:600])
            with explained(f"{file}, the number format of some cells", hint):
                check_currency(MoneyHeader.of(shown).currency, currency)


def _check_size(file: Path, archive: ZipFile) -> None:
    """The library holds every cell up to the furthest one, and aborts if it lacks the memory."""
    if sum(part.file_size for part in archive.infolist()) > MAX_FILE_BYTES:
        raise InvalidInputError(f"{file} unpacks to over 1 GiB; save its table as CSV")
    for name in archive.namelist():
        letters, height = set(), 0
        for cell in _CELL.finditer(archive.read(name)):
            letters.add(cell[1])
            height = max(height, int(cell[2]))
        last = max(letters, key=lambda column: (len(column), column), default=b"")
        width = sum((letter - 64) * 26**at for at, letter in enumerate(reversed(last)))
        if width * height > _MAX_SHEET_CELLS:
            raise InvalidInputError(
                f"{file} has a sheet that reaches {last.decode()}{height}, which is over "
                f"{_MAX_SHEET_CELLS:,} cells; delete stray cells, or save the table as CSV"
            )

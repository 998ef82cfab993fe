"""A workbook's sheets as CSV, so that the rules for titles, headers and numbers apply alike."""

import re
from collections.abc import Iterator
from pathlib import Path
from zipfile import ZipFile, is_zipfile

import fastexcel

from pn_common.errors import InvalidInputError
from pn_common.text import MAX_FILE_BYTES

_MAX_SHEET_CELLS = 20_000_000
_CELL = re.compile(rb' r="([A-Z]{1,3})([0-9]{1,9})"')


def sheets_as_csv(file: Path) -> Iterator[tuple[str, str]]:
    """The name and the text of each sheet."""
    _check_size(file)
    book = fastexcel.read_excel(file.read_bytes())
    for name in book.sheet_names:
        cells = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
        yield name, cells.write_csv(include_header=False)


def _check_size(file: Path) -> None:
    """The library holds every cell up to the furthest one, and aborts if it lacks the memory."""
    if not is_zipfile(file):
        return
    with ZipFile(file) as archive:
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

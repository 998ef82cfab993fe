"""A workbook's sheets as CSV, so that the rules for titles, headers and numbers apply alike."""

import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from xml.etree.ElementTree import fromstring

import fastexcel
import polars as pl

from pn_common.currencies import MoneyHeader
from pn_common.text import MAX_FILE_BYTES

_MAX_SHEET_CELLS = 20_000_000
_CELL = re.compile(
    rb'[<:]c(?=(?:[^>]{0,99} s="([0-9]+)")?)(?: (?:[^>]{0,99} )??r="([A-Z]{1,3})([0-9]{1,9})"| )'
)
"""A cell's style, column and row."""
_BRACKETS = re.compile(r"\[(?:\$([^\]-]*))?[^\]]*\]")
"""In a number format: a colour, a locale, or a currency and a locale, as in `[$€-407]`."""
_Signs = dict[tuple[int, str], list[int]]
"""For a column and a currency sign, the rows that show it."""


def sheets_as_csv(file: Path) -> Iterator[tuple[str, str]]:
    """The name and the text of each sheet. A number has the currency sign that its cell shows."""
    signs = dict(_signs_of_sheets(file))
    book = fastexcel.read_excel(file.read_bytes())
    for name in book.sheet_names:
        sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
        cells = sheet.to_polars()
        names = {column.absolute_index: column.name for column in sheet.selected_columns}
        for (place, sign), rows in signs.get(name, {}).items():
            if place in names:
                cell = pl.col(names[place])
                is_number = cell.cast(pl.Float64, strict=False).is_not_null()
                shown = pl.when(is_number & pl.row_index().is_in(rows)).then(cell + sign)
                cells = cells.with_columns(shown.otherwise(cell))
        yield name, cells.write_csv(include_header=False)


def _signs_of_sheets(file: Path) -> Iterator[tuple[str, _Signs]]:
    """A cell that shows `1.20 €` holds only 1.2, and the library does not give its format."""
    if not (zipfile.is_zipfile(file) and zipfile.Path(file, "xl/workbook.xml").exists()):
        raise ValueError("only in an .xlsx workbook can currencies be seen; save it as that or CSV")
    with zipfile.ZipFile(file) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_FILE_BYTES:
            raise ValueError("it unpacks to over 1 GiB; save its table as CSV")

        def find(part: str, path: str) -> list[dict[str, str]]:
            content = archive.read(part) if part in archive.namelist() else b"<none/>"
            return [each.attrib for each in fromstring(content).iterfind(path)]

        forms = {
            form["numFmtId"]: MoneyHeader.of(_BRACKETS.sub(r" \1 ", form["formatCode"][:600]))
            for form in find("xl/styles.xml", "{*}numFmts/*")
        }
        sign_of = {
            str(style).encode(): form.currency + form.unit
            for style, each in enumerate(find("xl/styles.xml", "{*}cellXfs/*"))
            if (form := forms.get(each.get("numFmtId", "")))
        }
        parts = {link["Id"]: link["Target"] for link in find("xl/_rels/workbook.xml.rels", "*")}
        for sheet in find("xl/workbook.xml", "{*}sheets/*"):
            (link,) = (value for key, value in sheet.items() if key.endswith("}id"))
            content = archive.read(posixpath.join("/xl", parts[link]).lstrip("/"))
            yield sheet["name"], _signs(content, sign_of)


def _signs(sheet: bytes, sign_of: dict[bytes, str]) -> _Signs:
    """Also checks the size: the library holds every cell up to the furthest one, or aborts."""
    signs, columns, height = defaultdict(list), set(), 0
    for style, column, row in (cell.groups(b"") for cell in _CELL.finditer(sheet)):
        columns.add(column)
        height = max(height, int(row or 0))
        if sign := sign_of.get(style):
            if not row:
                raise ValueError("it does not say which cells show a currency; save it as CSV")
            signs[_place(column), sign].append(int(row) - 1)
    if (max(map(_place, columns), default=0) + 1) * height > _MAX_SHEET_CELLS:
        raise ValueError(
            f"a sheet reaches over {_MAX_SHEET_CELLS:,} cells; delete stray ones, or save it as CSV"
        )
    return signs


@cache
def _place(column: bytes) -> int:
    return sum((letter - 64) * int(26**at) for at, letter in enumerate(reversed(column))) - 1

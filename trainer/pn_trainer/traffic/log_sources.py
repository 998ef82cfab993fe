"""The files of a bid log, read with Polars a batch at a time, so that any size fits in memory."""

import codecs
import glob
import io
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import ParseError

import fastexcel
import polars as pl
import polars.selectors as cs

from pn_common.bid_columns import BidColumns
from pn_common.columns import MissingColumnError, no_header
from pn_common.errors import InvalidInputError, NotFoundError
from pn_common.names import NO_NAME, WHOLE_ID
from pn_common.tables import SAMPLE_ROWS, Row, Table
from pn_common.text import (
    ARCHIVE_ERRORS,
    OLD_WORKBOOK,
    PARQUET,
    ZIP,
    decode,
    explained,
    is_json,
    is_json_list,
    quote,
    unpacked,
)
from pn_trainer.traffic.log_columns import FILE, Wanted
from pn_trainer.traffic.log_json import NUMBER, holds_bids, json_rows
from pn_trainer.traffic.log_workbook import sheets_as_csv

_BLOCK_CHARACTERS = 2**23
_LONGEST_LINE = 2**20
_BATCH_ROWS = 500_000
_TABLE = re.compile(
    r"(?i).*\.(?:[ct]sv|parquet|pq|jsonl?|ndjson|xls[xmb]?|ods|gz|zst|bz2|xz|zip)|[^.]*\d[^.]*"
)
"""The name of a table in a folder. Athena and BigQuery number their parts, and add no suffix."""
_POLARS_ERRORS = pl.exceptions.PolarsError, pl.exceptions.PanicException
_WORKBOOK_ERRORS = ParseError, LookupError, fastexcel.FastExcelError
_READ_ERRORS = *ARCHIVE_ERRORS, *_POLARS_ERRORS, *_WORKBOOK_ERRORS


@dataclass(frozen=True)
class Batch:
    """Some rows of a file. Each column is named by its place, and `line` numbers the rows."""

    source: str
    columns: BidColumns
    rows: pl.LazyFrame
    separator: str = ","
    numbered_by: str = "line"
    from_workbook: bool = False
    title: str = ""
    constants: Collection[str] = ()

    @property
    def numbered(self) -> str:
        """What comes before a row's number in a message."""
        return f"{self.source}, {self.numbered_by}"


def as_text(cells: pl.Series) -> pl.Series:
    """Stripped, and null where missing."""
    if cells.dtype.is_integer():
        return cells.cast(pl.String)
    if cells.dtype == pl.Binary:
        return cells.bin.encode("hex")
    if cells.dtype.is_float():
        return cells.fill_nan(None).cast(pl.String).str.replace(WHOLE_ID, "$1")
    cells = cells.cast(pl.String).str.strip_chars()
    return cells.set(cells.is_in(NO_NAME).fill_null(False), None)


def log_files(path: Path) -> list[Path]:
    """The files that a path names: itself, the tables in and below a folder, or a glob's."""
    if path.is_file():
        return [path]
    if path.is_dir():
        found = [file for file in path.rglob("*") if _is_table(file.relative_to(path))]
    else:
        # The part that exists is no pattern, even if a folder has brackets in its name.
        root = next(parent for parent in path.absolute().parents if parent.is_dir())
        pattern = str(path.absolute().relative_to(root))
        found = [root / name for name in glob.glob(pattern, root_dir=root, recursive=True)]  # noqa: PTH207
    if not (files := sorted(file for file in found if file.is_file())):
        raise NotFoundError(f"there is no bid log at {path}; give a file, a folder or a glob")
    return files


def _is_table(name: Path) -> bool:
    """Leaves out the lock files and markers that Excel and Spark put beside their tables."""
    hidden = any(part.startswith((".", "_", "~$")) for part in name.parts)
    return not hidden and _TABLE.fullmatch(name.name) is not None


@contextmanager
def library_errors(file: Path | str) -> Iterator[None]:
    """Turns what a library raises for a damaged file into a message for the user."""
    try:
        yield
    except _READ_ERRORS as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise InvalidInputError(f"{file} cannot be read as a table of bids: {cause}") from None


def read_batches(files: list[Path], wanted: Wanted, notes: list[str]) -> Iterator[Batch]:
    folder = os.path.commonpath([file.parent for file in files])
    by_file = [FILE] * (FILE in wanted.columns.given().get("auction", ()))
    # Jobs that export a log in parts leave some of them empty.
    for file in [file for file in files if file.stat().st_size] or files[:1]:
        # Folders such as date=2026-03-01 give columns, as Spark and Athena mean them to.
        named = dict(unquote(name).split("=", 1) for name in file.parent.parts if "=" in name)
        with library_errors(file):
            for own in _batches(file, replace(wanted, from_path=[*named, *by_file]), notes):
                # Without the log's folder, so that moving the log changes no key.
                batch = _with_constants(own, {FILE: own.source.removeprefix(folder)} | named)
                with explained(batch.source):
                    batch.columns.settle_by_content(_first_values(batch), batch.title)
                notes.append(batch.columns.summary())
                yield batch


def _with_constants(batch: Batch, values: dict[str, str]) -> Batch:
    """Fills in the header's last columns, which come from the file's path."""
    own = batch.rows.collect_schema()
    header = {str(place): title for place, title in enumerate(batch.columns.header)}
    added = {name: pl.lit(values[title]) for name, title in header.items() if name not in own}
    return replace(batch, rows=batch.rows.with_columns(**added), constants={*added})


def _first_values(batch: Batch) -> dict[int, set[str]]:
    """Of the amounts, and of the free columns that hold text."""
    texts = cs.by_name(*map(str, batch.columns.free())) & cs.string(include_categorical=True)
    amounts = cs.by_name(*map(str, batch.columns.amounts()))
    first = batch.rows.select(texts | amounts).head(SAMPLE_ROWS).collect()
    return {int(cells.name): set(as_text(cells).drop_nulls().unique()) for cells in first}


def _batches(file: Path, wanted: Wanted, notes: list[str]) -> Iterator[Batch]:
    """The kind of file is told by its first bytes, since exports are often misnamed."""
    with file.open("rb") as opened:
        start = opened.read(8)
    if start.startswith(PARQUET):
        return _parquet(file, wanted)
    if start.startswith((ZIP, OLD_WORKBOOK)) and file.suffix.lower() != ".zip":
        return _workbook(file, wanted, notes)
    blocks = _blocks(file)
    first = next(blocks, "")
    if is_json_list(first):
        return _json(file, ["".join(chain([first], blocks))], wanted)
    if is_json(first):
        return _json(file, chain([first], blocks), wanted)
    return _delimited(file, first, blocks, wanted)


def _by_place(file: Path, rows: pl.LazyFrame, wanted: Wanted) -> Batch:
    header = [name for name in rows.collect_schema() if name != NUMBER]
    try:
        columns = wanted.understand(header)
    except InvalidInputError as error:
        raise no_header(file, header, error) from None
    places = {name: str(place) for place, name in enumerate(header)}
    return Batch(str(file), columns, rows.rename(places | {NUMBER: "line"}), numbered_by="row")


def _parquet(file: Path, wanted: Wanted) -> Iterator[Batch]:
    whole = pl.scan_parquet(file, glob=False, hive_partitioning=False)
    for start in range(0, whole.select(pl.len()).collect().item(), _BATCH_ROWS):
        rows = whole.slice(start, _BATCH_ROWS).with_row_index(NUMBER, start + 1)
        yield _by_place(file, _flattened(rows, wanted.columns.bid), wanted)


def _flattened(rows: pl.LazyFrame, bid: object) -> pl.LazyFrame:
    for name, kind in rows.collect_schema().items():
        if kind == pl.Struct:
            return _flattened(rows.unnest(name, separator="."), bid)
        if kind == pl.List(pl.Struct) and holds_bids(name, bid):
            return _flattened(rows.explode(name, empty_as_null=True), bid)
    return rows


def _workbook(file: Path, wanted: Wanted, notes: list[str]) -> Iterator[Batch]:
    """Every sheet that has the log's columns."""
    refusals, found = [], False
    for name, text in sheets_as_csv(file):
        try:
            for batch in _delimited(Path(f"{file}[{name}]"), text, iter(()), wanted):
                yield replace(batch, from_workbook=True)
            found = True
        except MissingColumnError as error:
            refusals.append(error)
            notes.append(f"Skipped the sheet {quote(name)}, which lacks the log's columns.")
    if refusals and not found:
        raise refusals[0]


def _blocks(file: Path) -> Iterator[str]:
    """The text in stretches of whole rows, each line ended by a line feed."""
    with file.open("rb") as opened:
        content = io.BufferedReader(unpacked(opened))
        wide = content.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        # Latin-1 passes the bytes through, and `decode` then tells UTF-8 from Windows-1252.
        text = io.TextIOWrapper(content, "utf-16" if wide else "latin-1")
        while block := text.read(_BLOCK_CHARACTERS):
            parts, room = [block, text.readline(_LONGEST_LINE)], _LONGEST_LINE
            quotes = sum(part.count('"') for part in parts)
            while quotes % 2 and room > 0 and (line := text.readline(_LONGEST_LINE)):
                parts.append(line)
                quotes, room = quotes + line.count('"'), room - len(line)
            if len(parts[-1]) == _LONGEST_LINE:
                raise InvalidInputError(f"{file} has a line of over {_LONGEST_LINE:,} characters")
            block = "".join(parts).removesuffix("\n") + "\n"
            yield decode(block.encode("utf-8" if wide else "latin-1"), file)


def _json(file: Path, blocks: Iterable[str], wanted: Wanted) -> Iterator[Batch]:
    first, keys = 1, pl.Schema()
    for block in blocks:
        rows = json_rows(file, block, first, wanted.columns.bid)
        # A key that this block happens to lack is an empty column, not a missing one.
        keys.update(rows.schema)
        yield _by_place(file, rows.lazy().match_to_schema(keys, missing_columns="insert"), wanted)
        first += rows[NUMBER].n_unique()


def _delimited(file: Path, first: str, blocks: Iterator[str], wanted: Wanted) -> Iterator[Batch]:
    table = Table(file, first, wanted.understand, wanted.columns.by_position)
    *above, body = first.split("\n", table.header_line)
    line = table.header_line + 1
    for block, following in pairwise(chain(filter(None, chain([body], blocks)), [""])):
        repeats_header = above and above[-1] in block
        regular = None if repeats_header else _regular_rows(table, block, line)
        rows = _irregular_rows(table, block, line) if regular is None else regular
        if not following and rows.height:
            last_line, *cells = rows.row(-1)
            Row(table, last_line, cells).refuse_totals()
        yield Batch(str(file), table.columns, rows.lazy(), table.separator, title=table.title)
        line += block.count("\n")


def _schema(table: Table[BidColumns]) -> dict[str, type[pl.String]]:
    return {str(place): pl.String for place in range(len(table.header))}


def _regular_rows(table: Table[BidColumns], block: str, line: int) -> pl.DataFrame | None:
    """The block's rows if each line is one full row. Polars would pad a short one unnoticed."""
    gap = table.separator
    if f'{gap} "' in block:
        return None
    try:
        rows = pl.read_csv(block.encode(), has_header=False, separator=gap, schema=_schema(table))
    except pl.exceptions.PolarsError:
        return None
    gaps = rows.height * (rows.width - 1)
    if '"' in block:
        gaps += sum(rows.select(pl.all().str.count_matches(gap, literal=True).sum()).row(0))
    regular = (rows.height, gaps) == (block.count("\n"), block.count(gap))
    return rows.with_row_index("line", line) if regular else None


def _irregular_rows(table: Table[BidColumns], block: str, line: int) -> pl.DataFrame:
    """By the reader of bid files, which takes what people type and names the line of a fault."""
    rows = table.rows_in(io.StringIO(block), line, table.columns.used & {*range(len(table.header))})
    schema: dict[str, type[pl.DataType]] = {"line": pl.UInt32, **_schema(table)}
    parts = [pl.DataFrame(schema=schema)]
    while some := [(row.line, *row.cells) for row in islice(rows, 20_000)]:
        parts.append(pl.DataFrame(some, schema=schema, orient="row"))
    return pl.concat(parts)

"""JSON lines as a table of text. As text, a long id keeps every digit."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from pn_common.errors import InvalidInputError
from pn_common.text import json_records

NUMBER = "\0"
"""The column that numbers the records, under a name that no text has."""
_MAX_KEYS = 1000


def holds_bids(name: str, bid: object) -> bool:
    """Whether a list such as `bids` has the bid column, `bids.cpm`. Each item is then a row."""
    return f"{bid}.".casefold().startswith(f"{name}.".casefold())


def json_rows(file: Path, block: str, first: int, bid: object) -> pl.DataFrame:
    """A nested key is a column named like `imp.bidfloor`."""
    with suppress(pl.exceptions.PolarsError):
        keys = pl.scan_ndjson(content := block.encode(), infer_schema_length=None).collect_schema()
        if len(keys) <= _MAX_KEYS and not any(kind.is_nested() for kind in keys.dtypes()):
            rows = pl.read_ndjson(content, schema=dict.fromkeys(keys, pl.String))
            return rows.with_row_index(NUMBER, first)
    # Polars refuses NaN and keys whose type varies, and does not say on which line it failed.
    try:
        records = enumerate(json_records(block, parse_int=str, parse_float=str), first)
        found = [row | {NUMBER: at} for at, record in records for row in _rows(record, "", bid)]
    except json.JSONDecodeError as error:
        line = first + error.lineno - 1
        raise InvalidInputError(f"{file}, line {line}: it is not valid JSON: {error.msg}") from None
    names = dict.fromkeys((name for row in found for name in row), pl.String())
    if not 1 < len(names) <= _MAX_KEYS:
        raise InvalidInputError(f"{file} must have from 1 to {_MAX_KEYS:,} different keys")
    return pl.from_dicts(found, schema=names | {NUMBER: pl.UInt32()})


def _rows(value: Any, name: str, bid: object) -> list[dict[str, Any]]:
    """Where the items of any other list differ, a cell has all their values, and is no number."""
    match value:
        case dict():
            rows: list[dict[str, Any]] = [{}]
            for key, each in value.items():
                inner = _rows(each, f"{name}.{key}" if name else key, bid)
                rows = [row | more for row in rows for more in inner]
            return rows
        case [dict(), *_] if holds_bids(name, bid):
            return [row for each in value for row in _rows(each, name, bid)]
        case list():
            cells: dict[str, dict[str, None]] = {}
            for key, cell in (pair for each in value for pair in _rows(each, name, 0)[0].items()):
                cells.setdefault(key, {})[cell] = None
            return [{key: " | ".join(distinct) for key, distinct in cells.items()}]
    return [{} if value is None else {name: value if isinstance(value, str) else json.dumps(value)}]

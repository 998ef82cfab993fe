"""JSON lines as a table of text. As text, a long id keeps every digit."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from pn_common.errors import InvalidInputError
from pn_common.text import json_records

_MAX_KEYS = 1000


def json_rows(file: Path, block: str, first_line: int) -> pl.DataFrame:
    """A nested key is a column named like `imp.bidfloor`."""
    with suppress(pl.exceptions.PolarsError):
        keys = pl.scan_ndjson(content := block.encode(), infer_schema_length=None).collect_schema()
        if len(keys) <= _MAX_KEYS and not any(kind.is_nested() for kind in keys.dtypes()):
            return pl.read_ndjson(content, schema=dict.fromkeys(keys, pl.String))
    # Polars refuses NaN and keys whose type varies, and does not say on which line it failed.
    try:
        rows = [dict(_cells(row)) for row in json_records(block, parse_int=str, parse_float=str)]
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InvalidInputError(f"{file}, line {line}: it is not valid JSON: {error.msg}") from None
    names = dict.fromkeys((name for row in rows for name in row), pl.String)
    if not 0 < len(names) <= _MAX_KEYS:
        raise InvalidInputError(f"{file} must have from 1 to {_MAX_KEYS:,} different keys")
    return pl.from_dicts(rows, schema=names)


def _cells(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """A list of one, such as OpenRTB's `imp`, counts as its item."""
    match value:
        case dict():
            for key, each in value.items():
                yield from _cells(each, f"{name}.{key}" if name else key)
        case [only]:
            yield from _cells(only, name)
        case str():
            yield name, value
        case _ if value is not None:
            yield name, json.dumps(value)

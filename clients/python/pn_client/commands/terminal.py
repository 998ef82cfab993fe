"""Text for a terminal. Names and ids are shown as text, never as markup or control codes."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import click
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from rich.cells import cell_len

from pn_common.money import MICROS_PER_UNIT


def printable(text: str) -> str:
    """Text with its control characters spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def styled(text: str, colour: str | None = None, *, bold: bool | None = None) -> str:
    return click.style(printable(text), colour, bold=bold)


def money(micros: float) -> str:
    """Exact to the micro, with at least two decimals."""
    units, fraction = divmod(abs(whole := round(micros)), MICROS_PER_UNIT)
    return f"{'-' * (whole < 0)}{units}.{f'{fraction:06}'.rstrip('0'):0<2}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@cache
def enum_words(enum: Any, value: int) -> str:
    """A protobuf enum's value in words, such as "under floor". A newer server may add values."""
    if value not in enum.values():
        return f"code {value}"
    prefix = enum.Name(0).removesuffix("UNSPECIFIED")
    return str(enum.Name(value)).removeprefix(prefix).lower().replace("_", " ")


def table(*rows: Sequence[str], words: int) -> list[str]:
    """A header and rows. The first `words` columns are set left, and the numbers after them right.

    Rich takes a millisecond for each table, and a file can hold many thousands of auctions.
    """
    columns = [
        _aligned(column, str.ljust if index < words else str.rjust)
        for index, column in enumerate(zip(*rows, strict=True))
    ]
    header, *lines = map("   ".join, zip(*columns, strict=True))
    return [click.style(header, bold=True), "-" * cell_len(header), *map(str.rstrip, lines), ""]


def _aligned(cells: Sequence[str], align: Callable[[str, int], str]) -> list[str]:
    if (text := "".join(cells)).isascii() and text.isprintable():  # Each character is one wide.
        width = max(map(len, cells))
        return [align(cell, width) for cell in cells]
    cells = [*map(printable, cells)]
    widths = [*map(cell_len, cells)]
    width = max(widths)
    return [align(cell, width + len(cell) - own) for cell, own in zip(cells, widths, strict=True)]


def echo(lines: Iterable[str]) -> None:
    click.echo("\n".join(lines), sys.stdout)


def print_json(message: Message, indent: int | None) -> None:
    fields = MessageToDict(
        message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
    )
    click.echo(json.dumps(fields, indent=indent, sort_keys=True))

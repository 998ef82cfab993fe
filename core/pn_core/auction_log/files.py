"""The auction log's format, and reading it.

A log is a folder of files of JSON Lines, one auction a line. Format 1 files are plain text. A
format 2 file is a series of Zstandard frames, each of whole lines, so `zstdcat` reads it.
"""

import io
from array import array
from collections.abc import Iterator, Sequence
from compression import zstd
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

import msgspec

from pn_common.errors import InvalidInputError, NotFoundError
from pn_common.text import ZSTANDARD
from pn_core.records import Request, Result

FORMAT_VERSION = 2
FILE_NAMES = "auctions-*.jsonl.zst"
_FIRST_FORMAT_NAMES = "auctions-*.jsonl"
_FIRST_KEY = b'{"auction_log"'
_LONGEST_LINE = 2**28
"""More than any auction takes. It keeps a damaged file from filling the memory."""


class Entry(msgspec.Struct, gc=False):
    auction_log: int
    """The format's version."""
    time: datetime
    request: Request
    """As it was run: with its seed, and with the delivery goals' adjustments."""
    result: Result


class _Header(msgspec.Struct):
    auction_log: int


class Packer:
    """Turns entries into frames. Each thread needs its own."""

    def __init__(self) -> None:
        self._encode = msgspec.json.Encoder(enc_hook=array.tolist).encode_lines
        parameter = zstd.CompressionParameter
        self._compress = zstd.ZstdCompressor(
            options={parameter.compression_level: 1, parameter.checksum_flag: 1}
        ).compress

    def pack(self, entries: Sequence[Entry]) -> bytes:
        return self._compress(self._encode(entries), zstd.ZstdCompressor.FLUSH_FRAME)


def log_files(folder: Path) -> list[Path]:
    """A folder's files of either format, in the order that they were started."""
    return sorted([*folder.glob(FILE_NAMES), *folder.glob(_FIRST_FORMAT_NAMES)])


def is_auction_log(path: Path) -> bool:
    """Whether this is a file of an auction log, or a folder that holds some."""
    if path.is_dir():
        return bool(log_files(path))
    if not path.is_file():
        return False
    with suppress(zstd.ZstdError, EOFError), path.open("rb") as file:
        return _unpacked(file).read(len(_FIRST_KEY)) == _FIRST_KEY
    return False


def read_entries(path: Path) -> Iterator[Entry]:
    """Every entry of one file, or of a folder's files in the order that they were started."""
    if not path.exists() or (path.is_dir() and not is_auction_log(path)):
        raise NotFoundError(f"no auction log at {path}; pn-server --auction-log DIR writes one")
    for file_path in log_files(path) if path.is_dir() else [path]:
        # A running server may delete an old file between the listing and the reading.
        with suppress(FileNotFoundError), file_path.open("rb") as file:
            yield from _entries(_unpacked(file), file_path)


def _unpacked(file: io.BufferedReader) -> io.BufferedIOBase:
    return zstd.ZstdFile(file) if file.peek(4).startswith(ZSTANDARD) else file


def _entries(file: io.BufferedIOBase, path: Path) -> Iterator[Entry]:
    number = 0
    try:
        for number, line in enumerate(iter(partial(file.readline, _LONGEST_LINE), b""), start=1):
            try:
                if line.strip():
                    yield _decode(line)
            except (ValueError, RecursionError) as error:
                # A last line without its end is still being written, or was cut by a kill.
                # Its auction was not answered.
                if line.endswith(b"\n") or len(line) == _LONGEST_LINE:
                    raise InvalidInputError(f"{path}, line {number}: {error}") from None
    except EOFError:
        return  # The same holds for a last frame without its end.
    except zstd.ZstdError as error:
        raise InvalidInputError(f"{path} is damaged after line {number}: {error}") from None


def _decode(line: bytes) -> Entry:
    try:
        found = msgspec.json.decode(line, type=_Header).auction_log
        if found <= FORMAT_VERSION:
            return msgspec.json.decode(line, type=Entry)
    except msgspec.DecodeError as error:
        raise ValueError(f"not an auction log's entry: {error}") from None
    raise ValueError(
        f"it has format {found}, and this release reads up to {FORMAT_VERSION}; "
        "upgrade PreferenceNet"
    )

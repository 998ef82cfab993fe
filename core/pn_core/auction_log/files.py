"""The auction log: JSON Lines, one auction a line, in a folder of files within a size cap."""

import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from pn_common.errors import InvalidInputError, NotFoundError
from pn_core.records import Prices, Request, Result

FORMAT_VERSION = 1
_FILES = "auctions-*.jsonl"
_FIRST_KEY = b'{"auction_log"'
_FILES_IN_CAP = 16


class Entry(msgspec.Struct, gc=False):
    auction_log: int
    """The format's version."""
    time: datetime
    request: Request
    result: Result


class _Header(msgspec.Struct):
    auction_log: int


class LogFolder:
    """Appends to a file of its own, so that workers and replicas can share a folder."""

    def __init__(self, folder: Path, cap_bytes: int) -> None:
        self._folder = folder
        self._cap_bytes = cap_bytes
        self._encoder = msgspec.json.Encoder()
        self._start_file()

    def append(self, entries: Sequence[Entry]) -> None:
        """Write all of the entries or, raising OSError, none."""
        lines = self._encoder.encode_lines(entries)
        if len(lines) > self._cap_bytes:
            raise OSError("the entries are larger than the log's size cap")
        if self._written_bytes >= self._cap_bytes / _FILES_IN_CAP:
            self._start_file()
        self._folder.mkdir(parents=True, exist_ok=True)
        self._make_room(len(lines))
        # Opened each time, because another writer may have rotated this file away.
        self._path.touch(mode=0o640)
        size = self._path.stat().st_size
        try:
            with self._path.open("ab") as file:
                file.write(lines)
        except OSError:
            os.truncate(self._path, size)
            raise
        self._written_bytes += len(lines)

    def _start_file(self) -> None:
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}-{secrets.token_hex(4)}"
        self._path = self._folder / _FILES.replace("*", name)
        self._written_bytes = 0

    def _make_room(self, needed_bytes: int) -> None:
        files = []
        for path in self._folder.glob(_FILES):
            with suppress(FileNotFoundError):
                status = path.stat()
                files.append((status.st_mtime_ns, path, status.st_size))
        for _, path, size in sorted(files, reverse=True):
            needed_bytes += size
            if needed_bytes > self._cap_bytes:
                path.unlink(missing_ok=True)


def is_auction_log(path: Path) -> bool:
    """Whether this is a file of an auction log, or a folder that holds some."""
    if path.is_dir():
        return any(path.glob(_FILES))
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_FIRST_KEY)) == _FIRST_KEY


def read_entries(path: Path) -> Iterator[Entry]:
    """Every entry of one file, or of a folder's files in the order that they were started."""
    if not path.exists() or (path.is_dir() and not is_auction_log(path)):
        raise NotFoundError(f"no auction log at {path}; pn-server --auction-log DIR writes one")
    for file_path in sorted(path.glob(_FILES)) if path.is_dir() else [path]:
        # A running server may rotate a file away between the listing and the reading.
        with suppress(FileNotFoundError), file_path.open("rb") as file:
            for number, line in enumerate(file, start=1):
                try:
                    if line.strip():
                        yield _decode(line)
                except (ValueError, RecursionError) as error:
                    # A last line without its end is still being written, or was cut by a kill.
                    if line.endswith(b"\n"):
                        raise InvalidInputError(f"{file_path}, line {number}: {error}") from None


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


def read_bids(path: Path, mechanism: str) -> Iterator[tuple[dict[str, Prices], Prices]]:
    """The prices by bidder, and the floors, of each logged auction of a mechanism.

    Bids that lost for want of a seat or to a floor are values like any other, so they are kept.
    """
    for entry in read_entries(path):
        if entry.request.mechanism == mechanism:
            bids = {
                bid.bidder_id: {
                    slot: price for slot, price in bid.price_micros.items() if price >= 0
                }
                for bid in entry.request.bids
            }
            yield bids, entry.request.floor_micros

"""Appending to the auction log. Each writer has a file of its own, so many can share a folder."""

import errno
import fcntl
import os
import secrets
import shutil
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic

from pn_core.auction_log.files import FILE_NAMES

FILE_BYTES = 64 * 2**20
_FILE_S = 3600
"""A file is closed at this age, so that it can be archived or deleted."""
_FREE_SHARE = 0.05
_FREE_BYTES = 2**30
"""The log leaves that share of its disk free, or this much if it is less."""
_UNCHECKED_BYTES = 2**20
"""How much is written between two looks at the free space."""


class LogWriter:
    """Holds a lock on its open file, which tells retention to leave that file alone."""

    def __init__(self, folder: Path, file_bytes: int = FILE_BYTES) -> None:
        self._folder, self._file_bytes = folder, file_bytes
        self._descriptor: int | None = None
        self._opened_s = 0.0
        self._allowed_bytes = 0

    def append(self, frames: Sequence[bytes]) -> None:
        """Hand all of the frames to the kernel, so that they outlive this process.

        Raises OSError if it cannot, and then none of them is in the log.
        """
        content = memoryview(b"".join(frames))
        self._require_room(len(content))
        descriptor, size = self._open_file()
        try:
            while content:
                content = content[os.write(descriptor, content) :]
        except OSError:
            try:
                os.ftruncate(descriptor, size)
            except OSError:
                self.close()  # Half a frame is harmless at the end of a file, and only there.
            raise

    def close_if_old(self) -> None:
        if monotonic() > self._opened_s + _FILE_S:
            self.close()

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):
                os.close(descriptor)

    def _require_room(self, size: int) -> None:
        if size > self._allowed_bytes:
            self._folder.mkdir(parents=True, exist_ok=True)
            disk = shutil.disk_usage(self._folder)
            kept = min(int(disk.total * _FREE_SHARE), _FREE_BYTES)
            if size > disk.free - kept:
                raise OSError(
                    errno.ENOSPC,
                    f"the log leaves the disk's last {kept / 2**20:,.1f} MiB free; make room, or "
                    "set --auction-log-days or --auction-log-mb",
                )
            self._allowed_bytes = min(disk.free - kept, size + _UNCHECKED_BYTES)
        self._allowed_bytes -= size

    def _open_file(self) -> tuple[int, int]:
        """The descriptor to append to, and its file's size."""
        if self._descriptor is not None:
            with suppress(OSError):
                status = os.fstat(self._descriptor)
                # A file without links has been deleted, and nobody could read what it got.
                if status.st_nlink and status.st_size < self._file_bytes:
                    return self._descriptor, status.st_size
            self.close()
        self._folder.mkdir(parents=True, exist_ok=True)
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}-{secrets.token_hex(4)}"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND
        self._descriptor = os.open(self._folder / FILE_NAMES.replace("*", name), flags, 0o640)
        self._opened_s = monotonic()
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        return self._descriptor, 0

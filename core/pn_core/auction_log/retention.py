"""Deleting the auction log's oldest files. Nothing is deleted unless the operator asks."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pn_core.auction_log.files import log_files
from pn_core.auction_log.writing import FILE_BYTES

_FILES_IN_CAP = 16
_DAY_S = 86_400


class Deletion(NamedTuple):
    path: Path
    size_bytes: int
    cause: str


class Retention(NamedTuple):
    days: float | None = None
    mb: float | None = None

    @property
    def file_bytes(self) -> int:
        """Under a small cap files are small too, so that a deletion takes little of the log."""
        return min(FILE_BYTES, int(self.mb * 2**20) // _FILES_IN_CAP) if self.mb else FILE_BYTES

    def enforce(self, folder: Path) -> Iterator[Deletion]:
        """Delete, oldest first, the files that are past the retention and not being written."""
        files = []
        for path in log_files(folder) if self.days or self.mb else []:
            with suppress(FileNotFoundError):  # Another worker has deleted it.
                status = path.stat()
                files.append((status.st_mtime, path, status.st_size))
        total_bytes = sum(size for *_, size in files)
        for written_s, path, size in sorted(files):
            if self.days and written_s < time.time() - self.days * _DAY_S:
                cause = f"older than --auction-log-days {self.days:g}"
            elif self.mb and total_bytes > self.mb * 2**20:
                cause = f"the log is over --auction-log-mb {self.mb:g}"
            else:
                return
            # A file that is in use counts as gone, or newer files would be deleted in its place.
            total_bytes -= size
            with suppress(FileNotFoundError):
                if not _is_being_written(path):
                    path.unlink()
                    yield Deletion(path, size, cause)


def _is_being_written(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return False

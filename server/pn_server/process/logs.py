"""Structured logs: one JSON object a line on standard error. Bids are never logged."""

import json
import logging
import os
import sys
import threading
import time
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from queue import Full, Queue

_WAITING_LINES = 10_000
_FLUSH_S = 1.0
_BUILT_IN = {*vars(logging.makeLogRecord({})), "message"}


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **{key: value for key, value in vars(record).items() if key not in _BUILT_IN},
            "pid": record.process,
        }
        if record.exc_info and (error := record.exc_info[1]):
            # Not its message, which could quote a bid or a label.
            line["error"] = type(error).__qualname__
            line["stack"] = [
                f"{frame.filename}:{frame.lineno} {frame.name}"
                for frame in traceback.extract_tb(error.__traceback__)
            ]
        return json.dumps(line, default=str)


class _Handler(logging.Handler):
    """Writes on a thread, so that a stalled disk or a full pipe costs lines and not auctions.

    The standard QueueListener would wait for such a disk for good when the process exits.
    """

    def __init__(self) -> None:
        super().__init__()
        self._lines: Queue[str] = Queue(_WAITING_LINES)
        threading.Thread(target=self._write, name="logs", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(Full):
            self._lines.put_nowait(self.format(record) + "\n")

    def flush(self) -> None:
        give_up_s = time.monotonic() + _FLUSH_S
        while self._lines.unfinished_tasks and time.monotonic() < give_up_s:
            time.sleep(0.001)

    def _write(self) -> None:
        while True:
            line = self._lines.get()
            with suppress(OSError):  # Not through sys.stderr, whose lock the exit would need.
                os.write(sys.stderr.fileno(), line.encode())
            self._lines.task_done()


def configure_logs() -> None:
    """Fields passed to a logger as `extra` become keys of the line."""
    handler = _Handler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    for package in "pn_server", "pn_core":
        logging.getLogger(package).setLevel(logging.INFO)

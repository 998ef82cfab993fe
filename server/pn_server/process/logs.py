"""Structured logs: one JSON object a line on standard error. Bids are never logged."""

import json
import logging
import traceback
from datetime import UTC, datetime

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


def configure_logs() -> None:
    """Fields passed to a logger as `extra` become keys of the line."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    for package in "pn_server", "pn_core":
        logging.getLogger(package).setLevel(logging.INFO)
    logging.raiseExceptions = False  # A full disk must not stop an auction.

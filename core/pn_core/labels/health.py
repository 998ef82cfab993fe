"""Whether the label store can be used. A store that can be read may still refuse writes."""

import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import sqlalchemy as sa

from pn_common.errors import PreferenceNetError
from pn_common.labels import MAX_FREE_TEXT_LENGTH
from pn_core.database import Database, StoreBusyError, StoreUnavailableError
from pn_core.labels.records import Label
from pn_core.labels.schema import labels

_PROBE_EVERY_S = 5
"""Only one worker sees a caller's write fail, so each also tries a write of its own."""
_log = logging.getLogger(__name__)


class StoreHealth:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._write_failure = ""
        self._logged = ""
        self._next_probe_s = 0.0

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Around a write. If it fails, the store is unhealthy until a probe succeeds."""
        try:
            yield
        except StoreUnavailableError as error:
            self._write_failure = str(error)
            raise

    def check(self) -> bool:
        try:
            with self._database.transaction() as connection:
                connection.execute(sa.select(labels.c.position).limit(1))
            if self._write_failure or time.monotonic() >= self._next_probe_s:
                # A long import holds the lock, and is no sign of trouble or of recovery.
                with self.writing(), suppress(StoreBusyError):
                    self._probe()
            trouble = self._write_failure
        except PreferenceNetError as error:
            trouble = str(error)
        if trouble and trouble != self._logged:
            _log.warning("label store unavailable", extra={"cause": trouble})
        self._logged = trouble
        return not trouble

    def _probe(self) -> None:
        """Store a label and erase it in one transaction, so that no reader ever sees it."""
        # After a failure it is a large one, because a full disk may have room for a small one.
        text = "." * (MAX_FREE_TEXT_LENGTH if self._write_failure else 0)
        label = Label(str(uuid.uuid4()), "", "", 0, "", False, b"", b"", 0, 0, 0, 0, text)
        with self._database.transaction(lock="health", wait=False) as connection:
            connection.execute(labels.insert(), {"mechanism": "", **label._asdict()})
            connection.execute(labels.delete().filter_by(mechanism="", id=label.id))
        self._write_failure, self._next_probe_s = "", time.monotonic() + _PROBE_EVERY_S

"""What happens to a result besides being sent: it gets its id, is counted, and is logged."""

import asyncio
import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from time import monotonic

from pn_common.errors import PreferenceNetError
from pn_core.auction_log.files import FORMAT_VERSION, Entry, LogFolder
from pn_core.bundles.bundle import Bundle
from pn_core.records import Request, Result
from pn_server.engine.tally import Tally

_log = logging.getLogger(__name__)
_LOG_BACKLOG_BIDS = 100_000
"""Auctions and their bids that may wait for the disk. Past it, entries are dropped and counted."""
_ENTRIES_A_WRITE = 128
"""Encoding holds the GIL, so it is done a little at a time."""


class Recorder:
    def __init__(self, tally: Tally, log: LogFolder | None) -> None:
        self.tally = tally
        self._log = log
        self._backlog: list[Entry] = []
        self._backlog_bids = 0
        self._writer = ThreadPoolExecutor(1, "auction-log")
        self._failing = False

    def record(
        self,
        bundle: Bundle,
        requests: Sequence[Request],
        answers: Sequence[Result | PreferenceNetError],
        arrivals_s: Sequence[float],
        *,
        shadow: bool = False,
    ) -> None:
        now_s = monotonic()
        waits_s = [now_s - arrived_s for arrived_s in arrivals_s]
        self.tally.count_auctions(bundle, "shadow" if shadow else "served", answers, waits_s)
        if shadow:
            return
        auction_ids = os.urandom(16 * len(answers)).hex(" ", 16).split()
        for answer, auction_id in zip(answers, auction_ids, strict=True):
            if isinstance(answer, Result):
                answer.auction_id = auction_id
        if self._log:
            now = datetime.now(UTC)
            entries = [
                Entry(FORMAT_VERSION, now, request, answer)
                for request, answer in zip(requests, answers, strict=True)
                if isinstance(answer, Result)
            ]
            if self._backlog_bids < _LOG_BACKLOG_BIDS:
                self._backlog += entries
                self._backlog_bids += sum([1 + len(request.bids) for request in requests])
            else:
                self.tally.add("pn_auction_log_dropped", (), len(entries))

    async def flush(self) -> None:
        """Write the backlog on a thread. A slow or full disk costs entries, never a call."""
        if self._log is None or not self._backlog:
            return
        entries, self._backlog, self._backlog_bids = self._backlog, [], 0
        loop = asyncio.get_running_loop()
        writing = loop.run_in_executor(self._writer, self._write, self._log, entries)
        written = await asyncio.shield(writing)  # A stopping worker still writes them.
        self.tally.add("pn_auction_log_written", (), written)
        self.tally.add("pn_auction_log_dropped", (), len(entries) - written)

    def _write(self, log: LogFolder, entries: list[Entry]) -> int:
        for start in range(0, len(entries), _ENTRIES_A_WRITE):
            try:
                log.append(entries[start : start + _ENTRIES_A_WRITE])
            except OSError as error:
                if not self._failing:
                    _log.error("the auction log is dropping entries", extra={"cause": str(error)})
                self._failing = True
                return start
        self._failing = False
        return len(entries)

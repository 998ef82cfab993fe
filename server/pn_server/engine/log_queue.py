"""Holding each answer back until its auction is in the log, unless the disk stalls."""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from time import monotonic

from pn_core.auction_log.writing import LogWriter
from pn_server.engine.meter import Meter

_log = logging.getLogger(__name__)
STALL_S = 0.25
"""A disk that takes longer than this has stalled, and answers stop waiting for it."""
_BLOCK_S = 0.002
"""A write takes some microseconds. Waiting for it on the spot costs less than a second turn of the
event loop, where the answer would also queue behind other work."""
_BACKLOG_BYTES = 64 * 2**20
"""What may wait in memory for a stalled disk. Past it, entries are dropped and counted."""
_IDLE_S = 60
_COMPLAINT_EVERY_S = 10


@dataclass(slots=True)
class _Write:
    frames: list[bytes]
    entries: int
    answer: Callable[[], None] | None
    timer: asyncio.TimerHandle | None = None
    is_slow: bool = False
    """Whether the event loop has stopped waiting on the spot, and must be told of the end."""


class LogQueue:
    """Writes on a thread, because nothing can interrupt a write to a stalled disk."""

    def __init__(self, writer: LogWriter, meter: Meter) -> None:
        self._writer, self._meter = writer, meter
        self._loop = asyncio.get_running_loop()
        self._writes: deque[_Write] = deque()
        """Those not known to have ended, oldest first."""
        self._backlog_bytes = 0
        self._todo: SimpleQueue[_Write] = SimpleQueue()
        self._outcomes: SimpleQueue[str | None] = SimpleQueue()
        """For each write, in order: None, or why it failed."""
        self._is_stalled = False
        self._dropped = 0
        """Since the last write that succeeded."""
        self._quiet_until_s: dict[str, float] = {}
        threading.Thread(target=self._work, name="auction-log", daemon=True).start()

    def write(
        self, frames: list[bytes], entries: int, deadline_s: float, answer: Callable[[], None]
    ) -> None:
        """Call `answer` when the frames are written or lost, or when it cannot wait any longer."""
        if self._is_stalled and self._backlog_bytes > _BACKLOG_BYTES:
            self._drop(entries, "the disk has stalled, and the backlog is full")
            answer()
            return
        write = _Write(frames, entries, answer, is_slow=bool(self._writes))
        self._writes.append(write)
        self._backlog_bytes += sum(map(len, frames))
        self._todo.put(write)
        if not write.is_slow:
            try:
                outcome = self._outcomes.get(timeout=_BLOCK_S)
            except Empty:
                write.is_slow = True
                self._loop.call_soon(self._collect)  # It may have ended just before that.
            else:
                self._end(outcome)
                return
        wait_s = 0 if self._is_stalled else min(STALL_S, (deadline_s - monotonic()) / 2)
        write.timer = self._loop.call_later(wait_s, self._stop_waiting, write, wait_s)

    async def close(self, grace_s: float) -> None:
        give_up_s = monotonic() + grace_s
        while self._writes and monotonic() < give_up_s:
            await asyncio.sleep(_BLOCK_S)
        if self._writes:
            self._quiet_until_s.clear()
            unwritten = sum(write.entries for write in self._writes)
            self._drop(unwritten, "the disk has stalled, and the server is stopping")

    def _work(self) -> None:
        while True:
            try:
                write = self._todo.get(timeout=_IDLE_S)
            except Empty:
                self._writer.close_if_old()
                continue
            try:
                self._writer.append(write.frames)
            except (OSError, MemoryError) as error:
                self._outcomes.put(str(error) or repr(error))
            else:
                self._outcomes.put(None)
            if write.is_slow:
                with suppress(RuntimeError):  # The worker has stopped.
                    self._loop.call_soon_threadsafe(self._collect)
            self._writer.close_if_old()

    def _collect(self) -> None:
        while not self._outcomes.empty():
            self._end(self._outcomes.get())

    def _end(self, failure: str | None) -> None:
        write = self._writes.popleft()
        self._backlog_bytes -= sum(map(len, write.frames))
        if failure:
            self._drop(write.entries, failure)
        else:
            self._meter.add("pn_auction_log_written", (), write.entries)
        if not self._writes:
            self._is_stalled = False
            if self._dropped and not failure:
                _log.warning("the auction log has recovered", extra={"dropped": self._dropped})
                self._dropped = 0
        if write.timer:
            write.timer.cancel()
        if write.answer:
            write.answer()

    def _stop_waiting(self, write: _Write, waited_s: float) -> None:
        self._collect()  # It may be the event loop that was held up, and not the disk.
        if not any(each is write for each in reversed(self._writes)):
            return
        self._is_stalled |= waited_s >= STALL_S
        self._meter.add("pn_auction_log_late", (), write.entries)
        self._complain("the disk is slow, so auctions are answered before they are logged")
        answer, write.answer = write.answer, None
        assert answer is not None
        answer()

    def _drop(self, entries: int, cause: str) -> None:
        self._dropped += entries
        self._meter.add("pn_auction_log_dropped", (), entries)
        self._complain("the auction log is dropping entries", cause=cause, dropped=self._dropped)

    def _complain(self, event: str, **fields: object) -> None:
        if monotonic() >= self._quiet_until_s.get(event, 0):
            self._quiet_until_s[event] = monotonic() + _COMPLAINT_EVERY_S
            _log.error(event, extra=fields)

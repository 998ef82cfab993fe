"""Keeping a flood of large messages from filling a worker's memory."""

import asyncio
import logging
from collections.abc import Callable

import psutil
from grpc import StatusCode

from pn_server.api.transport import Transport
from pn_server.engine import heap
from pn_server.errors import OverloadedError

_log = logging.getLogger(__name__)
SMALL_BYTES = 16 * 2**10
"""A message up to this size is not counted. The limits on the number of calls bound those."""
_ADMITTED_BYTES = 48 * 2**20
"""Past this, new large requests are refused."""
_HELD_BYTES = 80 * 2**20
"""Past this, so is a call whose answer is still growing."""
_GROWTH_BYTES = 160 * 2**20
_STREAM_GROWTH_BYTES = 100 * 2**20
_STEP_BYTES = 2**20
_KEPT_READS = 2
WATCH_EVERY_S = 0.02


class Memory:
    """Counts the bytes of large requests and answers, from their arrival until they are sent."""

    def __init__(self) -> None:
        self.held_bytes = 0

    @property
    def is_full(self) -> bool:
        return self.held_bytes > _ADMITTED_BYTES

    @property
    def is_overfull(self) -> bool:
        return self.held_bytes > _HELD_BYTES

    def require_room(self) -> None:
        if self.is_full:
            raise self.refusal()

    def refusal(self) -> OverloadedError:
        return OverloadedError(
            f"this worker already holds {self.held_bytes / 2**20:.0f} MiB of large requests and "
            "answers; retry later or elsewhere"
        )


class ArrivalGuard:
    """Refuses the messages that are still arriving when the process grows too large.

    gRPC gathers a message in memory of its own, says nothing of its size until it is whole, and
    offers Python no quota. The only sign of many large ones on their way is the process's size.
    """

    def __init__(self, transport: Transport, ledger_bytes: Callable[[], int]) -> None:
        self._transport, self._ledger_bytes = transport, ledger_bytes
        self._process = psutil.Process()
        self._last_bytes = self._size_bytes()
        self._mark_bytes = self._last_bytes + _GROWTH_BYTES
        self._trimming: asyncio.Future[None] | None = None

    def _size_bytes(self) -> int:
        """A ledger of many bidders grows by hundreds of megabytes, and is no sign of a flood."""
        return int(self._process.memory_info().rss) - self._ledger_bytes()

    async def watch(self) -> None:
        if len(self._transport.reading) <= _KEPT_READS:
            return
        size_bytes = self._size_bytes()
        # A process that is large and steady, as with many bundles loaded, is left alone.
        growing = size_bytes > max(self._mark_bytes, self._last_bytes + _STEP_BYTES)
        if growing or size_bytes < self._last_bytes:
            self._last_bytes = size_bytes
        if not growing:
            return
        # A stream that has had answers is most likely just quiet, so it is spared for longer.
        spare_streams = size_bytes < self._mark_bytes + _STREAM_GROWTH_BYTES
        calls = [
            each for each in self._transport.reading if not (spare_streams and each.has_written)
        ]
        for call in calls[_KEPT_READS:]:
            call.refuse(
                StatusCode.RESOURCE_EXHAUSTED,
                "too many large messages are arriving at once; retry later or elsewhere",
            )
        if calls[_KEPT_READS:] and (self._trimming is None or self._trimming.done()):
            _log.warning("refused messages for want of memory", extra={"mb": size_bytes >> 20})
            # Otherwise the process's size would hide the next flood.
            self._trimming = asyncio.get_running_loop().run_in_executor(None, heap.trim)

"""The auctions of one call, from its unread messages to their answers."""

from abc import ABC, abstractmethod
from asyncio import Task
from collections.abc import Mapping
from time import monotonic

from msgspec import Struct

from pn_common.errors import PreferenceNetError
from pn_core.bundles.bundle import Bundle
from pn_core.records import Request
from pn_server.engine.record import PendingRecord
from pn_server.engine.registry import Route

MESSAGE_US = 20.0
BYTE_US = 0.025
"""What a message is expected to cost before it is read: this much, and this much for each byte."""
_CALL_US = 30.0
"""Receiving a call and sending its answer."""
_SENDING_BYTES_A_SECOND = 100e6


class Job(ABC):
    """Messages are read only when their turn comes, so a waiting job holds nothing but bytes."""

    is_patient = False
    """Whether it waits rather than be refused, and may be answered a part at a time."""
    peer = ""
    """The connection that it came on."""
    position = 0
    """The first message that is still to run."""
    scale = 1.0
    """How many times more its auctions have cost than their size suggested."""
    queued_us = 0.0
    """What it counts for in its queue."""
    queued_cpu_s = 0.0
    """The worker's CPU time when it was queued, if that queue limits its wait."""
    is_admitted = False
    """Whether it has passed admission at its real cost, and not only by its size."""
    answer_bytes = 0
    held_bytes = 0
    """What it counts for in the worker's memory."""
    counted_bytes = 0
    """The part of that which is answers and log entries."""
    is_over = False
    """Whether it has been refused or cancelled, or its answer is on its way."""
    next_auction: Auction | None = None
    """The message at `position`, if it has been read."""
    pinned: tuple[tuple[str, str], Bundle | PreferenceNetError] | None = None
    """The last version that had to be looked up for it, by mechanism and version."""
    record: PendingRecord | None = None
    """The auctions of earlier turns, which count only if the whole job is answered."""
    task: Task[None] | None = None
    """What it waits for, while it is in no queue."""

    def __init__(
        self, messages: list[bytes], size_bytes: int, routes: Mapping[str, Route], deadline_s: float
    ) -> None:
        self.messages = messages
        self.unread_bytes = size_bytes
        self.routes = routes
        """One state of the rollout, for all of its auctions."""
        self.arrived_s, self.deadline_s = monotonic(), deadline_s
        self.replies = [b""] * len(messages)

    @property
    def cost_us(self) -> float:
        """An estimate of the CPU time that it still needs."""
        unread = len(self.messages) - self.position
        return _CALL_US + self.scale * (unread * MESSAGE_US + self.unread_bytes * BYTE_US)

    @property
    def is_quiet(self) -> bool:
        """Whether its connection now has few calls open."""
        return False

    def is_late(self, now_s: float) -> bool:
        """Whether its answer could no longer reach the caller in time."""
        return now_s + self.answer_bytes / _SENDING_BYTES_A_SECOND >= self.deadline_s

    def pack(self) -> None:  # noqa: B027
        """Between turns: prepare the answers so far for sending, so that the last turn is short."""

    @abstractmethod
    def fail(self, position: int, error: PreferenceNetError) -> None:
        """Take an error as the answer of one auction."""

    @abstractmethod
    def finish(self) -> None:
        """Send the answers."""

    @abstractmethod
    def refuse(self, error: PreferenceNetError) -> None:
        """End the call without any answer."""


class Auction(Struct, gc=False):
    """A request, and the versions chosen for it."""

    request: Request
    bundle: Bundle
    shadow: Bundle | None
    cost_us: float
    job: Job
    position: int

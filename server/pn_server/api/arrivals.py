"""Pacing the arrival of large requests.

gRPC says nothing of a message's size until it is whole. It then copies it on the event loop, in the
order of arrival, so a small call would wait behind every large message that came before it. The
best guess of a message's size is that of the last one from its sender.
"""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from pn_server.api.transport import Call
from pn_server.engine.memory import SMALL_BYTES, Memory
from pn_server.engine.slowness import Slowness
from pn_server.errors import OverloadedError
from pn_server.settings import WINDOW_BYTES
from pn_server.turns import Turns

_BYTES_A_SECOND = 160e6
"""About four times as many as a worker can run auctions on. A slower machine takes fewer."""
_AHEAD_S = 0.005
"""How far a burst may run ahead of that rate."""
_FIRST_MESSAGE_S = 0.02
"""A sender's first message that takes longer to arrive stops holding other senders' back."""
_MOST_WAITING = 512
"""Calls that are likely to be large. gRPC holds the start of each in memory."""
_KNOWN_SENDERS = 20_000

Sender = tuple[str, str]
"""A connection, and the method that it calls."""


class Arrival(NamedTuple):
    sender: Sender
    call: Call
    start: Callable[[Call], None]
    refuse: Callable[[Call, Exception], None]


class Arrivals:
    def __init__(self, memory: Memory, slowness: Slowness) -> None:
        self._memory, self._slowness = memory, slowness
        self._loop = asyncio.get_running_loop()
        self._sizes: dict[Sender, int] = {}
        """Of each sender's last message."""
        self._large: Turns[Arrival] = Turns()
        self._due_s = 0.0
        """When the large messages so far will have used up the rate."""
        self._timer: asyncio.TimerHandle | None = None
        self._unknown: Turns[Arrival] = Turns()
        """The calls of senders that have no message yet."""
        self._first: Call | None = None
        """The one of those whose message is arriving."""
        self._first_s = _FIRST_MESSAGE_S
        """How long it may hold the others back."""

    def admit(self, arrival: Arrival) -> None:
        """Start a call now, or when it is its turn, or refuse it."""
        size = self._sizes.get(arrival.sender)
        if size is None:
            arrival.call.hold_back()
            self._unknown.add(arrival.sender, arrival)
            self._start_first(after=None)
        elif size <= SMALL_BYTES:
            arrival.start(arrival.call)
        elif self._large.waiting >= _MOST_WAITING:
            cause = f"{_MOST_WAITING} large calls are waiting; retry later or elsewhere"
            arrival.refuse(arrival.call, OverloadedError(cause))
        else:
            arrival.call.hold_back()
            self._large.add(arrival.call.peer, arrival)
            if self._timer is None:
                self._start_large()

    def arrived(self, sender: Sender, call: Call, size: int) -> None:
        if len(self._sizes) >= _KNOWN_SENDERS:
            self._sizes.clear()
        if sender not in self._sizes:
            # The next may be large too, and a slow machine needs longer to receive it.
            self._first_s = _FIRST_MESSAGE_S * (self._slowness.factor if size > WINDOW_BYTES else 1)
        self._sizes[sender] = size
        if self._first:
            for arrival in self._unknown.take_all(sender):
                if not arrival.call.has_ended:
                    self.admit(arrival)
            self._start_first(after=call)

    def _start_first(self, after: Call | None) -> None:
        """First messages come one at a time, since any of them may be large.

        The newest sender goes first, so that a crowd of slow ones before it does not hold it up.
        """
        if self._first is not after:
            return
        self._first = None
        while self._unknown.waiting and not self._first:
            _, call, start, _ = self._unknown.take(newest_sender=True)
            if not call.has_ended:
                self._first = call
                self._loop.call_later(self._first_s, self._start_first, call)
                start(call)

    def _start_large(self) -> None:
        self._timer = None
        now_s = monotonic()
        self._due_s = max(self._due_s, now_s)
        while self._large.waiting and self._due_s < now_s + _AHEAD_S:
            sender, call, start, refuse = self._large.take()
            size = self._sizes.get(sender, 0)
            if call.has_ended:
                continue
            if size > SMALL_BYTES and self._memory.is_full:
                # Its start has been received all the same, and its sender may at once try again.
                size = min(size, WINDOW_BYTES)
                refuse(call, self._memory.refusal())
            else:
                start(call)
            self._due_s += size / _BYTES_A_SECOND * self._slowness.factor
        if self._large.waiting:
            self._timer = self._loop.call_later(self._due_s - now_s, self._start_large)

"""Limiting how many large requests are received at once.

gRPC says nothing of a message's size until it is whole. It then copies it on the event loop, in the
order of arrival, so a small call would wait behind every large message that came before it. The
best guess of a message's size is that of the last one on its connection.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from pn_server.api.transport import Call
from pn_server.engine.memory import SMALL_BYTES, Memory

_AT_ONCE, _AT_ONCE_BYTES = 4, 6 * 2**20
_SLOW_SENDER_S = 0.1
"""A message that takes longer to arrive stops holding the others back."""
_KNOWN_CONNECTIONS = 20_000


class _Waiting(NamedTuple):
    call: Call
    start: Callable[[Call], None]
    refuse: Callable[[Call, Exception], None]


class Arrivals:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._loop = asyncio.get_running_loop()
        self._sizes: dict[str, int] = {}
        """Of each connection's last message."""
        self._arriving: dict[Call, tuple[int, asyncio.TimerHandle]] = {}
        self._arriving_bytes = 0
        self._waiting: deque[_Waiting] = deque()

    def admit(
        self, call: Call, start: Callable[[Call], None], refuse: Callable[[Call, Exception], None]
    ) -> None:
        """Start a call now, or when there is room for its message, or refuse it."""
        size = self._sizes.get(call.peer)
        if size is None:  # A connection's first call never waits. Its next ones may.
            if len(self._sizes) >= _KNOWN_CONNECTIONS:
                self._sizes.clear()
            self._sizes[call.peer] = _AT_ONCE_BYTES
            start(call)
        elif size <= SMALL_BYTES:
            start(call)
        else:
            call.hold_back()
            self._waiting.append(_Waiting(call, start, refuse))
            self._start_waiting()

    def arrived(self, call: Call, message: bytes | None) -> None:
        guess, size = self._sizes.get(call.peer, 0), len(message) if message else 0
        self._sizes[call.peer] = size
        if size <= SMALL_BYTES < guess:  # The connection's other calls need not wait after all.
            self._waiting = deque(sorted(self._waiting, key=lambda w: w.call.peer != call.peer))
            self._start_waiting()
        if self._arriving:
            self._release(call)

    def _release(self, call: Call) -> None:
        if entry := self._arriving.pop(call, None):
            self._arriving_bytes -= entry[0]
            entry[1].cancel()
        self._start_waiting()

    def _start_waiting(self) -> None:
        while self._waiting:
            call, start, refuse = self._waiting[0]
            size = self._sizes.get(call.peer, 0)
            if call.has_ended:
                pass
            elif size <= SMALL_BYTES:
                start(call)
            elif self._memory.is_full:
                refuse(call, self._memory.refusal())
            elif self._arriving and (
                self._arriving_bytes + size > _AT_ONCE_BYTES or len(self._arriving) >= _AT_ONCE
            ):
                return
            else:
                timer = self._loop.call_later(_SLOW_SENDER_S, self._release, call)
                self._arriving[call] = size, timer
                self._arriving_bytes += size
                start(call)
            self._waiting.popleft()

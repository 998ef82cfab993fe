"""How each kind of call takes its auctions' answers."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from time import monotonic

from pn_common.errors import PreferenceNetError
from pn_server.api.framing import join_batch, outline
from pn_server.api.rpc import Method
from pn_server.api.transport import Call
from pn_server.api.wire import write_error
from pn_server.engine.jobs import Job
from pn_server.engine.registry import Route
from preferencenet.v1 import auction_pb2 as pb

_JOINED_ON_LOOP_BYTES = 2**20
"""Filling more memory takes milliseconds, and Python does that without the GIL."""


class _CallJob(Job):
    def __init__(
        self,
        method: Method,
        call: Call,
        messages: list[bytes],
        size_bytes: int,
        routes: Mapping[str, Route],
    ) -> None:
        Job.__init__(self, messages, size_bytes, routes, monotonic() + call.time_remaining())
        self._method, self._call, self.peer = method, call, call.peer

    @property
    def is_quiet(self) -> bool:
        return self._call.is_quiet and not self.is_patient

    def fail(self, position: int, error: PreferenceNetError) -> None:
        response, request_id = pb.RunAuctionResponse(), ""
        with suppress(PreferenceNetError):
            request_id = outline(self.messages[position]).request_id
        self._method.count_error(write_error(response, request_id, error))
        self.replies[position] = reply = response.SerializeToString()
        self.answer_bytes += len(reply)

    def refuse(self, error: PreferenceNetError) -> None:
        self._method.fail(self._call, error)


class UnaryJob(_CallJob):
    _error: PreferenceNetError | None = None

    def fail(self, position: int, error: PreferenceNetError) -> None:
        self._error = error.with_traceback(None)

    def finish(self) -> None:
        if self._error:
            self.refuse(self._error)
        else:
            self._method.succeed(self._call, self.replies[0])


class BatchJob(_CallJob):
    _packed = 0
    """How many of the replies have been moved into `_parts`."""
    _parts: tuple[bytes, ...] = ()

    def pack(self) -> None:
        start, self._packed = self._packed, self.position
        self._parts += (join_batch(self.replies[start : self.position]),)
        self.replies[start : self.position] = [b""] * (self.position - start)

    def finish(self) -> None:
        self.pack()
        parts, self._parts = self._parts, ()
        if self.answer_bytes <= _JOINED_ON_LOOP_BYTES:
            self._method.succeed(self._call, b"".join(parts))
        else:
            joined = asyncio.get_running_loop().run_in_executor(None, b"".join, parts)
            joined.add_done_callback(lambda done: self._method.succeed(self._call, done.result()))


class StreamJob(_CallJob):
    """The requests that a stream has ready. A stream is slowed down, not refused."""

    is_patient = True
    answered: asyncio.Future[list[bytes] | PreferenceNetError]
    """The answers of the first of them."""

    def finish(self) -> None:
        self._settle(self.replies[: self.position])

    def refuse(self, error: PreferenceNetError) -> None:
        self._settle(error)

    def _settle(self, outcome: list[bytes] | PreferenceNetError) -> None:
        if not self.answered.cancelled():
            self.answered.set_result(outcome)

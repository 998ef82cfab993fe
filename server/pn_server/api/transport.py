"""gRPC's core, driven from the event loop. Nothing else imports grpcio's Cython layer.

grpc.aio takes in one call at a time through a thread, and cannot say whether more are waiting. That
costs more than an auction, makes batching a guess, and under overload is too slow even to refuse.
Here the loop reads the core's completion queue itself, and a thread waits on it only while idle.
"""

import asyncio
import threading
from collections import Counter, deque
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic, time
from typing import Any, NoReturn

from google.protobuf.message import Message
from grpc import ServerCertificateConfiguration, StatusCode, ssl_server_certificate_configuration
from grpc._cython import cygrpc  # type: ignore[attr-defined]

from pn_server.turns import Turns

_ACCEPTED_AT_ONCE = 64
_QUIET_CALLS = 4
"""A connection is quiet while it has no more than this many calls open."""
_STARTED_WHILE_BEHIND = 2
"""Quiet connections' calls, in a turn whose time is up. A crowd's would add to the backlog."""
_MANY_WAITING = 512
"""Past so many calls that wait for their turn, the memory that they take is worth guarding."""
_MOST_WAITING = 8192
"""Past so many, further ones are left with gRPC for longer."""
_TURN_S = 0.002
"""How long events are handled, or calls started, before the event loop goes on to other work."""
_NOTHING = cygrpc.CompletionType.queue_timeout


class Call:
    """One call. Its methods are named as on grpc.aio's context, which library servicers expect."""

    on_cancel: Callable[[], object] | None = None
    """Called if the call ends before `finish`, as when its deadline passes."""
    has_written = has_ended = _is_watched = False

    def __init__(self, event: Any, reading: dict[Call, None], open_calls: Counter[str]) -> None:
        self._call, self._details = event.call, event.call_details
        self.metadata: Sequence[tuple[str, str | bytes]] = event.invocation_metadata
        self.peer: str = event.call.peer()
        """The address and port at the other end of its connection."""
        self.started_s = monotonic()
        self._reading, self._open_calls = reading, open_calls
        open_calls[self.peer] += 1

    @property
    def path(self) -> bytes:
        return bytes(self._details.method)

    @property
    def is_quiet(self) -> bool:
        """Whether its connection has so few calls open that it cannot be flooding the worker."""
        return self._open_calls[self.peer] <= _QUIET_CALLS

    def time_remaining(self) -> float:
        """In seconds; centuries where the caller set no deadline."""
        return float(self._details.deadline - time())

    def hold_back(self) -> None:
        """Note that its message will be read later. gRPC gathers the start of it meanwhile."""
        self._reading[self] = None
        self._watch()

    def run(self, work: Coroutine[Any, Any, None]) -> None:
        """Start the work, which must `finish` the call. It is cancelled if the call is."""
        self._task = asyncio.create_task(work)
        self.on_cancel = self._task.cancel
        self._watch()

    def receive(self, then: Callable[[Call, bytes | None], None]) -> None:
        """Like `read`, without a task. `then` is not called for a call that has ended."""
        operation = cygrpc.ReceiveMessageOperation(0)
        self._reading[self] = None
        self._call.start_server_batch((operation,), partial(self._received, then))
        self._watch()

    async def read(self) -> bytes | None:
        """The next message, or None after the last."""
        receive = cygrpc.ReceiveMessageOperation(0)
        self._reading[self] = None
        try:
            await self._perform([receive])
        finally:
            self._reading.pop(self, None)
        message: bytes | None = receive.message()
        return message

    async def send_initial_metadata(self) -> None:
        await self._perform(self._sending(None))

    async def write(self, message: Message | bytes) -> None:
        content = message if isinstance(message, bytes) else message.SerializeToString()
        await self._perform(self._sending(content))

    async def abort(self, code: StatusCode, details: str = "") -> NoReturn:
        self.finish(code, details)
        raise asyncio.CancelledError

    def refuse(self, code: StatusCode, details: str) -> None:
        """End a call from outside the work that is answering it."""
        stop = self.on_cancel
        self.finish(code, details)
        if stop:
            stop()

    def finish(
        self,
        code: StatusCode,
        details: str = "",
        message: bytes | None = None,
        sent: Callable[[], None] | None = None,
    ) -> None:
        """End the call, unless it has ended. `sent` is called once gRPC lets go of the message."""
        if not self.has_ended:
            self._end()
            operations = self._sending(message)
            operations.append(cygrpc.SendStatusFromServerOperation(None, code.value[0], details, 0))
            if not self._is_watched:
                operations.append(cygrpc.ReceiveCloseOnServerOperation(0))
            if not self._call.start_server_batch(
                operations, partial(_after, sent) if sent else _ignore
            ):
                return
        if sent:
            sent()

    def _watch(self) -> None:
        if not self._is_watched:
            self._is_watched = True
            self._call.start_server_batch((cygrpc.ReceiveCloseOnServerOperation(0),), self._closed)

    def _received(self, then: Callable[[Call, bytes | None], None], event: Any) -> None:
        self._reading.pop(self, None)
        if event.success and not self.has_ended:
            then(self, event.batch_operations[0].message())

    def _sending(self, message: bytes | None) -> list[Any]:
        operations = [] if self.has_written else [cygrpc.SendInitialMetadataOperation(None, 0)]
        if message is not None:
            operations.append(cygrpc.SendMessageOperation(message, 0))
        self.has_written = True
        return operations

    def _perform(self, operations: list[Any]) -> asyncio.Future[None]:
        done = asyncio.get_running_loop().create_future()
        if self._call.start_server_batch(operations, partial(_settle, done)):
            raise RuntimeError("gRPC refused an operation that is out of turn")
        return done

    def _closed(self, _: object) -> None:
        if not self.has_ended:
            stop = self.on_cancel
            self._end()
            if stop:
                stop()

    def _end(self) -> None:
        self.has_ended, self.on_cancel = True, None
        self._reading.pop(self, None)
        self._open_calls[self.peer] -= 1
        if not self._open_calls[self.peer]:
            self._open_calls.pop(self.peer)


def _after(then: Callable[[], None], _: object) -> None:
    then()


def _ignore(_: object) -> None:
    pass


def _settle(done: asyncio.Future[None], event: Any) -> None:
    """An operation fails only when its call is over."""
    if not event.success:
        done.cancel()
    elif not done.cancelled():
        done.set_result(None)


class Transport:
    """A listening server. Its owner takes calls in and starts them, and calls `rest` when idle."""

    def __init__(self, options: Sequence[tuple[str, int]], accept: Callable[[Call], None]) -> None:
        self._accept = accept
        self._loop = asyncio.get_running_loop()
        self._queue = cygrpc.CompletionQueue()
        self._server = cygrpc.Server(tuple(options), False)
        self._server.register_completion_queue(self._queue)
        self._stopping = self._resting = False
        self.is_behind = False
        """Whether `take_in` has left events that should come before more work."""
        self._certificates: list[ServerCertificateConfiguration] = []
        self.reading: dict[Call, None] = {}
        """The calls that are waiting for a message, in the order that they began to."""
        self._open_calls: Counter[str] = Counter()
        self._may_wait = threading.Semaphore(0)
        self._turns: Turns[Call] = Turns()
        """gRPC hands calls over in the order that they came. Taking one is quick, but even refusing
        it is not. So all of them are taken at once, and those of busy connections wait here."""
        self._quiet: deque[Call] = deque()
        """The calls of quiet connections, which start as soon as the events have been handled."""

    def bind(self, address: str, key_and_certificate: tuple[bytes, bytes] | None) -> bool:
        credentials = None
        if key_and_certificate:
            credentials = cygrpc.server_credentials_ssl_dynamic_cert_config(
                ssl_server_certificate_configuration([key_and_certificate]),
                lambda: self._certificates.pop() if self._certificates else None,
                False,
            )
        return bool(self._server.add_http2_port(address.encode(), credentials))

    def renew(self, key_and_certificate: tuple[bytes, bytes]) -> None:
        """Use another certificate for new connections. gRPC asks for it at the next handshake."""
        self._certificates[:] = [ssl_server_certificate_configuration([key_and_certificate])]

    def start(self, wake: Callable[[], None]) -> None:
        """`wake` is called on the loop when something happens during a rest."""
        self._server.start()
        for _ in range(_ACCEPTED_AT_ONCE):
            self._server.request_call(self._queue, self._queue, self._arrived)
        threading.Thread(target=self._wait, args=(wake,), name="grpc-wait", daemon=True).start()
        self.rest()

    def take_in(self) -> bool:
        """Handle what has happened, without waiting. Says whether there was or is work."""
        until_s, handled, self.is_behind = monotonic() + _TURN_S, False, False
        while (event := self._queue.poll(0)).completion_type != _NOTHING:
            event.tag(event)
            handled = True
            if monotonic() > until_s:
                self.is_behind = True
                break
        if self._quiet:
            self._start_quiet(until_s)
            handled = self.is_behind = True  # Their messages come as further events.
        return handled or self._turns.waiting > 0

    def start_some(self) -> None:
        """Start or refuse the next calls that have been taken in."""
        until_s = monotonic() + _TURN_S / 2
        while self._turns.waiting and monotonic() < until_s:
            self._start(self._turns.take())

    def rest(self) -> None:
        if not self._resting:
            self._resting = True
            self._may_wait.release()

    async def stop(self, grace_s: float) -> None:
        """Refuse new calls, and cancel those that have not ended after the grace."""
        self._stopping, stopped = True, asyncio.Event()
        self._server.shutdown(self._queue, lambda _: stopped.set())
        with suppress(TimeoutError):
            await asyncio.wait_for(stopped.wait(), grace_s)
        self._server.cancel_all_calls()
        await stopped.wait()
        self._resting = True  # For good: a thread inside gRPC would crash the interpreter's exit.

    def _start_quiet(self, until_s: float) -> None:
        started = 0
        while self._quiet and (started < _STARTED_WHILE_BEHIND or monotonic() < until_s):
            if (call := self._quiet.popleft()).is_quiet:
                self._start(call)
                started += 1
            else:
                self._turns.add(call.peer, call)

    def _start(self, call: Call) -> None:
        if not call.has_ended:
            self._accept(call)

    def _arrived(self, event: Any) -> None:
        if not self._stopping:
            self._server.request_call(self._queue, self._queue, self._arrived)
        if not event.success:
            return
        call = Call(event, self.reading, self._open_calls)
        if call.is_quiet:
            self._quiet.append(call)
        else:
            self._turns.add(call.peer, call)
        waiting = self._turns.waiting + len(self._quiet)
        if waiting > _MANY_WAITING:
            self.reading[call] = None  # gRPC gathers the start of its message meanwhile.
        if waiting > _MOST_WAITING:
            self._start(self._turns.take() if self._turns.waiting else self._quiet.popleft())

    def _wait(self, wake: Callable[[], None]) -> None:
        def hand_over(event: Any) -> None:
            self._resting = False
            try:
                event.tag(event)
            finally:
                wake()

        while self._may_wait.acquire():
            self._loop.call_soon_threadsafe(hand_over, self._queue.poll())

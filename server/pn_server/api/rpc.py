"""What every call goes through: its token is checked, and its errors and time are accounted for."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from functools import partial
from time import monotonic
from typing import Any

from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from grpc import StatusCode

from pn_common.errors import InvalidInputError
from pn_server.api.arrivals import Arrival, Arrivals
from pn_server.api.framing import parse
from pn_server.api.security import RIGHTS_BY_METHOD, Tokens
from pn_server.api.transport import Call
from pn_server.engine.memory import SMALL_BYTES, Memory
from pn_server.engine.meter import Meter
from pn_server.errors import (
    ERROR_CODES,
    ForbiddenError,
    OverloadedError,
    UnauthenticatedError,
    for_caller,
    status_of,
)

Check = Callable[[Call], None]
"""Raises to refuse a call, before its request is read."""
_PARSED_SIZES = 3
"""About how many times its size a message takes up while it is parsed or passed on."""
_MOST_WAITING = 1024
"""Calls of one method that wait for a turn on the event loop. Auctions have their own queues."""


def unparsed[F: Callable[..., Any]](behaviour: F) -> F:
    """Mark a servicer's method as taking and giving bytes. It also gets its `Method`.

    If it is a plain function, it must see to it that `succeed` or `fail` is called. That saves the
    call a task, which costs as much as a small auction.
    """
    vars(behaviour)["unparsed"] = True
    return behaviour


class Router:
    def __init__(
        self, tokens: Tokens | None, meter: Meter, memory: Memory, arrivals: Arrivals
    ) -> None:
        self.tokens = tokens
        """May be replaced while the server runs."""
        self.memory, self.arrivals = memory, arrivals
        self.parsing = asyncio.Lock()
        self._meter = meter
        self._methods: dict[bytes, Method] = {}
        self._public: list[Method] = []

    def add(
        self, service: ServiceDescriptor, *servicers: object, checks: Mapping[str, Check] = {}
    ) -> None:
        """One of our services, from the first servicer that has each method."""
        for descriptor in service.methods:
            name = descriptor.name
            if servicer := next((each for each in servicers if hasattr(each, name)), None):
                method = self._add(descriptor, servicer, self._meter)
                method.authorize = self._token_check(name) if self.tokens else None
                method.check = checks.get(name)
                for code in ERROR_CODES:  # A counter that starts at 0 shows its first rise.
                    self._meter.add("pn_call_errors", (name, code), 0)
                self._meter.add("pn_call_seconds", (name,), 0)

    def add_public(self, service: ServiceDescriptor, servicer: object) -> None:
        """A standard service, which needs no token and is left out of the metrics."""
        self._public += [self._add(each, servicer, Meter()) for each in service.methods]

    def end_public_streams(self) -> None:
        """A health watch never ends by itself, and would hold up a stopping server."""
        for method in self._public:
            for call in list(method.streams):
                call.refuse(StatusCode.UNAVAILABLE, "the server is stopping")

    def accept(self, call: Call) -> None:
        if method := self._methods.get(call.path):
            method.accept(call)
        else:
            call.finish(StatusCode.UNIMPLEMENTED, "no such method; server reflection lists them")

    def _add(self, descriptor: MethodDescriptor, servicer: object, meter: Meter) -> Method:
        path = f"/{descriptor.containing_service.full_name}/{descriptor.name}".encode()
        self._methods[path] = Method(descriptor, getattr(servicer, descriptor.name), self, meter)
        return self._methods[path]

    def _token_check(self, method: str) -> Check:
        enough = RIGHTS_BY_METHOD[method]

        def check(call: Call) -> None:
            rights = self.tokens.rights(call.metadata) if self.tokens else None
            if rights is None:
                raise UnauthenticatedError(
                    'this server needs a known token, in "authorization: Bearer TOKEN" metadata'
                )
            if rights.isdisjoint(enough):
                needed = " or ".join(f'"{right}"' for right in sorted(enough))
                raise ForbiddenError(f"{method} needs a token with the right {needed}")

        return check


class Method:
    def __init__(
        self,
        descriptor: MethodDescriptor,
        behaviour: Callable[..., Any],
        router: Router,
        meter: Meter,
    ) -> None:
        self.authorize: Check | None = None
        self.check: Check | None = None
        self.streams: set[Call] = set()
        self.name, self._takes_stream = descriptor.name, descriptor.client_streaming
        self._gives_stream = descriptor.server_streaming
        self._request_type = GetMessageClass(descriptor.input_type)
        self._is_unparsed = getattr(behaviour, "unparsed", False)
        self._yields = inspect.isasyncgenfunction(behaviour)
        self._is_plain = not self._yields and not inspect.iscoroutinefunction(behaviour)
        self._behaviour = partial(behaviour, method=self) if self._is_unparsed else behaviour
        self._router, self._memory, self._meter = router, router.memory, meter
        self._arrivals = router.arrivals
        self._turn, self._waiting = asyncio.Lock(), 0

    def accept(self, call: Call) -> None:
        try:
            if self.authorize:
                self.authorize(call)
            if self.check:
                self.check(call)
            if self._waiting >= _MOST_WAITING:
                raise OverloadedError(f"{self._waiting} {self.name} calls are waiting; retry later")
        except Exception as error:
            self.fail(call, error)
            return
        self._arrivals.admit(Arrival((call.peer, self.name), call, self._start, self.fail))

    def _start(self, call: Call) -> None:
        if self._is_unparsed and self._is_plain:
            call.receive(self._received)
        else:
            call.run(self._answer(call))

    def succeed(self, call: Call, answer: bytes | None) -> None:
        sent = None
        if answer and len(answer) > SMALL_BYTES:  # It stays in memory until the caller reads it.
            self._count_bytes(len(answer))
            sent = partial(self._count_bytes, -len(answer))
        call.finish(StatusCode.OK, "", answer, sent)
        self._meter.count_call(self.name, monotonic() - call.started_s)

    def fail(self, call: Call, error: Exception) -> None:
        code, message = status_of(for_caller(error))
        self.count_error(code.name)
        call.finish(code, message)

    def count_error(self, code: str) -> None:
        self._meter.add("pn_call_errors", (self.name, code))

    def _received(self, call: Call, message: bytes | None) -> None:
        try:
            self._behaviour(_present(message), call)
        except Exception as error:
            self.fail(call, error)
        self._arrivals.arrived((call.peer, self.name), call, len(message or b""))

    async def _read(self, call: Call) -> bytes | None:
        message = await call.read()
        if message is not None:
            self._arrivals.arrived((call.peer, self.name), call, len(message))
        return message

    async def _answer(self, call: Call) -> None:
        if self._gives_stream:
            self.streams.add(call)
        try:
            if self._takes_stream:
                await self._respond(self._requests(call), call)
            else:
                message = _present(await self._read(call))
                with self._holding(message):
                    await self._wait_for_turn()
                    await self._respond(await self._parse(message), call)
        except Exception as error:
            self.fail(call, error)
        finally:
            self.streams.discard(call)

    async def _wait_for_turn(self) -> None:
        """The event loop runs all tasks that are ready in a row, and auctions would wait for them.

        So a method's calls go on one at a time, with a turn of the loop between any two.
        """
        self._waiting += 1
        try:
            async with self._turn:
                await asyncio.sleep(0)
        finally:
            self._waiting -= 1

    async def _respond(self, request: Any, call: Call) -> None:
        if not self._yields:
            response = await self._behaviour(request, call)
            if isinstance(response, Message):
                response = response.SerializeToString()
            self.succeed(call, response)
            return
        async with aclosing(self._behaviour(request, call)) as responses:
            async for response in responses:
                size = len(response) if self._is_unparsed else 0
                self._memory.held_bytes += size
                try:
                    await call.write(response)
                finally:
                    self._memory.held_bytes -= size
        self.succeed(call, None)

    async def _requests(self, call: Call) -> AsyncIterator[Any]:
        tokens = self._router.tokens
        while (message := await self._read(call)) is not None:
            if self.authorize and tokens is not self._router.tokens:
                tokens = self._router.tokens
                self.authorize(call)  # A token that is withdrawn also ends its open streams.
            if self._is_unparsed and self._gives_stream:
                if len(message) > SMALL_BYTES and self._memory.is_overfull:
                    raise self._memory.refusal()
                yield message
            else:
                with self._holding(message):
                    yield await self._parse(message)

    @contextmanager
    def _holding(self, message: bytes) -> Iterator[None]:
        size = _PARSED_SIZES * len(message) if len(message) > SMALL_BYTES else 0
        if size:
            self._memory.require_room()
        self._count_bytes(size)
        try:
            yield
        finally:
            self._count_bytes(-size)

    async def _parse(self, message: bytes) -> Any:
        if self._is_unparsed:
            return message
        if len(message) <= SMALL_BYTES:
            return parse(self._request_type, message)
        async with self._router.parsing:  # Auctions get a turn between two large parses.
            await asyncio.sleep(0.001)
            return parse(self._request_type, message)

    def _count_bytes(self, size: int) -> None:
        self._memory.held_bytes += size


def _present(message: bytes | None) -> bytes:
    if message is None:
        raise InvalidInputError("the call ended without a request")
    return message

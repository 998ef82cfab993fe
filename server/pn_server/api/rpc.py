"""What every call goes through: its token is checked, and its errors and time are accounted for."""

import inspect
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import aclosing
from time import monotonic
from typing import Any

from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from grpc import StatusCode

from pn_common.errors import InvalidInputError
from pn_server.api.security import RIGHTS_BY_METHOD, Tokens
from pn_server.api.transport import Call
from pn_server.engine.tally import Tally
from pn_server.errors import ForbiddenError, UnauthenticatedError, for_caller, status_of

Check = Callable[[Call], None]
"""Raises to refuse a call, before its request is read."""


class Router:
    def __init__(self, tokens: Tokens | None, tally: Tally) -> None:
        self._tokens, self._tally = tokens, tally
        self._methods: dict[bytes, _Method] = {}

    def add(
        self, service: ServiceDescriptor, servicer: object, checks: Mapping[str, Check]
    ) -> None:
        """One of our services. `checks` are by the name of the method."""
        for method in service.methods:
            if not hasattr(servicer, method.name):
                continue  # Another servicer of the same service has it.
            own = [checks[method.name]] if method.name in checks else []
            token = [_token_check(self._tokens, method.name)] if self._tokens else []
            self._add(method, servicer, token + own, self._tally)

    def add_public(self, service: ServiceDescriptor, servicer: object) -> None:
        """A standard service, which needs no token and is left out of the metrics."""
        for method in service.methods:
            self._add(method, servicer, [], Tally())

    def accept(self, call: Call) -> None:
        if method := self._methods.get(call.path):
            method.accept(call)
        else:
            call.finish(StatusCode.UNIMPLEMENTED, "no such method; server reflection lists them")

    def _add(
        self, method: MethodDescriptor, servicer: object, checks: list[Check], tally: Tally
    ) -> None:
        path = f"/{method.containing_service.full_name}/{method.name}".encode()
        self._methods[path] = _Method(method, getattr(servicer, method.name), checks, tally)


def _token_check(tokens: Tokens, method: str) -> Check:
    enough = RIGHTS_BY_METHOD[method]

    def check(call: Call) -> None:
        rights = tokens.rights(call.metadata)
        if rights is None:
            raise UnauthenticatedError(
                'this server needs a known token, in "authorization: Bearer TOKEN" metadata'
            )
        if rights.isdisjoint(enough):
            needed = " or ".join(f'"{right}"' for right in sorted(enough))
            raise ForbiddenError(f"{method} needs a token with the right {needed}")

    return check


class _Method:
    def __init__(
        self,
        descriptor: MethodDescriptor,
        behaviour: Callable[..., Any],
        checks: list[Check],
        tally: Tally,
    ) -> None:
        self._name, self._takes_stream = descriptor.name, descriptor.client_streaming
        self._request_type = GetMessageClass(descriptor.input_type)
        self._behaviour, self._yields = behaviour, inspect.isasyncgenfunction(behaviour)
        self._checks, self._tally = checks, tally

    def accept(self, call: Call) -> None:
        try:
            for check in self._checks:
                check(call)
        except Exception as error:
            self._fail(call, error)
        else:
            call.run(self._answer(call, monotonic()))

    async def _answer(self, call: Call, started_s: float) -> None:
        try:
            request = self._requests(call) if self._takes_stream else self._parse(await call.read())
            response = None
            if self._yields:
                async with aclosing(self._behaviour(request, call)) as responses:
                    async for each in responses:
                        await call.write(each)
            else:
                response = await self._behaviour(request, call)
            call.finish(StatusCode.OK, "", response)
        except Exception as error:
            self._fail(call, error)
        else:
            self._tally.count_call(self._name, monotonic() - started_s)

    async def _requests(self, call: Call) -> AsyncIterator[Any]:
        while (message := await call.read()) is not None:
            yield self._parse(message)

    def _parse(self, message: bytes | None) -> Any:
        if message is None:
            raise InvalidInputError("the call ended without a request")
        try:
            return self._request_type.FromString(message)
        except DecodeError:
            expected = self._request_type.DESCRIPTOR.full_name
            raise InvalidInputError(f"the request is not a valid {expected}") from None

    def _fail(self, call: Call, error: Exception) -> None:
        code, message = status_of(for_caller(error))
        self._tally.add("pn_call_errors", (self._name, code.name))
        call.finish(code, message)

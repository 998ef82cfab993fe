"""What every call goes through: its token is checked, and its errors and time are accounted for."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from time import monotonic
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from pn_common.errors import InvalidInputError
from pn_server.errors import ForbiddenError, UnauthenticatedError, for_caller, status_of
from pn_server.security import RIGHTS_BY_METHOD, Tokens
from pn_server.tally import Tally

Context = grpc.aio.ServicerContext[Any, Any]

_HANDLER_KINDS: dict[tuple[bool, bool], Callable[..., Any]] = {
    (False, False): grpc.unary_unary_rpc_method_handler,
    (False, True): grpc.unary_stream_rpc_method_handler,
    (True, False): grpc.stream_unary_rpc_method_handler,
    (True, True): grpc.stream_stream_rpc_method_handler,
}


def add_service(
    server: grpc.aio.Server,
    service: ServiceDescriptor,
    servicer: object,
    tokens: Tokens | None,
    tally: Tally,
) -> None:
    """Methods are wrapped once, here. An interceptor would wrap them anew on every call."""
    handlers = {}
    for descriptor in service.methods:
        method = _Method(descriptor, getattr(servicer, descriptor.name), tokens, tally)
        kind = _HANDLER_KINDS[descriptor.client_streaming, descriptor.server_streaming]
        handlers[descriptor.name] = kind(
            method.stream if descriptor.server_streaming else method.answer,
            response_serializer=GetMessageClass(descriptor.output_type).SerializeToString,
        )
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(service.full_name, handlers)]
    )


class _Method:
    def __init__(
        self,
        descriptor: MethodDescriptor,
        behaviour: Callable[..., Any],
        tokens: Tokens | None,
        tally: Tally,
    ) -> None:
        self._name = descriptor.name
        self._rights = RIGHTS_BY_METHOD[descriptor.name]
        self._request_type = GetMessageClass(descriptor.input_type)
        self._read: Callable[[Any], Any] = (
            self._parse_stream if descriptor.client_streaming else self._parse
        )
        self._behaviour = behaviour
        self._tokens = tokens
        self._tally = tally

    async def answer(self, request: Any, context: Context) -> Any:
        started_s = monotonic()
        try:
            if self._tokens:
                self._authorize(self._tokens, context)
            response = await self._behaviour(self._read(request), context)
        except Exception as error:
            self._fail(error, context)
            return None
        self._tally.count_call(self._name, monotonic() - started_s)
        return response

    async def stream(self, request: Any, context: Context) -> AsyncIterator[Any]:
        started_s = monotonic()
        try:
            if self._tokens:
                self._authorize(self._tokens, context)
            async with aclosing(self._behaviour(self._read(request), context)) as responses:
                async for response in responses:
                    yield response
        except Exception as error:
            self._fail(error, context)
        else:
            self._tally.count_call(self._name, monotonic() - started_s)

    def _authorize(self, tokens: Tokens, context: Context) -> None:
        rights = tokens.rights(context.invocation_metadata() or ())
        if rights is None:
            raise UnauthenticatedError(
                'this server needs a known token, in "authorization: Bearer TOKEN" metadata'
            )
        if rights.isdisjoint(self._rights):
            needed = " or ".join(f'"{right}"' for right in sorted(self._rights))
            raise ForbiddenError(f"{self._name} needs a token with the right {needed}")

    def _parse(self, message: bytes) -> Any:
        try:
            return self._request_type.FromString(message)
        except DecodeError:
            expected = self._request_type.DESCRIPTOR.full_name
            raise InvalidInputError(f"the request is not a valid {expected}") from None

    async def _parse_stream(self, messages: AsyncIterator[bytes]) -> AsyncIterator[Any]:
        async for message in messages:
            yield self._parse(message)

    def _fail(self, error: Exception, context: Context) -> None:
        if isinstance(error, grpc.aio.BaseError):  # gRPC's own: the call is already over.
            raise error
        code, message = status_of(for_caller(error))
        self._tally.add("pn_call_errors", (self._name, code.name))
        context.set_code(code)  # Cheaper than abort, which counts when refusing an overload.
        context.set_details(message)

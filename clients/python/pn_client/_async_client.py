"""The asyncio client."""

import functools
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Iterable
from typing import Any, Concatenate, Self

import grpc

from pn_client import _calls
from pn_client._calls import PreparedCall
from pn_client._connection import Connection
from pn_client._streams import AuctionStream
from preferencenet.v1.auction_pb2 import RunAuctionRequest, RunAuctionResponse
from preferencenet.v1.labels_pb2 import Label


def _coroutine[**P, Value](
    prepare: Callable[Concatenate[Connection, P], PreparedCall[Value]],
) -> Callable[Concatenate[Connection, P], Coroutine[Any, Any, Value]]:
    @functools.wraps(prepare, assigned=("__name__", "__doc__"))
    async def method(client: Connection, /, *args: P.args, **kwargs: P.kwargs) -> Value:
        call = prepare(client, *args, **kwargs)
        with call.guard, client._calling(call.timeout_s) as options:
            return call.read(await call.rpc(call.request, **options))

    return method


class AsyncClient(Connection):
    """`Client`'s methods as coroutines. Create it inside the event loop that will use it."""

    _grpc = grpc.aio

    run_auction = _coroutine(_calls.run_auction)
    run_request = _coroutine(_calls.run_request)
    batch_run_auctions = _coroutine(_calls.batch_run_auctions)
    list_mechanisms = _coroutine(_calls.list_mechanisms)
    get_mechanism = _coroutine(_calls.get_mechanism)
    get_delivery = _coroutine(_calls.get_delivery)
    report_delivery = _coroutine(_calls.report_delivery)
    next_questions = _coroutine(_calls.next_questions)
    submit_labels = _coroutine(_calls.submit_labels)
    import_labels = _coroutine(_calls.import_labels)
    delete_labels = _coroutine(_calls.delete_labels)
    score_allocations = _coroutine(_calls.score_allocations)
    _label_page = _coroutine(_calls.label_page)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        for channel in self._channels:
            await channel.close()

    async def stream_auctions(
        self,
        requests: Iterable[RunAuctionRequest] | AsyncIterable[RunAuctionRequest],
        *,
        timeout_s: float | None = None,
    ) -> AsyncIterator[RunAuctionResponse]:
        """As `Client.stream_auctions`. The requests may also come from an asynchronous source."""
        stream = AuctionStream()
        messages = (
            stream.messages_async(requests)
            if isinstance(requests, AsyncIterable)
            else stream.messages(requests)
        )
        with stream, self._calling(timeout_s) as options:
            responses = self._auctions.StreamAuctions(messages, **options)
            try:
                async for response in responses:
                    stream.answered()
                    yield response
            finally:
                responses.cancel()

    async def list_labels(
        self, mechanism: str, *, labeller_id: str = "", timeout_s: float | None = None
    ) -> AsyncIterator[Label]:
        """As `Client.list_labels`."""
        token: str | None = ""
        while token is not None:
            labels, token = await self._label_page(mechanism, labeller_id, token, timeout_s)
            for label in labels:
                yield label

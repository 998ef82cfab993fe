"""The asyncio client."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable
from typing import TYPE_CHECKING, Self, Unpack

import grpc

from pn_client import _requests
from pn_client._connection import Connection
from pn_client._requests import AuctionOptions, Bids, Kind
from preferencenet.v1 import auction_pb2, labels_pb2
from preferencenet.v1.auction_pb2 import RunAuctionRequest, RunAuctionResponse
from preferencenet.v1.labels_pb2 import Allocation, Label, Question

if TYPE_CHECKING:
    from preferencenet.v1.auction_pb2_grpc import AuctionServiceAsyncStub  # noqa: F401
    from preferencenet.v1.labels_pb2_grpc import LabelServiceAsyncStub  # noqa: F401


class AsyncClient(Connection[grpc.aio.Channel, "AuctionServiceAsyncStub", "LabelServiceAsyncStub"]):
    """`Client`'s methods as coroutines. Create it inside the event loop that will use it."""

    _grpc = grpc.aio

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        for channel in self._channels:
            await channel.close()

    async def run_auction(
        self,
        mechanism: str,
        bids: Bids,
        *,
        timeout_s: float | None = None,
        **options: Unpack[AuctionOptions],
    ) -> RunAuctionResponse:
        request = _requests.auction_request(mechanism, bids, **options)
        return await self.run_request(request, timeout_s=timeout_s)

    async def run_request(
        self, request: RunAuctionRequest, *, timeout_s: float | None = None
    ) -> RunAuctionResponse:
        with self._call(timeout_s) as call:
            return await next(self._auction_stubs).RunAuction(_requests.seeded(request), **call)

    async def batch_run_auctions(
        self, requests: Iterable[RunAuctionRequest], *, timeout_s: float | None = None
    ) -> list[RunAuctionResponse]:
        batch = auction_pb2.BatchRunAuctionsRequest(requests=map(_requests.seeded, requests))
        with self._call(timeout_s) as call:
            reply = await next(self._auction_stubs).BatchRunAuctions(batch, **call)
        return list(reply.responses)

    async def stream_auctions(
        self,
        requests: Iterable[RunAuctionRequest] | AsyncIterable[RunAuctionRequest],
        *,
        timeout_s: float | None = None,
    ) -> AsyncIterator[RunAuctionResponse]:
        with self._call(timeout_s, stream=True) as call:
            source = aiter(requests) if isinstance(requests, AsyncIterable) else iter(requests)
            stream = next(self._auction_stubs).StreamAuctions(source, **call)
            try:
                async for response in stream:
                    yield response
            finally:
                stream.cancel()

    async def list_mechanisms(
        self, *, timeout_s: float | None = None
    ) -> list[auction_pb2.Mechanism]:
        request = auction_pb2.ListMechanismsRequest()
        with self._call(timeout_s) as call:
            reply = await next(self._auction_stubs).ListMechanisms(request, **call)
        return list(reply.mechanisms)

    async def get_mechanism(
        self,
        mechanism: str,
        *,
        mechanism_version: str = "",
        newest: bool = False,
        timeout_s: float | None = None,
    ) -> auction_pb2.Mechanism:
        request = auction_pb2.GetMechanismRequest(
            mechanism=mechanism, mechanism_version=mechanism_version, newest=newest
        )
        with self._call(timeout_s) as call:
            reply = await next(self._auction_stubs).GetMechanism(request, **call)
        return reply.mechanism

    async def next_questions(
        self,
        mechanism: str,
        labeller_id: str,
        *,
        count: int = 10,
        kind: Kind = "verdict",
        timeout_s: float | None = None,
    ) -> list[Question]:
        request = _requests.questions_request(mechanism, labeller_id, count, kind)
        with self._call(timeout_s) as call:
            reply = await next(self._label_stubs).NextQuestions(request, **call)
        return list(reply.questions)

    async def submit_labels(
        self, mechanism: str, labels: Iterable[Label], *, timeout_s: float | None = None
    ) -> labels_pb2.SubmitLabelsResponse:
        request = _requests.submission(mechanism, labels)
        with self._call(timeout_s) as call:
            return await next(self._label_stubs).SubmitLabels(request, **call)

    async def import_labels(
        self, mechanism: str, labels: Iterable[Label], *, timeout_s: float | None = None
    ) -> labels_pb2.ImportLabelsResponse:
        stream = _requests.import_stream(mechanism, labels)
        with stream as messages, self._call(timeout_s, stream=True) as call:
            return await next(self._label_stubs).ImportLabels(messages, **call)

    async def list_labels(
        self, mechanism: str, *, labeller_id: str = "", timeout_s: float | None = None
    ) -> AsyncIterator[Label]:
        request = labels_pb2.ListLabelsRequest(mechanism=mechanism, labeller_id=labeller_id)
        while True:
            with self._call(timeout_s) as call:
                page = await next(self._label_stubs).ListLabels(request, **call)
            for label in page.labels:
                yield label
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    async def delete_labels(
        self,
        mechanism: str,
        *,
        labeller_id: str = "",
        ids: Iterable[str] = (),
        timeout_s: float | None = None,
    ) -> int:
        request = _requests.deletion(mechanism, labeller_id, ids)
        with self._call(timeout_s) as call:
            reply = await next(self._label_stubs).DeleteLabels(request, **call)
        return reply.deleted

    async def score_allocations(
        self,
        mechanism: str,
        allocations: Iterable[Allocation],
        *,
        mechanism_version: str = "",
        timeout_s: float | None = None,
    ) -> list[float]:
        request = labels_pb2.ScoreAllocationsRequest(
            mechanism=mechanism, allocations=allocations, mechanism_version=mechanism_version
        )
        with self._call(timeout_s) as call:
            reply = await next(self._label_stubs).ScoreAllocations(request, **call)
        return list(reply.scores)

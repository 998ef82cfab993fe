"""AuctionService: admits calls, chooses their versions, and queues their auctions."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from time import monotonic

from pn_common.errors import InvalidInputError, PreferenceNetError
from pn_core.bundles.bundle import Bundle
from pn_core.records import Answer, Result
from pn_server.api.describe import mechanism_message
from pn_server.api.rpc import Check
from pn_server.api.transport import Call
from pn_server.api.wire import read_request, write_error, write_result
from pn_server.engine.admission import Admission
from pn_server.engine.batcher import SLICE, Auction, Batcher
from pn_server.engine.recorder import Recorder
from pn_server.engine.registry import Registry, Route
from pn_server.engine.thorough import ThoroughChecker
from pn_server.engine.threads import Threads
from pn_server.errors import UnavailableError
from pn_server.settings import MAX_BATCH
from preferencenet.v1 import auction_pb2 as pb

_STREAM_READ_AHEAD = 64


class AuctionService:
    def __init__(
        self, registry: Registry, recorder: Recorder, batcher: Batcher, max_queue: int
    ) -> None:
        self._registry = registry
        self._tally = recorder.tally
        self._batcher = batcher
        self._thorough = ThoroughChecker(recorder)
        self._admission = Admission(batcher, max_queue)
        self._loaders = Threads("load a version")
        self._stream_readers: set[asyncio.Task[None]] = set()
        self._last_batch = 1
        self.checks: dict[str, Check] = {
            "RunAuction": lambda _: self._admission.expect(1),
            "BatchRunAuctions": lambda _: self._admission.expect(self._last_batch),
        }

    def end_streams(self) -> None:
        """Have each open stream answer what it has read and end, as it never would by itself."""
        for reader in self._stream_readers:
            reader.cancel()

    def close(self) -> None:
        self._thorough.close()

    async def RunAuction(self, message: pb.RunAuctionRequest, call: Call) -> pb.RunAuctionResponse:
        self._admission.admit(1)
        now_s = monotonic()
        deadline_s = now_s + call.time_remaining()
        pinned = await self._pinned(message) if message.mechanism_version else None
        auction = self._route(message, self._registry.routes, pinned, now_s)
        if auction.bundle.is_slow(auction.request):
            (answer,) = await self._thorough.run([auction], deadline_s)
        else:
            (answer,) = await self._batcher.submit([auction], deadline_s)
        if not isinstance(answer, Result):
            raise answer
        response = pb.RunAuctionResponse()
        write_result(response, auction.request, answer)
        return response

    async def BatchRunAuctions(
        self, batch: pb.BatchRunAuctionsRequest, call: Call
    ) -> pb.BatchRunAuctionsResponse:
        if len(batch.requests) > MAX_BATCH:
            raise InvalidInputError(
                f"{len(batch.requests)} auctions in one batch; the limit is {MAX_BATCH}"
            )
        self._last_batch = min(len(batch.requests), SLICE)
        self._admission.admit(self._last_batch)
        reply = pb.BatchRunAuctionsResponse()
        deadline_s = monotonic() + call.time_remaining()
        await self._run_many("BatchRunAuctions", batch.requests[:], reply.responses.add, deadline_s)
        return reply

    async def StreamAuctions(
        self, messages: AsyncIterator[pb.RunAuctionRequest], call: Call
    ) -> AsyncIterator[pb.RunAuctionResponse]:
        """A stream is never refused: a full inbox stops the reading, which slows the sender."""
        deadline_s = monotonic() + call.time_remaining()
        inbox: asyncio.Queue[pb.RunAuctionRequest | None] = asyncio.Queue()
        room = asyncio.Semaphore(_STREAM_READ_AHEAD)

        async def read() -> None:
            async for message in messages:
                inbox.put_nowait(message)
                await room.acquire()

        reader = asyncio.create_task(read())
        self._stream_readers.add(reader)
        reader.add_done_callback(lambda _: inbox.put_nowait(None))
        try:
            while not (reader.done() and inbox.empty()):
                taken = [await inbox.get(), *(inbox.get_nowait() for _ in range(inbox.qsize()))]
                arrived = [message for message in taken if message is not None]
                for response in await self._run_many(
                    "StreamAuctions", arrived, pb.RunAuctionResponse, deadline_s
                ):
                    room.release()
                    yield response
            if reader.cancelled():
                raise UnavailableError("the server is stopping; resend what has no answer")
            reader.result()
        finally:
            self._stream_readers.discard(reader)
            reader.cancel()

    async def ListMechanisms(
        self, request: pb.ListMechanismsRequest, call: Call
    ) -> pb.ListMechanismsResponse:
        routes = sorted(self._registry.routes.items())
        return pb.ListMechanismsResponse(
            mechanisms=[mechanism_message(route.current, route) for _, route in routes]
        )

    async def GetMechanism(
        self, request: pb.GetMechanismRequest, call: Call
    ) -> pb.GetMechanismResponse:
        name, version = request.mechanism, request.mechanism_version
        route = self._registry.routes.get(name)
        if version:
            bundle = await self._loaders.run(self._registry.stored, name, version)
        elif route and not request.newest:
            bundle = route.current
        else:
            bundle = await self._loaders.run(self._registry.newest, name)
        return pb.GetMechanismResponse(mechanism=mechanism_message(bundle, route))

    async def _pinned(self, message: pb.RunAuctionRequest) -> Bundle:
        key = message.mechanism, message.mechanism_version
        return self._registry.in_service(*key) or await self._loaders.run(
            self._registry.pinned, *key
        )

    def _route(
        self,
        message: pb.RunAuctionRequest,
        routes: Mapping[str, Route],
        pinned: Bundle | None,
        arrived_s: float,
    ) -> Auction:
        request = read_request(message)
        if pinned:
            return Auction(request, pinned, None, arrived_s)
        route = routes.get(request.mechanism)
        if route is None:
            raise self._registry.not_served(request.mechanism)
        return Auction(request, route.choose(request.seed), route.shadow, arrived_s)

    async def _run_many(
        self,
        method: str,
        messages: Sequence[pb.RunAuctionRequest],
        new_response: Callable[[], pb.RunAuctionResponse],
        deadline_s: float,
    ) -> list[pb.RunAuctionResponse]:
        """Works a slice at a time, so other calls get their turn, but on one set of routes."""
        routes, arrived_s = self._registry.routes, monotonic()
        responses = [new_response() for _ in messages]
        thorough: dict[int, Auction] = {}

        def fail(position: int, error: PreferenceNetError) -> None:
            code = write_error(responses[position], messages[position].request_id, error)
            self._tally.add("pn_call_errors", (method, code))

        def write(auctions: dict[int, Auction], answers: Sequence[Answer]) -> None:
            for (position, auction), answer in zip(auctions.items(), answers, strict=True):
                if isinstance(answer, Result):
                    write_result(responses[position], auction.request, answer)
                else:
                    fail(position, answer)

        for start in range(0, len(messages), SLICE):
            quick: dict[int, Auction] = {}
            for position, message in enumerate(messages[start : start + SLICE], start):
                try:
                    pinned = await self._pinned(message) if message.mechanism_version else None
                    auction = self._route(message, routes, pinned, arrived_s)
                except PreferenceNetError as error:
                    fail(position, error)
                    continue
                slow = auction.bundle.is_slow(auction.request)
                (thorough if slow else quick)[position] = auction
            write(quick, await self._batcher.submit(list(quick.values()), deadline_s))
        if thorough:
            write(thorough, await self._thorough.run(list(thorough.values()), deadline_s))
        return responses

"""AuctionService: turns calls into jobs for the engine, and describes the mechanisms."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from functools import partial

from pn_common.errors import PreferenceNetError
from pn_server.api.auction_jobs import BatchJob, StreamJob, UnaryJob
from pn_server.api.describe import mechanism_message
from pn_server.api.framing import split_batch
from pn_server.api.rpc import Check, Method, unparsed
from pn_server.api.transport import Call
from pn_server.engine.engine import Engine
from pn_server.engine.jobs import Job
from pn_server.engine.registry import Registry
from pn_server.engine.threads import Threads
from pn_server.errors import UnavailableError
from preferencenet.v1 import auction_pb2 as pb

_READ_AHEAD = 64
_READ_AHEAD_BYTES = 256 * 2**10
"""A stream is not read further while it has this many requests, or this much, without answers."""
_STOPPING = "the server is stopping; resend what has no answer"


class AuctionService:
    def __init__(self, registry: Registry, engine: Engine) -> None:
        self._registry, self._engine = registry, engine
        self._loaders = Threads("load a version")
        self._stream_readers: set[asyncio.Task[None]] = set()
        self._is_stopping = False
        # Refusing a call before its request is received costs far less.
        self.checks: dict[str, Check] = {
            "RunAuction": lambda call: engine.queues.require_place(call.is_quiet),
            "StreamAuctions": lambda _: engine.memory.require_room(),
        }

    def end_streams(self) -> None:
        """Have each stream answer what it has read and end, as it never would by itself."""
        self._is_stopping = True
        for reader in self._stream_readers:
            reader.cancel()

    @unparsed
    def RunAuction(self, message: bytes, call: Call, method: Method) -> None:
        self._submit(UnaryJob(method, call, [message], len(message), self._registry.routes), call)

    @unparsed
    def BatchRunAuctions(self, message: bytes, call: Call, method: Method) -> None:
        messages = split_batch(message)
        size_bytes = sum(map(len, messages))
        self._submit(BatchJob(method, call, messages, size_bytes, self._registry.routes), call)

    @unparsed
    async def StreamAuctions(
        self, messages: AsyncIterator[bytes], call: Call, method: Method
    ) -> AsyncIterator[bytes]:
        """A full inbox stops the reading, which slows the sender."""
        if self._is_stopping:
            raise UnavailableError(_STOPPING)
        inbox: deque[bytes] = deque()
        arrived, answered = asyncio.Event(), asyncio.Event()
        inbox_bytes = 0

        async def read() -> None:
            nonlocal inbox_bytes
            async for message in messages:
                inbox.append(message)
                inbox_bytes += len(message)
                arrived.set()
                while len(inbox) >= _READ_AHEAD or inbox_bytes >= _READ_AHEAD_BYTES:
                    answered.clear()
                    await answered.wait()

        reader = asyncio.create_task(read())
        self._stream_readers.add(reader)
        reader.add_done_callback(lambda _: arrived.set())
        try:
            while inbox or not reader.done():
                if not inbox:
                    arrived.clear()
                    await arrived.wait()
                    continue
                job = StreamJob(method, call, list(inbox), inbox_bytes, self._registry.routes)
                for reply in await self._answers(job):
                    inbox_bytes -= len(inbox.popleft())
                    answered.set()
                    yield reply
            if reader.cancelled():
                raise UnavailableError(_STOPPING)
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

    def _submit(self, job: Job, call: Call) -> None:
        self._engine.submit(job)
        call.on_cancel = partial(self._engine.cancel, job)

    async def _answers(self, job: StreamJob) -> list[bytes]:
        job.answered = asyncio.get_running_loop().create_future()
        self._engine.submit(job)
        try:
            outcome = await job.answered
        finally:
            self._engine.cancel(job)
        if isinstance(outcome, PreferenceNetError):
            raise outcome
        return outcome

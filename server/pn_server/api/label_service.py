"""LabelService. The store process does its work, so that no label call holds up auctions."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from pn_common.errors import PreferenceNetError
from pn_core.labels.health import StoreHealth
from pn_server.api.rpc import Method, unparsed
from pn_server.api.transport import Call
from pn_server.engine.registry import Registry
from pn_server.engine.side_process import SideProcess
from pn_server.engine.store_process import LABEL_READS, LABEL_WRITES


class LabelService:
    def __init__(self, stores: SideProcess, health: StoreHealth, registry: Registry) -> None:
        self._stores, self._health, self._registry = stores, health, registry
        self._imports_begun = 0
        self._open_imports: set[int] = set()
        self._clean_ups: set[asyncio.Task[None]] = set()

    @unparsed
    async def NextQuestions(self, message: bytes, call: Call, method: Method) -> bytes:
        return await self._write("answer", method.name, message, self._registry.changes)

    SubmitLabels = DeleteLabels = NextQuestions

    @unparsed
    async def ListLabels(self, message: bytes, call: Call, method: Method) -> bytes:
        changes = self._registry.changes
        return bytes(await self._stores.run(LABEL_READS, "answer", method.name, message, changes))

    ScoreAllocations = ListLabels

    @unparsed
    async def ImportLabels(
        self, messages: AsyncIterator[bytes], call: Call, method: Method
    ) -> bytes:
        self._imports_begun = number = self._imports_begun + 1
        self._open_imports.add(number)
        try:
            # Large calls start at a pace. If they read only after a wait, they would read together.
            message = await anext(messages, None)
            await self._stores.run(LABEL_READS, "begin_import", number, self._registry.changes)
            while message is not None:
                await self._stores.run(LABEL_READS, "add_to_import", number, message)
                message = await anext(messages, None)
            # gRPC ends a cancelled stream as it does a finished one, but then sending fails.
            await call.send_initial_metadata()
            return await self._write("store_import", number)
        finally:
            self._open_imports.remove(number)
            self._clean_ups.add(task := asyncio.create_task(self._drop_ended_imports()))
            task.add_done_callback(self._clean_ups.discard)

    async def _drop_ended_imports(self) -> None:
        still_open = {*self._open_imports}
        with suppress(PreferenceNetError):  # The end of the next import makes up for it.
            await self._stores.run(LABEL_READS, "drop_imports", self._imports_begun, still_open)

    async def _write(self, step: str, *arguments: object) -> bytes:
        with self._health.writing():
            return bytes(await self._stores.run(LABEL_WRITES, step, *arguments))

"""Running long auctions in a second process: on a thread, they would hold the GIL."""

import asyncio
import multiprocessing
import threading
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Any

from pn_common.errors import PreferenceNetError
from pn_core.records import Request
from pn_server.engine import helper_process
from pn_server.engine.jobs import Auction
from pn_server.engine.reader import LOOP_US
from pn_server.engine.record import Record
from pn_server.engine.recorder import Recorder
from pn_server.errors import OverloadedError, UnavailableError

MAX_WAITING_CALLS = 64
_FROZEN_S = 30
"""A helper that has not stopped an interrupted step after this long is replaced."""
_LARGE = "large auctions"
_THOROUGH = "thorough checks"
_LARGE_THOROUGH = "thorough checks of large auctions"
_THREADS = {_LARGE: [0], _LARGE_THOROUGH: [1], _THOROUGH: [2, 3]}
"""Each kind of work has its own threads there, so that the longest holds up only its own kind."""
_THREAD_COUNT = sum(map(len, _THREADS.values()))


class _Process:
    """The helper process, with a pipe to each of its threads and one for interruptions."""

    def __init__(self) -> None:
        spawn = multiprocessing.get_context("spawn")  # gRPC does not survive a fork.
        pairs = [spawn.Pipe() for _ in range(_THREAD_COUNT + 1)]
        *self.pipes, self.interruptions = [ours for ours, _ in pairs]
        theirs = [end for _, end in pairs]
        self.process = spawn.Process(target=helper_process.main, args=theirs, daemon=True)
        self.process.start()
        for end in theirs:
            end.close()


class Helper:
    """The process starts with the first such auction, so a server that has none pays nothing."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._process: _Process | None = None
        self._starting = threading.Lock()
        self._callers = ThreadPoolExecutor(_THREAD_COUNT, "helper")
        self._waiting = dict.fromkeys(_THREADS, 0)
        self._free: dict[str, asyncio.Queue[int]] = {kind: asyncio.Queue() for kind in _THREADS}
        for kind, threads in _THREADS.items():
            for thread in threads:
                self._free[kind].put_nowait(thread)
        self._steps: dict[int, asyncio.Future[Any]] = {}
        self._tickets = 0
        self._is_closed = False

    async def run(self, auction: Auction, record: Record) -> bytes:
        """Give an auction's serialized response, and add it to `record`. Cancelling stops it."""
        bundle, job = auction.bundle, auction.job
        kind = _LARGE
        if bundle.is_slow(auction.request):
            kind = _LARGE_THOROUGH if auction.cost_us > LOOP_US else _THOROUGH
        # The request is read again there. Until then, only its bytes need to take up memory.
        message, seed = job.messages[auction.position], auction.request.seed
        auction.request = Request(bundle.name, [], seed)
        async with self._turn(kind) as thread:
            try:
                if not await self._step(thread, "use", bundle.version, None):
                    # The files go from memory: the folder may have changed or gone.
                    await self._step(thread, "use", bundle.version, dict(bundle.files))
                request = await self._step(thread, "read", message, seed)
                self._recorder.steer(bundle, [request])
                result = await self._step(thread, "run", request.adjustments_micros)
            except PreferenceNetError as error:
                self._recorder.count_error(bundle, "served", error)
                raise
            own = Record()
            self._recorder.judge(own, bundle, [request], [result])
            reply, written = await self._step(
                thread, "write", result, job.arrived_s, bool(self._recorder.packer)
            )
        record.extend(own)
        record.extend(written)
        return bytes(reply)

    def close(self) -> None:
        with self._starting:
            self._is_closed = True
            if self._process:
                self._process.process.kill()

    @asynccontextmanager
    async def _turn(self, kind: str) -> AsyncIterator[int]:
        if self._waiting[kind] >= MAX_WAITING_CALLS:
            raise OverloadedError(
                f"{MAX_WAITING_CALLS} calls are already waiting for {kind}; retry later"
            )
        self._waiting[kind] += 1
        try:
            thread = await self._free[kind].get()
        finally:
            self._waiting[kind] -= 1
        try:
            yield thread
        finally:
            # A step that was interrupted still has to end before its thread is free.
            self._steps.pop(thread).add_done_callback(lambda _: self._free[kind].put_nowait(thread))

    async def _step(self, thread: int, name: str, *arguments: object) -> Any:
        """Call a method of that thread's `helper_process.Session`."""
        self._tickets = ticket = self._tickets + 1
        self._steps[thread] = step = asyncio.get_running_loop().run_in_executor(
            self._callers, self._exchange, thread, (ticket, name, arguments)
        )
        try:
            outcome = await asyncio.shield(step)
        except asyncio.CancelledError:
            if process := self._process:
                with suppress(OSError):
                    process.interruptions.send((thread, ticket))
                timer = asyncio.get_running_loop().call_later(_FROZEN_S, process.process.kill)
                step.add_done_callback(lambda _: timer.cancel())
            raise
        if isinstance(outcome, PreferenceNetError):
            raise outcome
        return outcome

    def _exchange(self, thread: int, order: tuple[int, str, tuple[object, ...]]) -> object:
        process = None
        try:
            with self._starting:
                is_first_step = order[1] == "use" and not self._is_closed
                if is_first_step and not (self._process and self._process.process.is_alive()):
                    self._process = _Process()
                process = self._process
            if process is None:
                raise EOFError
            process.pipes[thread].send(order)
            return process.pipes[thread].recv()
        except (EOFError, OSError):
            # Its pipes close before it counts as dead, and the caller's retry needs a new one.
            with self._starting:
                if process and process is self._process:
                    process.process.kill()
                    self._process = None
            return UnavailableError("the process that runs long auctions has died; retry")

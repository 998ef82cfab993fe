"""A second process for long work. On a thread of the worker, it would hold the GIL."""

import asyncio
import logging
import multiprocessing
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from pn_common.errors import PreferenceNetError
from pn_server.engine import side_threads
from pn_server.errors import OverloadedError, UnavailableError

_log = logging.getLogger(__name__)
_FROZEN_S = 30
"""A process that has not stopped an interrupted step after this long is replaced."""

Step = Callable[..., Awaitable[Any]]
"""Calls a method of a thread's session, given its name and arguments."""


class Duties(NamedTuple):
    purpose: str
    """Completes "the process that ..." in an error message."""
    session: str
    """The `module:name` of a callable that gives each thread its `side_threads.Session`."""
    threads: Mapping[str, int]
    """Each kind of work has so many of its own, so that the longest holds up only its own kind."""
    most_waiting: int
    """Calls of one kind."""
    interrupts: bool
    """Whether a step is stopped when its caller has gone."""


class _Process:
    """The process, with a pipe to each of its threads and one for interruptions."""

    def __init__(self, duties: Duties, arguments: tuple[object, ...]) -> None:
        spawn = multiprocessing.get_context("spawn")  # gRPC does not survive a fork.
        pairs = [spawn.Pipe() for _ in range(sum(duties.threads.values()) + 1)]
        *self.pipes, self.interruptions = [ours for ours, _ in pairs]
        theirs = [end for _, end in pairs]
        self.process = spawn.Process(
            target=side_threads.main, args=(duties.session, arguments, theirs), daemon=True
        )
        self.process.start()
        for end in theirs:
            end.close()
        fields = {"purpose": duties.purpose, "side_pid": self.process.pid}
        _log.info("started a side process", extra=fields)


class SideProcess:
    """It starts with its first work, so a server that has none pays nothing."""

    def __init__(self, duties: Duties, *session_arguments: object) -> None:
        self._duties, self._arguments = duties, session_arguments
        self._process: _Process | None = None
        self._starting = threading.Lock()
        self._callers = ThreadPoolExecutor(sum(duties.threads.values()), duties.purpose)
        self._waiting = dict.fromkeys(duties.threads, 0)
        self._free: dict[str, asyncio.Queue[int]] = {}
        numbers = count()
        for kind, threads in duties.threads.items():
            self._free[kind] = asyncio.Queue()
            for _ in range(threads):
                self._free[kind].put_nowait(next(numbers))
        self._steps: dict[int, asyncio.Future[Any]] = {}
        self._tickets = count(1)
        self._is_closed = False

    async def run(self, kind: str, name: str, *arguments: object) -> Any:
        """A turn of one step."""
        async with self.turn(kind) as step:
            return await step(name, *arguments)

    @asynccontextmanager
    async def turn(self, kind: str) -> AsyncIterator[Step]:
        """One thread, for one step or several."""
        if (waiting := self._waiting[kind]) >= self._duties.most_waiting:
            raise OverloadedError(f"{waiting} calls are already waiting for {kind}; retry later")
        self._waiting[kind] += 1
        try:
            thread = await self._free[kind].get()
        finally:
            self._waiting[kind] -= 1
        try:
            yield partial(self._step, thread)
        finally:
            # A step whose caller has gone still has to end before its thread is free.
            self._steps.pop(thread).add_done_callback(lambda _: self._free[kind].put_nowait(thread))

    def close(self) -> None:
        with self._starting:
            self._is_closed = True
            if self._process:
                self._process.process.kill()

    async def _step(self, thread: int, name: str, *arguments: object) -> Any:
        loop, ticket = asyncio.get_running_loop(), next(self._tickets)
        exchange = partial(self._exchange, thread, may_start=thread not in self._steps)
        self._steps[thread] = step = loop.run_in_executor(
            self._callers, exchange, (ticket, name, arguments)
        )
        try:
            outcome = await asyncio.shield(step)
        except asyncio.CancelledError:
            if self._duties.interrupts and (process := self._process):
                with suppress(OSError):
                    process.interruptions.send((thread, ticket))
                timer = loop.call_later(_FROZEN_S, process.process.kill)
                step.add_done_callback(lambda _: timer.cancel())
            raise
        if isinstance(outcome, PreferenceNetError):
            raise outcome
        return outcome

    def _exchange(self, thread: int, order: object, *, may_start: bool) -> object:
        process = None
        try:
            with self._starting:
                is_alive = self._process and self._process.process.is_alive()
                if may_start and not is_alive and not self._is_closed:
                    self._process = _Process(self._duties, self._arguments)
                process = self._process
            if process is None:
                raise EOFError
            process.pipes[thread].send(order)
            return process.pipes[thread].recv()
        except EOFError, OSError:
            # Its pipes close before it counts as dead, and the caller's retry needs a new one.
            with self._starting:
                if process and process is self._process:
                    process.process.kill()
                    self._process = None
            return UnavailableError(f"the process that {self._duties.purpose} has died; retry")

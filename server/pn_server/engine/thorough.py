"""Thorough checks, in a process of their own: on a thread they would hold the GIL."""

import asyncio
import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from time import monotonic

from pn_core.records import Answer
from pn_server.engine import thorough_process
from pn_server.engine.batcher import Auction
from pn_server.engine.recorder import Recorder
from pn_server.errors import ExpiredError, OverloadedError, UnavailableError, for_caller

MAX_WAITING_CALLS = 64


class ThoroughChecker:
    """The process starts with the first check, so a server that makes none pays nothing."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._pool: ProcessPoolExecutor | None = None
        self._turn = asyncio.Lock()
        self._waiting_calls = 0

    async def run(self, auctions: Sequence[Auction], deadline_s: float) -> list[Answer]:
        """One call's auctions. They take one place in the queue, and turns with other calls'."""
        if self._waiting_calls >= MAX_WAITING_CALLS:
            refusal = OverloadedError(
                f"{MAX_WAITING_CALLS} calls are already waiting for thorough checks; retry later, "
                "or ask for the fast check"
            )
            return [refusal] * len(auctions)
        self._waiting_calls += 1
        try:
            return [await self._run_one(auction, deadline_s) for auction in auctions]
        finally:
            self._waiting_calls -= 1

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    async def _run_one(self, auction: Auction, deadline_s: float) -> Answer:
        async with self._turn:
            if monotonic() >= deadline_s:
                self._recorder.tally.add("pn_expired_auctions", ())
                return ExpiredError()
            try:
                answer = await self._search(auction)
            except BrokenProcessPool:
                self._pool = None
                answer = UnavailableError("the thorough check's process died; retry")
            except Exception as error:
                answer = for_caller(error)
        self._recorder.record(auction.bundle, [auction.request], [answer], [auction.arrived_s])
        return answer

    async def _search(self, auction: Auction) -> Answer:
        self._pool = self._pool or ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), thorough_process.start
        )
        loop, bundle = asyncio.get_running_loop(), auction.bundle
        job = partial(thorough_process.run, bundle.version, auction.request)
        answer = await loop.run_in_executor(self._pool, job, None)
        if answer is None:  # The files go from memory: the folder may have changed or gone.
            answer = await loop.run_in_executor(self._pool, job, dict(bundle.files))
        assert answer is not None
        return answer

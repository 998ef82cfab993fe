"""Running concurrent auctions together, without making a lone one wait."""

import asyncio
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

from msgspec import Struct

from pn_common.errors import PreferenceNetError
from pn_core.auction import run_auctions
from pn_core.bundle import Bundle
from pn_core.records import Request, Result
from pn_server.errors import ExpiredError, for_caller
from pn_server.pacer import Pacer
from pn_server.recorder import Recorder
from pn_server.transport import Transport

SLICE = 256
"""The most auctions computed before the event loop gets its next turn."""
_SHADOW_SLICE = 32
_SHADOW_BACKLOG = 4096

Answer = Result | PreferenceNetError


class Auction(Struct, gc=False):
    """A request, and the versions chosen for it."""

    request: Request
    bundle: Bundle
    shadow: Bundle | None
    arrived_s: float


class _Job(Struct):
    auctions: Sequence[Auction]
    deadline_s: float
    answers: asyncio.Future[Sequence[Answer]]


class Batcher:
    """Computes on the event loop: handing a batch to a thread costs more than the batch."""

    def __init__(self, recorder: Recorder, transport: Transport) -> None:
        self._recorder = recorder
        self._loop = asyncio.get_running_loop()
        self._jobs: deque[_Job] = deque()
        self.waiting = 0
        """The auctions in those jobs."""
        self._shadows: deque[Auction] = deque()
        self.pacer = Pacer(transport, self._compute, self._jobs.__len__)
        self._paused = False

    def submit(
        self, auctions: Sequence[Auction], deadline_s: float
    ) -> asyncio.Future[Sequence[Answer]]:
        """Queue up to SLICE auctions. Past the deadline they are not computed."""
        job = _Job(auctions, deadline_s, self._loop.create_future())
        self._jobs.append(job)
        self.waiting += len(auctions)
        self.pacer.wake()
        return job.answers

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Take calls in, but answer none."""
        self._paused = True
        try:
            yield
        finally:
            self._paused = False
            self.pacer.wake()

    def _compute(self) -> bool:
        if self._paused or not (self._jobs or self._shadows):
            return False
        if self._jobs:
            self._run_jobs()
        else:
            self._run_shadows()
        return True

    def _run_jobs(self) -> None:
        now_s = monotonic()
        jobs: list[_Job] = []
        auctions: list[Auction] = []
        while self._jobs and len(auctions) + len(self._jobs[0].auctions) <= SLICE:
            job = self._jobs.popleft()
            self.waiting -= len(job.auctions)
            if job.deadline_s > now_s and not job.answers.cancelled():
                jobs.append(job)
                auctions += job.auctions
                continue
            self._recorder.tally.add("pn_expired_auctions", (), len(job.auctions))
            if not job.answers.cancelled():
                job.answers.set_result([ExpiredError()] * len(job.auctions))
        answers = self._run(auctions, shadow=False)
        start = 0
        for job in jobs:
            job.answers.set_result(answers[start : (start := start + len(job.auctions))])
        self._queue_shadows(auctions)

    def _queue_shadows(self, auctions: list[Auction]) -> None:
        shadows = [
            Auction(auction.request, auction.shadow, None, auction.arrived_s)
            for auction in auctions
            if auction.shadow
        ]
        if len(self._shadows) < _SHADOW_BACKLOG:
            self._shadows += shadows
        else:
            self._recorder.tally.add("pn_shadow_dropped", (), len(shadows))

    def _run_shadows(self) -> None:
        count = min(_SHADOW_SLICE, len(self._shadows))
        self._run([self._shadows.popleft() for _ in range(count)], shadow=True)

    def _run(self, auctions: list[Auction], *, shadow: bool) -> list[Answer]:
        groups: dict[Bundle, list[Auction]] = {}
        for auction in auctions:
            groups.setdefault(auction.bundle, []).append(auction)
        answers = {}
        for bundle, group in groups.items():
            requests = [auction.request for auction in group]
            try:
                found = run_auctions(bundle, requests)
            except Exception as error:
                found = [for_caller(error)] * len(group)
            arrivals_s = [auction.arrived_s for auction in group]
            self._recorder.record(bundle, requests, found, arrivals_s, shadow=shadow)
            answers[bundle] = iter(found)
        return [next(answers[auction.bundle]) for auction in auctions]

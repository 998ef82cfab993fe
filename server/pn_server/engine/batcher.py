"""Running concurrent auctions together, without making a lone one wait."""

import asyncio
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, islice, takewhile
from time import monotonic

from msgspec import Struct

from pn_core.bundles.bundle import Bundle
from pn_core.records import Answer, Request
from pn_server.api.transport import Transport
from pn_server.engine.pacer import Pacer
from pn_server.engine.recorder import Recorder
from pn_server.errors import ExpiredError, for_caller

SLICE = 256
"""The most auctions computed before the event loop gets its next turn."""
_BATCH_US = 8000.0
"""Large auctions come fewer to a batch, so that they do not hold up other calls for long."""
_SHADOW_US = _BATCH_US / 8
_SHADOW_BACKLOG = 4096


class Auction(Struct, gc=False):
    """A request, and the versions chosen for it."""

    request: Request
    bundle: Bundle
    shadow: Bundle | None
    arrived_s: float


class _Job(Struct):
    auctions: Sequence[Auction]
    """Those still to run."""
    cost_us: float
    deadline_s: float
    answers: asyncio.Future[Sequence[Answer]]
    answered: list[Answer] = []


def _cost_us(auction: Auction) -> float:
    return auction.bundle.cost_us(auction.request)


def _fitting(auctions: Iterable[Auction], cost_us: float) -> int:
    """How many of the first auctions fit, and at least one."""
    totals = takewhile(lambda total: total <= cost_us, accumulate(map(_cost_us, auctions)))
    return max(1, len(list(totals)))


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
        job = _Job(auctions, sum(map(_cost_us, auctions)), deadline_s, self._loop.create_future())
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
        parts = self._next_batch()
        auctions = [auction for _, part in parts for auction in part]
        answers = iter(self._run(auctions, shadow=False))
        for job, part in parts:
            job.answered += islice(answers, len(part))
            if job.auctions:
                self._jobs.append(job)
            else:
                job.answers.set_result(job.answered)
        self._queue_shadows(auctions)

    def _next_batch(self) -> list[tuple[_Job, Sequence[Auction]]]:
        """Whole jobs while they fit. One that is too large by itself gives a part at a time."""
        parts: list[tuple[_Job, Sequence[Auction]]] = []
        now_s, room = monotonic(), _BATCH_US
        while self._jobs and (not parts or self._jobs[0].cost_us <= room):
            job = self._jobs.popleft()
            count = len(job.auctions)
            if job.deadline_s <= now_s or job.answers.cancelled():
                self._recorder.tally.add("pn_expired_auctions", (), count)
                if not job.answers.cancelled():
                    job.answers.set_result(job.answered + [ExpiredError()] * count)
            else:
                room -= job.cost_us
                if room < 0:
                    count = _fitting(job.auctions, _BATCH_US)
                    job.cost_us -= sum(map(_cost_us, job.auctions[:count]))
                parts.append((job, job.auctions[:count]))
                job.auctions = job.auctions[count:]
            self.waiting -= count
        return parts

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
        count = _fitting(self._shadows, _SHADOW_US)
        self._run([self._shadows.popleft() for _ in range(count)], shadow=True)

    def _run(self, auctions: list[Auction], *, shadow: bool) -> list[Answer]:
        groups: dict[Bundle, list[Auction]] = {}
        for auction in auctions:
            groups.setdefault(auction.bundle, []).append(auction)
        answers = {}
        for bundle, group in groups.items():
            requests = [auction.request for auction in group]
            try:
                found = bundle.run(requests)
            except Exception as error:
                found = [for_caller(error)] * len(group)
            arrivals_s = [auction.arrived_s for auction in group]
            self._recorder.record(bundle, requests, found, arrivals_s, shadow=shadow)
            answers[bundle] = iter(found)
        return [next(answers[auction.bundle]) for auction in auctions]

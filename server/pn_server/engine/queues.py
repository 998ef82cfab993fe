"""The queues of calls that wait for the event loop, one for each size of call.

Each is bounded by its calls' estimated CPU time, so a flood of one size fills only its own queue.
"""

import math
from collections import deque
from time import monotonic

from pn_server.engine.jobs import Job
from pn_server.errors import OverloadedError
from pn_server.turns import Turns

SLICE_US = 8000.0
"""How much is computed before the event loop gets its next turn."""
SMALL_US = 320.0
_MEDIUM_WAITS, _LARGE_WAITS = 10, 200
"""How many times longer than a small call the others may wait."""
_MOST_OVERTAKERS = 8
"""In each turn, so many small calls of otherwise idle connections go ahead of a backlog, and
are taken even if it fills the queue."""
_BURST_S = 0.25
"""For so long after the small queue has filled, further calls may be a burst that soon ends."""
_MOST_BURSTS = 16
"""Connections. Each has a turn before the next one's call moves up."""


class Queue:
    def __init__(self, size: str, largest_us: float, wait_us: float, most_calls: int) -> None:
        self.largest_us, self.wait_us = largest_us, wait_us
        self.jobs: deque[Job] = deque()
        self.queued_us = 0.0
        self._size, self._most_calls = size, most_calls

    def has_place(self, peer: str) -> bool:
        """Whether it takes another call of this connection."""
        return self.queued_us < self.wait_us and len(self.jobs) < self._most_calls

    def refusal(self) -> OverloadedError:
        return OverloadedError(
            f"the queue is full, with {len(self.jobs)} {self._size} calls that need about "
            f"{self.queued_us / 1000:.0f} ms; retry later or elsewhere"
        )

    def push(self, job: Job, cost_us: float) -> None:
        job.queued_us = cost_us
        self.queued_us += cost_us
        self.jobs.append(job)

    def pop(self) -> Job:
        job = self.jobs.popleft()
        self.queued_us = self.queued_us - job.queued_us if self.jobs else 0.0
        return job


class SmallQueue(Queue):
    """One connection's backlog holds up its own calls, and the others' as little as possible.

    A burst that does not fit waits outside, and moves up as there is room. A longer flood is
    refused, until the queue has been empty.
    """

    def __init__(self, wait_us: float, most_calls: int) -> None:
        super().__init__("small", SMALL_US, wait_us, most_calls)
        self.overtakers = 0
        """Since its last turn."""
        self._by_peer: dict[str, int] = {}
        """How many jobs each connection has here or outside, if any."""
        self._outside: Turns[Job] = Turns()
        self._burst_ends_s = math.inf

    def has_place(self, peer: str) -> bool:
        return len(self.jobs) + self._outside.waiting < self._most_calls and (
            self.queued_us < self.wait_us or self._may_overtake(peer) or self._may_wait(peer)
        )

    def push(self, job: Job, cost_us: float) -> None:
        if self.queued_us >= min(SLICE_US / 2, self.wait_us) and self._may_overtake(job.peer):
            super().push(job, cost_us)
            self.jobs.insert(self.overtakers, self.jobs.pop())
            self.overtakers += 1
        elif self.queued_us < self.wait_us:
            super().push(job, cost_us)
        else:
            self._burst_ends_s = min(self._burst_ends_s, monotonic() + _BURST_S)
            self._outside.add(job.peer, job)
        self._by_peer[job.peer] = self._by_peer.get(job.peer, 0) + 1

    def pop(self) -> Job:
        job = super().pop()
        if others := self._by_peer.pop(job.peer) - 1:
            self._by_peer[job.peer] = others
        while self._outside.waiting and self.queued_us < self.wait_us:
            waiting = self._outside.take()
            super().push(waiting, waiting.cost_us)
        if not self.jobs:
            self._burst_ends_s = math.inf
        return job

    def _may_overtake(self, peer: str) -> bool:
        return peer not in self._by_peer and self.overtakers < _MOST_OVERTAKERS

    def _may_wait(self, peer: str) -> bool:
        lines = self._outside.lines
        return monotonic() < self._burst_ends_s and (peer in lines or len(lines) < _MOST_BURSTS)


class Queues:
    def __init__(self, wait_us: float, most_calls: int) -> None:
        self.small = SmallQueue(wait_us, most_calls)
        self._medium = Queue("medium", SLICE_US, _MEDIUM_WAITS * wait_us, most_calls)
        self._large = Queue("large", math.inf, _LARGE_WAITS * wait_us, most_calls)
        self._others = deque([self._medium, self._large])
        self._small_us = 0.0
        """What small calls have had since the others' last turn."""

    def __len__(self) -> int:
        return len(self.small.jobs) + len(self._medium.jobs) + len(self._large.jobs)

    def admit(self, job: Job) -> None:
        """Queue a job or raise OverloadedError. A patient one moves on to a slower queue."""
        cost_us = job.cost_us
        for queue in self.small, self._medium, self._large:
            if cost_us > queue.largest_us:
                continue
            if queue.has_place(job.peer):
                break
            if not job.is_patient:
                raise queue.refusal()
        queue.push(job, cost_us)

    def resume(self, job: Job) -> None:
        """Queue the rest of a job that has had a turn, behind the others."""
        cost_us = job.cost_us
        (self._medium if cost_us <= SLICE_US else self._large).push(job, cost_us)

    def next_turn(self, slice_us: float) -> Queue | None:
        """Small calls go first, but after a queue's worth of them the others get a slice."""
        others_wait = self._medium.jobs or self._large.jobs
        if self.small.jobs and not (others_wait and self._small_us >= self.small.wait_us):
            self._small_us += min(self.small.queued_us, slice_us)
            self.small.overtakers = 0
            return self.small
        self._small_us = 0.0
        self._others.rotate()
        return next((queue for queue in self._others if queue.jobs), None)

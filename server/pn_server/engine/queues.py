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
"""Between two slices of a backlog, so many small calls of otherwise idle connections go ahead of
it, and are taken even if it fills their queue."""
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

    def __len__(self) -> int:
        return len(self.jobs)

    def has_place(self, peer: str) -> bool:
        """Whether it takes another call of this connection."""
        return self.queued_us < self.wait_us and len(self.jobs) < self._most_calls

    def refusal(self) -> OverloadedError:
        return OverloadedError(
            f"the queue is full, with {len(self)} {self._size} calls that need at least "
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
    """A burst that does not fit waits outside, and moves up as there is room.

    A longer flood is refused, until the queue has been empty.
    """

    def __init__(self, wait_us: float, most_calls: int) -> None:
        super().__init__("small", SMALL_US, wait_us, most_calls)
        self.by_peer: dict[str, int] = {}
        """How many jobs each connection has here or outside, if any."""
        self._outside: Turns[Job] = Turns()
        self._burst_ends_s = math.inf

    def __len__(self) -> int:
        return len(self.jobs) + self._outside.waiting

    def has_place(self, peer: str) -> bool:
        has_room = self.queued_us < self.wait_us or self._may_wait(peer)
        return has_room and len(self) < self._most_calls

    def push(self, job: Job, cost_us: float) -> None:
        if self.queued_us < self.wait_us:
            super().push(job, cost_us)
        else:
            self._burst_ends_s = min(self._burst_ends_s, monotonic() + _BURST_S)
            self._outside.add(job.peer, job)
        self.by_peer[job.peer] = self.by_peer.get(job.peer, 0) + 1

    def pop(self) -> Job:
        job = super().pop()
        if others := self.by_peer.pop(job.peer) - 1:
            self.by_peer[job.peer] = others
        while self._outside.waiting and self.queued_us < self.wait_us:
            waiting = self._outside.take()
            super().push(waiting, waiting.cost_us)
        if not self.jobs:
            self._burst_ends_s = math.inf
        return job

    def _may_wait(self, peer: str) -> bool:
        lines = self._outside.lines
        return monotonic() < self._burst_ends_s and (peer in lines or len(lines) < _MOST_BURSTS)


class Queues:
    """One connection's backlog holds up its own calls, and the others' as little as possible."""

    def __init__(self, wait_us: float, most_calls: int) -> None:
        self.overtaking = Queue("small", SMALL_US, math.inf, _MOST_OVERTAKERS)
        """Its calls run at once, in a short slice of their own."""
        self.small = SmallQueue(wait_us, most_calls)
        self._medium = Queue("medium", SLICE_US, _MEDIUM_WAITS * wait_us, most_calls)
        self._large = Queue("large", math.inf, _LARGE_WAITS * wait_us, most_calls)
        self._others = deque([self._medium, self._large])
        self._overtakers: set[str] = set()
        """The connections that have overtaken since the backlog's last turn."""
        self._small_us = 0.0
        """What small calls have had since the others' last turn."""

    def __len__(self) -> int:
        return sum(map(len, (self.overtaking, self.small, self._medium, self._large)))

    def require_place(self, peer: str) -> None:
        """Raise OverloadedError if not even a small call of this connection would be taken."""
        if not (self.small.has_place(peer) or self._may_overtake(peer)):
            raise self.small.refusal()

    def admit(self, job: Job) -> None:
        """Queue a job or raise OverloadedError. A patient one moves on to a slower queue."""
        cost_us = job.cost_us
        if cost_us <= SMALL_US and self._may_overtake(job.peer):
            self._overtakers.add(job.peer)
            self.overtaking.push(job, cost_us)
            return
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
        if self.overtaking.jobs:
            self._small_us += self.overtaking.queued_us
            return self.overtaking
        self._overtakers.clear()
        if self.small.jobs and not (self._others_wait and self._small_us >= self.small.wait_us):
            self._small_us += min(self.small.queued_us, slice_us)
            return self.small
        self._small_us = 0.0
        self._others.rotate()
        return next((queue for queue in self._others if queue.jobs), None)

    @property
    def _others_wait(self) -> bool:
        return bool(self._medium.jobs or self._large.jobs)

    def _may_overtake(self, peer: str) -> bool:
        if peer in self.small.by_peer or len(self._overtakers) >= _MOST_OVERTAKERS:
            return False
        has_backlog = self.small.queued_us >= min(SLICE_US / 2, self.small.wait_us)
        return (has_backlog or self._others_wait) and peer not in self._overtakers

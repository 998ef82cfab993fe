"""The queues of calls that wait for the event loop, one for each size of call.

Each is bounded by its calls' estimated CPU time, so a flood of one size fills only its own queue.
"""

import math
from collections import OrderedDict, deque
from collections.abc import Iterator
from time import process_time

from pn_server.engine.jobs import Job
from pn_server.errors import OverloadedError
from pn_server.turns import Turns

SLICE_US = 8000.0
"""How much is computed before the event loop gets its next turn."""
SMALL_US = 320.0
_MEDIUM_WAITS, _LARGE_WAITS = 10, 200
"""How many times longer than a small call the others may wait."""
_FEW_LONE = 16
"""So many lone calls are no flood, and are never refused for their wait."""


class Queue:
    """Its connections take turns."""

    def __init__(self, size: str, largest_us: float, wait_us: float, most_calls: int) -> None:
        self.largest_us, self.wait_us = largest_us, wait_us
        self.queued_us = 0.0
        self._turns: Turns[Job] = Turns()
        self._size, self._most_calls = size, most_calls

    def __len__(self) -> int:
        return self._turns.waiting

    def has_place(self, peer: str) -> bool:
        """Whether it takes another call of this connection."""
        return self.queued_us < self.wait_us and len(self) < self._most_calls

    def refusal(self) -> OverloadedError:
        return OverloadedError(
            f"the queue is full, with {len(self)} {self._size} calls that need at least "
            f"{self.queued_us / 1000:.0f} ms; retry later or elsewhere"
        )

    def push(self, job: Job, cost_us: float) -> None:
        job.queued_us = cost_us
        self.queued_us += cost_us
        self._add(job)

    def pop(self) -> Job:
        job = self._take()
        self.queued_us = self.queued_us - job.queued_us if self else 0.0
        return job

    def has_call_within(self, room_us: float) -> bool:
        return bool(self) and self._turns.next().queued_us <= room_us

    def overdue(self) -> Iterator[Job]:
        """After its turn, take out the calls that are to be refused."""
        return iter(())

    def _add(self, job: Job) -> None:
        self._turns.add(job.peer, job)

    def _take(self) -> Job:
        return self._turns.take()


class SmallQueue(Queue):
    """A lone call is one whose connection has no other here. Those get every second turn.

    A burst may overfill it, by as many calls as it may hold at all. A longer flood is refused,
    until the queue has been empty.
    """

    def __init__(self, wait_us: float, most_calls: int) -> None:
        super().__init__("small", SMALL_US, wait_us, most_calls)
        self.lone: OrderedDict[str, tuple[Job, float]] = OrderedDict()
        """By connection, with the worker's CPU time when each was queued."""
        self._is_lone_turn = True
        self._overfilled = 0
        """The calls that it has taken while full, since it was last empty."""

    def __len__(self) -> int:
        return len(self.lone) + self._turns.waiting

    def has_place(self, peer: str) -> bool:
        if self._is_idle(peer):
            has_room = self.queued_us < self.wait_us or len(self.lone) * SMALL_US < self.wait_us
            return has_room and len(self.lone) < self._most_calls
        has_room = self.queued_us < self.wait_us or self._overfilled < self._most_calls
        return has_room and len(self) < self._most_calls

    def has_call_within(self, room_us: float) -> bool:
        return bool(self) and room_us >= SMALL_US

    def overdue(self) -> Iterator[Job]:
        """The lone calls of a crowd that have waited too long, whatever their estimates promised.

        The wait counts in the worker's CPU time, so a pause of the machine refuses nobody.
        """
        while len(self.lone) > _FEW_LONE:
            _, queued_s = next(iter(self.lone.values()))
            if process_time() < queued_s + self.wait_us / 1e6:
                return
            self._is_lone_turn = True
            yield self.pop()

    def _is_idle(self, peer: str) -> bool:
        return peer not in self.lone and peer not in self._turns.lines

    def _add(self, job: Job) -> None:
        if self._is_idle(job.peer) and not job.is_patient:
            self.lone[job.peer] = job, process_time()
        else:
            self._turns.add(job.peer, job)
        self._overfilled += self.queued_us - job.queued_us >= self.wait_us

    def _take(self) -> Job:
        if len(self) == 1:
            self._overfilled = 0
        is_lone = self.lone and (self._is_lone_turn or not self._turns.waiting)
        self._is_lone_turn = not is_lone
        if not is_lone:
            return self._turns.take()
        _, (job, _) = self.lone.popitem(last=False)
        return job


class Queues:
    """One connection's backlog holds up its own calls, and the others' as little as possible."""

    def __init__(self, wait_us: float, most_calls: int) -> None:
        self.small = SmallQueue(wait_us, most_calls)
        self._medium = Queue("medium", SLICE_US, _MEDIUM_WAITS * wait_us, most_calls)
        self._large = Queue("large", math.inf, _LARGE_WAITS * wait_us, most_calls)
        self._others = deque([self._medium, self._large])
        self._small_us = 0.0
        """What small calls have had since the others' last turn."""

    def __len__(self) -> int:
        return len(self.small) + len(self._medium) + len(self._large)

    def require_place(self, peer: str) -> None:
        """Raise OverloadedError if not even a small call of this connection would be taken."""
        if not self.small.has_place(peer):
            raise self.small.refusal()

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
        if self.small and not (self._small_us >= self.small.wait_us and any(self._others)):
            self._small_us += min(self.small.queued_us, slice_us)
            return self.small
        self._small_us = 0.0
        self._others.rotate()
        return next(filter(None, self._others), None)

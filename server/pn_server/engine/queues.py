"""The queues of calls that wait for the event loop, one for each size of call.

Each is bounded by its calls' estimated CPU time, so a flood of one size fills only its own queue.
"""

import math
from collections import deque
from collections.abc import Iterator
from time import process_time

from pn_server.engine.jobs import Job
from pn_server.engine.slowness import Slowness
from pn_server.errors import OverloadedError
from pn_server.turns import Turns

SLICE_US = 8000.0
"""How much is computed before the event loop gets its next turn."""
_MOST_SHORTENED = 4
"""How many times fewer auctions a slow machine runs in a slice. With fewer, overhead fills it."""
SMALL_US = 320.0
_MEDIUM_WAITS, _LARGE_WAITS = 10, 200
"""How many times longer than a small call the others may wait."""
_FEW_CONNECTIONS = 16
"""So many quiet connections are no flood, and their calls are never refused for their wait."""


class Queue:
    """Its connections take turns."""

    def __init__(
        self, size: str, largest_us: float, wait_us: float, most_calls: int, machine: Slowness
    ) -> None:
        self.largest_us, self.wait_us = largest_us, wait_us
        self.queued_us = 0.0
        self.slowness = Slowness(machine)
        """Of its own slices, since the estimates are further out for some calls than for others."""
        self.streak_us = 0.0
        """What it has had of the turns since a later queue had one."""
        self._turns: Turns[Job] = Turns()
        self._size, self._most_calls = size, most_calls

    def __len__(self) -> int:
        return self._turns.waiting

    def goes_first(self) -> bool:
        """Whether it has calls, and has not just had a full queue's worth of turns."""
        return bool(self) and self.streak_us < self.wait_us

    def has_place(self) -> bool:
        return self.queued_us < self.wait_us and len(self) < self._most_calls

    def refusal(self) -> OverloadedError:
        return OverloadedError(
            f"the queue is full, with {len(self)} {self._size} calls that need at least "
            f"{self.queued_us / 1000:.0f} ms; retry later or elsewhere"
        )

    def push(self, job: Job, cost_us: float) -> None:
        job.queued_us = cost_us
        self.queued_us += cost_us
        self._turns.add(job.peer, job)

    def pop(self) -> Job:
        job = self._turns.take()
        self.queued_us = self.queued_us - job.queued_us if self else 0.0
        return job

    def room_us(self, slice_us: float) -> float:
        """How much of its estimated work goes into a slice of this length."""
        return slice_us / min(self.slowness.factor, _MOST_SHORTENED)

    def has_call_within(self, room_us: float) -> bool:
        return bool(self) and self._turns.next().queued_us <= room_us

    def overdue(self) -> Iterator[Job]:
        """After its turn, take out the calls that are to be refused."""
        return iter(())


class QuietQueue(Queue):
    """The small calls of quiet connections. Only a crowd of those can make it long."""

    def has_place(self) -> bool:
        has_room = self.queued_us * self.slowness.factor < self.wait_us or not self._is_crowded()
        return has_room and len(self) < self._most_calls

    def room_us(self, slice_us: float) -> float:
        """A slow machine has admitted fewer calls, and more slices would only keep them waiting."""
        return slice_us

    def push(self, job: Job, cost_us: float) -> None:
        job.queued_cpu_s = process_time()
        super().push(job, cost_us)

    def overdue(self) -> Iterator[Job]:
        """The calls of a crowd that have waited too long, whatever their estimates promised.

        The wait counts in the worker's CPU time, so a pause of the machine refuses nobody.
        """
        before_s = process_time() - self.wait_us / 1e6
        while self._is_crowded() and self._turns.next().queued_cpu_s <= before_s:
            yield self.pop()

    def take_busy(self) -> Iterator[Job]:
        """Take out the calls whose connection has since turned out to be busy."""
        for peer in [peer for peer, line in self._turns.lines.items() if not line[0].is_quiet]:
            for job in self._turns.take_all(peer):
                self.queued_us -= job.queued_us
                yield job

    def _is_crowded(self) -> bool:
        return len(self._turns.lines) > _FEW_CONNECTIONS


class BurstQueue(Queue):
    """The small calls of busy connections.

    A burst may overfill it, by as many calls as it may hold at all. A longer flood is refused,
    until the queue has been empty.
    """

    _overfilled = 0
    """The calls that it has taken while full, since it was last empty."""

    def has_place(self) -> bool:
        return super().has_place() or max(self._overfilled, len(self)) < self._most_calls

    def push(self, job: Job, cost_us: float) -> None:
        self._overfilled = self._overfilled + (self.queued_us >= self.wait_us) if self else 0
        super().push(job, cost_us)


class Queues:
    """One connection's backlog holds up its own calls, and the others' as little as possible."""

    def __init__(self, wait_us: float, most_calls: int, machine: Slowness) -> None:
        self.quiet = QuietQueue("small", SMALL_US, wait_us, most_calls, machine)
        self._small = BurstQueue("small", SMALL_US, wait_us, most_calls, machine)
        self._medium = Queue("medium", SLICE_US, _MEDIUM_WAITS * wait_us, most_calls, machine)
        self._large = Queue("large", math.inf, _LARGE_WAITS * wait_us, most_calls, machine)
        self._others = deque([self._medium, self._large])

    def __len__(self) -> int:
        return len(self.quiet) + len(self._small) + len(self._medium) + len(self._large)

    def require_place(self, is_quiet: bool) -> None:
        """Raise OverloadedError if not even a small call of such a connection would be taken."""
        queue = self.quiet if is_quiet else self._small
        if not queue.has_place():
            raise queue.refusal()

    def admit(self, job: Job) -> None:
        """Queue a job or raise OverloadedError. A patient one moves on to a slower queue."""
        cost_us = job.cost_us
        for queue in self.quiet if job.is_quiet else self._small, self._medium, self._large:
            if cost_us > queue.largest_us:
                continue
            if queue.has_place():
                break
            if not job.is_patient:
                raise queue.refusal()
        queue.push(job, cost_us)

    def resume(self, job: Job) -> None:
        """Queue the rest of a job that has had a turn, behind the others."""
        cost_us = job.cost_us
        (self._medium if cost_us <= SLICE_US else self._large).push(job, cost_us)

    def move_busy(self) -> None:
        """The first calls of a flood look like those of a quiet connection."""
        for job in self.quiet.take_busy():
            self._small.push(job, job.queued_us)

    def next_turn(self, slice_us: float) -> Queue | None:
        """Quiet connections go first, and other small calls next.

        After a queue's worth of either, the calls behind them get a slice.
        """
        for queue, behind in (self.quiet, [self._small]), (self._small, []):
            if queue.goes_first() or (queue and not any([*behind, *self._others])):
                queue.streak_us += min(queue.queued_us, slice_us)
                return queue
            queue.streak_us = 0.0
        self._others.rotate()
        return next(filter(None, self._others), None)

"""What steering to any one goal has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from itertools import compress, repeat

from pn_common.money import MAX_MICROS
from pn_core.arrays import Floats, Ints
from pn_core.delivery.control import CAP, Controller
from pn_core.delivery.goals import MAX_GOALS, Goal
from pn_core.delivery.ledger import Ledger
from pn_core.delivery.plan import DeliveryPlan
from pn_core.delivery.standing import GoalStanding
from pn_core.delivery.tally import Columns, members_of

_MOST_MICROS = MAX_MICROS // (2 * MAX_GOALS)
"""The pushes of all the goals together still fit in 64 bits."""

Score = Callable[[Floats], Floats]
"""The learned scorer: from [tables, rows, segments] to a score for each table."""


class Steerer(ABC):
    """Keeps the answers for one goal ready, so that an auction only has to look them up."""

    def __init__(self, goal: Goal, plan: DeliveryPlan, ledger: Ledger) -> None:
        self.goal, self.scope = goal, goal.scope
        self.plan = plan
        self.read_from(ledger)
        self.pushes: list[dict[str, int]] = [{} for _ in range(len(plan.segments) + 1)]
        """Micros to add to each member's score, for each segment and then for an unknown one."""
        self.strengths: dict[str, float] = {}
        """The multiplier behind each member's pushes."""
        self.missing: set[str] = set()
        """The members for which the goal is not met."""
        self.scores: dict[str, float] = {}
        """For a learned goal: the score of each member that is judged."""

    def read_from(self, ledger: Ledger) -> None:
        self.ledger, self.book = ledger, ledger.books[self.scope.key]

    @abstractmethod
    def refresh(self, rows: Ints) -> None:
        """Brings the pushes up to date after these rows of the book have changed."""

    def rescore(self, rows: Ints) -> None:  # noqa: B027 (Only learned goals have scores.)
        """Brings `scores` up to date. It runs a graph, so it is kept off the auctions' path."""

    @abstractmethod
    def report(self, limit: int) -> Callable[[], GoalStanding]:
        """Copies the counts. The function that it gives does the rest, and needs no lock."""

    def adjustments(self, columns: Columns, segment: int) -> Iterable[int]:
        """For each candidate."""
        return map(self.pushes[segment].get, members_of(self.scope, columns), repeat(0))

    def forget(self, names: list[str]) -> None:
        self.missing.difference_update(names)
        self._drop_pushes(names)
        for name in self.scores.keys() & names:
            del self.scores[name]

    def _drop_pushes(self, names: Iterable[str]) -> None:
        for name in self.strengths.keys() & names:
            del self.strengths[name]
            for by_member in self.pushes:
                by_member.pop(name, None)

    def _controller(self) -> Controller:
        staleness = self.ledger.unseen / max(float(self.ledger.exposure.sum()), 1)
        return Controller(self.plan.tuning, self.goal.min_exposure, staleness)

    def _set_pushes(self, names: list[str], strengths: Floats, directions: Floats) -> None:
        """`directions` is [names, the first so many segments]."""
        # Of many bidders, few are pushed. Lookups are several times as fast in small dictionaries.
        pushed = strengths > 0
        self._drop_pushes(compress(names, (~pushed).tolist()))
        names = list(compress(names, pushed.tolist()))
        strengths, directions = strengths[pushed], directions[pushed]
        pushes = (strengths * directions.T).clip(-CAP, CAP) * self.plan.tuning.unit_micros
        micros = pushes.clip(-_MOST_MICROS, _MOST_MICROS).round().astype("int64")
        self.strengths.update(zip(names, strengths.tolist(), strict=True))
        for by_member, column in zip(self.pushes, micros.tolist(), strict=False):
            by_member.update(zip(names, column, strict=True))

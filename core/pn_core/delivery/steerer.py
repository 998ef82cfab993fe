"""What steering to any one goal has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from pn_common.money import MAX_MICROS
from pn_core.arrays import Floats, Ints
from pn_core.delivery.control import CAP, Controller
from pn_core.delivery.goals import MAX_GOALS, Goal
from pn_core.delivery.ledger import Ledger
from pn_core.delivery.plan import DeliveryPlan
from pn_core.delivery.room import grown
from pn_core.delivery.rows import Rows
from pn_core.delivery.standing import GoalStanding
from pn_core.delivery.tally import CandidateColumns, members_of

_MOST_MICROS = MAX_MICROS // (2 * MAX_GOALS)
"""The pushes of all the goals together still fit in 64 bits."""

Score = Callable[[Floats], Floats]
"""The learned scorer: from [tables, rows, segments] to a score for each table."""


class Steerer(ABC):
    """Keeps the answers for one goal ready, so that an auction only has to look them up."""

    def __init__(self, goal: Goal, plan: DeliveryPlan, ledger: Ledger) -> None:
        self.goal, self.scope, self.plan = goal, goal.scope, plan
        self.ledger, self.book = ledger, ledger.books[self.scope.key]
        self.rows = Rows()
        """Each steered member's row in the next two arrays. Their last row, NO_ROW, stays 0."""
        self.pushes: Floats = np.zeros((1, len(plan.segments) + 1))
        """Whole micros to add to a member's score, in each segment and then in an unknown one."""
        self.strengths: Floats = np.zeros(1)
        """The multiplier behind each member's pushes."""
        self.missing: set[str] = set()
        """The members for which the goal is not met."""
        self.scores: dict[str, float] = {}
        """For a learned goal: the score of each member that is judged."""

    def read_from(self, ledger: Ledger) -> None:
        """Changes to another copy of the ledger, and keeps its answers until they are refreshed."""
        self.ledger, self.book = ledger, ledger.books[self.scope.key]

    @abstractmethod
    def refresh(self, rows: Ints) -> None:
        """Brings the pushes up to date after these rows of the book have changed."""

    def review(self, rows: Ints) -> None:
        """Also brings the verdicts up to date. It may run a graph, so no auction waits for it."""
        self.refresh(rows)

    @abstractmethod
    def report(self, limit: int) -> Callable[[], GoalStanding]:
        """Copies the counts. The function that it gives does the rest, and needs no lock."""

    def rows_for(self, columns: CandidateColumns) -> Ints:
        """The row of each candidate's pushes."""
        return self.rows.find(members_of(self.scope, columns))

    def forget(self, names: list[str]) -> None:  # noqa: B027 (A group stays in its goal.)
        """Drops the verdicts on members that have left the window."""

    def _controller(self) -> Controller:
        staleness = self.ledger.unseen / max(float(self.ledger.exposure.sum()), 1)
        return Controller(self.plan.tuning, self.goal.min_exposure, staleness)

    def _make_room(self, rows: int) -> None:
        self.pushes, self.strengths = grown(self.pushes, rows + 1), grown(self.strengths, rows + 1)

    def _set_pushes(self, rows: Ints, strengths: Floats, directions: Floats) -> None:
        """`directions` is [rows, the first so many segments]."""
        pushes = (strengths[:, None] * directions).clip(-CAP, CAP) * self.plan.tuning.unit_micros
        self.pushes[rows, : pushes.shape[1]] = pushes.clip(-_MOST_MICROS, _MOST_MICROS).round()
        self.strengths[rows] = strengths

"""Steering one version of a mechanism to all of its goals."""

from collections.abc import Callable

import numpy as np

from pn_core.arrays import Ints
from pn_core.delivery.by_bidder import LearnedByBidder, Parity
from pn_core.delivery.by_group import GroupShare, LearnedByGroup
from pn_core.delivery.goals import Goal, ParityGoal, ShareGoal
from pn_core.delivery.ledger import Ledger
from pn_core.delivery.plan import DeliveryPlan, GoalState
from pn_core.delivery.standing import GoalStanding
from pn_core.delivery.steerer import Score, Steerer
from pn_core.delivery.tally import CandidateColumns, members_of
from pn_core.records import BIDDER


class Steering:
    def __init__(self, plan: DeliveryPlan, ledger: Ledger, score: Score | None = None) -> None:
        self.plan = plan
        self.steerers = [_steerer(goal, plan, ledger, score) for goal in plan.goals]

    def of_scope(self, key: str) -> list[Steerer]:
        return [steerer for steerer in self.steerers if steerer.scope.key == key]

    def adjustments(self, columns: CandidateColumns, segments: Ints | int) -> Ints:
        """The micros to add to each candidate's score, in its segment. No bid enters into it."""
        total = np.zeros(len(columns[BIDDER]), np.int64)
        for steerer in self.steerers:
            total += steerer.pushes[steerer.rows_for(columns), segments].astype(np.int64)
        return total

    def verdict(self, winners: CandidateColumns) -> tuple[bool, float | None]:
        """Whether the goals that cover the winners are met, and their lowest learned score."""
        met, score = True, None
        for steerer in self.steerers:
            if met and steerer.missing:
                met = steerer.missing.isdisjoint(members_of(steerer.scope, winners))
            if steerer.scores:
                scored = steerer.scores.keys() & members_of(steerer.scope, winners)
                score = min(map(steerer.scores.__getitem__, scored), default=score)
        return met, score


class _Unlabelled(Steerer):
    """A learned goal that has no scorer yet."""

    def refresh(self, rows: Ints) -> None:
        """There is nothing to steer to."""

    def report(self, limit: int) -> Callable[[], GoalStanding]:
        summary = "it has no labels yet: collect some with pn-client survey, and retrain"
        return lambda: GoalStanding(GoalState.TOO_EARLY, 0.0, summary)


def _steerer(goal: Goal, plan: DeliveryPlan, ledger: Ledger, score: Score | None) -> Steerer:
    if isinstance(goal, ParityGoal):
        return Parity(goal, plan, ledger)
    if isinstance(goal, ShareGoal):
        return GroupShare(goal, plan, ledger)
    if plan.region is None or score is None:
        return _Unlabelled(goal, plan, ledger)
    learned = LearnedByBidder if goal.per == BIDDER else LearnedByGroup
    return learned(goal, plan, ledger, plan.region, score)

"""Goals on how exposure is divided among groups of ads: a share, or one learned per attribute."""

from collections.abc import Callable
from functools import partial

import numpy as np

from pn_core.arrays import Floats, Ints
from pn_core.delivery.control import blend, gaps, nearest_reachable, shares, usual_strength
from pn_core.delivery.goals import LearnedGoal, ShareGoal, comparable
from pn_core.delivery.ledger import Ledger
from pn_core.delivery.pages import APPEARANCES, EXPOSURE
from pn_core.delivery.plan import DeliveryPlan, GoalState, Region
from pn_core.delivery.rows import Rows
from pn_core.delivery.standing import GoalStanding, MemberStanding
from pn_core.delivery.steerer import Score, Steerer
from pn_core.delivery.tally import INSIDE, OUTSIDE, CandidateColumns, covered
from pn_core.records import PASS_MARK


class GroupShare(Steerer):
    goal: ShareGoal

    def __init__(self, goal: ShareGoal, plan: DeliveryPlan, ledger: Ledger) -> None:
        super().__init__(goal, plan, ledger)
        self.rows = Rows({INSIDE: 1, OUTSIDE: 0})
        self._make_room(2)

    def refresh(self, rows: Ints) -> None:
        counts = self.book.counts_of([INSIDE, OUTSIDE]).sum(2)
        exposure, (low, high) = counts[:, EXPOSURE], self.goal.bounds
        # A ceiling on one side is a floor under the other.
        floors = np.array([low, 1 - high])
        strengths = self._controller().strength(
            floors - shares(exposure),
            float(exposure.sum()),
            usual_strength(counts.T),
            (high - low) / 2,
        )
        strength, direction = blend(strengths * (floors > 0), np.eye(2) - floors[:, None])
        if self._out_of_reach(counts):
            # Holding the others back would only leave positions empty.
            direction = direction.clip(0)
        directions = np.repeat(direction[:, None], self.pushes.shape[1], axis=1)
        self._set_pushes(np.array([1, 0]), np.full(2, strength), directions)
        met = self._state(counts) in (GoalState.ON_TRACK, GoalState.TOO_EARLY)
        self.missing = set() if met else {INSIDE}

    def rows_for(self, columns: CandidateColumns) -> Ints:
        return np.frombuffer(bytes(covered(self.scope, columns)), np.uint8)

    def report(self, limit: int) -> Callable[[], GoalStanding]:
        return partial(self._standing, self.book.counts_of([INSIDE, OUTSIDE]).sum(2))

    def _out_of_reach(self, counts: Floats) -> bool:
        target = np.clip(shares(counts[:, EXPOSURE])[0], *self.goal.bounds)
        reachable = nearest_reachable(counts[:, APPEARANCES], np.array([target, 1 - target]))[0]
        low, high = self.goal.bounds
        return not low - 1e-9 <= reachable <= high + 1e-9

    def _state(self, counts: Floats) -> GoalState:
        low, high = self.goal.bounds
        if counts[:, EXPOSURE].sum() < self.goal.min_exposure:
            return GoalState.TOO_EARLY
        if low <= shares(counts[:, EXPOSURE])[0] <= high:
            return GoalState.ON_TRACK
        return GoalState.OUT_OF_REACH if self._out_of_reach(counts) else GoalState.OFF_TRACK

    def _standing(self, counts: Floats) -> GoalStanding:
        share, of_candidates = shares(counts.T)[[EXPOSURE, APPEARANCES], 0].tolist()
        state = self._state(counts)
        summary = f"they have {share:.1%} of an exposure of {counts[:, EXPOSURE].sum():,.0f}"
        if state in (GoalState.OFF_TRACK, GoalState.OUT_OF_REACH):
            summary += f", and are {of_candidates:.1%} of the candidates"
        return GoalStanding(state, share, summary)


def share_table(exposure: Floats) -> Floats:
    """What people and the scorer judge: each value's share of each segment's exposure.

    It takes [..., values, segments and then unknown]. Without segments, there is one column.
    """
    known = exposure[..., :-1] if exposure.shape[-1] > 1 else exposure
    overall = shares(known.sum(-1))[..., None]
    totals = known.sum(-2, keepdims=True)
    # A segment without any exposure says nothing against the others.
    return np.where(totals > 0, known / np.maximum(totals, 1e-12), overall)


class LearnedByGroup(Steerer):
    def __init__(
        self, goal: LearnedGoal, plan: DeliveryPlan, ledger: Ledger, region: Region, score: Score
    ) -> None:
        super().__init__(goal, plan, ledger)
        self._score, self._room = score, region.room
        self._values = list(comparable(goal.per, plan.rows))
        self.rows = Rows({value: row for row, value in enumerate(self._values)})
        self._make_room(len(self._values))
        self._limits = np.array(region.limits)
        self._normals = np.array(region.normals).reshape(len(self._limits), len(plan.rows), -1)

    def refresh(self, rows: Ints) -> None:
        counts = self.book.counts_of(self._values)
        exposure, usual = counts[:, EXPOSURE], usual_strength(counts.sum(0))
        table = share_table(exposure)
        by_segment = exposure.sum(0)[: table.shape[1]]
        heights = (self._normals * table).sum(1, keepdims=True)
        distances = heights.sum((1, 2)) - self._limits
        strengths = self._controller().strength(
            distances, float(by_segment.sum()), usual, self._room
        )
        # An impression for one value lowers all the others' shares of that segment.
        directions = (heights - self._normals) / np.maximum(shares(by_segment), 1e-3)
        strength, direction = blend(strengths, directions.reshape(len(distances), -1))
        each = np.full(len(table), strength)
        self._set_pushes(np.arange(len(table)), each, direction.reshape(table.shape))

    def review(self, rows: Ints) -> None:
        self.refresh(rows)
        score = self._judge(self._exposure())
        self.scores = {} if score is None else dict.fromkeys(self._values, score)
        self.missing = {value for value, each in self.scores.items() if each < PASS_MARK}

    def report(self, limit: int) -> Callable[[], GoalStanding]:
        return partial(self._standing, self._exposure(), self.ledger.audience, limit)

    def _exposure(self) -> Floats:
        return self.book.counts_of(self._values)[:, EXPOSURE]

    def _judge(self, exposure: Floats) -> float | None:
        table = share_table(exposure)
        if exposure[:, : table.shape[1]].sum() < self.goal.min_exposure:
            return None
        return float(self._score(table[None])[0])

    def _standing(self, exposure: Floats, audience: Floats, limit: int) -> GoalStanding:
        score = self._judge(exposure)
        met = score is not None and score >= PASS_MARK
        if score is None:
            state = GoalState.TOO_EARLY
            summary = f"the table has no exposure of {self.goal.min_exposure:g} yet"
        else:
            state = GoalState.ON_TRACK if met else GoalState.OFF_TRACK
            summary = f"the table scores {score:.2f}, and {PASS_MARK} passes"
        gap = gaps(shares(exposure[:, :-1]), audience) * exposure[:, :-1].any(1)
        values = [
            MemberStanding(self.plan.rows[row], exposure[row].tolist(), gap.item(row), state, score)
            for row in np.argsort(-gap, kind="stable")[:limit].tolist()
        ]
        judged = int(score is not None)
        return GoalStanding(state, float(met), summary, judged, judged - met, 0, values)

"""Goals that each bidder has to meet by itself: parity, and one learned per bidder."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np

from pn_core.arrays import Bools, Floats, Ints
from pn_core.delivery.control import blend, gaps, nearest_reachable, shares, sums, usual_strength
from pn_core.delivery.goals import Goal, LearnedGoal, ParityGoal
from pn_core.delivery.ledger import Ledger
from pn_core.delivery.pages import APPEARANCES, EXPOSURE
from pn_core.delivery.plan import DeliveryPlan, GoalState, Region
from pn_core.delivery.rows import NO_ROW
from pn_core.delivery.standing import GoalStanding, MemberStanding
from pn_core.delivery.steerer import Score, Steerer
from pn_core.records import PASS_MARK

ENOUGH_ON_TRACK = 0.99
"""The share of its judged bidders that must meet a goal for it to be on track as a whole."""


class _ByBidder(Steerer):
    """A mix is [bidders, segments]: the shares of each bidder's exposure."""

    def __init__(self, goal: Goal, plan: DeliveryPlan, ledger: Ledger) -> None:
        super().__init__(goal, plan, ledger)
        self.rows = self.book.rows
        self._make_room(len(self.book.names))

    def read_from(self, ledger: Ledger) -> None:
        book, pushes, strengths = self.book, self.pushes, self.strengths
        super().read_from(ledger)
        self.rows, self.pushes, self.strengths = self.book.rows, pushes[:0], strengths[:0]
        self._make_room(len(self.book.names))
        before = np.flatnonzero(strengths)
        after = self.rows.find(book.names_at(before))
        before, after = before[after != NO_ROW], after[after != NO_ROW]
        self.pushes[after], self.strengths[after] = pushes[before], strengths[before]
        self.forget([name for name in {*self.missing, *self.scores} if name not in self.rows])

    def forget(self, names: list[str]) -> None:
        self.missing.difference_update(names)
        for name in self.scores.keys() & names:
            del self.scores[name]

    @abstractmethod
    def _distance(self, mix: Floats, audience: Floats) -> Floats:
        """How far past the limit that steering keeps to each mix is."""

    @abstractmethod
    def _push(
        self, mix: Floats, exposure: Floats, usual: Floats, audience: Floats
    ) -> tuple[Floats, Floats]:
        """The strength for each bidder, and the direction in each segment."""

    @abstractmethod
    def _judge(self, mix: Floats, audience: Floats) -> tuple[Bools, Floats | None]:
        """Which of them miss the goal, and their scores if it has any."""

    def _steer(self, rows: Ints) -> None:
        counts, audience = self.book.counts[rows, :, :-1], self.ledger.audience
        exposure = counts[:, EXPOSURE]
        usual = usual_strength(counts)
        strengths, directions = self._push(shares(exposure), sums(exposure), usual, audience)
        # Without any requests of a known segment, there is no audience to steer to.
        within_reach = ~self._out_of_reach(counts, audience) & audience.any()
        self._make_room(len(self.book.names))
        self._set_pushes(rows, strengths * within_reach, directions)

    def review(self, rows: Ints) -> None:
        self._steer(rows)
        self._note_verdicts(rows)

    def _note_verdicts(self, rows: Ints) -> None:
        exposure, audience = self.book.counts[rows, EXPOSURE, :-1], self.ledger.audience
        judged = self._has_enough(exposure, audience)
        misses, scores = self._judge(shares(exposure[judged]), audience)
        if self.missing or self.scores:
            self.forget(self.book.names_at(rows))
        self.missing.update(self.book.names_at(rows[judged][misses]))
        if scores is not None:
            self.scores.update(zip(self.book.names_at(rows[judged]), scores.tolist(), strict=True))

    def _has_enough(self, exposure: Floats, audience: Floats) -> Bools:
        enough: Bools = (sums(exposure) >= self.goal.min_exposure) & audience.any()
        return enough

    def _out_of_reach(self, counts: Floats, audience: Floats) -> Bools:
        return self._distance(nearest_reachable(counts[:, APPEARANCES], audience), audience) > 0

    def report(self, limit: int) -> Callable[[], GoalStanding]:
        counts = self.book.counts[: len(self.book.names)]
        if not limit:
            # The metrics ask often, and only for totals. Counts that move meanwhile do no harm.
            return partial(self._totals, counts, self.ledger.audience)
        names = self.book.names.copy()
        return partial(self._standing, names, counts.copy(), self.ledger.audience, limit)

    def _totals(self, counts: Floats, audience: Floats) -> GoalStanding:
        judged = self._has_enough(counts[:, EXPOSURE, :-1], audience)
        return self._standing([], counts[judged], audience, 0)

    def _standing(
        self, names: list[str], counts: Floats, audience: Floats, limit: int
    ) -> GoalStanding:
        exposure = counts[:, EXPOSURE, :-1]
        total, mix = sums(exposure), shares(exposure)
        enough = self._has_enough(exposure, audience)
        rows = np.flatnonzero(enough)
        if limit:
            order = np.lexsort((-self._distance(mix, audience), ~enough))
            rows = order[total[order] > 0][: max(limit, len(rows))]
        enough, mix = enough[rows], mix[rows]
        misses, scores = self._judge(mix, audience)
        beyond = misses & self._out_of_reach(counts[rows, :, :-1], audience)
        states = np.select(
            [beyond, ~enough, misses],
            [GoalState.OUT_OF_REACH, GoalState.TOO_EARLY, GoalState.OFF_TRACK],
            GoalState.ON_TRACK,
        )
        furthest = [
            MemberStanding(
                names[row],
                counts[row, EXPOSURE].tolist(),
                gap,
                GoalState(states[place]),
                None if scores is None else float(scores[place]),
            )
            for place, (row, gap) in enumerate(
                zip(rows[:limit].tolist(), gaps(mix, audience)[:limit].tolist(), strict=True)
            )
        ]
        judged, unreachable = int((enough & ~beyond).sum()), int((enough & beyond).sum())
        off_track = int((enough & misses).sum()) - unreachable
        return self._summed_up(judged, off_track, unreachable, furthest)

    def _summed_up(
        self, judged: int, off_track: int, out_of_reach: int, furthest: list[MemberStanding]
    ) -> GoalStanding:
        least = f"an exposure of {self.goal.min_exposure:g}"
        standing = 1 - off_track / judged if judged else 0.0
        if judged:
            state = GoalState.ON_TRACK if standing >= ENOUGH_ON_TRACK else GoalState.OFF_TRACK
            summary = f"{judged - off_track:,} of {judged:,} bidders with {least} meet it"
            if out_of_reach:
                summary += f", and {out_of_reach:,} more seldom compete in some segment"
        elif out_of_reach:
            state = GoalState.OUT_OF_REACH
            summary = f"every bidder with {least} seldom competes in some segment"
        else:
            state, summary = GoalState.TOO_EARLY, f"no bidder has {least} yet"
        return GoalStanding(state, standing, summary, judged, off_track, out_of_reach, furthest)


class Parity(_ByBidder):
    goal: ParityGoal

    def refresh(self, rows: Ints) -> None:
        self._steer(rows)
        # Only the window's moving on takes exposure away, and a sweep follows that.
        self._note_verdicts(rows[sums(self.book.counts[rows, EXPOSURE]) >= self.goal.min_exposure])

    def _distance(self, mix: Floats, audience: Floats) -> Floats:
        return gaps(mix, audience) - self.goal.tolerance

    def _push(
        self, mix: Floats, exposure: Floats, usual: Floats, audience: Floats
    ) -> tuple[Floats, Floats]:
        controller, tolerance = self._controller(), self.goal.tolerance
        strength = controller.strength(self._distance(mix, audience), exposure, usual, tolerance)
        # The gap's gradient is the sign of each difference. It is softened near 0, where a third
        # segment would otherwise be pushed up and down in turn.
        differences = mix - audience
        near = np.minimum(controller.zone(exposure), np.abs(differences).max(1) + 1e-12)
        gradient = (differences / near[:, None]).clip(-1, 1) / 2
        # Any exposure widens the band in proportion, which is the last term.
        return strength, (gradient @ audience)[:, None] - gradient + tolerance

    def _judge(self, mix: Floats, audience: Floats) -> tuple[Bools, None]:
        return self._distance(mix, audience) > 1e-12, None


def rate_tables(mix: Floats, audience: Floats) -> Floats:
    """What people and the scorer judge: [bidders, 2, segments], a bidder's rates in both rows.

    A rate is exposure divided by the segment's size, and a bidder's are scaled to sum to 1.
    """
    # A segment that nobody in the window belongs to says nothing against the bidder.
    rates = shares(np.divide(mix, audience, out=np.ones_like(mix), where=audience > 0))
    return np.repeat(rates[:, None], 2, axis=1)


class LearnedByBidder(_ByBidder):
    def __init__(
        self, goal: LearnedGoal, plan: DeliveryPlan, ledger: Ledger, region: Region, score: Score
    ) -> None:
        super().__init__(goal, plan, ledger)
        self._score, self._room = score, region.room
        # Rates sum to 1, so each limit can move into its normal.
        self._faces = np.array(region.normals) - np.array(region.limits)[:, None]

    def refresh(self, rows: Ints) -> None:
        self._steer(rows)

    def _distances(self, mix: Floats, audience: Floats) -> Floats:
        distances: Floats = rate_tables(mix, audience)[:, 0] @ self._faces.T
        return distances

    def _distance(self, mix: Floats, audience: Floats) -> Floats:
        distance: Floats = self._distances(mix, audience).max(1)
        return distance

    def _push(
        self, mix: Floats, exposure: Floats, usual: Floats, audience: Floats
    ) -> tuple[Floats, Floats]:
        distances = self._distances(mix, audience)
        strengths = self._controller().strength(
            distances, exposure[:, None], usual[:, None], self._room
        )
        # One impression moves a small segment's rate further than a large one's.
        per_impression = np.maximum(len(audience) * audience, 1e-3)
        return blend(strengths, -self._faces / per_impression)

    def _judge(self, mix: Floats, audience: Floats) -> tuple[Bools, Floats]:
        scores = self._score(rate_tables(mix, audience)) if len(mix) else np.zeros(0)
        return scores < PASS_MARK, scores

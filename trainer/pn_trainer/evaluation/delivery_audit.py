"""How each goal stands after a simulated window, what it costs, and whether it fails the gates."""

import numpy as np

from pn_common.money import MICROS_PER_UNIT
from pn_core.arrays import Floats, Ints
from pn_core.delivery.goals import Goal, ParityGoal, SegmentColumns, comparable
from pn_core.delivery.plan import (
    BidderDelivery,
    DeliveryAudit,
    DeliveryPlan,
    GoalAudit,
    GoalState,
)
from pn_core.delivery.standing import GoalStanding
from pn_core.delivery.steerer import Score
from pn_core.records import BIDDER
from pn_trainer.evaluation.delivery_window import Delivered, Window
from pn_trainer.traffic.ranked import RankedTraffic

_SAMPLED_BIDDERS = 300
FEWEST_ON_TRACK = 0.95
"""Of the judged bidders. A window's last moment always catches a few that are just outside."""


class _VcgScoring:
    """Ranks by bid times quality, with no reserve."""

    def scores(self, bids: Floats, qualities: Floats, codes: Ints) -> Floats:
        return bids * qualities

    def least_bids(self, scores: Floats, qualities: Floats, codes: Ints) -> Floats:
        return scores / qualities


def audit_delivery(window: Window, plan: DeliveryPlan, score: Score | None) -> DeliveryAudit:
    free, steered = window.run(plan, score, steered=False), window.run(plan, score)
    vcg, goals = window.run(plan, score, steered=False, scoring=_VcgScoring()), []
    standings = steered.standings, free.standings, vcg.standings
    for goal, standing, before, under_vcg in zip(plan.goals, *standings, strict=True):
        alone = steered
        if len(plan.goals) > 1:
            alone = window.run(plan.model_copy(update={"goals": (goal,)}), score)
        revenue_cost, welfare_cost = _costs(alone, free)
        audited = GoalAudit(
            name=goal.name,
            kind=goal.kind,
            target=goal.target,
            state=standing.state,
            standing=standing.standing,
            unsteered_standing=before.standing,
            vcg_standing=under_vcg.standing,
            summary=_summary(goal, standing),
            revenue_cost=revenue_cost,
            welfare_cost=welfare_cost,
            tolerance=goal.tolerance if isinstance(goal, ParityGoal) else None,
            bidders=_sample(standing, before) if goal.scope.per == BIDDER else (),
        )
        goals.append(audited)
    revenue_cost, welfare_cost = _costs(steered, free)
    return DeliveryAudit(
        auctions=window.auctions,
        revenue=steered.revenue / window.auctions / MICROS_PER_UNIT,
        revenue_cost=revenue_cost,
        welfare_cost=welfare_cost,
        share_sold=steered.share_sold,
        goals=tuple(goals),
    )


def missed_goal(goal: Goal, audited: GoalAudit, audit: DeliveryAudit) -> str | None:
    """The gate that the goal fails, if it does."""
    nearly = goal.scope.per == BIDDER and audited.standing >= FEWEST_ON_TRACK
    if nearly or audited.state in (GoalState.ON_TRACK, GoalState.TOO_EARLY):
        return None
    remedy = "loosen it" + (", or another goal" if len(audit.goals) > 1 else "")
    return (
        f"the goal {goal.name} is {audited.state.replace('_', ' ')} after {audit.auctions:,} "
        f"auctions. It asks that {goal.target}, and {audited.summary}; {remedy}"
    )


def untestable(goal: Goal, segments: tuple[str, ...], traffic: RankedTraffic) -> str | None:
    """Why this traffic says nothing about a goal, if it does not."""
    if goal.scope.per == BIDDER and not any(
        map(SegmentColumns(segments).has, traffic.segments.names)
    ):
        found = ", ".join(repr(name) for name in traffic.segments.names[:5] if name) or "none"
        return f"no auction has one of the segments {', '.join(segments)} (found: {found})"
    covered = np.ones(len(traffic.bids), bool)
    for key, wanted in goal.scope.where:
        column = traffic.bidders if key == BIDDER else traffic.values[key]
        covered &= np.array([name in wanted for name in comparable(key, column.names)])[
            column.codes
        ]
    return None if covered.any() else f"no candidate has {goal.covers}"


def _summary(goal: Goal, standing: GoalStanding) -> str:
    """With the bidders that were not judged, so that "5 of 5" is not taken for all of them."""
    unjudged = len(standing.furthest) - standing.judged - standing.out_of_reach
    if goal.scope.per != BIDDER or not (standing.judged and unjudged):
        return standing.summary
    return f"{standing.summary}, with {unjudged:,} more shown too seldom to judge"


def _costs(steered: Delivered, free: Delivered) -> tuple[float, float]:
    pairs = (steered.revenue, free.revenue), (steered.welfare, free.welfare)
    revenue, welfare = (1 - after / before if before else 0.0 for after, before in pairs)
    return revenue, welfare


def _sample(steered: GoalStanding, free: GoalStanding) -> tuple[BidderDelivery, ...]:
    """Spread evenly from the furthest to the nearest."""
    before = {member.name: member for member in free.furthest}
    judged = steered.furthest[: steered.judged + steered.out_of_reach]
    return tuple(
        BidderDelivery(
            exposure=round(sum(member.exposure), 2),
            gap=round(member.gap, 4),
            state=member.state,
            unsteered_exposure=round(sum(was.exposure), 2) if was else 0,
            unsteered_gap=round(was.gap, 4) if was else 0,
        )
        for member in judged[:: len(judged) // _SAMPLED_BIDDERS + 1]
        for was in [before.get(member.name)]
    )

"""The part of a ranked auction's training that adds its goals: learn, tune and audit."""

from typing import NamedTuple

import numpy as np

from pn_core.delivery.goals import LearnedGoal
from pn_core.delivery.ledger import LedgerShape
from pn_core.delivery.plan import DeliveryAudit, DeliveryPlan, GoalState, Tuning
from pn_core.formats.ranked.bundle import RankedBundle
from pn_trainer.evaluation.delivery_audit import audit_delivery, missed_goal, untestable
from pn_trainer.evaluation.delivery_window import Window
from pn_trainer.pipeline.delivery_learning import learn_goal, table_rows
from pn_trainer.pipeline.workshop import Workshop
from pn_trainer.specs.ranked import RankedSpec
from pn_trainer.traffic.ranked import RankedTraffic

_SETTINGS = ((0.25, 0.8), (0.08, 0.8), (0.8, 0.8), (0.25, 1.3))
"""Gains and widths to try. The first is known to hold up when traffic differs from the log's."""
_CLEAR_GAIN = 1.001
"""A later setting must miss fewer goals than the best so far, or earn this much more."""


class WithGoals(NamedTuple):
    bundle: RankedBundle
    audit: DeliveryAudit | None
    failures: list[str]


def add_goals(
    spec: RankedSpec, draft: RankedBundle, traffic: RankedTraffic, workshop: Workshop
) -> WithGoals:
    if not spec.goals:
        return WithGoals(draft, None, [])
    advance = workshop.bar("Steering delivery", len(_SETTINGS) + 2)
    plan = DeliveryPlan(
        settings=spec.delivery,
        goals=spec.goals,
        segments=spec.auction.segments,
        weights=spec.auction.positions,
        tuning=Tuning(unit_micros=0, gain=0, width=1),
    )
    window = Window(draft, traffic, LedgerShape.of(plan), spec.seed)
    free, failures = window.run(plan, None, steered=False), []
    for goal, steerer in zip(spec.goals, free.steering.steerers, strict=True):
        if isinstance(goal, LearnedGoal):
            rows = table_rows(goal, traffic)
            learned = learn_goal(spec, goal, rows, steerer.ledger, workshop)
            plan = plan.model_copy(update={"rows": rows, "region": learned.region})
            draft = draft.revised(learned.files, preference=learned.info)
            failures += learned.failures
    advance(1)

    # Exposure varies more by chance where single awards weigh more, so the zone must be wider.
    weights = np.array(list(plan.weights.values()))
    usual_weight = float(weights @ weights / weights.sum())
    best_misses, best_revenue = np.inf, 0.0
    for gain, width in _SETTINGS:
        tuning = Tuning(unit_micros=free.mean_score, gain=gain, width=width * usual_weight**0.5)
        trial = plan.model_copy(update={"tuning": tuning})
        delivered = window.run(trial, draft.score_tables)
        misses = sum(each.state is GoalState.OFF_TRACK for each in delivered.standings)
        if (misses, _CLEAR_GAIN * best_revenue) < (best_misses, delivered.revenue):
            plan, best_misses, best_revenue = trial, misses, delivered.revenue
        advance(1)

    draft = draft.revised(delivery=plan)
    audit = audit_goals(draft, traffic, spec.seed + 1)
    assert audit is not None
    advance(1)
    notes = list(draft.manifest.notes)
    for goal, audited in zip(plan.goals, audit.goals, strict=True):
        cause = untestable(goal, plan.segments, traffic)
        if cause and spec.values.log:
            failures.append(f"the goal {goal.name} cannot be met: in the log, {cause}")
        elif cause or audited.state is GoalState.TOO_EARLY:
            notes.append(
                f"The audit could not judge the goal {goal.name}: {cause or audited.summary}."
            )
        elif missed := missed_goal(goal, audited, audit):
            failures.append(missed)
    return WithGoals(draft.revised(notes=tuple(notes)), audit, failures)


def audit_goals(bundle: RankedBundle, traffic: RankedTraffic, seed: int) -> DeliveryAudit | None:
    if (plan := bundle.delivery) is None:
        return None
    return audit_delivery(
        Window(bundle, traffic, LedgerShape.of(plan), seed), plan, bundle.score_tables
    )

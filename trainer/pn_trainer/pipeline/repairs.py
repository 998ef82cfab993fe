"""Deciding, on tuning auctions, whether a design needs a further and more cautious stage."""

from dataclasses import replace

from pn_core.formats.slots.bundle import SlotsBundle
from pn_core.formats.slots.manifest import SlotsAudit
from pn_trainer.evaluation.audit import AuditPlan, audit_bundle, audit_traffic
from pn_trainer.evaluation.gates import regret_budget
from pn_trainer.families.learner import Learner
from pn_trainer.pipeline.stages import Advance, Stages

_ROOM = 2
"""Standard errors by which regret must be under budget, so that the audit is likely to agree."""


def repair(run: Stages, draft: SlotsBundle, advance: Advance) -> bool:
    """Train each design that is likely to miss a gate for one more stage. Say if any was."""
    seated, crowded, manifest = run.seated, run.open, draft.manifest
    seated_may = run.seated_stages < seated.stages + seated.repairs
    crowded_may = crowded is not None and run.open_stages < crowded.stages + crowded.repairs
    proven = manifest.seated.strategyproof and not manifest.conditions.max_floor_micros
    if (
        run.source.failures()
        or not (seated_may or crowded_may)
        or (proven and not run.source.exists)
    ):
        return False
    run.seed("tuning", run.seated_stages, run.open_stages)
    trial = _trial(run, draft, run.searched_in_audit(draft) if seated_may else 0)
    repaired = False
    if seated_may and _made_more_cautious(seated, trial):
        run.train_seated(advance)
        repaired = True
    if crowded and crowded_may and trial.crowded and _made_more_cautious(crowded, trial.crowded):
        run.train_open(advance)
        repaired = True
    return repaired


def _trial(run: Stages, draft: SlotsBundle, audited: int) -> SlotsAudit:
    """An audit on tuning auctions, for a design whose own audit will search so many."""
    plan = AuditPlan(max(2, audited // 2), auctions=20_000, part="tuning", crowd_cells=0)
    trial = audit_bundle(draft, run.market, plan, lambda part: None).audit
    regret, budget = trial.regret.mean, regret_budget(run.spec.training, trial)
    if not audited or abs(regret.value - budget) >= _ROOM * regret.error:
        return trial
    # A needless repair costs revenue, and more time than a longer search does.
    longer = replace(plan, searched=2 * audited, auctions=2)
    closer = audit_traffic(draft, run.market, longer, lambda part: None).audit.regret
    return trial.model_copy(update={"regret": closer})


def _made_more_cautious(learner: Learner, trial: SlotsAudit) -> bool:
    """Aim lower where there was too much regret or unfairness, and say if it did."""
    gates = learner.spec.training
    if trial.share_sold.value < gates.min_sold:
        return False
    regret = trial.regret.mean.value + _ROOM * trial.regret.mean.error
    budget = regret_budget(gates, trial)
    pca = trial.scorer_pca
    too_unfair = pca is not None and pca.value - pca.error < gates.min_pca
    if regret > budget:
        learner.caution[0] *= max(0.9 * budget / regret, 0.2)
    if too_unfair:
        learner.caution[1] *= 0.3
    return regret > budget or too_unfair

"""One training run of a slots auction: learn in stages, repair, audit once, and store."""

from pn_core.formats.slots.bundle import SlotsBundle
from pn_trainer.evaluation.audit import AuditPlan, audit_bundle
from pn_trainer.pipeline.assembly import draft_bundle, finished_bundle
from pn_trainer.pipeline.compute import keep_freed_memory
from pn_trainer.pipeline.repairs import repair
from pn_trainer.pipeline.stages import Stages
from pn_trainer.pipeline.workshop import Workshop
from pn_trainer.specs.slots import SlotsSpec


def train_slots(spec: SlotsSpec, workshop: Workshop, *, in_range: bool = False) -> SlotsBundle:
    """Train and store a new version, without promoting it. Its manifest lists any failed gates.

    `in_range` has its audit measure the regret within the trained range too.
    """
    keep_freed_memory()
    run = Stages(spec, workshop)
    for note in run.market.notes:
        workshop.say(note)
    if not run.source.exists:
        workshop.say("There is no rule and there are no stored labels: training for revenue alone.")
    if run.resume():
        workshop.say(f"Resuming from the checkpoint after stage {run.seated_stages}.")

    stages = run.seated.stages
    advance = workshop.bar("Training", stages, done=min(run.seated_stages, stages))
    while run.seated_stages < stages:
        run.train_seated(advance)
    if run.open is not None:
        advance = workshop.bar("Training for more bidders", run.open.stages)
        while run.open_stages < run.open.stages:
            run.train_open(advance)

    advance = workshop.bar("Exporting and checking", 1)
    draft = draft_bundle(run)
    while repair(run, draft, lambda part: advance(0.2 * part)):
        draft = draft_bundle(run)
    advance(1)

    advance = workshop.bar("Auditing", 1)
    run.seed("audit")
    plan = AuditPlan(run.searched_in_audit(draft), in_range=in_range)
    bundle = finished_bundle(run, draft, audit_bundle(draft, run.market, plan, advance))
    advance(1)
    workshop.models.publish(bundle)
    run.discard_checkpoints()
    return bundle

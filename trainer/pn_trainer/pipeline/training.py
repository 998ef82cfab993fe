"""Training and auditing, by whichever format a spec or a bundle has."""

from collections.abc import Callable
from functools import singledispatch

from pn_core.bundles.bundle import Bundle
from pn_core.bundles.manifest import Audit
from pn_core.formats.ranked.bundle import RankedBundle
from pn_core.formats.slots.bundle import SlotsBundle
from pn_trainer.evaluation.audit import audit_afresh
from pn_trainer.pipeline.ranked_run import audit_again, train_ranked
from pn_trainer.pipeline.slots_run import train_slots
from pn_trainer.pipeline.workshop import Workshop
from pn_trainer.specs.common import Spec
from pn_trainer.specs.ranked import RankedSpec
from pn_trainer.specs.slots import SlotsSpec


@singledispatch
def train(spec: Spec, workshop: Workshop) -> Bundle:
    """Train and store a new version, without promoting it. Its manifest lists any failed gates."""
    raise NotImplementedError


@singledispatch
def audit(
    bundle: Bundle,
    auctions: int,
    searched: int | None,
    seed: int | None,
    advance: Callable[[float], None],
) -> Audit:
    """Audit a stored bundle again, on new auctions unless a seed repeats earlier ones."""
    raise NotImplementedError


train.register(SlotsSpec, train_slots)
train.register(RankedSpec, train_ranked)
audit.register(RankedBundle, audit_again)
audit.register(SlotsBundle, audit_afresh)

"""One training run of a ranked auction: learn, export, audit and store. It takes seconds."""

import secrets
from collections.abc import Callable
from datetime import UTC, datetime

import numpy as np
import safetensors.torch
import torch

from pn_core.bundles.bundle import SAMPLE, WEIGHTS
from pn_core.bundles.promotion import pack_sample
from pn_core.formats.ranked.bundle import RankedBundle
from pn_core.formats.ranked.manifest import RankedAudit, RankedManifest
from pn_trainer.evaluation.ranked_audit import audit_ranked
from pn_trainer.evaluation.ranked_baselines import ReserveSearch
from pn_trainer.evaluation.ranked_gates import failed_ranked_gates
from pn_trainer.families.ranked.learner import RankedLearner
from pn_trainer.families.ranked.vocabulary import learn_vocabularies
from pn_trainer.pipeline.delivery_run import add_goals, audit_goals
from pn_trainer.pipeline.workshop import Workshop
from pn_trainer.specs.ranked import RankedSpec
from pn_trainer.traffic.ranked_sources import open_traffic

_SAMPLE_ROWS = 50_000


def train_ranked(spec: RankedSpec, workshop: Workshop) -> RankedBundle:
    torch.set_num_threads(1)
    auction = spec.auction
    training, held_out, notes = open_traffic(spec)
    advance = workshop.bar("Training", 1)
    vocabularies = learn_vocabularies(training, auction)
    search = ReserveSearch(training, np.array(auction.weights))
    learner = RankedLearner(spec, training, vocabularies, search, workshop.device)
    method, rule = learner.learn(advance)

    advance = workshop.bar("Exporting and auditing", 1)
    manifest = RankedManifest(
        name=spec.name,
        created_at=datetime.now(UTC),
        spec=spec.model_dump(mode="json"),
        max_revenue_loss=spec.training.max_revenue_loss,
        notes=tuple(notes),
        auction=auction,
        vocabularies=vocabularies,
        low_micros=int(training.bids.min()),
        high_micros=int(training.bids.max()),
        method=method,
    )
    files = rule.export(len(auction.keys)) | {
        WEIGHTS: safetensors.torch.save(rule.weights()),
        SAMPLE: pack_sample(held_out.at_most(_SAMPLE_ROWS).requests(spec.name, auction)),
    }
    advance(0.5)
    draft = RankedBundle.seal(manifest, files)
    audit = audit_ranked(draft, held_out, search)
    advance(0.5)
    draft, delivery, missed_goals = add_goals(spec, draft, training, workshop)
    audit = audit.model_copy(update={"delivery": delivery})
    bundle = draft.revised(audit=audit, failures=(*failed_ranked_gates(spec, audit), *missed_goals))
    workshop.models.publish(bundle)
    return bundle


def audit_again(
    bundle: RankedBundle,
    auctions: int,
    searched: int | None,
    seed: int | None,
    advance: Callable[[float], None],
) -> RankedAudit:
    """Regret is exact in every auction, so `searched` makes no difference."""
    spec = RankedSpec.model_validate(bundle.manifest.spec)
    seed = secrets.randbits(63) if seed is None else seed
    training, held_out, _ = open_traffic(spec, seed)
    search = ReserveSearch(training, np.array(spec.auction.weights))
    advance(0.5)
    audit = audit_ranked(bundle, held_out.take(np.arange(min(auctions, len(held_out)))), search)
    delivery = audit_goals(bundle, training, seed)
    advance(0.5)
    return audit.model_copy(update={"delivery": delivery})

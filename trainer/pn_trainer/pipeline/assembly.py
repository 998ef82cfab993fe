"""Putting a run's designs, its audit and its records together as a bundle."""

import dataclasses
from datetime import UTC, datetime

import safetensors.numpy
import safetensors.torch

from pn_core.bundles import bundle as files
from pn_core.formats.slots.bundle import SlotsBundle
from pn_core.formats.slots.manifest import SlotsManifest
from pn_trainer.evaluation.audit import Audited
from pn_trainer.evaluation.gates import failed_gates
from pn_trainer.evaluation.sample import sample_file
from pn_trainer.families.graphs import OpenMechanism, export_graphs
from pn_trainer.pipeline.checkpoint import contiguous
from pn_trainer.pipeline.record import RECORD, Record, calibration
from pn_trainer.pipeline.stages import Stages


def draft_bundle(run: Stages) -> SlotsBundle:
    """The graphs as they stand: enough to serve auctions, and so to be audited."""
    spec, crowded = run.spec, run.open
    open_design = (
        OpenMechanism(crowded.mechanism(), crowded.best.shape.winners) if crowded else None
    )
    graphs = export_graphs(
        run.market,
        run.seated.mechanism(),
        adversary=run.seated.adversary(),
        open_design=open_design,
        preference=run.source.preference,
    )
    manifest = SlotsManifest(
        created_at=datetime.now(UTC),
        name=spec.name,
        family=spec.family,
        spec=spec.model_dump(mode="json"),
        max_revenue_loss=spec.training.max_revenue_loss,
        auction=spec.auction,
        seated=run.seated.info(),
        open=crowded.info() if crowded else None,
        conditions=run.market.conditions,
        preference=run.source.info(),
        notes=(*run.market.notes, *(crowded.notes if crowded else ())),
    )
    return SlotsBundle.seal(manifest, graphs)


def finished_bundle(run: Stages, draft: SlotsBundle, audited: Audited) -> SlotsBundle:
    documents = {
        files.WEIGHTS: safetensors.torch.save(contiguous(run.weights())),
        files.POOL: safetensors.numpy.save(dataclasses.asdict(run.pool())),
        files.LABELS: safetensors.numpy.save({"fingerprints": run.source.fingerprints}),
        files.SAMPLE: sample_file(run.market),
        RECORD: _record(run, audited).model_dump_json().encode(),
    }
    failures = (*run.source.failures(), *failed_gates(run.spec, audited.audit))
    return draft.revised(
        documents, audit=audited.audit, failures=failures, created_at=datetime.now(UTC)
    )


def _record(run: Stages, audited: Audited) -> Record:
    fit, labels = run.source.fit, run.source.labels
    seated = run.seated.explanation()
    return Record(
        regrets=audited.regrets.tolist(),
        calibration=calibration(labels, fit.predictions) if labels and fit else [],
        description=seated + (run.open.explanation(" ".join(seated)) if run.open else []),
    )

"""One training run: learn in stages, export, audit, and repair what the audit finds."""

import copy
import ctypes
import dataclasses
import hashlib
import platform
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version

import safetensors.numpy
import safetensors.torch
import torch
from rich.progress import Progress as ProgressBars

from pn_common.money import MICROS_PER_UNIT
from pn_core.bundles import bundle as files
from pn_core.bundles.bundle import Pool
from pn_core.bundles.models import Models
from pn_core.formats.slots.bundle import SlotsBundle
from pn_core.formats.slots.manifest import DesignInfo, SlotsManifest
from pn_trainer.evaluation.audit import AUCTIONS, Audited, audit_bundle, searched_auctions
from pn_trainer.evaluation.gates import failed_gates, regret_budget
from pn_trainer.families.graphs import export_graphs
from pn_trainer.families.learner import Progress, Stage
from pn_trainer.pipeline.checkpoint import Checkpoint, contiguous
from pn_trainer.pipeline.recipes import learner_type, preference_source
from pn_trainer.pipeline.record import RECORD, Record, StageRecord, calibration
from pn_trainer.pipeline.workshop import Workshop
from pn_trainer.preference.pool import build_pool
from pn_trainer.preference.stored import newest_promoted
from pn_trainer.specs.slots import SlotsSpec
from pn_trainer.tensors import seed
from pn_trainer.traffic.logged_market import open_market

_threads = [torch.get_num_threads()]


def share_cores(processes: int) -> None:
    """Have this process use only its part of the cores, where a recipe can use several."""
    _threads[0] = max(1, _threads[0] // processes)


def inputs_key(spec: SlotsSpec, labels_digest: str) -> str:
    """The same for two runs that would give the same mechanism."""
    log = spec.values.log and (spec.values.log.stat().st_size, spec.values.log.stat().st_mtime)
    inputs = f"{spec.model_dump_json()} {labels_digest} {log} {version('preferencenet')}"
    return hashlib.sha256(inputs.encode()).hexdigest()[:16]


def train_slots(spec: SlotsSpec, workshop: Workshop, *, in_range: bool = False) -> SlotsBundle:
    """Train and store a new version, without promoting it. Its manifest lists any failed gates.

    `in_range` has its audit measure the regret within the trained range too.
    """
    _keep_freed_memory()
    return _Run(spec, *workshop).complete(in_range)


def _keep_freed_memory() -> None:
    """By default glibc hands large tensors back to the system, and faults them in at each step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**28)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)


class _Run:
    def __init__(
        self,
        spec: SlotsSpec,
        models: Models,
        labels_url: str,
        device: torch.device,
        bars: ProgressBars,
    ) -> None:
        self.spec, self.models, self.device, self.bars = spec, models, device, bars
        learner = learner_type(spec)
        torch.set_num_threads(_threads[0] if learner.threaded else 1)
        self.evidence = preference_source(spec, labels_url, newest_promoted(models, spec.name))
        self._seed("start")
        self.market = open_market(spec, device)
        self.learner = learner(spec, self.market, fair=self.evidence.exists)
        self.learner.to(device)
        self.history: list[Progress] = []
        key = inputs_key(spec, self.evidence.digest)
        self.checkpoint = models.folder(spec.name) / f".checkpoint-{key}.safetensors"

    def complete(self, in_range: bool) -> SlotsBundle:
        if not self.evidence.exists:
            self._say(
                "There is no rule and there are no stored labels: training for revenue alone."
            )
        if saved := Checkpoint.load(self.checkpoint):
            self.learner.load_state_dict(saved.learner)
            self.evidence.restore(saved.evidence)
            self.history = saved.history
            self._say(f"Resuming from the checkpoint after stage {len(self.history)}.")
        stages, most = self.learner.stages, self.learner.stages + self.learner.repairs
        advance = self._bar("Training", stages, done=min(len(self.history), stages))
        while len(self.history) < stages:
            self._stage(advance)
        bundle = self._export(in_range)
        while len(self.history) < most and self._be_more_cautious(bundle.manifest):
            self._stage(self._bar("Tightening", 1))
            bundle = self._export(in_range)
        self.models.publish(bundle)
        for finished_or_abandoned in self.checkpoint.parent.glob(".checkpoint-*.safetensors"):
            finished_or_abandoned.unlink(missing_ok=True)
        return bundle

    def _stage(self, advance: Callable[[float], None]) -> None:
        number = len(self.history)
        self._seed("prepare", number)
        self.evidence.prepare(number, self.learner, self._pool)
        self._seed("stage", number)
        preference = self.evidence.preference
        if isinstance(preference, torch.nn.Module):
            preference = copy.deepcopy(preference)
            preference.to(self.device)
        stage = Stage(number, self.learner.stages, preference)
        self.history.append(self.learner.learn(stage, advance))
        state = self.learner.state_dict()
        Checkpoint(state, self.evidence.state(), self.history).save(self.checkpoint)

    def _pool(self) -> Pool:
        self._seed("pool", len(self.history))
        scorer = self.evidence.fit.scorer if self.evidence.fit else None
        return build_pool(self.market, self.learner.contenders(), scorer)

    def _export(self, in_range: bool) -> SlotsBundle:
        advance = self._bar("Exporting and auditing", 1)
        content = export_graphs(self.learner, self.evidence.preference)
        manifest = SlotsManifest(
            created_at=datetime.now(UTC),
            name=self.spec.name,
            family=self.spec.family,
            spec=self.spec.model_dump(mode="json"),
            max_revenue_loss=self.spec.training.max_revenue_loss,
            auction=self.spec.auction,
            seated=DesignInfo(strategyproof=self.learner.strategyproof),
            conditions=self.market.conditions,
            preference=self.evidence.info(),
        )
        draft = SlotsBundle.seal(manifest, content)
        self._seed("audit", len(self.history))
        searched = searched_auctions(draft, spot_check=True)
        audited = audit_bundle(
            draft,
            self.market,
            auctions=AUCTIONS,
            searched=searched,
            in_range=in_range,
            advance=advance,
        )
        advance(1)
        failures = (
            *self.evidence.failures(),
            *failed_gates(self.spec.training, audited.audit),
        )
        update = {"audit": audited.audit, "failures": failures, "created_at": datetime.now(UTC)}
        return SlotsBundle.seal(
            manifest.model_copy(update=update), content | self._documents(audited)
        )

    def _documents(self, audited: Audited) -> dict[str, bytes]:
        """The files of a bundle other than its graphs."""
        weights = self.learner.weights() | self.evidence.weights()
        fit, labels = self.evidence.fit, self.evidence.labels
        unit = self.market.scale_micros / MICROS_PER_UNIT
        record = Record(
            stages=[
                StageRecord(revenue=each.revenue * unit, regret=each.regret * unit, pca=each.pca)
                for each in self.history
            ],
            regrets=audited.regrets.tolist(),
            calibration=calibration(labels, fit.predictions) if labels and fit else [],
            description=self.learner.describe(),
        )
        return {
            files.WEIGHTS: safetensors.torch.save(contiguous(weights)),
            files.POOL: safetensors.numpy.save(dataclasses.asdict(self._pool())),
            files.LABELS: safetensors.numpy.save({"fingerprints": self.evidence.fingerprints}),
            RECORD: record.model_dump_json().encode(),
        }

    def _be_more_cautious(self, manifest: SlotsManifest) -> bool:
        """Aim lower where the audit found too much regret or unfairness, and say if it did."""
        audit, gates = manifest.audit, self.spec.training
        assert audit is not None
        if self.evidence.failures() or audit.share_sold.value < gates.min_sold:
            return False
        # One standard error of room, so that another audit is likely to agree.
        regret, budget = (
            audit.regret.mean.value + audit.regret.mean.error,
            regret_budget(gates, audit),
        )
        too_unfair = audit.scorer_pca is not None and audit.scorer_pca.value < gates.min_pca
        if regret > budget:
            self.learner.caution[0] *= max(0.85 * budget / regret, 0.2)
        if too_unfair:
            self.learner.caution[1] *= 0.3
        return regret > budget or too_unfair

    def _seed(self, *purpose: object) -> None:
        seed(self.spec.seed, self.evidence.digest, purpose)

    def _bar(self, title: str, total: float, done: int = 0) -> Callable[[float], None]:
        return partial(self.bars.advance, self.bars.add_task(title, total=total, completed=done))

    def _say(self, message: str) -> None:
        self.bars.console.print(message, markup=False, highlight=False, soft_wrap=True)

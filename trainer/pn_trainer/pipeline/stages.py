"""Training a slots auction's designs in stages, each of which seeds itself."""

import copy
from collections.abc import Callable
from functools import cached_property

import torch

from pn_core.bundles.bundle import Pool
from pn_core.formats.slots.bundle import SlotsBundle
from pn_trainer.evaluation.audit import searched_auctions
from pn_trainer.families.learner import Learner, Stage
from pn_trainer.families.truthful.open_learner import OpenLearner
from pn_trainer.pipeline.checkpoint import Checkpoint, inputs_key
from pn_trainer.pipeline.compute import use_threads
from pn_trainer.pipeline.recipes import learner_type, preference_source
from pn_trainer.pipeline.workshop import Workshop
from pn_trainer.preference.pool import build_pool
from pn_trainer.preference.stored import newest_promoted
from pn_trainer.specs.slots import SlotsSpec
from pn_trainer.tensors import seed
from pn_trainer.traffic.logged_market import open_market

Advance = Callable[[float], None]


class Stages:
    """The state of a run: its market, its preference and its two learners."""

    def __init__(self, spec: SlotsSpec, workshop: Workshop) -> None:
        self.spec, self._device, models = spec, workshop.device, workshop.models
        learner = learner_type(spec)
        use_threads(several=learner.threaded)
        self.source = preference_source(
            spec, workshop.labels_url, newest_promoted(models, spec.name)
        )
        self.seed("start")
        self.market = open_market(spec, self._device)
        self.seated = learner(spec, self.market, fair=self.source.exists)
        self.seated.to(self._device)
        self.seated_stages = self.open_stages = 0
        """How many stages each design has been trained for."""
        key = inputs_key(spec, self.source.digest)
        self._checkpoint = models.folder(spec.name) / f".checkpoint-{key}.safetensors"

    @cached_property
    def open(self) -> OpenLearner | None:
        """It trains last and in seconds, so no checkpoint holds it."""
        self.seed("crowds")
        crowds = self.market.crowds
        if crowds is None:
            return None
        return OpenLearner(self.spec, crowds, fair=self.source.exists).to(self._device)

    def seed(self, *purpose: object) -> None:
        seed(self.spec.seed, self.source.digest, purpose)

    def resume(self) -> bool:
        """Go on from a checkpoint of the same inputs, and say whether there was one."""
        if saved := Checkpoint.load(self._checkpoint):
            self.seated.load_state_dict(saved.learner)
            self.source.restore(saved.evidence)
            self.seated_stages = saved.stages
        return saved is not None

    def discard_checkpoints(self) -> None:
        for finished_or_abandoned in self._checkpoint.parent.glob(".checkpoint-*.safetensors"):
            finished_or_abandoned.unlink(missing_ok=True)

    def train_seated(self, advance: Advance) -> None:
        """One more stage."""
        number = self.seated_stages
        self.seed("prepare", number)
        self.source.prepare(number, self.seated, self.pool)
        self.seed("stage", number)
        self._learn(self.seated, number, advance)
        self.seated_stages += 1
        state = self.seated.state_dict()
        Checkpoint(state, self.source.state(), self.seated_stages).save(self._checkpoint)

    def train_open(self, advance: Advance) -> None:
        """One more stage."""
        assert self.open is not None
        self.seed("open stage", self.open_stages)
        self._learn(self.open, self.open_stages, advance)
        self.open_stages += 1

    def weights(self) -> dict[str, torch.Tensor]:
        """The parameters of both designs and of the preference."""
        crowded = self.open.weights() if self.open else {}
        named = {f"open.{name}": each for name, each in crowded.items()}
        return self.seated.weights() | self.source.weights() | named

    def searched_in_audit(self, draft: SlotsBundle) -> int:
        """How many auctions this run's audit searches for regret."""
        return self.spec.training.searched or searched_auctions(draft, spot_check=True)

    def pool(self) -> Pool:
        self.seed("pool", self.seated_stages)
        scorer = self.source.fit.scorer if self.source.fit else None
        return build_pool(self.market, self.seated.contenders(), scorer)

    def _learn(self, learner: Learner, number: int, advance: Advance) -> None:
        preference = self.source.preference
        if isinstance(preference, torch.nn.Module):
            preference = copy.deepcopy(preference)
            preference.to(self._device)
        learner.learn(Stage(number, learner.stages, preference), advance)

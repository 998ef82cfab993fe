"""A preference learned from answers: stored ones, those given during the run, or both."""

import dataclasses
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pn_core.arrays import Bools, Floats
from pn_core.bundles.bundle import Pool
from pn_core.bundles.manifest import PreferenceInfo
from pn_core.labels.grid import Grid
from pn_core.labels.label_set import LabelSet
from pn_core.labels.training import StoredLabels
from pn_trainer.families.learner import Learner
from pn_trainer.preference.base import Preference
from pn_trainer.preference.findings import label_failures, preference_info
from pn_trainer.preference.fitting import fit_scorer
from pn_trainer.preference.source import PreferenceSource
from pn_trainer.preference.stored import check_learnable, digest_of, fingerprints_of
from pn_trainer.specs.common import Spec
from pn_trainer.tensors import seed

ROUNDS = (0.15, 0.17, 0.17, 0.17, 0.17, 0.17)
"""The share of their answers that labellers give before each stage of training."""

Labellers = Callable[[Floats, Bools], LabelSet]
"""Answers to questions about allocations and their eligibility, [questions, seats, slots]."""


class Evidence(PreferenceSource):
    """The answers so far, and the scorer fitted to them."""

    exists = True

    def __init__(
        self, spec: Spec, grid: Grid, stored: StoredLabels | None, labellers: Labellers | None
    ) -> None:
        self._spec, self._grid, self._stored, self._labellers = spec, grid, stored, labellers
        self._asked: LabelSet | None = None
        self.digest = digest_of(stored)

    @property
    def fingerprints(self) -> NDArray[np.uint64]:
        return fingerprints_of(self._stored)

    @property
    def labels(self) -> LabelSet | None:
        stored = self._stored.labels if self._stored else None
        return stored + self._asked if stored and self._asked else stored or self._asked

    @property
    def preference(self) -> Preference | None:
        return self.fit.scorer if self.fit else None

    def prepare(self, stage: int, learner: Learner, pool: Callable[[], Pool]) -> None:
        if self._labellers and stage < len(ROUNDS):
            self.ask(pool(), stage)
            self.refit()
        elif stage == 0:
            self.refit()

    def ask(self, pool: Pool, round_number: int) -> None:
        """Have the labellers answer one round of the pool's questions."""
        assert self._labellers is not None
        due = round(self._spec.preference.labels * sum(ROUNDS[: round_number + 1]))
        # Past the end of the pool, more labellers answer the same questions.
        rows = np.arange(due - len(self._asked or ())) % len(pool.allocations)
        answers = self._labellers(pool.allocations[rows], pool.eligible[rows])
        self._asked = self._asked + answers if self._asked else answers

    def refit(self) -> None:
        if labels := self.labels:
            if not self._labellers:
                check_learnable(labels)
            seed(self._spec.seed, self.digest, ("fit", len(labels)))
            self.fit = fit_scorer(labels, self._grid, self._spec.preference.strictness)

    def state(self) -> dict[str, Tensor]:
        labels = dataclasses.asdict(self._asked) if self._asked else {}
        return {name: torch.tensor(array) for name, array in labels.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        if state:
            self._asked = LabelSet(**{name: each.numpy() for name, each in state.items()})
        self.refit()

    def weights(self) -> dict[str, Tensor]:
        return self.fit.scorer.state_dict(prefix="scorer.") if self.fit else {}

    def failures(self) -> list[str]:
        labels = self.labels
        return label_failures(labels, self.fit) if labels and self.fit else []

    def info(self) -> PreferenceInfo | None:
        labels = self.labels
        if labels is None or self.fit is None:
            return None
        return preference_info(labels, self.fit, self._stored, self._spec.preference.strictness)

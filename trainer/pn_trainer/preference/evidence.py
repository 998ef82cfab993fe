"""Where a run's preference comes from: stored labels, simulated labellers, both, or a formula."""

import dataclasses
import hashlib
from collections.abc import Callable
from functools import cached_property

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from torch import Tensor

from pn_common.errors import InvalidInputError
from pn_core.bundles.bundle import LABELS, Bundle, Pool
from pn_core.bundles.manifest import LabelUse, PreferenceInfo
from pn_core.labels.label_set import LabelSet
from pn_core.labels.training import StoredLabels, stored_labels
from pn_trainer.families.learner import Learner
from pn_trainer.preference.base import Preference
from pn_trainer.preference.fitting import (
    MIN_OF_EACH_VERDICT,
    Fit,
    fit_scorer,
    has_both_verdicts,
    rests_on_verdicts,
)
from pn_trainer.simulation import labellers as simulated
from pn_trainer.simulation.verdicts import Rules
from pn_trainer.specs.slots import SlotsSpec
from pn_trainer.tensors import seed

MIN_ANSWERS = 50
"""A bundle that rests on fewer fails its gates."""
ROUNDS = (0.3, 0.14, 0.14, 0.14, 0.14, 0.14)
"""The share of its answers that a simulation gives before each stage of training."""


class Evidence:
    """The answers so far, and the scorer fitted to them."""

    def __init__(self, spec: SlotsSpec, labels_url: str, current: Bundle | None) -> None:
        self.spec = spec
        self._stored = _read_store(spec, labels_url, current)
        given = spec.preference
        self._uses_rule = bool(given.rule) and "rule" in (given.sources or ["rule"])
        self.simulates = self._uses_rule and not given.explicit
        self.simulated: LabelSet | None = None
        self.fit: Fit | None = None

    @cached_property
    def rules(self) -> Rules:
        return Rules(self.spec.preference, self.spec.auction)

    @property
    def exists(self) -> bool:
        return self._uses_rule or bool(self._stored)

    @property
    def fingerprints(self) -> NDArray[np.uint64]:
        return np.sort(self._stored.fingerprints) if self._stored else np.zeros(0, np.uint64)

    @property
    def digest(self) -> str:
        """Identifies the stored labels in use."""
        return hashlib.sha256(self.fingerprints.tobytes()).hexdigest() if self._stored else ""

    @property
    def labels(self) -> LabelSet | None:
        stored = self._stored.labels if self._stored else None
        return stored + self.simulated if stored and self.simulated else stored or self.simulated

    @property
    def preference(self) -> Preference | None:
        if self.spec.preference.explicit:
            return self.rules
        return self.fit.scorer if self.fit else None

    def prepare(self, stage: int, learner: Learner, pool: Callable[[], Pool]) -> None:
        """Bring the preference up to date for a stage of training."""
        if self.simulates and stage < len(ROUNDS):
            self.ask(pool(), stage)
            self.refit()
        elif stage == 0:
            self.refit()

    def state(self) -> dict[str, Tensor]:
        """What a checkpoint must hold."""
        labels = dataclasses.asdict(self.simulated) if self.simulated else {}
        return {name: torch.tensor(array) for name, array in labels.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        if state:
            self.simulated = LabelSet(**{name: each.numpy() for name, each in state.items()})
        self.refit()

    def weights(self) -> dict[str, Tensor]:
        return self.fit.scorer.state_dict(prefix="scorer.") if self.fit else {}

    def ask(self, pool: Pool, round_number: int) -> None:
        """Have the simulated labellers answer one round of the pool's questions."""
        due = round(self.spec.preference.labels * sum(ROUNDS[: round_number + 1]))
        # Past the end of the pool, more labellers answer the same questions.
        rows = np.arange(due - len(self.simulated or ())) % len(pool.allocations)
        answers = simulated.verdicts(
            self.rules, self.spec.preference, pool.allocations[rows], pool.eligible[rows]
        )
        self.simulated = self.simulated + answers if self.simulated else answers

    def refit(self) -> None:
        if labels := self.labels:
            if not self.simulates:
                _check_learnable(labels)
            seed(self.spec.seed, self.digest, ("fit", len(labels)))
            self.fit = fit_scorer(labels, self.spec.auction, self.spec.preference.strictness)

    def failures(self) -> list[str]:
        """Why these labels cannot vouch for a mechanism."""
        labels = self.labels
        if labels is None or self.fit is None:
            return []
        answers = int((labels.votes_for + labels.votes_against)[~self.fit.careless].sum())
        if answers < MIN_ANSWERS:
            return [f"too few labels: {answers} answers, and it needs {MIN_ANSWERS} or more"]
        if not labels.votes_for.any():
            return ["the labels are all alike: nothing was called fair"]
        if not self.fit.informative:
            return ["the scorer predicts held-out answers no better than chance; collect more"]
        return []

    def info(self) -> PreferenceInfo | None:
        labels, fit, given = self.labels, self.fit, self.spec.preference
        if given.explicit:
            pass_mark = f"the formula of the rule {' and '.join(given.mixture)}, with no labels"
            return PreferenceInfo(basis="slot", pass_mark=pass_mark, labels=LabelUse())
        if labels is None or fit is None:
            return None
        used = labels[~fit.careless]
        votes = used.votes_for + used.votes_against
        left_out = dict(self._stored.left_out) if self._stored else {}
        if fit.careless.any():
            left_out["labeller's answers look random"] = int(fit.careless.sum())
        simulated_count = len(self.simulated or ())
        use = LabelUse(
            stored=len(used) - simulated_count,
            simulated=simulated_count,
            verdict_votes=int(votes[~used.is_comparison].sum()),
            comparison_votes=int(votes[used.is_comparison].sum()),
            labellers=len(set(used.labeller.tolist()) - {-1}),
            careless_labellers=len(set(labels.labeller[fit.careless].tolist())),
            left_out=left_out,
            digest=self.digest,
            agreement=fit.agreement,
            held_out_accuracy=fit.held_out_accuracy,
        )
        pass_mark = (
            'verdicts: more likely to be called "fair" than not'
            if rests_on_verdicts(labels)
            else f"comparisons: outscoring {given.strictness:.0%} of the compared allocations"
        )
        basis = "bidder" if fit.scorer.bidder_basis else "slot"
        return PreferenceInfo(basis=basis, pass_mark=pass_mark, labels=use)


def _read_store(spec: SlotsSpec, url: str, current: Bundle | None) -> StoredLabels | None:
    sources = spec.preference.sources
    if spec.training.recipe == "paper" or (sources is not None and "store" not in sources):
        return None
    stored = stored_labels(url, spec.name, spec.auction)
    if current is not None and LABELS in current.files:
        used = safetensors.numpy.load(current.files[LABELS])["fingerprints"]
        if vanished := int((~np.isin(used, stored.known)).sum()):
            where = "are not in the label store" if stored.store_exists else "have no label store"
            raise InvalidInputError(
                f"{vanished:,} of the {len(used):,} labels that {spec.name} {current.version} "
                f"learned from {where}, and were not deleted. Point --labels at the store that "
                "holds them, or import them again"
            )
    if not stored.labels and stored.left_out and not spec.preference.rule:
        reasons = "; ".join(f"{count:,}: {why}" for why, count in stored.left_out.items())
        raise InvalidInputError(f"none of the stored labels of {spec.name} can be used ({reasons})")
    if not stored.labels:
        if sources == ("store",):
            raise InvalidInputError(f'sources is "store", but it has no labels for {spec.name}')
        return None
    if spec.preference.rule and sources is None:
        raise InvalidInputError(
            f"{spec.name} has both a rule and {len(stored.labels):,} stored labels. Say which to "
            'learn from: set preference.sources to ["store"], ["rule"] or ["rule", "store"], or '
            "give retrain --sources"
        )
    return stored


def _check_learnable(labels: LabelSet) -> None:
    if labels.is_comparison.any() or has_both_verdicts(labels):
        return
    fair, unfair = int(labels.votes_for.sum()), int(labels.votes_against.sum())
    problem = "too few labels" if fair + unfair < MIN_ANSWERS else "the labels are nearly all alike"
    if fair + unfair >= MIN_ANSWERS and not (fair and unfair):
        problem = "the labels are all alike"
    raise InvalidInputError(
        f'{problem}: {fair:,} "fair" and {unfair:,} "unfair". Learning needs {MIN_ANSWERS} '
        f"answers, with {MIN_OF_EACH_VERDICT} or more of each; collect more with pn-client survey"
    )

"""The paper's preference: a classifier of reference allocations, then of its own verdicts."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from pn_core.bundles.bundle import Pool
from pn_core.bundles.manifest import LabelUse, PreferenceInfo
from pn_trainer.families.learner import Learner
from pn_trainer.preference.base import Preference
from pn_trainer.preference.pool import varied
from pn_trainer.preference.source import PreferenceSource
from pn_trainer.research.paper.learner import BETAS, RATE, shuffled
from pn_trainer.research.paper.networks import Classifier
from pn_trainer.simulation import labellers as simulated
from pn_trainer.simulation.verdicts import Rules, reference_allocations
from pn_trainer.specs.slots import SlotsSpec
from pn_trainer.steps import Adam
from pn_trainer.traffic.market import Market

_EPOCHS = 20
"""Each time the classifier is trained."""
_SELF_LABELS = 5000
"""Added before each stage but the first."""
_DRAW = 10_000


class SelfLabelling(PreferenceSource):
    """It reads no label store."""

    exists = True
    _classifier: Classifier
    _allocations: Tensor
    _fair: Tensor

    def __init__(self, spec: SlotsSpec) -> None:
        self.spec, self.rules = spec, Rules(spec.preference, spec.auction)

    @property
    def preference(self) -> Preference:
        return self._classifier

    def prepare(self, stage: int, learner: Learner, pool: Callable[[], Pool]) -> None:
        if stage == 0:
            self._classifier = Classifier(self.spec.auction.seats, len(self.spec.auction.slots))
            self._allocations, self._fair = self._balanced_labels(learner.market)
        else:
            with torch.no_grad():
                own = learner.contenders()[0](*learner.market.sample(_SELF_LABELS))[0].cpu()
                verdicts = self._classifier.margin(own, torch.ones(())) >= 0
            self._allocations = torch.cat([self._allocations, own])
            self._fair = torch.cat([self._fair, verdicts])
        self._train()

    def state(self) -> dict[str, Tensor]:
        return {"allocations": self._allocations, "fair": self._fair} | self.weights()

    def restore(self, state: dict[str, Tensor]) -> None:
        if state:
            self._allocations, self._fair = state.pop("allocations"), state.pop("fair")
            self._classifier = Classifier(*self._allocations.shape[1:])
            nn.ModuleDict({"scorer": self._classifier}).load_state_dict(state)
            self._classifier.eval().requires_grad_(False)

    def weights(self) -> dict[str, Tensor]:
        return self._classifier.state_dict(prefix="scorer.")

    def info(self) -> PreferenceInfo:
        count = self.spec.preference.labels
        return PreferenceInfo(
            basis="slot",
            pass_mark="a classifier of simulated verdicts, retrained on its own verdicts",
            labels=LabelUse(simulated=count, verdict_votes=count),
        )

    def _balanced_labels(self, market: Market) -> tuple[Tensor, Tensor]:
        """As many fair as unfair. Where reference allocations lack either, varied ones fill in."""
        auction, half = market.auction, self.spec.preference.labels // 2
        eligible = torch.ones(_DRAW, auction.seats, len(auction.slots))
        kept = [eligible[:0], eligible[:0]]
        tries = 1 + 8 * half // _DRAW
        for draw in range(2 * tries):
            if draw < tries:
                shares = reference_allocations(auction.seats, auction, _DRAW)
            else:
                shares = varied(eligible, market)
            fair = simulated.answers(self.rules, self.spec.preference, shares, eligible)
            kept = [torch.cat([kept[side], shares[fair == side]])[:half] for side in (0, 1)]
            if min(map(len, kept)) == half:
                break
        return torch.cat(kept), torch.arange(sum(map(len, kept))) >= len(kept[0])

    def _train(self) -> None:
        classifier = self._classifier.train().requires_grad_(True)
        optimizer = Adam([(list(classifier.parameters()), RATE)], BETAS)
        for rows in shuffled(len(self._fair), _EPOCHS * self.spec.training.effort):
            logits = classifier.margin(self._allocations[rows], torch.ones(()))
            loss = nn.functional.binary_cross_entropy_with_logits(logits, self._fair[rows].float())
            torch.autograd.backward(loss)
            optimizer.step()
        classifier.eval().requires_grad_(False)

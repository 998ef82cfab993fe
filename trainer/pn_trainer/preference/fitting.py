"""Fitting the scorer to answers that may be wrong, from people who may be careless.

Each member of the ensemble leaves out one fold of the questions. Its predictions there give the
held-out accuracy, the calibration and the evidence on each labeller.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pn_core.arrays import Bools, Floats
from pn_core.label_set import LabelSet
from pn_core.spec import AuctionSpec
from pn_trainer.preference.scorer import MEMBERS, Scorer

MIN_OF_EACH_VERDICT = 5
"""Fewer "fair" or "unfair" votes than this cannot place a pass mark."""
_STEPS = 400
_BATCH = 512
_DECAY = 0.5
_SAFE_LOGIT = 2.0


@dataclass(frozen=True)
class Fit:
    scorer: Scorer
    predictions: Floats
    """[labels]: the chance of "fair" or "A is fairer", by the member that never saw the label."""
    held_out_accuracy: float
    informative: bool
    """Whether those predictions beat always giving the overall share of votes."""
    agreement: float | None
    careless: Bools
    """[labels]: left out, because the labeller's answers are no different from coin flips."""


def has_pass_mark(labels: LabelSet) -> bool:
    """Whether the verdicts say where fair ends; comparisons only put allocations in order."""
    verdicts = labels[~labels.is_comparison]
    return bool(min(verdicts.votes_for.sum(), verdicts.votes_against.sum()) >= MIN_OF_EACH_VERDICT)


class _Questions:
    """The distinct questions of a label set, as features."""

    def __init__(self, labels: LabelSet, scorer: Scorer) -> None:
        sides = (labels.a, labels.a_eligible, labels.b, labels.b_eligible)
        cells = np.hstack([side.reshape(len(labels), -1) for side in sides], dtype=np.float32)
        keys = cells.view(np.dtype((np.void, cells[0].nbytes)))[:, 0]
        _, first, self.of_label = np.unique(keys, return_index=True, return_inverse=True)
        distinct = labels[first]

        def features(shares: Floats, eligible: Bools) -> Tensor:
            parts = (torch.split(torch.tensor(each).float(), 4096) for each in (shares, eligible))
            return torch.cat([scorer.features(*part) for part in zip(*parts, strict=True)])

        self.is_comparison = torch.tensor(distinct.is_comparison)
        self.a = features(distinct.a, distinct.a_eligible)
        self.b = features(distinct.b, distinct.b_eligible) if self.is_comparison.any() else None
        self.fold = torch.randperm(len(first)) % MEMBERS

    def __len__(self) -> int:
        return len(self.a)

    @property
    def shown(self) -> Tensor:
        """The features of every allocation that somebody judged."""
        return self.a if self.b is None else torch.cat([self.a, self.b[self.is_comparison]])

    def votes(self, labels: LabelSet, counted: Bools) -> Tensor:
        """[questions, 2]: the votes for and against."""
        sides = (labels.votes_for, labels.votes_against)
        sums = [np.bincount(self.of_label, side * counted, len(self)) for side in sides]
        return torch.tensor(np.stack(sums, 1)).float()

    def logits(self, scorer: Scorer, contrast: Tensor, rows: Tensor | slice) -> Tensor:
        """[questions, members]. `contrast` is how finely people compare, beside how they judge."""
        logits = scorer.judge(self.a[rows])
        if self.b is None:
            return logits
        difference = (logits - scorer.judge(self.b[rows])) * contrast
        return difference.where(self.is_comparison[rows].unsqueeze(1), logits)


def fit_scorer(labels: LabelSet, auction: AuctionSpec, strictness: float) -> Fit:
    careless = np.zeros(len(labels), bool)
    scorer = Scorer(auction, bidder_basis=bool(labels.bidder_basis.any()))
    questions = _Questions(labels, scorer)
    shown = questions.shown
    scorer.centre, scorer.scale = shown.mean(0), shown.std(0, correction=0) + 0.2

    votes = questions.votes(labels, ~careless)
    held_out = _train(scorer, questions, votes)
    careless = _careless(labels, held_out[questions.of_label].numpy())
    if careless.any() and not careless.all():
        votes = questions.votes(labels, ~careless)
        held_out = _train(scorer, questions, votes)
    scorer.requires_grad_(False)

    sharpness, flip_rate = _calibrate(held_out, votes)
    judged = scorer.judge(shown)
    if has_pass_mark(labels):
        if not questions.is_comparison.any():
            scorer.sharpness = sharpness
    else:
        scorer.pass_logit = judged.quantile(strictness, 0)
        scorer.pass_logit += (judged - scorer.pass_logit).mean(1).quantile(strictness)
    scorer.flip_rate = flip_rate
    # Where answers are too noisy for any allocation to be far ahead, ask for half of the best.
    lowest = ((judged - scorer.pass_logit) * scorer.sharpness).amin(1)
    headroom = lowest[lowest > 0].quantile(0.9) if (lowest > 0).any() else torch.tensor(0.0)
    scorer.safe_logit = (headroom / 2).clamp(0.02, _SAFE_LOGIT)

    right = votes[:, 0].where(held_out >= 0, votes[:, 1])
    overall = (votes[:, 0].sum() / votes.sum()).logit(1e-3).expand(len(votes), 1)
    base = _surprise(overall, torch.tensor(0.0), votes).sum()
    learned = _surprise(held_out.unsqueeze(1) * sharpness, flip_rate, votes).sum()
    return Fit(
        scorer,
        predictions=_chance(held_out * sharpness, flip_rate).numpy()[questions.of_label],
        held_out_accuracy=float(right.sum() / votes.sum()),
        informative=bool(learned < base - 2 or not votes[:, 1].any()),
        agreement=_agreement(votes),
        careless=careless,
    )


def _chance(logits: Tensor, flip_rate: Tensor) -> Tensor:
    return flip_rate + (1 - 2 * flip_rate) * logits.sigmoid()


def _surprise(logits: Tensor, flip_rate: Tensor, votes: Tensor) -> Tensor:
    """The negative log likelihood of each question's votes, [questions, ...]."""
    chance = _chance(logits, flip_rate)
    return -(votes[:, :1] * chance.log() + votes[:, 1:] * (1 - chance).log())


def _train(scorer: Scorer, questions: _Questions, votes: Tensor) -> Tensor:
    """Fit the members, and give each question's logit by the one that left it out."""
    flip_logit = torch.tensor(-2.0, requires_grad=True)
    log_contrast = torch.tensor(0.0, requires_grad=True)
    optimizer = torch.optim.Adam(
        [*scorer.parameters(), flip_logit, log_contrast], betas=(0.9, 0.98), fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 0.05, total_steps=_STEPS, pct_start=0.1, cycle_momentum=False
    )
    seen = (questions.fold.unsqueeze(1) != torch.arange(MEMBERS)).float()
    for _ in range(_STEPS):
        rows = torch.randint(len(questions), (_BATCH,)) if len(questions) > _BATCH else slice(None)
        logits = questions.logits(scorer, log_contrast.exp(), rows)
        flip_rate = 1e-3 + 0.3 * flip_logit.sigmoid()
        surprise = (_surprise(logits, flip_rate, votes[rows]) * seen[rows]).mean(0).sum()
        weights = (scorer.gates, scorer.first, scorer.last)
        size = sum(each.square().sum() for each in weights)
        optimizer.zero_grad()
        torch.autograd.backward(surprise + _DECAY / len(questions) * size)
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        logits = questions.logits(scorer, log_contrast.exp(), slice(None))
    return logits[torch.arange(len(questions)), questions.fold]


def _calibrate(held_out: Tensor, votes: Tensor) -> tuple[Tensor, Tensor]:
    """The factor on the logits and the flip rate that best explain the held-out votes."""
    grid = torch.cartesian_prod(torch.logspace(-1, 0.3, 14), torch.linspace(0.03, 0.55, 16) ** 2)
    surprises = [_surprise(held_out.unsqueeze(1) * k, flip, votes).sum() for k, flip in grid]
    sharpness, flip_rate = grid[torch.stack(surprises).argmin()].clone()
    return sharpness.clone(), flip_rate.clone()


def _careless(labels: LabelSet, held_out: Floats) -> Bools:
    """Labels by people who side with the others about half the time, on the clearer questions.

    Somebody who mostly disagrees has another view, and is heard like everybody else.
    """
    named = labels.labeller >= 0
    clear = named & (np.abs(held_out) >= np.quantile(np.abs(held_out), 0.3))
    if len(np.unique(labels.labeller[clear])) < 3:
        return np.zeros(len(labels), bool)
    with_others = np.where(held_out >= 0, labels.votes_for, labels.votes_against)
    against = labels.votes_for + labels.votes_against - with_others
    agreed, differed = (
        np.bincount(labels.labeller[clear], side[clear], labels.labeller.max() + 1)[:, None]
        for side in (with_others, against)
    )
    rates = np.array([0.98, 0.92, 0.85, 0.78, 0.7, 0.3, 0.15])
    evidence = agreed * np.log(2 * rates) + differed * np.log(2 * (1 - rates))
    attentive = np.logaddexp.reduce(evidence, 1) - np.log(len(rates))
    # Before seeing their answers, five in six labellers are taken to be attentive.
    return np.asarray(named & (attentive + np.log(5) < 0)[labels.labeller])


def _agreement(votes: Tensor) -> float | None:
    """The chance that two votes on one question are the same, where any question has two."""
    total = votes.sum(1)
    pairs = float((total * (total - 1)).sum())
    return float((votes * (votes - 1)).sum()) / pairs if pairs else None

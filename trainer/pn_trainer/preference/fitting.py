"""Fitting the scorer to answers that may be wrong, from people who may be careless.

Each member of the ensemble leaves out one fold of the questions. Its predictions there give the
held-out accuracy, the calibration and the evidence on each labeller.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pn_core.arrays import Bools, Floats
from pn_core.labels.grid import Grid
from pn_core.labels.label_set import LabelSet
from pn_trainer.preference.caution import aim_past_disagreement, safe_logit
from pn_trainer.preference.scorer import MEMBERS, Scorer
from pn_trainer.tensors import denormals_as_zero

MIN_OF_EACH_VERDICT = 5
"""Fewer "fair" or "unfair" votes than this cannot place a pass mark."""
_STEPS = 800
"""The answers are fitted in far fewer. The rest drop statistics that only agree by chance."""
_RETRIES = 2
_BATCH = 256
_DECAY = 6.0
_NEGLIGIBLE = 1e-8
"""A weight under this changes no score, and products of several would be slow to compute with."""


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


def has_both_verdicts(labels: LabelSet) -> bool:
    verdicts = labels[~labels.is_comparison]
    return bool(min(verdicts.votes_for.sum(), verdicts.votes_against.sum()) >= MIN_OF_EACH_VERDICT)


def rests_on_verdicts(labels: LabelSet) -> bool:
    """Whether verdicts say where fair ends. Comparisons only put allocations in order."""
    return has_both_verdicts(labels) or not labels.is_comparison.any()


class _Questions:
    """The distinct questions of a label set, as features."""

    def __init__(self, labels: LabelSet, scorer: Scorer) -> None:
        sides = (labels.a, labels.a_eligible, labels.b, labels.b_eligible)
        cells = np.hstack([side.reshape(len(labels), -1) for side in sides], dtype=np.float32)
        keys = cells.view(np.dtype((np.void, cells[0].nbytes)))[:, 0]
        _, first, self.of_label = np.unique(keys, return_index=True, return_inverse=True)
        distinct = labels[first]

        def features(shares: Floats, eligible: Bools) -> Tensor:
            parts = (torch.split(torch.tensor(each).float(), _BATCH) for each in (shares, eligible))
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

    def votes(self, labels: LabelSet, weights: Floats | Bools) -> Tensor:
        """[questions, 2]: the votes for and against."""
        sides = (labels.votes_for, labels.votes_against)
        sums = [np.bincount(self.of_label, side * weights, len(self)) for side in sides]
        return torch.tensor(np.stack(sums, 1)).float()

    def logits(self, scorer: Scorer, contrast: Tensor, rows: Tensor | slice) -> Tensor:
        """[questions, members]. `contrast` is how finely people compare, beside how they judge."""
        logits = scorer.judge(self.a[rows])
        if self.b is None:
            return logits
        difference = (logits - scorer.judge(self.b[rows])) * contrast
        return difference.where(self.is_comparison[rows].unsqueeze(1), logits)


def fit_scorer(labels: LabelSet, auction: Grid, strictness: float) -> Fit:
    scorer = Scorer(auction, bidder_basis=bool(labels.bidder_basis.any()))
    questions = _Questions(labels, scorer)
    scorer.standardise(questions.shown)

    trust: Floats = np.ones(len(labels))
    held_out = _train(scorer, questions, questions.votes(labels, trust))
    for _ in range(2):
        updated = _attentiveness(labels, held_out[questions.of_label].numpy())
        if ((updated < 0.5) == (trust == 0)).all() or (updated < 0.5).all():
            break
        trust = np.where(updated < 0.5, 0, updated)
        held_out = _train(scorer.restarted(), questions, questions.votes(labels, trust))
    careless = trust == 0
    votes = questions.votes(labels, ~careless)
    sharpness, flip_rate = _place_marks(scorer, questions, labels, votes, held_out, strictness)
    if scorer.unanimous_logit > 0:
        # A few labellers' edge is a small step in the share of votes, and takes longer to find.
        held_out = _train(scorer.restarted(), questions, votes, patience=3)
        sharpness, flip_rate = _place_marks(scorer, questions, labels, votes, held_out, strictness)
    scorer.requires_grad_(False)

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


@torch.no_grad()
def _place_marks(
    scorer: Scorer,
    questions: _Questions,
    labels: LabelSet,
    votes: Tensor,
    held_out: Tensor,
    strictness: float,
) -> tuple[Tensor, Tensor]:
    """Set where passing and safety begin. Give the sharpness and flip rate of all the votes."""
    sharpness, flip_rate = _calibrate(held_out, votes)
    scorer.blur = torch.tensor(0.5 / len(questions) ** 0.5).clamp(0.005, 0.03)
    scorer.unanimous_logit = torch.tensor(0.0)
    if rests_on_verdicts(labels):
        is_verdict = ~questions.is_comparison
        votes = votes[is_verdict]
        scorer.sharpness, scorer.flip_rate = _calibrate(held_out[is_verdict], votes)
        lowest = scorer.calibrated(questions.a[is_verdict]).amin(1)
        scorer.safe_logit = safe_logit(lowest[votes[:, 0] > votes[:, 1]])
        aim_past_disagreement(scorer, lowest, votes)
    else:
        judged = scorer.judge(questions.shown)
        scorer.pass_logit = judged.quantile(strictness, 0)
        scorer.pass_logit += (judged - scorer.pass_logit).mean(1).quantile(strictness)
        scorer.flip_rate = flip_rate
        scorer.safe_logit = safe_logit(scorer.calibrated(questions.shown).amin(1))
    return sharpness, flip_rate


def _chance(logits: Tensor, flip_rate: Tensor) -> Tensor:
    return flip_rate + (1 - 2 * flip_rate) * logits.sigmoid()


def _surprise(logits: Tensor, flip_rate: Tensor, votes: Tensor) -> Tensor:
    """The negative log likelihood of each question's votes, [questions, ...]."""
    chance = _chance(logits, flip_rate)
    return -(votes[:, :1] * chance.log() + votes[:, 1:] * (1 - chance).log())


def _train(scorer: Scorer, questions: _Questions, votes: Tensor, patience: int = 1) -> Tensor:
    """Fit the members, and give each question's logit by the one that left it out."""
    logits = _descend(scorer, questions, votes, patience)
    for _ in range(_RETRIES):
        if not _has_stuck_member(logits):
            break
        logits = _descend(scorer.restarted(), questions, votes, patience)
    return logits[torch.arange(len(questions)), questions.fold]


def _has_stuck_member(logits: Tensor) -> bool:
    """Whether a member gives every question the same answer, while most of them do not.

    A member that is very sure takes each answer against it for a slip, and so never recovers. Since
    training follows the most doubtful member, that one would then rule out every allocation.
    """
    sides = logits > 0
    return 0 < int((sides == sides[0]).all(0).sum()) < MEMBERS / 2


# Decay takes the weights of unused statistics ever closer to 0.
@denormals_as_zero()
def _descend(scorer: Scorer, questions: _Questions, votes: Tensor, patience: int) -> Tensor:
    """One fit by gradient descent, and its logits [questions, members]."""
    steps, decay = _STEPS * patience, _DECAY / patience / (len(questions) + 200)
    flip_logit = torch.tensor(-2.0, requires_grad=True)
    log_contrast = torch.tensor(0.0, requires_grad=True)
    optimizer = torch.optim.Adam(
        [*scorer.parameters(), flip_logit, log_contrast], betas=(0.9, 0.98), fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 0.05, total_steps=steps, pct_start=0.1, cycle_momentum=False
    )
    seen = (questions.fold.unsqueeze(1) != torch.arange(MEMBERS)).float()
    for _ in range(steps):
        rows = torch.randint(len(questions), (_BATCH,)) if len(questions) > _BATCH else slice(None)
        logits = questions.logits(scorer, log_contrast.exp(), rows)
        flip_rate = 1e-3 + 0.3 * flip_logit.sigmoid()
        surprise = (_surprise(logits, flip_rate, votes[rows]) * seen[rows]).mean(0).sum()
        size = sum(each.square().sum() for each in scorer.decayed())
        optimizer.zero_grad()
        torch.autograd.backward(surprise + decay * size)
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        for weights in scorer.decayed():
            weights.masked_fill_(weights.abs() < _NEGLIGIBLE, 0)
        parts = torch.split(torch.arange(len(questions)), _BATCH)
        return torch.cat([questions.logits(scorer, log_contrast.exp(), part) for part in parts])


def _calibrate(held_out: Tensor, votes: Tensor) -> tuple[Tensor, Tensor]:
    """The factor on the logits and the flip rate that best explain the held-out votes."""
    grid = torch.cartesian_prod(torch.logspace(-1.3, 0.3, 17), torch.linspace(0.03, 0.55, 16) ** 2)
    surprises = [_surprise(held_out.unsqueeze(1) * k, flip, votes).sum() for k, flip in grid]
    sharpness, flip_rate = grid[torch.stack(surprises).argmin()].clone()
    return sharpness.clone(), flip_rate.clone()


def _attentiveness(labels: LabelSet, held_out: Floats) -> Floats:
    """[labels]: the chance that the labeller is not answering at random.

    A random labeller sides with the others half the time. Somebody who clearly does so more or
    less often than that has a view, and is heard like everybody else, even if it is another view.
    """
    named = labels.labeller >= 0
    clear = named & (np.abs(held_out) >= np.quantile(np.abs(held_out), 0.1))
    if len(np.unique(labels.labeller[clear])) < 3:
        return np.ones(len(labels))
    with_others = np.where(held_out >= 0, labels.votes_for, labels.votes_against)
    against = labels.votes_for + labels.votes_against - with_others
    agreed, differed = (
        np.bincount(labels.labeller[clear], side[clear], labels.labeller.max() + 1)[:, None]
        for side in (with_others, against)
    )
    answered = agreed + differed > 0
    usual = np.median(((agreed + 1) / (agreed + differed + 2))[answered])
    # How often a labeller may side with the others, and the odds of that against a random one.
    rates, odds = np.array([[usual, 5], [(usual + 0.5) / 2, 0.3], [0.3, 0.05], [0.1, 0.05]]).T
    evidence = agreed * np.log(2 * rates) + differed * np.log(2 * (1 - rates)) + np.log(odds)
    chances: Floats = (1 + np.tanh(np.logaddexp.reduce(evidence, 1) / 2)) / 2
    return np.where(named, chances[labels.labeller], 1.0)


def _agreement(votes: Tensor) -> float | None:
    """The chance that two votes on one question are the same, where any question has two."""
    total = votes.sum(1)
    pairs = float((total * (total - 1)).sum())
    return float((votes * (votes - 1)).sum()) / pairs if pairs else None

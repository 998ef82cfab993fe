"""How far past the scorer's pass mark training must stay."""

import torch
from torch import Tensor

from pn_trainer.preference.scorer import Scorer

_SAFE_LOGIT = 1.5
_FEWEST_UNANIMOUS = 20


def safe_logit(called_fair: Tensor) -> Tensor:
    """How far past the pass mark to stay, given the lowest logits of what was called fair."""
    passing = called_fair[called_fair > 0].sort().values
    if not len(passing):
        return torch.tensor(_SAFE_LOGIT)
    # Where answers are too noisy for any allocation to be far ahead, a part of the best will do.
    confident = (passing.quantile(0.9) / 3).clamp(0.02, _SAFE_LOGIT)
    # Where they are few, the pass mark could lie anywhere up to the nearest fair examples.
    witnessed = torch.minimum(2 * passing[:3].max(), passing.median())
    return torch.maximum(confident, witnessed)


def aim_past_disagreement(scorer: Scorer, lowest: Tensor, votes: Tensor) -> None:
    """Raise what training aims for, where people split over allocations that it would accept.

    Labellers with different views leave a wide range that only a majority calls fair. Training then
    aims for the range that all of them do, if the labels show one.
    """
    lowest, order = lowest.sort(descending=True)
    accepted = votes[order][lowest > scorer.safe_logit / 2]
    if len(accepted) < 5 * _FEWEST_UNANIMOUS:
        return
    safest = accepted[: len(accepted) // 5]
    slips = 2 * (safest[:, 1].sum() + 1) / safest.sum() + 0.035
    # From the safest question down: the votes against, beyond those that slips explain.
    excess = (accepted[:, 1] - slips * accepted.sum(1)).cumsum(0)
    unanimous = int(excess.argmin())
    contested = accepted[unanimous:].sum()
    wide = contested > 0.1 * accepted.sum()
    beyond_chance = excess[-1] - excess[unanimous] > 4 * (slips * contested).sqrt()
    if unanimous >= _FEWEST_UNANIMOUS and wide and beyond_chance:
        scorer.unanimous_logit = lowest[unanimous].clone()
        scorer.safe_logit = (lowest[unanimous // 2] - lowest[unanimous]).clamp(0.02, _SAFE_LOGIT)

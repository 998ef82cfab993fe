"""Simulated labellers, who answer questions by a rule."""

import numpy as np
import torch
from torch import Tensor

from pn_core.arrays import Bools, Floats
from pn_core.labels.label_set import LabelSet
from pn_trainer.simulation.verdicts import Rules
from pn_trainer.specs.common import PreferenceSpec


def flip_chance(slack: Tensor, scale: float = 1.05, least: float = 0.15) -> Tensor:
    """The probit noise of Peri et al.: answers are coin flips at the threshold."""
    return torch.clamp(scale * torch.special.ndtr(-slack.abs()), least, 0.5)


def answers(rules: Rules, spec: PreferenceSpec, allocations: Tensor, eligible: Tensor) -> Tensor:
    """One answer to "is this fair?" for each allocation, by a rule drawn from the mixture."""
    slacks = rules.slacks(allocations.double(), eligible.double())
    followed = torch.multinomial(rules.weights, len(slacks), replacement=True)
    slack = slacks[torch.arange(len(slacks)), followed]
    fair = slack >= 0
    if spec.noise == "probit":
        fair ^= torch.rand_like(slack) < flip_chance(slack)
    return fair


def verdicts(rules: Rules, spec: PreferenceSpec, allocations: Floats, eligible: Bools) -> LabelSet:
    """Such answers as labels."""
    fair = answers(rules, spec, torch.tensor(allocations), torch.tensor(eligible))
    never = np.zeros(len(fair), bool)
    return LabelSet(
        a=allocations,
        a_eligible=eligible,
        b=np.zeros_like(allocations),
        b_eligible=np.zeros_like(eligible),
        is_comparison=never,
        bidder_basis=never,
        votes_for=fair.float().numpy(),
        votes_against=(~fair).float().numpy(),
        labeller=np.full(len(fair), -1),
    )

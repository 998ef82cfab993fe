"""A truthful mechanism made by hand for a known rule, which shares nothing with the learners.

It is VCG with a tuned reserve, over every table of shares in quarters that the rule passes.
"""

import itertools

import torch
from torch import Tensor

from benchmarks.training.hidden_rules import Slack

_STEPS = 4


def hand_made_revenue(slack: Slack, bidders: int, slots: int, auctions: int = 200_000) -> float:
    """For values that are uniform on [0, 1]."""
    torch.manual_seed(0)
    splits = [s for s in itertools.product(range(_STEPS + 1), repeat=bidders) if sum(s) <= _STEPS]
    picks = torch.cartesian_prod(*[torch.arange(len(splits))] * slots)
    tables = torch.tensor(splits).double()[picks].transpose(1, 2) / _STEPS
    tables = tables[slack(tables, torch.ones_like(tables)) >= -1e-9].float()
    tuning = torch.rand(20_000, bidders, slots)
    # Most tables are never the best for any bids, and dropping them keeps VCG truthful.
    chosen = [_worth(tables, part - 0.45).argmax(1) for part in tuning.split(500)]
    tables = tables[torch.cat(chosen).unique()]
    reserve = max(torch.linspace(0.2, 0.6, 9), key=lambda each: _revenue(tables, tuning, each))
    return _revenue(tables, torch.rand(auctions, bidders, slots), reserve)


def _worth(tables: Tensor, values: Tensor) -> Tensor:
    return values.flatten(1) @ tables.flatten(1).T


def _revenue(tables: Tensor, values: Tensor, reserve: Tensor) -> float:
    total = 0.0
    for part in values.split(2000):
        best, chosen = _worth(tables, part - reserve).max(1)
        total += float((tables[chosen] * part).sum())
        for bidder in range(part.shape[1]):
            without = part.clone()
            without[:, bidder] = 0
            total -= float((best - _worth(tables, without - reserve).amax(1)).sum())
    return total / len(values)

"""Preferences for simulated labellers: the paper's three, three others, and six compound ones.

Each maps allocations and their eligibility to a slack, which is negative where it fails.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from pn_core.formats.slots.settings import SlotsAuction
from pn_trainer.simulation.verdicts import Rule

Slack = Callable[[Tensor, Tensor], Tensor]
RULES = ("tvf", "entropy", "quota")
_UNIT = 0.1
"""A difference in shares that counts as one unit of slack."""


def cap(allocation: Tensor, eligible: Tensor) -> Tensor:
    """No bidder has more than 70% of any slot."""
    return (0.7 - allocation.flatten(1).amax(1)) / _UNIT


def first_slot(allocation: Tensor, eligible: Tensor) -> Tensor:
    """No bidder's share of the first slot is more than 0.15 under its share of another."""
    return (0.15 - (allocation[..., 1:] - allocation[..., :1]).flatten(1).amax(1)) / _UNIT


def sponsor(allocation: Tensor, eligible: Tensor) -> Tensor:
    """The first of the named bidders has at least a quarter of all that is sold, or nearly."""
    return (allocation[:, 0].mean(1) - 0.25 * allocation.sum(1).mean(1) + 0.02) / _UNIT


OWN_RULES: dict[str, Slack] = {"cap": cap, "first-slot": first_slot, "sponsor": sponsor}


def _total_and_slot(shares: Tensor) -> Tensor:
    """No bidder has over half of all the supply, nor over three quarters of any slot."""
    return torch.minimum(0.5 - shares.mean(2), 0.75 - shares.amax(2)).amin(1)


def _runner_up(shares: Tensor) -> Tensor:
    """The bidder with the second most has at least half as much as the first, or nearly."""
    first, second = shares.mean(2).topk(2).values.T
    return second - first / 2 + 0.01


def _weighted_total(shares: Tensor) -> Tensor:
    """The slots count 3, 2 and 1, and no bidder has over half of the supply by that count."""
    return 0.5 - (shares @ shares.new_tensor([3, 2, 1]) / 6).amax(1)


def _small_or_even(shares: Tensor) -> Tensor:
    """Each bidder has at most one slot's worth in all, or shares within 0.25 of each other."""
    spread = shares.amax(2) - shares.amin(2)
    return torch.maximum(1 - shares.sum(2), 0.25 - spread).amin(1)


def _prime_slot(shares: Tensor) -> Tensor:
    """A bidder's share of the first slot and its largest other share sum to at most 1.25."""
    return 1.25 - (shares[..., 0] + shares[..., 1:].amax(2)).amax(1)


def _pair_and_cap(shares: Tensor) -> Tensor:
    """Each bidder's first two shares are within 0.25, and nobody has over 0.75 of the third."""
    gap = (shares[..., 0] - shares[..., 1]).abs()
    return torch.minimum(0.25 - gap, 0.75 - shares[..., 2]).amin(1)


def _lead(shares: Tensor) -> Tensor:
    """The bidder with the most leads the next by at most a quarter of all the supply."""
    first, second = shares.mean(2).topk(2).values.T
    return 0.25 - (first - second)


def _two_slots(shares: Tensor) -> Tensor:
    """No bidder's two largest shares sum to over 1.3."""
    return 1.3 - shares.topk(2).values.sum(2).amax(1)


def _shared_first_slot(shares: Tensor) -> Tensor:
    """Nobody has over 0.6 of the first slot, nor over 0.6 of all the supply."""
    return 0.6 - torch.maximum(shares[..., 0], shares.mean(2)).amax(1)


def _by_name(*rules: Callable[[Tensor], Tensor]) -> dict[str, Slack]:
    return {
        rule.__name__[1:].replace("_", "-"): lambda shares, _, rule=rule: rule(shares) / _UNIT
        for rule in rules
    }


COMPOUND_RULES = _by_name(
    _total_and_slot, _runner_up, _weighted_total, _small_or_even, _prime_slot, _pair_and_cap
)
"""For three bidders and three slots. No single statistic of the scorer ranks as one of these."""
HELD_OUT_RULES = _by_name(_lead, _two_slots, _shared_first_slot)
"""More of that kind, written down later to check that the design holds beyond those six."""


def slack_of(rule: str, auction: SlotsAuction) -> Slack:
    if rule in RULES:
        return Rule(rule, auction).slack
    return (OWN_RULES | COMPOUND_RULES | HELD_OUT_RULES)[rule]

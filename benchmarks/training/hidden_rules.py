"""Preferences for simulated labellers: the paper's three, and three that are unlike them.

Each maps allocations and their eligibility to a slack, which is negative where it fails.
"""

from collections.abc import Callable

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


def slack_of(rule: str, auction: SlotsAuction) -> Slack:
    return Rule(rule, auction).slack if rule in RULES else OWN_RULES[rule]

"""The fairness rules that simulated labellers follow: one module each, named as in a spec.

Each has a `DEFINITION`. The first three are those of Peri et al. (2021).
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

from torch import Tensor

LEAST_SHARE = 1e-8


@dataclass(frozen=True)
class Definition:
    score: Callable[[Tensor, Tensor], Tensor]
    """From allocations and their eligibility, both [auctions, bidders, slots]."""
    better: int
    """1 where higher scores are fairer, -1 where lower ones are."""
    threshold: Callable[[Tensor], float]
    """From the scores of the reference allocations."""
    per_seat: bool = False
    """Whether the published score and threshold are these divided by the number of seats."""


def definition(name: str) -> Definition:
    found: Definition = import_module(f"{__name__}.{name}").DEFINITION
    return found

"""Entropy: what each bidder gets is spread over the slots."""

from torch import Tensor

from pn_trainer.simulation.rules import LEAST_SHARE, Definition


def entropy(allocation: Tensor, eligible: Tensor) -> Tensor:
    """The sum over bidders of the entropy of each one's row, scaled to sum to 1."""
    shares = allocation.clamp(min=LEAST_SHARE)
    rows = shares / shares.sum(2, keepdim=True)
    return -((rows * rows.log()).sum(2) * eligible.amax(2)).sum(1)


DEFINITION = Definition(entropy, 1, lambda scores: float(scores.quantile(0.75)))

"""Quota: every bidder has a part of each slot that is sold."""

from torch import Tensor

from pn_trainer.simulation.rules import LEAST_SHARE, Definition


def quota(allocation: Tensor, eligible: Tensor) -> Tensor:
    """The smallest share that an eligible bidder has of a slot's sold part, in even splits."""
    shares = allocation.clamp(min=LEAST_SHARE) * eligible
    parts = shares / shares.sum(1, keepdim=True).clamp(min=LEAST_SHARE)
    of_even_split = parts * eligible.sum(1, keepdim=True) + (1 - eligible)
    return of_even_split.flatten(1).amin(1)


DEFINITION = Definition(quota, 1, lambda scores: 0.4, per_seat=True)

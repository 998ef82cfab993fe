"""What a mechanism is trained against, whether learned or known."""

from typing import Protocol

import torch
from torch import Tensor


class Preference(Protocol):
    """Allocations and their eligibility are [auctions, seats, slots], the latter as 0 or 1."""

    def score(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        """[auctions], from 0 to 1, as the server reports it. From 0.5 up, it passes."""

    def margin(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        """[auctions], a cautious view: below 0 it may fail, and from 1 up it is safe."""

    def for_crowds(self, winners: int) -> Preference:
        """The same preference for any number of bidders, of which at most so many win a lot."""


def shortfall(margin: Tensor) -> Tensor:
    """A penalty that is smooth at the edge of the safe region, and grows slowly far from it."""
    return torch.log1p((1 - margin).relu().square())


def doubtful(margin: Tensor) -> Tensor:
    """Where training counts an allocation as a failure, which is well before it fails."""
    return margin < 0.5

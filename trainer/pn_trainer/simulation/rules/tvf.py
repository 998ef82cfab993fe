"""Total variation fairness: each bidder has about the same share of every slot."""

from torch import Tensor

from pn_trainer.simulation.rules import Definition


def tvf(allocation: Tensor, eligible: Tensor) -> Tensor:
    """The sum over bidders and ordered pairs of slots of the gap between the shares."""
    return (allocation.unsqueeze(3) - allocation.unsqueeze(2)).abs().sum((1, 2, 3))


DEFINITION = Definition(tvf, -1, lambda scores: float(scores.quantile(0.25)))

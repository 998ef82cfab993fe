"""A spec's rules, with their thresholds for its auction.

A rule gives answers and reports a PCA. Only `explicit = true` trains on one.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pn_core.formats.slots.settings import SlotsAuction
from pn_trainer.simulation.rules import definition
from pn_trainer.specs.common import PreferenceSpec

SAFE_SLACK = 0.03


def reference_allocations(
    bidders: int, auction: SlotsAuction, count: int, generator: torch.Generator | None = None
) -> Tensor:
    """The paper's softmaxes of uniform logits, against which thresholds are set."""
    logits = torch.rand(2, count, bidders + 1, len(auction.slots) + 1, generator=generator)
    shares = logits[0].softmax(1)
    if auction.demand == "unit":
        shares = torch.minimum(shares, logits[1].softmax(2))
    return shares[:, :-1, :-1].contiguous()


class Rule(nn.Module):
    """One rule, with a threshold for each number of bidders that may have a valid bid."""

    thresholds: Tensor
    deviations: Tensor

    def __init__(
        self, name: str, auction: SlotsAuction, band: tuple[float, float] | None = None
    ) -> None:
        super().__init__()
        self._definition, self._band = definition(name), band
        thresholds, deviations = [], []
        for bidders in range(1, auction.seats + 1):
            count = min(100_000, 2**20 // (bidders * len(auction.slots) ** 2) + 500)
            generator = torch.Generator().manual_seed(0)
            reference = reference_allocations(bidders, auction, count, generator)
            empty_seats = (0, 0, 0, auction.seats - bidders)
            seated = (pad(each, empty_seats) for each in (reference, torch.ones_like(reference)))
            scores = self._definition.score(*seated)
            thresholds.append(self._definition.threshold(scores, auction.seats))
            deviations.append(float(scores.std()))
        self.register_buffer("thresholds", torch.tensor(thresholds[:1] + thresholds))
        # With one slot or one bidder, a rule may score all allocations alike.
        self.register_buffer(
            "deviations", torch.tensor(deviations[:1] + deviations).clamp(min=1e-3)
        )

    def lead(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        """How far an allocation passes, in the rule's own unit."""
        score = self._definition.score(allocation, eligible)
        if self._band is not None:
            return torch.minimum(score - self._band[0], self._band[1] - score)
        threshold = self.thresholds.to(score)[eligible.amax(2).sum(1).long()]
        return self._definition.better * (score - threshold)

    def slack(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        """The same, in standard deviations of the reference scores."""
        lead, bidders = self.lead(allocation, eligible), eligible.amax(2).sum(1)
        # With no bidder there is nobody to be unfair to.
        return (lead / self.deviations.to(lead)[bidders.long()]).masked_fill(bidders == 0, 10)


class Rules(nn.Module):
    """A spec's rule or mixture of rules. As a preference, it asks for all of them."""

    weights: Tensor

    def __init__(self, preference: PreferenceSpec, auction: SlotsAuction) -> None:
        super().__init__()
        self.register_buffer("weights", torch.tensor(list(preference.mixture.values())))
        self._rules = [Rule(name, auction, preference.band) for name in preference.mixture]
        self.registered = nn.ModuleList(self._rules)

    def formula(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        """[auctions]: the mixture's mean of how far each rule's score passes."""
        leads = [rule.lead(allocation, eligible) for rule in self._rules]
        return torch.stack(leads, 1) @ self.weights.to(allocation)

    def slacks(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        """[auctions, rules]; an allocation passes a rule from 0 up."""
        return torch.stack([rule.slack(allocation, eligible) for rule in self._rules], 1)

    def approval(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        """[auctions]: the share of labellers whose rule it passes."""
        passes = self.slacks(allocation, eligible) >= 0
        return passes.to(allocation) @ self.weights.to(allocation)

    def margin(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        slack = self.slacks(allocation, eligible).amin(1)
        # Where a rule cannot tell allocations apart, all of them pass with no slack.
        return (slack / SAFE_SLACK).masked_fill(slack == 0, 1)

    def score(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        return torch.sigmoid(2 * self.margin(allocation, eligible))

"""A spec's rules, with their thresholds for its auction.

A rule gives answers and reports a PCA. Only `explicit = true` trains on one.
"""

import math
from functools import cache
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from pn_core.formats.slots.settings import SlotsAuction
from pn_core.records import MAX_BIDDERS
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


@cache
def _reference_marks(name: str, auction: SlotsAuction, bidders: int) -> tuple[float, float]:
    """A rule's threshold for this many bidders, and the deviation of the reference scores."""
    rule, size = definition(name), bidders * len(auction.slots) ** 2
    # The scores of large crowds lie close together, so that fewer of them will do.
    count = min(100_000, 2**20 // size + 500) if bidders <= auction.seats else 2**18 // size + 64
    generator, at_once = torch.Generator().manual_seed(0), max(1, 2**22 // size)
    parts = (
        reference_allocations(bidders, auction, min(at_once, count - start), generator)
        for start in range(0, count, at_once)
    )
    scores = torch.cat([rule.score(part, torch.ones_like(part)) for part in parts])
    unit = auction.seats if rule.per_seat else 1
    return rule.threshold(scores) / unit, float(scores.std()) / unit


class Rule(nn.Module):
    """One rule, with a threshold for each number of bidders that may have a valid bid."""

    thresholds: Tensor
    deviations: Tensor

    def __init__(
        self, name: str, auction: SlotsAuction, band: tuple[float, float] | None = None
    ) -> None:
        super().__init__()
        self._definition, self._band = definition(name), band
        self._unit = auction.seats if self._definition.per_seat else 1
        measured = list(range(1, auction.seats + 1))
        # Beyond the seats, thresholds change smoothly and are interpolated.
        while auction.bidder_ids is None and measured[-1] < MAX_BIDDERS:
            measured.append(min(math.ceil(1.4 * measured[-1]), MAX_BIDDERS))
        marks = np.array([_reference_marks(name, auction, bidders) for bidders in measured])
        thresholds, deviations = (
            torch.tensor(np.interp(range(measured[-1] + 1), measured, each), dtype=torch.float32)
            for each in marks.T
        )
        self.register_buffer("thresholds", thresholds)
        # With one slot or one bidder, a rule may score all allocations alike.
        self.register_buffer("deviations", deviations.clamp(min=1e-3))

    def lead(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        """How far an allocation passes, in the rule's own unit."""
        score = self._definition.score(allocation, eligible) / self._unit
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

    def for_crowds(self, winners: int) -> Self:
        return self

    def margin(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        slack = self.slacks(allocation, eligible).amin(1)
        # Where a rule cannot tell allocations apart, all of them pass with no slack.
        return (slack / SAFE_SLACK).masked_fill(slack == 0, 1)

    def score(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        return torch.sigmoid(2 * self.margin(allocation, eligible))

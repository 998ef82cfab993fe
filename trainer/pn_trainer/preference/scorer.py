"""The learned preference: an ensemble of small networks on an allocation's statistics."""

from typing import Self

import torch
from torch import Tensor, nn

from pn_core.labels.grid import Grid
from pn_trainer.preference.features import LEAST_SHARE, allocation_statistics
from pn_trainer.preference.miniature import Miniature
from pn_trainer.preference.rows import STATISTICS, LearnedStatistics

MEMBERS = 5
_WIDTH = 12
_NOISY = 0.05


class Scorer(nn.Module):
    """Each member gates its inputs. Decay on gates and weights together selects few features."""

    centre: Tensor
    scale: Tensor
    relevance: Tensor
    """[features]: how readily each is used. Singling out a slot or bidder takes more evidence."""
    pass_logit: Tensor
    """[members]"""
    unanimous_logit: Tensor
    """Where people disagree, how far above its pass mark they all agree. Otherwise 0."""
    safe_logit: Tensor
    """How far above that every member must be for training to rely on it."""
    blur: Tensor
    """The relative change in shares that must leave an allocation safe."""
    sharpness: Tensor
    flip_rate: Tensor
    """The chance of a wrong answer, however clear the case."""

    def __init__(self, auction: Grid, *, bidder_basis: bool) -> None:
        super().__init__()
        self.bidder_basis, self.named = bidder_basis, auction.bidder_ids is not None
        self.seats = auction.seats
        example = torch.ones(1, auction.seats, len(auction.slots))
        shared, particular = allocation_statistics(
            example, example, bidder_basis=False, named=self.named, seats=self.seats
        )
        relevance = torch.tensor([1.0] * sum(map(len, shared)) + [0.5] * sum(map(len, particular)))
        features = len(relevance)
        self.gates = nn.Parameter(torch.empty(MEMBERS, 1, features))
        self.first = nn.Parameter(torch.empty(MEMBERS, _WIDTH + 1, features))
        self.first_bias = nn.Parameter(torch.empty(MEMBERS, _WIDTH + 1))
        self.last = nn.Parameter(torch.empty(MEMBERS, 1, _WIDTH))
        self.log_gain = nn.Parameter(torch.empty(MEMBERS))
        self.learned = LearnedStatistics(MEMBERS, len(auction.slots))
        self.from_learned = nn.Parameter(torch.empty(MEMBERS, _WIDTH + 1, STATISTICS))
        self.restarted()
        for name, value in {
            "centre": torch.zeros(features),
            "scale": torch.ones(features),
            "relevance": relevance,
            "pass_logit": torch.zeros(MEMBERS),
            "unanimous_logit": torch.tensor(0.0),
            "safe_logit": torch.tensor(1.0),
            "blur": torch.tensor(0.0),
            "sharpness": torch.tensor(1.0),
            "flip_rate": torch.tensor(0.0),
        }.items():
            self.register_buffer(name, value)

    def restarted(self) -> Self:
        """With new random parameters, so that nothing is left of an earlier fit."""
        nn.init.uniform_(self.gates, 0, 0.6)
        for weights, deviation in [(self.first, 0.1), (self.first_bias, 0.3), (self.last, 0.2)]:
            nn.init.normal_(weights, 0, deviation)
        nn.init.zeros_(self.log_gain)
        nn.init.normal_(self.from_learned, 0, 0.1)
        self.learned.restart()
        return self

    def decayed(self) -> list[Tensor]:
        """The weights that a fit keeps small."""
        learned = self.learned.first, self.learned.second, self.from_learned
        return [self.gates, self.first, self.last, *learned]

    def standardise(self, features: Tensor) -> None:
        """Take the scale of each statistic from these examples."""
        statistics = features[:, : len(self.centre)]
        self.centre, self.scale = statistics.mean(0), statistics.std(0, correction=0) + 0.2

    def features(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        """[auctions, features]: the logarithms of the statistics, and then the shares."""
        parts = allocation_statistics(
            allocation, eligible, bidder_basis=self.bidder_basis, named=self.named, seats=self.seats
        )
        if self.bidder_basis:
            allocation = allocation / allocation.sum(2, keepdim=True).clamp(min=LEAST_SHARE)
        shares = allocation.permute(2, 1, 0).flatten(0, 1)
        return torch.cat([torch.cat([*parts[0], *parts[1]]).log(), shares]).T

    def judge(self, features: Tensor) -> Tensor:
        """Each member's logit, [auctions, members], before calibration."""
        weight = self.gates * self.first * (self.relevance / self.scale)
        bias = self.first_bias - weight @ self.centre
        statistics, shares = features.T[: len(self.centre)], features.T[len(self.centre) :]
        hidden = torch.addmm(bias.view(-1, 1), weight.flatten(0, 1), statistics)
        learned = self.learned(torch.unflatten(shares, 0, (self.learned.first.shape[2], -1)))
        hidden = torch.unflatten(hidden, 0, (MEMBERS, -1)) + self.from_learned @ learned
        straight, bent = torch.split(hidden, [1, _WIDTH], 1)
        # Decay keeps these inputs small, so a smooth activation would round off the corner where
        # two limits meet. A mechanism earns the most in that corner.
        logits = (straight + self.last @ bent.relu()).squeeze(1)
        return logits.T * self.log_gain.exp()

    def calibrated(self, features: Tensor) -> Tensor:
        """Each member's logit, [auctions, members], with the pass mark at 0."""
        return (self.judge(features) - self.pass_logit) * self.sharpness

    def logits(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        logits = self.calibrated(self.features(allocation, eligible))
        # Where there is nobody to be unfair to, there is nothing to judge.
        anybody = allocation if self.bidder_basis else eligible
        return logits.where(
            anybody.flatten(1).amax(1, keepdim=True) > 0,
            10 + self.unanimous_logit + self.safe_logit,
        )

    def score(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        """The chance that a careful labeller calls the allocation fair."""
        chance = torch.sigmoid(self.logits(allocation, eligible).mean(1))
        return self.flip_rate + (1 - 2 * self.flip_rate) * chance

    def for_crowds(self, winners: int) -> Miniature:
        return Miniature(self, self.seats, winners)

    def margin(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        # A sharp scorer is sure right up to its pass mark, which finite labels place only so
        # finely. Judging nudged shares keeps a mechanism that far back from it.
        nudged = allocation * (1 + self.blur * (2 * torch.rand_like(allocation) - 1))
        logits = self.logits(nudged, eligible) - self.unanimous_logit
        margin = logits.amin(1) / self.safe_logit
        # Noisy answers leave doubt even about selling nothing. No search has picked that out for
        # its score, so there the members' mean is trusted.
        trusted = (allocation.flatten(1).amax(1) == 0) & (self.flip_rate > _NOISY)
        return margin.masked_fill(trusted & (logits.mean(1) > 0), 1)

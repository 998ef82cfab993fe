"""The misreports that RegretNet trains against: quick ones, where the audit's are thorough."""

from typing import Self

import torch
from torch import Tensor

from pn_core.arrays import NO_BID
from pn_trainer.families.learner import Mechanism
from pn_trainer.traffic.market import Auctions, Market


class MisreportSampler:
    """One bidder in each auction, free to misreport. Reports are [auctions, reports, slots]."""

    def __init__(self, auctions: Auctions, market: Market, seat: Tensor) -> None:
        self.auctions, self.market, self.seat = auctions, market, seat
        self.rows = torch.arange(len(seat), device=market.device)
        self.values = auctions.values[self.rows, self.seat].unsqueeze(1)
        self.floors = auctions.floors.unsqueeze(1)
        self.least = torch.maximum(self.floors, self.value_range[0])
        """The lowest bid that our network takes."""
        seats = torch.arange(market.auction.seats, device=market.device)
        self._own = self.seat.view(-1, 1, 1, 1) == seats.unsqueeze(1)

    @classmethod
    def at_random(cls, auctions: Auctions, market: Market) -> Self:
        present = auctions.eligible.any(2)
        return cls(auctions, market, (present + torch.rand_like(auctions.values[..., 0])).argmax(1))

    @classmethod
    def everybody(cls, auctions: Auctions, market: Market) -> Self:
        """All the auctions for the first seat, then for the second, and so on."""
        count, seats, _ = auctions.values.shape
        repeated = Auctions(auctions.values.repeat(seats, 1, 1), auctions.floors.repeat(seats, 1))
        return cls(repeated, market, torch.arange(seats * count, device=market.device) // count)

    @property
    def value_range(self) -> tuple[Tensor, Tensor]:
        return self.market.low[self.seat].view(-1, 1, 1), self.market.high[self.seat].view(-1, 1, 1)

    def profiles(self, reports: Tensor) -> Auctions:
        bids = reports.unsqueeze(2).where(self._own, self.auctions.values.unsqueeze(1))
        return Auctions(bids.flatten(0, 1), self.floors.expand_as(reports).flatten(0, 1))

    def utility_of(self, allocation: Tensor, premiums: Tensor) -> Tensor:
        """[auctions, reports], from a mechanism's answer to `profiles`."""
        count = len(self.rows)
        shares = torch.unflatten(allocation, 0, (count, -1))[self.rows, :, self.seat]
        paid = torch.unflatten(premiums, 0, (count, -1))[self.rows, :, self.seat]
        return (shares * (self.values - self.floors)) @ self.market.slot_weights - paid

    def utility(self, mechanism: Mechanism, reports: Tensor) -> Tensor:
        return self.utility_of(*mechanism(*self.profiles(reports)))

    def random_reports(self) -> Tensor:
        """Anywhere, shaded, at a corner, one slot moved or withdrawn, and two levels."""
        values, floors = torch.maximum(self.values, self.least), self.least
        high = self.value_range[1]
        chances = torch.rand(3, *values.shape, device=values.device)
        anywhere = torch.lerp(floors, torch.maximum(high, floors), chances[0])
        corner = floors.where(chances[1] < 0.3, high.where(chances[1] > 0.7, values))
        one_slot = chances[2] == chances[2].amax(2, keepdim=True)
        reports = [
            anywhere,
            torch.lerp(floors, values, 1.2 * torch.rand_like(high)),
            corner,
            anywhere.where(one_slot, values),
            values.masked_fill(one_slot | (chances[1] < 0.1), NO_BID),
            self._two_levels(values),
        ]
        return torch.cat(reports, 1).where(self.values >= 0, NO_BID)

    def _two_levels(self, values: Tensor) -> Tensor:
        """About even on some favourite slots, and the least or nothing on the rest."""
        low, high = self.value_range
        bar, evenness, rise, withdrawn = torch.rand(4, *low.shape, device=values.device)
        liking = values + 0.6 * (high - low) * torch.rand_like(values)
        favourite = liking >= torch.lerp(*liking.aminmax(dim=2, keepdim=True), bar)
        evened = torch.lerp(values, values.mean(2, keepdim=True), evenness)
        raised = (evened + (high - low) * (rise * (0.4 + bar) - 0.3)).clamp(max=high)
        rest = self.least.masked_fill(withdrawn < 0.3, NO_BID)
        return torch.maximum(raised, self.least).where(favourite, rest)

    def patterns(self, reports: Tensor) -> Tensor:
        """[auctions, slots]: each one's report, from its least to its most valued slot."""
        return reports.gather(2, self.values.argsort(2))[:, 0]

    def imitating(self, patterns: Tensor) -> Tensor:
        """Two patterns for each auction: one as it is, one at the level of its values."""
        picks = torch.randint(len(patterns), (len(self.rows), 2), device=patterns.device)
        ranks = self.values.argsort(2).argsort(2).expand(-1, 2, -1)
        reports = patterns[picks].gather(2, ranks)
        shift = (self.values.relu() - reports.relu()).mean(2, keepdim=True)
        shift[:, 0].zero_()
        return self.moved(reports, shift).where(self.values >= 0, NO_BID)

    def search(
        self, mechanism: Mechanism, hints: Tensor, step_sizes: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Try hints and random reports, then steps along the gradient from the best of them.

        Give the utilities of the hints, the best report found, and its utility [auctions].
        """
        reports = torch.cat([hints, self.random_reports()], 1)
        with torch.no_grad():
            utilities = self.utility(mechanism, reports)
        start = self.best(reports, utilities).requires_grad_()
        (slope,) = torch.autograd.grad(self.utility(mechanism, start).sum(), start)
        with torch.no_grad():
            sizes = (torch.rand_like(start[..., :1]) + 0.5) * step_sizes
            direction = slope / slope.abs().amax(2, keepdim=True).clamp(min=1e-12)
            reports = self.moved(start, sizes * direction)
            reached = self.utility(mechanism, reports)
        return utilities[:, : hints.shape[1]], self.best(reports, reached), reached.amax(1)

    def moved(self, reports: Tensor, by: Tensor) -> Tensor:
        """Reports after a step, which neither withdraws a bid nor adds one."""
        return torch.maximum(reports + by, self.least).where(reports >= self.least, NO_BID)

    def best(self, reports: Tensor, utilities: Tensor) -> Tensor:
        return reports[self.rows, utilities.argmax(1)].unsqueeze(1)

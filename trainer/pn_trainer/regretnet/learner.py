"""Trains RegretNet against an adversary, with multipliers that steer it to the gates.

The multiplier on regret moves by the log ratio of regret to a budget that tightens as training
goes on (after Ivanov et al. 2022).
"""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor

from pn_core.spec import Spec
from pn_trainer.learner import Learner, Mechanism, Progress, Stage, revenues
from pn_trainer.market import Auctions, Market
from pn_trainer.preference.base import Preference, doubtful, shortfall
from pn_trainer.regretnet.misreports import Liars
from pn_trainer.regretnet.network import Adversary, RegretNet
from pn_trainer.steps import Adam, run_steps

_STEPS = 800
"""In each stage."""
_RATE = 6e-3
_LOOSEST_BUDGET = 10.0


class NetworkLearner(Learner):
    """What the recipes for a RegretNet share."""

    strategyproof = False
    network: RegretNet
    recent: Tensor
    """Running means of revenue, regret and the share of failures."""

    def __init__(self, spec: Spec, market: Market, *, fair: bool) -> None:
        super().__init__(spec, market, fair=fair)
        self.register_buffer("recent", torch.tensor([market.mean, 0.0, 0.0]))

    def note(self, revenue: Tensor, regret: Tensor, failures: Tensor) -> None:
        self.recent.lerp_(torch.stack([revenue, regret, failures]), 0.03)

    def progress(self) -> Progress:
        revenue, regret, failures = self.recent.tolist()
        return Progress(revenue, regret, 1 - failures)

    def contenders(self) -> list[Mechanism]:
        return [self.network]

    def mechanism(self) -> Mechanism:
        network = copy.deepcopy(self.network).cpu().double()
        network.slot_weights = network.slot_weights.new_tensor(self.spec.auction.slot_weights)
        return network

    def weights(self) -> dict[str, Tensor]:
        return self.network.state_dict(prefix="network.")

    def describe(self) -> list[str]:
        return [
            "A neural network turns the bids and floors into shares, and into the fraction of its "
            "bid above the floor that each winner pays. It is trained to keep regret small, not 0."
        ]


class RegretNetLearner(NetworkLearner):
    prices: Tensor
    """The logarithms of the multipliers on unfairness and on regret."""

    def __init__(self, spec: Spec, market: Market, *, fair: bool) -> None:
        super().__init__(spec, market, fair=fair)
        self.network, self.guesser = RegretNet(market), Adversary(market)
        self.register_buffer("prices", torch.tensor([-3.0, 0.0]))

    def learn(self, stage: Stage, advance: Callable[[float], None]) -> Progress:
        steps = max(2, round(_STEPS * self.spec.training.effort))
        batch = min(max(3072 // self.market.cells, 64), 192)
        optimizer = Adam([(list(self.parameters()), _RATE)], betas=(0.9, 0.98))

        def settings(step: int) -> tuple[float, float]:
            progress = stage.progress(step, steps)
            pace = min(1, (step + 1) / 20) * (0.005 + (1 + math.cos(math.pi * progress)) / 2)
            return pace, _LOOSEST_BUDGET ** max(0, 1 - progress / 0.7)

        def step(row: Tensor) -> None:
            liars = Liars.at_random(self.market.sample(batch), self.market)
            self._backward(liars, self._misreports(liars), stage.preference, looseness=row[1])
            optimizer.step(pace=row[0])

        run_steps(step, self.prices.new_tensor([*map(settings, range(steps))]), advance)
        return self.progress()

    def weights(self) -> dict[str, Tensor]:
        return super().weights() | self.guesser.state_dict(prefix="adversary.")

    def adversary(self) -> Callable[[Tensor, Tensor], Tensor]:
        return copy.deepcopy(self.guesser).cpu().double()

    def _misreports(self, liars: Liars) -> Tensor:
        """The best misreport found for each liar. It also leaves the adversary's gradients."""
        self.network.requires_grad_(False)
        guesses = self.guesser(*liars.auctions)[liars.rows, liars.seat]
        with torch.no_grad():
            reports = torch.cat([guesses, liars.random_reports()], 1)
            utilities = liars.utility(self.network, reports)
        start = liars.best(reports, utilities).requires_grad_()
        (slope,) = torch.autograd.grad(liars.utility(self.network, start).sum(), start)
        with torch.no_grad():
            sizes = torch.rand_like(start[..., :1]) + 0.5
            sizes = sizes * start.new_tensor([[0.0], [0.03], [0.12]]) * self.market.spread
            direction = slope / slope.abs().amax(2, keepdim=True).clamp(min=1e-12)
            reports = liars.moved(start, sizes * direction)
            reached = liars.utility(self.network, reports)
            found = liars.best(reports, reached)
        self._teach_adversary(liars, guesses, utilities[:, : guesses.shape[1]], found, reached)
        self.network.requires_grad_(True)
        return found

    def _teach_adversary(
        self, liars: Liars, guesses: Tensor, utilities: Tensor, found: Tensor, reached: Tensor
    ) -> None:
        """The guess nearest to the best misreport moves towards it, the more the more it missed."""
        missed = (reached.amax(1) - utilities.amax(1)).relu()
        target = torch.maximum(found, liars.floors).where(liars.values >= 0, found)
        distance = ((guesses - target).square().sum(2) + 1e-6).sqrt()
        weight = (missed / missed.mean().clamp(min=1e-12)).sqrt()
        torch.autograd.backward((weight * (distance.amin(1) + 0.01 * distance.mean(1))).mean())

    def _backward(
        self, liars: Liars, reports: Tensor, preference: Preference | None, looseness: Tensor
    ) -> None:
        auctions, count = liars.auctions, len(reports)
        both = Auctions(*map(torch.cat, zip(auctions, liars.profiles(reports), strict=True)))
        allocation, premiums = self.network(*both)
        truthful, lied = (
            (allocation[:count], premiums[:count]),
            (allocation[count:], premiums[count:]),
        )
        gains = (liars.utility_of(*lied) - liars.utility_of(*truthful)).relu()[:, 0]
        regret = (gains * auctions.eligible.any(2).sum(1)).mean()
        revenue = revenues(self.market, auctions, *truthful).mean()
        unfairness_price, regret_price = self.prices.exp()
        loss = regret_price * regret - revenue
        failures = torch.zeros_like(regret)
        if preference is not None:
            margin = preference.margin(truthful[0], auctions.eligible.float())
            loss = loss + unfairness_price * self.recent[0] * shortfall(margin).mean()
            failures = doubtful(margin).float().mean()
        torch.autograd.backward(loss)
        with torch.no_grad():
            self.note(revenue, regret, failures)
            targets = torch.stack([self.failure_target, self.regret_target(self.recent[0])])
            ratios = (self.recent[1:].flip(0) / (targets * looseness)).clamp(0.3, 3)
            self.prices.add_(ratios.log(), alpha=0.01).clamp_(-4, 5)

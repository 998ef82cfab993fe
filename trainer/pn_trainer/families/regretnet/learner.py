"""Trains RegretNet against an adversary, with multipliers that steer it to the gates.

The multiplier on regret moves by the log ratio of regret to a budget that tightens as training
goes on (after Ivanov et al. 2022).
"""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor

from pn_trainer.families.learner import Learner, Mechanism, Stage, revenues
from pn_trainer.families.regretnet.misreports import MisreportSampler
from pn_trainer.families.regretnet.network import Adversary, RegretNet
from pn_trainer.preference.base import Preference, doubtful, shortfall
from pn_trainer.specs.slots import SlotsSpec
from pn_trainer.steps import Adam, run_steps
from pn_trainer.traffic.market import Auctions, Market

_LONGER_SEARCH = (1, 2, 1, 1, 0.5, 0.5, 0.25, 0.25, 0.1, 0.1)
"""The size of the steps in each of its rounds."""
_RATE = 9e-3
_REMEMBERED_MISREPORTS = 8
_MOST_CELLS = 2**16
"""Bids that are searched at once, which bounds the memory that a large auction takes."""
_LOOSEST_GATES = 10.0
_LOOSEST_REGRET = 0.025
"""A share of revenue. Much more would allow a first-price auction."""


class NetworkLearner(Learner):
    """What the recipes for a RegretNet share."""

    strategyproof = False
    network: RegretNet
    recent: Tensor
    """Running means of revenue, regret and the share of failures."""

    def __init__(self, spec: SlotsSpec, market: Market, *, fair: bool) -> None:
        super().__init__(spec, market, fair=fair)
        self.register_buffer("recent", torch.tensor([market.mean, 0.0, 0.0]))

    def note(self, revenue: Tensor, regret: Tensor, failures: Tensor) -> None:
        self.recent.lerp_(torch.stack([revenue, regret, failures]), 0.03)

    def contenders(self) -> list[Mechanism]:
        return [self.network]

    def mechanism(self) -> Mechanism:
        network = copy.deepcopy(self.network).cpu().double()
        network.slot_weights = network.slot_weights.new_tensor(self.spec.auction.slot_weights)
        return network

    def weights(self) -> dict[str, Tensor]:
        return self.network.state_dict(prefix="network.")

    def explanation(self, said: str = "") -> list[str]:
        return [
            "A neural network turns the bids and floors into shares, and into the fraction of its "
            "bid above the floor that each winner pays. It is trained to keep regret small, not 0."
        ]


class RegretNetLearner(NetworkLearner):
    log_multipliers: Tensor
    """The logarithms of the multipliers on unfairness and on regret."""
    step_sizes: Tensor
    """Of the steps that a misreport takes along its gradient."""
    missed_regret_ratio: Tensor
    """How many times more regret there is than a training step finds."""
    softened: Tensor
    """1 once a stage has lost the preference. Shares are then kept from extremes throughout."""
    peak_revenue: Tensor
    best_misreports: Tensor
    """Of the last step, for the next to imitate. So they improve over many steps."""

    def __init__(self, spec: SlotsSpec, market: Market, *, fair: bool) -> None:
        super().__init__(spec, market, fair=fair)
        self.network, self.guesser = RegretNet(market), Adversary(market)
        self.register_buffer("log_multipliers", torch.tensor([-3.0, 0.0]))
        self.register_buffer("step_sizes", torch.tensor([[0.0], [0.03], [0.12]]) * market.spread)
        self.register_buffer("missed_regret_ratio", torch.tensor(1.2))
        self.register_buffer("softened", torch.tensor(0.0))
        self.register_buffer("peak_revenue", torch.tensor(market.mean))
        self.register_buffer(
            "best_misreports", market.sample(_REMEMBERED_MISREPORTS).values[:, 0].clone()
        )
        # The more slots, above all under unit demand, the more even the longer search misses.
        slots = len(spec.auction.slots)
        choices = slots + 2 * max(0, slots - 4) * self.network.unit_demand
        self.caution[0] = 0.96 / (1 + 0.05 * choices)

    def learn(self, stage: Stage, advance: Callable[[float], None]) -> None:
        before = copy.deepcopy(self.state_dict())
        self._train(stage, advance)
        lost = self.recent[2] > (10 * self.failure_target).clamp(min=0.03)
        if lost and not self.softened:
            # A share that has all but vanished gets no gradient from the preference, so the way
            # back is to do the stage again, more warily.
            self.load_state_dict(before)
            self.softened.fill_(1)
            self.log_multipliers[0].clamp_(min=0)
            self._train(stage, lambda part: None)

    def _train(self, stage: Stage, advance: Callable[[float], None]) -> None:
        steps = max(2, round(min(250 + 70 * self.market.cells, 800) * self.spec.training.effort))
        batch = min(max(3072 // self.market.cells, 64), 192)
        optimizer = Adam([(list(self.parameters()), _RATE)], betas=(0.9, 0.98))

        def settings(step: int) -> tuple[float, float]:
            progress = stage.progress(step, steps)
            pace = min(1, (step + 1) / 20) * (0.005 + (1 + math.cos(math.pi * progress)) / 2)
            return pace, max(0, 1 - progress / 0.6)

        def step(row: Tensor) -> None:
            sampler = MisreportSampler.at_random(self.market.sample(batch), self.market)
            self._backward(sampler, self._misreports(sampler), stage.preference, early=row[1])
            optimizer.step(pace=row[0])

        run_steps(step, self.log_multipliers.new_tensor([*map(settings, range(steps))]), advance)
        self._measure_missed_regret(min(4 * batch, _MOST_CELLS // self.market.cells))

    def weights(self) -> dict[str, Tensor]:
        return super().weights() | self.guesser.state_dict(prefix="adversary.")

    def adversary(self) -> Callable[[Tensor, Tensor], Tensor]:
        return copy.deepcopy(self.guesser).cpu().double()

    def _misreports(self, sampler: MisreportSampler) -> Tensor:
        """The best misreport found for each auction. It also leaves the adversary's gradients."""
        self.network.requires_grad_(False)
        guesses = self.guesser(*sampler.auctions)[sampler.rows, sampler.seat]
        hints = torch.cat([guesses.detach(), sampler.imitating(self.best_misreports)], 1)
        tried, found, reached = sampler.search(self.network, hints, self.step_sizes)
        self._teach_adversary(sampler, guesses, tried[:, : guesses.shape[1]], found, reached)
        self.network.requires_grad_(True)
        return found

    def _measure_missed_regret(self, count: int) -> None:
        """Compare the regret that a training step finds with what a longer search does."""
        self.requires_grad_(False)
        sampler = MisreportSampler.at_random(self.market.sample(count), self.market)
        honest = sampler.utility(self.network, sampler.values)[:, 0]
        found, gains = self.guesser(*sampler.auctions)[sampler.rows, sampler.seat], []
        for shrink in _LONGER_SEARCH:
            hints = torch.cat([found, sampler.imitating(self.best_misreports)], 1)
            _, found, reached = sampler.search(self.network, hints, shrink * self.step_sizes)
            gains.append((reached - honest).relu().mean())
        self.missed_regret_ratio.lerp_((gains[-1] / gains[0].clamp(min=1e-12)).clamp(1, 3), 0.7)
        self.requires_grad_(True)

    def _teach_adversary(
        self,
        sampler: MisreportSampler,
        guesses: Tensor,
        utilities: Tensor,
        found: Tensor,
        reached: Tensor,
    ) -> None:
        """The guess nearest to the best misreport moves towards it, the more the more it missed."""
        missed = (reached - utilities.amax(1)).relu()
        target = torch.maximum(found, sampler.least).where(sampler.values >= 0, found)
        distance = ((guesses - target).square().sum(2) + 1e-6).sqrt()
        weight = (missed / missed.mean().clamp(min=1e-12)).sqrt()
        torch.autograd.backward((weight * (distance.amin(1) + 0.01 * distance.mean(1))).mean())

    def _backward(
        self,
        sampler: MisreportSampler,
        reports: Tensor,
        preference: Preference | None,
        early: Tensor,
    ) -> None:
        """`early` falls from 1 to 0, and with it the slack in the gates and the softening."""
        auctions, count = sampler.auctions, len(reports)
        both = Auctions(*map(torch.cat, zip(auctions, sampler.profiles(reports), strict=True)))
        allocation, premiums, logits = self.network.with_logits(*both)
        truthful = allocation[:count], premiums[:count]
        gains = sampler.utility_of(allocation[count:], premiums[count:]) - sampler.utility_of(
            *truthful
        )
        regret = (gains.relu()[:, 0] * auctions.eligible.any(2).sum(1)).mean()
        revenue = revenues(self.market, auctions, *truthful).mean()
        on_unfairness, on_regret = self.log_multipliers.exp()
        usual = self.recent[0]
        pull = _saturation(logits[..., :count], early, self.softened)
        loss = on_regret * regret - revenue + usual * pull
        failures = torch.zeros_like(regret)
        if preference is not None:
            margin = preference.margin(truthful[0], auctions.eligible.float())
            # A refitted scorer can fail everything at once, so a large penalty is damped.
            loss = loss + usual * torch.log1p(on_unfairness * shortfall(margin).mean())
            failures = doubtful(margin).float().mean()
        torch.autograd.backward(loss)
        with torch.no_grad():
            self.note(revenue, regret, failures)
            self.best_misreports.copy_(
                sampler.patterns(reports)[gains[:, 0].topk(_REMEMBERED_MISREPORTS).indices]
            )
            self._adjust_multipliers(_LOOSEST_GATES**early)

    def _adjust_multipliers(self, looseness: Tensor) -> None:
        revenue, regret, failures = self.recent
        budget = self.regret_target(revenue) / self.missed_regret_ratio
        budget = (budget * looseness).clamp(max=budget.clamp(min=_LOOSEST_REGRET * revenue))
        ratios = torch.stack([failures / (self.failure_target * looseness), regret / budget])
        self.log_multipliers.add_(ratios.clamp(0.3, 3).log(), alpha=0.01).clamp_(-4, 5)
        # Above this cap it would pay to sell nothing, and no gradient leads back from there.
        # The cap falls with the square of revenue, so that a slide towards nothing stops itself.
        torch.maximum(self.peak_revenue, revenue, out=self.peak_revenue)
        cap = 0.7 * revenue.square() / (self.peak_revenue * regret.clamp(min=1e-12))
        self.log_multipliers[1].clamp_(max=cap.log())


def _saturation(logits: Tensor, early: Tensor, softened: Tensor) -> Tensor:
    """A pull on logits so extreme that they have next to no gradient of their own.

    Without it, training sticks at a first-price auction, or never again serves some bidder.
    """
    charges = (logits[0].mean(1).abs() - 3).relu().square().mean()
    shares = (logits[1:].abs() - 4).relu().square().mean()
    return 0.01 * early * charges + 0.003 * torch.maximum(early**4, softened) * shares


LEARNER = RegretNetLearner

"""RegretNet under an augmented Lagrangian, rewarded by the preference's score."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from pn_trainer.families.learner import Stage, revenues
from pn_trainer.families.regretnet.learner import NetworkLearner
from pn_trainer.families.regretnet.misreports import MisreportSampler
from pn_trainer.families.regretnet.network import RegretNet
from pn_trainer.preference.base import Preference
from pn_trainer.research.paper.networks import Perceptron, value_unit
from pn_trainer.simulation.verdicts import Rules
from pn_trainer.specs.slots import SlotsSpec
from pn_trainer.steps import Adam, Moments, run_steps
from pn_trainer.traffic.market import Auctions, Market

BATCH = 2048
RATE = 1e-3
BETAS = (0.9, 0.999)
_EPOCHS = 5
"""In each stage."""
_PROFILES = 160_000
_MISREPORT_STEPS, _MISREPORT_RATE = 25, 0.1
_MULTIPLIER_EVERY, _RHO_EVERY = 25, 2500


class PaperLearner(NetworkLearner):
    stages, repairs, threaded = 40, 0, True
    taken: Tensor
    multipliers: Tensor
    """On each seat's regret, and last on the preference."""

    def __init__(self, spec: SlotsSpec, market: Market, *, fair: bool) -> None:
        super().__init__(spec, market, fair=fair)
        self.network = RegretNet(market, Perceptron, reserve=False)
        self.moments = Moments(self.network.parameters())
        self.register_buffer("taken", torch.zeros(()))
        self.register_buffer("multipliers", torch.tensor([5.0] * market.auction.seats + [1.0]))
        self._profiles, self._unit = market.sample(_PROFILES), value_unit(market)

    def learn(self, stage: Stage, advance: Callable[[float], None]) -> None:
        optimizer = Adam([(list(self.network.parameters()), RATE)], BETAS)
        optimizer.keep_in(self.moments)
        batches = shuffled(_PROFILES, _EPOCHS * self.spec.training.effort).to(self.market.device)
        run_steps(partial(self._step, optimizer, stage.preference), batches, advance)

    def _step(self, optimizer: Adam, preference: Preference | None, rows: Tensor) -> None:
        assert preference is not None
        auctions, seats = (
            Auctions(*(each[rows] for each in self._profiles)),
            self.market.auction.seats,
        )
        sampler = MisreportSampler.everybody(auctions, self.market)
        lied = sampler.utility(self.network, self._misreports(sampler))
        allocation, premiums = self.network(*auctions)
        honest = sampler.utility_of(allocation.repeat(seats, 1, 1), premiums.repeat(seats, 1))
        regrets = (lied - honest).relu().view(seats, -1).mean(1) / self._unit
        revenue = revenues(self.market, auctions, allocation, premiums).mean()
        eligible = auctions.eligible.float()
        reward = self._reward(preference, allocation, eligible).mean(0, keepdim=True)

        rho = 1 + (self.taken / _RHO_EVERY).floor()
        terms = torch.cat([regrets, -reward])
        # Without multipliers on the preference, its term keeps the weight 1.
        growth = rho * terms.abs()
        if not self.spec.training.preference_multipliers:
            growth = torch.cat([growth[:-1], 0 * reward])
        loss = ((self.multipliers + growth / 2) * terms).sum() - revenue / self._unit
        torch.autograd.backward(loss)
        optimizer.step()
        with torch.no_grad():
            self.taken += 1
            self.multipliers += growth * (self.taken % _MULTIPLIER_EVERY == 0)
            failures = (preference.margin(allocation, eligible) < 0).float().mean()
            self.note(revenue, regrets.sum() * self._unit, failures)

    def _reward(self, preference: Preference, allocation: Tensor, eligible: Tensor) -> Tensor:
        if not isinstance(preference, Rules):
            return preference.score(allocation, eligible)
        lead = preference.formula(allocation, eligible)
        # A multiplier enforces a constraint, so it sees only what misses the threshold.
        return lead.clamp(max=0) if self.spec.training.preference_multipliers else lead

    def _misreports(self, sampler: MisreportSampler) -> Tensor:
        """Gradient ascent from the truth, within the range of values."""
        self.network.requires_grad_(False)
        low, high = sampler.value_range
        reports = sampler.values
        for _ in range(_MISREPORT_STEPS):
            reports = reports.detach().requires_grad_()
            (slope,) = torch.autograd.grad(sampler.utility(self.network, reports).sum(), reports)
            moved = (reports.detach() + _MISREPORT_RATE * self._unit * slope).clamp(low, high)
            reports = moved.where(sampler.values >= 0, sampler.values)
        self.network.requires_grad_(True)
        return reports


def shuffled(size: int, epochs: float) -> Tensor:
    """[steps, BATCH] indices that go through `size` examples so many times."""
    steps = max(1, round(epochs * size / BATCH))
    orders = [torch.randperm(size) for _ in range(math.ceil(steps * BATCH / size))]
    return torch.cat(orders)[: steps * BATCH].view(steps, BATCH)

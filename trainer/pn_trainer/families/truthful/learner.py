"""Trains several truthful designs side by side, and drops the weaker ones as it goes."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from pn_trainer.families.learner import Learner, Mechanism, Progress, Stage
from pn_trainer.families.truthful.description import describe
from pn_trainer.families.truthful.design import Design
from pn_trainer.families.truthful.objective import Trial, objective, trial
from pn_trainer.families.truthful.shapes import starting_shapes
from pn_trainer.preference.base import Preference
from pn_trainer.specs.slots import SlotsSpec
from pn_trainer.steps import Adam, run_steps
from pn_trainer.traffic.market import Market

_STEPS = 60
"""For each design and stage. The stages that have few designs left take more."""
_MOST_WORK = 2**20
"""Offers that one step may visit before a design gets fewer steps."""
_WIDE_TILT, _NARROW_TILT = 0.15, 0.05
"""How far apart the outcomes that share a gradient may be, in standard deviations of a value."""


class TruthfulLearner(Learner):
    strategyproof = True
    merits: Tensor
    """[designs]: revenue less the price of breaking the gates."""
    earlier_merits: Tensor
    prices: Tensor
    """[designs, 2]: the logarithms of the multipliers on unfairness and on regret."""

    def __init__(self, spec: SlotsSpec, market: Market, *, fair: bool) -> None:
        super().__init__(spec, market, fair=fair)
        shapes = starting_shapes(market, with_preference=fair)
        # The first design is never trained, so the result is no worse than the simple auction.
        self.designs = [Design(shape, market) for shape in [shapes[0], *shapes]]
        self.registered = nn.ModuleList(self.designs)
        self.register_buffer("merits", torch.zeros(len(self.designs)))
        self.register_buffer("earlier_merits", torch.zeros(len(self.designs)))
        self.register_buffer("prices", torch.zeros(len(self.designs), 2))

    def learn(self, stage: Stage, advance: Callable[[float], None]) -> Progress:
        left = max(0, stage.count - 1 - stage.number)
        # A design can end one stage just over the edge of the preference, so two stages count.
        form = torch.maximum(self.merits, self.earlier_merits).where(
            self.merits.isfinite(), -torch.inf
        )
        self.earlier_merits = self.merits.clone()
        racing = (form[1:].argsort(descending=True, stable=True) + 1).tolist()
        if stage.number:
            racing = racing[: 1 + (left + 1) // 2]
        for index in racing:
            steps = _STEPS * self.spec.training.effort * (2.5 if len(racing) <= 2 else 1)
            # Steps are cheaper without a preference, and its last tenth of a percent takes many.
            steps *= 1 if stage.preference or left > 1 else 3
            self._train(index, stage, steps)
            advance(1 / len(racing))
        return self._rank([0, *sorted(racing)], stage.preference, 2048 if left else 16384)

    def contenders(self) -> list[Mechanism]:
        order = self.merits.argsort(descending=True, stable=True).tolist()
        return [self.designs[index].plans() for index in order if self.merits[index].isfinite()]

    @property
    def best(self) -> Design:
        return self.designs[int(self.merits.argmax())]

    def mechanism(self) -> Mechanism:
        return self.best.plans(exact=True)

    def weights(self) -> dict[str, Tensor]:
        plans = vars(self.best.plans(exact=True))
        return {f"plans.{name}": torch.as_tensor(t) for name, t in plans.items() if t is not None}

    def describe(self) -> list[str]:
        return describe(self.best.shape.name, self.best.plans(), self.market)

    def _train(self, index: int, stage: Stage, steps: float) -> None:
        design, market = self.designs[index], self.market
        batch = min(max(2**17 // design.reserves.numel(), 256), 1024 if stage.preference else 4096)
        # A large matching is slow, and has little to gain over its starting point.
        work = batch * design.reserves.numel() * design.passes
        steps = max(2, round(steps * min(1, _MOST_WORK / work)))
        optimizer, prices = Adam(design.parameter_groups(), betas=(0.8, 0.95)), self.prices[index]

        def settings(step: int) -> tuple[float, float]:
            progress = stage.progress(step, int(steps))
            # Each stage ends slowly, so that its designs are compared once they have settled.
            within = min(1, (step + 1) / 4) * min(1, 2.1 - 2 * step / steps)
            width = _WIDE_TILT * (_NARROW_TILT / _WIDE_TILT) ** progress
            tilt = width * market.spread / max(market.mean, market.spread)
            return within * 0.08 ** (progress**2), tilt

        def step(row: Tensor) -> None:
            pace, tilt = row
            result = objective(design.plans(), market.sample(batch), market, stage.preference, tilt)
            revenue = result.revenue.detach().clamp(min=0.1 * market.mean)
            unfairness_price, regret_price = prices.exp()
            loss = revenue * unfairness_price * result.unfairness - result.revenue
            torch.autograd.backward(loss + regret_price * result.regret)
            design.pool_gradients()
            optimizer.step(pace)
            with torch.no_grad():
                design.reserves.clamp_(min=0)
                # A positive boost would only shift the empty plan's total, on a plateau.
                design.boosts.clamp_(max=0)
                measured = torch.stack([result.failures, result.regret])
                targets = torch.stack([self.failure_target, self.regret_target(revenue)])
                prices.add_((measured / targets - 1).clamp(max=2), alpha=0.03)
                prices[0].clamp_(-5, 2.5)
                prices[1].clamp_(-2, 4)

        run_steps(step, prices.new_tensor([*map(settings, range(steps))]), lambda part: None)

    def _rank(self, indices: list[int], preference: Preference | None, count: int) -> Progress:
        auctions = self.market.tuning(count)
        self.merits.fill_(-torch.inf)
        results, merits = {}, {}
        for index in indices:
            with torch.no_grad():
                plans = self.designs[index].plans()
            results[index] = trial(plans, auctions, self.market, preference)
            # Size costs serving time, and a large design fits the trained conditions more closely.
            size = plans.lots.shape[:2].numel()
            merits[index] = self._merit(results[index]) * (1 - 0.0004 * math.log2(size))
        leading = indices[0]
        for index in indices[1:]:
            # A design must beat the simpler ones by more than chance.
            lead = merits[index] - merits[leading]
            if lead.mean() > 2 * lead.std() / len(lead) ** 0.5:
                leading = index
        for index in indices:
            self.merits[index] = merits[index].mean()
        self.merits[leading] = self.merits.max() + 1e-3 * self.market.mean
        revenue, failures, regret = (float(each.mean()) for each in results[leading])
        return Progress(revenue, regret, 1 - failures)

    def _merit(self, result: Trial) -> Tensor:
        """[auctions]: revenue, discounted for how far the design is from passing the gates."""
        revenue, failures, regret = (each.mean() for each in result)
        too_unfair = (failures - 2 * self.failure_target).relu()
        too_much_regret = (regret - 1.3 * self.regret_target(revenue)).relu()
        discount = (1 - failures) / (1 + 20 * too_unfair)
        return result.revenues * discount - 20 * too_much_regret


LEARNER = TruthfulLearner

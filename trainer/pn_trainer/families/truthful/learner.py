"""Trains several truthful designs side by side, and drops the weaker ones as it goes."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from pn_core.formats.slots.manifest import DesignInfo, lots_needed
from pn_trainer.families.learner import Learner, Mechanism, Stage
from pn_trainer.families.truthful.description import plans_in_words
from pn_trainer.families.truthful.design import Design, Shape
from pn_trainer.families.truthful.menu import Menu
from pn_trainer.families.truthful.objective import Trial, objective, trial
from pn_trainer.families.truthful.renewal import prune, renew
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
    log_multipliers: Tensor
    """[designs, 2]: the logarithms of the multipliers on unfairness and on regret."""

    def __init__(self, spec: SlotsSpec, market: Market, *, fair: bool) -> None:
        super().__init__(spec, market, fair=fair)
        shapes = self._shapes(fair=fair)
        # The first design is never trained, so the result is no worse than the simple auction.
        self.designs = [
            (Menu if shape.most_plans else Design)(shape, market) for shape in [shapes[0], *shapes]
        ]
        self.registered = nn.ModuleList(self.designs)
        self.register_buffer("merits", torch.zeros(len(self.designs)))
        self.register_buffer("earlier_merits", torch.zeros(len(self.designs)))
        self.register_buffer("log_multipliers", torch.zeros(len(self.designs), 2))

    def learn(self, stage: Stage, advance: Callable[[float], None]) -> None:
        left = max(0, stage.count - 1 - stage.number)
        # A design can end one stage just over the edge of the preference, so two stages count.
        form = torch.maximum(self.merits, self.earlier_merits).where(
            self.merits.isfinite(), -torch.inf
        )
        self.earlier_merits = self.merits.clone()
        racing = (form[1:].argsort(descending=True, stable=True) + 1).tolist()
        places = 1 + (left + 1) // 2 if stage.number else len(racing)
        few = min(places, len(racing)) <= 2
        if stage.number:
            alike = [index for index in racing if self.designs[index].shape.alike]
            # An unequal design has to beat the best equal one to the end.
            racing = list(dict.fromkeys(racing[:places] + alike[:1]))
        effort = self.spec.training.effort
        for index in racing:
            design = self.designs[index]
            if isinstance(design, Menu) and stage.preference:
                # New plans seek out the scorer's mistakes, so none comes after the last questions.
                if left > 1:
                    renew(design, stage.preference, effort)
                elif not left:
                    prune(design, stage.preference)
            steps = self._steps(stage, left) * (2.5 if few else 1)
            self._train(index, stage, steps * effort)
            advance(1 / len(racing))
        self._rank([0, *sorted(racing)], stage.preference, 2048 if left else 16384)

    def contenders(self) -> list[Mechanism]:
        order = self.merits.argsort(descending=True, stable=True).tolist()
        return [self.designs[index].plans() for index in order if self.merits[index].isfinite()]

    @property
    def best(self) -> Design:
        return self.designs[int(self.merits.argmax())]

    def mechanism(self) -> Mechanism:
        return self.best.plans(exact=True)

    def weights(self) -> dict[str, Tensor]:
        plans = dict(vars(self.best.plans(exact=True)))
        if common := plans.pop("common"):
            plans |= {f"common.{name}": each for name, each in common._asdict().items()}
        return {f"plans.{name}": torch.as_tensor(t) for name, t in plans.items() if t is not None}

    def explanation(self, said: str = "") -> list[str]:
        return plans_in_words(self.best.shape.name, self.best.plans(), self.market, said)

    def info(self) -> DesignInfo:
        plans = self.best.plans(exact=True)
        if plans.fixed_by_slot or plans.common is not None:
            return super().info()
        offered = [each.flatten(0, 1) for each in (plans.lots, plans.fixed) if each is not None]
        return DesignInfo(strategyproof=True, lots=lots_needed(torch.cat(offered).tolist()))

    def _shapes(self, *, fair: bool) -> list[Shape]:
        return starting_shapes(self.market, with_preference=fair)

    def _judge(self, design: Design, preference: Preference | None) -> Preference | None:
        """The preference as it applies to a design's allocations."""
        return preference

    def _steps(self, stage: Stage, left: int) -> float:
        """For each design, with so many stages still to come."""
        if stage.preference:
            return _STEPS
        # Steps are cheaper without a preference, and its last tenth of a percent takes many.
        return _STEPS * (1 if left > 1 else 3) * self._room_to_gain()

    @torch.no_grad()
    def _room_to_gain(self) -> float:
        """From 0.1, where the simple auction already earns nearly all of the highest bids, to 1."""
        auctions = self.market.sample(500)
        earned = trial(self.designs[0].plans(), auctions, self.market, None).revenues.mean()
        highest = (auctions.values * auctions.eligible).amax(1).relu() @ self.market.slot_weights
        return float((10 * (1 - earned / highest.mean())).clamp(0.1, 1))

    def _train(self, index: int, stage: Stage, steps: float) -> None:
        design, market = self.designs[index], self.market
        batch = min(max(2**17 // design.offers, 256), 1024 if stage.preference else 4096)
        # A large matching is slow, and has little to gain over its starting point.
        work = batch * design.offers * design.passes
        steps = max(2, round(steps * min(1, _MOST_WORK / work)))
        optimizer = Adam(design.parameter_groups(), betas=(0.8, 0.95))
        logs, preference = self.log_multipliers[index], self._judge(design, stage.preference)
        # After the last questions a menu's shares move only to become fairer. Revenue would draw
        # them to the scorer's mistakes, which no answer could then correct.
        settled = isinstance(design, Menu) and preference and stage.number >= stage.count - 2

        def settings(step: int) -> tuple[float, float]:
            progress = stage.progress(step, int(steps))
            # Each stage ends slowly, so that its designs are compared once they have settled.
            within = min(1, (step + 1) / 4) * min(1, 2.1 - 2 * step / steps)
            width = _WIDE_TILT * (_NARROW_TILT / _WIDE_TILT) ** progress
            tilt = width * market.spread / max(market.mean, market.spread)
            return within * 0.08 ** (progress**2), tilt

        def step(row: Tensor) -> None:
            pace, tilt = row
            result = objective(design.plans(), market.sample(batch), market, preference, tilt)
            revenue = result.revenue.detach().clamp(min=0.1 * market.mean)
            on_unfairness, on_regret = logs.exp()
            penalty = revenue * on_unfairness * result.unfairness + on_regret * result.regret
            if settled:
                torch.autograd.backward(-result.revenue, retain_graph=True)
                design.share_logits.grad = None
                torch.autograd.backward(penalty)
            else:
                torch.autograd.backward(penalty - result.revenue)
            design.pool_gradients()
            optimizer.step(pace)
            with torch.no_grad():
                design.reserves.clamp_(min=0)
                # A positive boost would only shift the empty plan's total, on a plateau.
                design.boosts.clamp_(max=0)
                measured = torch.stack([result.failures, result.regret])
                targets = torch.stack([self.failure_target, self.regret_target(revenue)])
                logs.add_((measured / targets - 1).clamp(max=2), alpha=0.03)
                logs[0].clamp_(-5, 2.5)
                logs[1].clamp_(-2, 4)

        run_steps(step, logs.new_tensor([*map(settings, range(steps))]), lambda part: None)

    def _rank(self, indices: list[int], preference: Preference | None, count: int) -> None:
        auctions = self.market.tuning(min(count, 2**22 // self.market.cells))
        self.merits.fill_(-torch.inf)
        merits = {}
        for index in indices:
            with torch.no_grad():
                plans = self.designs[index].plans()
            result = trial(
                plans, auctions, self.market, self._judge(self.designs[index], preference)
            )
            # Size costs serving time, and a large design fits the trained conditions more closely.
            size = plans.lots.shape[:2].numel()
            merits[index] = self._merit(result) * (1 - 0.0004 * math.log2(size))
        leading = indices[0]
        for index in indices[1:]:
            if _clearly_better(merits[index], merits[leading]):
                leading = index
        for index in indices:
            self.merits[index] = merits[index].mean()
        self.merits[leading] = self.merits.max() + 1e-3 * self.market.mean

    def _merit(self, result: Trial) -> Tensor:
        """[auctions]: revenue, discounted for how far the design is from passing the gates."""
        revenue, failures, regret = (each.mean() for each in result)
        too_unfair = (failures - 2 * self.failure_target).relu()
        too_much_regret = (regret - 1.3 * self.regret_target(revenue)).relu()
        discount = (1 - failures) / (1 + 20 * too_unfair)
        return result.revenues * discount - 20 * too_much_regret


def _clearly_better(challenger: Tensor, leader: Tensor) -> bool:
    """Whether merits [auctions] lead by over two standard errors, as a less simple design must.

    A few auctions can show a higher reserve's many small gains and none of its rare lost sales,
    so one lost sale is added to them.
    """
    lead = torch.cat([challenger - leader, -leader.mean(0, keepdim=True).relu()])
    return bool(lead.mean() > 2 * lead.std() / len(lead) ** 0.5)


LEARNER = TruthfulLearner

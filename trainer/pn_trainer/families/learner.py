"""What the training run needs from a family of mechanisms."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from pn_core.formats.slots.manifest import DesignInfo
from pn_trainer.evaluation.gates import DEFAULT_REGRET_SHARE
from pn_trainer.preference.base import Preference
from pn_trainer.specs.slots import SlotsSpec
from pn_trainer.traffic.market import Auctions, Market

Mechanism = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""Bids [auctions, seats, slots] and floors [auctions, slots], in trained ranges, give the
allocation and each seat's premium: its expected payment above the floors."""


@dataclass(frozen=True)
class Stage:
    """A stretch of training between two checkpoints."""

    number: int
    count: int
    preference: Preference | None

    def progress(self, step: int, steps: int) -> float:
        """From 0 to 1 over the planned stages. Later ones, which repair, repeat the last."""
        return (min(self.number, self.count - 1) + step / steps) / self.count


class Learner(nn.Module, ABC):
    """Its `state_dict` holds all that a later stage needs, so a run can resume from it."""

    strategyproof: ClassVar[bool]
    stages: ClassVar[int] = 7
    repairs: ClassVar[int] = 2
    """Further stages, each more cautious, for a mechanism that misses a gate in its audit."""
    threaded: ClassVar[bool] = False
    """Whether its tensors are large enough for a thread pool to repay its synchronisation."""
    caution: Tensor
    """The parts of the regret budget and of the allowed failures that training aims for."""

    def __init__(self, spec: SlotsSpec, market: Market, *, fair: bool) -> None:
        """`fair` says whether there will be a preference to meet."""
        super().__init__()
        self.spec, self.market = spec, market
        self.register_buffer("caution", torch.tensor([0.7, 0.3]))

    @abstractmethod
    def learn(self, stage: Stage, advance: Callable[[float], None]) -> None:
        """Train for one stage, calling `advance` with each part of it that is done."""

    @abstractmethod
    def contenders(self) -> list[Mechanism]:
        """The mechanisms whose allocations are worth asking people about, best first."""

    @abstractmethod
    def mechanism(self) -> Mechanism:
        """The result, in float64 on the CPU."""

    @abstractmethod
    def weights(self) -> dict[str, Tensor]:
        """The result's parameters, for the bundle."""

    @abstractmethod
    def explanation(self, said: str = "") -> list[str]:
        """How the result decides, in paragraphs of plain words that follow the text `said`."""

    def info(self) -> DesignInfo:
        return DesignInfo(strategyproof=self.strategyproof)

    def adversary(self) -> Callable[[Tensor, Tensor], Tensor] | None:
        """Likely misreports [auctions, seats, guesses, slots], in float64 on the CPU."""
        return None

    def regret_target(self, revenue: Tensor) -> Tensor:
        budget = self.spec.training.regret_budget
        if budget is None:
            return self.caution[0] * DEFAULT_REGRET_SHARE * revenue.clamp(min=1e-6)
        return self.caution[0] * self.market.in_ranges(budget)

    @property
    def failure_target(self) -> Tensor:
        return self.caution[1] * max(1 - self.spec.training.min_pca, 1e-3)


def revenues(market: Market, auctions: Auctions, allocation: Tensor, premiums: Tensor) -> Tensor:
    """[auctions]: the sum of the expected payments."""
    return premiums.sum(1) + (allocation.sum(1) * auctions.floors) @ market.slot_weights

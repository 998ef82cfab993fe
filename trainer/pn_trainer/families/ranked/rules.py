"""The two ways to score a candidate. Each exports as a graph and its inverse.

Money is in micros, in float64. Bids and qualities are [candidates], and codes [keys, candidates].
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from torch import Tensor

from pn_core.arrays import Floats, Ints
from pn_core.bundles.runtime import simplified
from pn_core.formats.ranked.scoring import LEAST_BIDS, SCORES
from pn_trainer.export import Computation, to_onnx
from pn_trainer.families.ranked.distribution import BidDistribution

_SEARCH_STEPS = 8
_PIECES = 2**_SEARCH_STEPS
"""Of a curve. The first and the last have no end."""
_LEAST_SLOPE = 1e-3
"""Keeps a higher bid strictly better where ironing has made the virtual value flat."""
_LOWEST_VALUE = -20.0
"""In levels. Far under any bid that was seen, the virtual value falls without bound."""


class ScoringRule(ABC):
    """It is also a `Scoring`, so that training judges it by the code that will serve it."""

    @abstractmethod
    def score(self, bids: Tensor, qualities: Tensor, codes: Tensor) -> Tensor: ...

    @abstractmethod
    def least_bid(self, scores: Tensor, qualities: Tensor, codes: Tensor) -> Tensor: ...

    def scores(self, bids: Floats, qualities: Floats, codes: Ints) -> Floats:
        return self.score(*map(torch.from_numpy, (bids, qualities, codes))).numpy()

    def least_bids(self, scores: Floats, qualities: Floats, codes: Ints) -> Floats:
        return self.least_bid(*map(torch.from_numpy, (scores, qualities, codes))).numpy()

    def weights(self) -> dict[str, Tensor]:
        """The parameters by name, for the bundle."""
        named = {}
        for name, value in vars(self).items():
            for number, part in enumerate(value if isinstance(value, list) else [value]):
                named[f"{name}.{number}"] = torch.as_tensor(part).contiguous().clone()
        return named

    def export(self, keys: int) -> dict[str, bytes]:
        column = torch.ones(3, dtype=torch.float64)
        rest = {"qualities": column, "codes": torch.zeros(keys or 1, 3, dtype=torch.int64)}
        varying = {"codes": [1]}
        graphs = to_onnx(
            {
                SCORES: Computation(self.score, {"bids": column} | rest, ["scores"], varying),
                LEAST_BIDS: Computation(
                    self.least_bid, {"scores": column} | rest, ["bids"], varying
                ),
            }
        )
        return {name: simplified(graph.SerializeToString()) for name, graph in graphs.items()}


@dataclass(frozen=True)
class BidTimesQuality(ScoringRule):
    """VCG's ranking, with quality raised to a power and a reserve for each context."""

    exponent: float
    reserves: Tensor
    strides: list[int]
    """What each key's code counts for in the number of a context."""

    def score(self, bids: Tensor, qualities: Tensor, codes: Tensor) -> Tensor:
        scores = bids * qualities**self.exponent
        return scores.masked_fill(bids < self._reserve(codes), -math.inf)

    def least_bid(self, scores: Tensor, qualities: Tensor, codes: Tensor) -> Tensor:
        return torch.maximum(scores / qualities**self.exponent, self._reserve(codes))

    def _reserve(self, codes: Tensor) -> Tensor:
        parts = [codes[key] * stride for key, stride in enumerate(self.strides)]
        return self.reserves.gather(0, sum(parts[1:], parts[0]))


@dataclass(frozen=True)
class VirtualValues(ScoringRule):
    """Myerson's ranking. The virtual value is piecewise linear, so that it inverts exactly."""

    levels: list[Tensor]
    curve_offsets: list[Tensor]
    """For each key, what each code adds to the place of its curve's first piece."""
    knots: Tensor
    """[pieces]: the relative bid at which each piece starts; for the first, where it ends."""
    values: Tensor
    """[curves * pieces], at those knots."""
    slopes: Tensor

    def score(self, bids: Tensor, qualities: Tensor, codes: Tensor) -> Tensor:
        level, curve = self._level_and_curve(codes)
        relative = bids / level
        # The knots are evenly spaced in the logarithm, so no search is needed.
        first, second = self.knots[1].log(), self.knots[2].log()
        piece = ((relative.log() - first) / (second - first) + 1).clamp(0, _PIECES - 1).long()
        past_knot = relative - self.knots.gather(0, piece)
        value = (
            self.values.gather(0, curve + piece) + self.slopes.gather(0, curve + piece) * past_knot
        )
        return qualities * (level * value)

    def least_bid(self, scores: Tensor, qualities: Tensor, codes: Tensor) -> Tensor:
        level, curve = self._level_and_curve(codes)
        value, place = scores / qualities / level, curve
        for step in reversed(range(_SEARCH_STEPS)):
            further = place + 2**step
            place = further.where(self.values.gather(0, further) <= value, place)
        past_knot = (value - self.values.gather(0, place)) / self.slopes.gather(0, place)
        return level * (self.knots.gather(0, place - curve) + past_knot)

    def _level_and_curve(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        level, curve = self.levels[0].gather(0, codes[0]), self.curve_offsets[0].gather(0, codes[0])
        for key in range(1, len(self.levels)):
            level = level * self.levels[key].gather(0, codes[key])
            curve = curve + self.curve_offsets[key].gather(0, codes[key])
        return level, curve


def virtual_values(fitted: BidDistribution, smoothing: float, strength: float) -> VirtualValues:
    """The ironed virtual values of a distribution, blurred by `smoothing` in the logarithm.

    A `strength` under 1 moves them towards the bids themselves. That suits bids which rise and
    fall together, where a high bid says more about the request than about the bidder.
    """
    low, high = fitted.span
    logs = torch.linspace(low - 0.3, high + 0.3, _PIECES - 1, dtype=torch.float64)
    found = fitted.tail_and_density(logs.to(fitted.means), smoothing)
    (tails, densities), knots = (each.cpu().numpy() for each in found), logs.exp().numpy()
    densities = densities + 1e-12
    ironed = [
        isotonic_regression(knots * (1 - tail / density), weights=density).x
        for tail, density in zip(tails, densities, strict=True)
    ]
    strength = min(strength, 1 - _LEAST_SLOPE)
    values = strength * np.maximum(ironed, _LOWEST_VALUE) + (1 - strength) * knots
    slopes = np.pad(np.diff(values) / np.diff(knots), [(0, 0), (1, 1)], constant_values=1)
    return VirtualValues(
        levels=[each.cpu() for each in fitted.levels],
        curve_offsets=[each.cpu() * _PIECES for each in fitted.curve_offsets],
        knots=torch.tensor(np.pad(knots, (1, 0), "edge")),
        values=torch.tensor(np.pad(values, [(0, 0), (1, 0)], "edge")).flatten(),
        slopes=torch.tensor(slopes).flatten(),
    )

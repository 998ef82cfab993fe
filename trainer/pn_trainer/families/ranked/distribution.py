"""The distribution of a bid, given its candidate's attributes and its request's context.

A bid is a level times a relative bid. The level is a product with a factor for each value. The
relative bid follows a mixture of lognormals, whose parameters add up an effect for each value and
a smaller one for their combination. Both lean towards the average where the data are few.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

_COMPONENTS = 4
_BINS = 80
_MOST_CURVES = 192
_ITERATIONS = 100
_LEAST_DEVIATION = 0.03
"""Of a component's logarithm. Bids repeat, and a sharper fit would put a reserve just under one."""
_EFFECT_SCALES = (0.3, 0.3, 1.0)
"""How far one value is expected to move a component's mean, log deviation and log weight."""
_COMBINATION_SCALE = 0.3
"""The same for a combination of values, as a part of that."""


@dataclass(frozen=True)
class BidDistribution:
    levels: list[Tensor]
    """For each key, the factor of each code."""
    curve_offsets: list[Tensor]
    """For each key, what each code adds to the number of the curve."""
    means: Tensor
    """[curves, components], of the relative bid's logarithm."""
    deviations: Tensor
    weights: Tensor
    span: tuple[float, float]
    """The range of that logarithm in training."""

    def tail_and_density(self, logs: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
        """[curves, logs]: the chance of a higher relative bid, and the density of its logarithm."""
        deviations = (self.deviations**2 + smoothing**2).sqrt().unsqueeze(2)
        distances = (logs - self.means.unsqueeze(2)) / deviations
        densities = (-(distances**2) / 2).exp() / (deviations * math.sqrt(2 * math.pi))
        weights = self.weights.unsqueeze(2)
        return (weights * torch.special.ndtr(-distances)).sum(1), (weights * densities).sum(1)


def fit_distribution(
    bids: Tensor, codes: Tensor, sizes: list[int], novelty: float, effort: float
) -> BidDistribution:
    """Fit bids above 0, with their `codes` [keys, bids].

    `novelty` is the share of them that are not a bidder's earlier bid again, and so are evidence.
    """
    offsets, relative = _levels(bids.log(), codes, sizes, novelty)
    classes = _class_counts(sizes)
    curve_offsets: list[Tensor] = []
    stride = 1
    for own, size, count in reversed([*zip(codes, sizes, classes, strict=True)]):
        curve_offsets.insert(0, _classes_by_spread(relative, own, size, count) * stride)
        stride *= count
    curves = sum(each[own] for each, own in zip(curve_offsets, codes, strict=True))

    spread = max(float(relative.std(correction=0)), _LEAST_DEVIATION)
    ordered = relative.sort().values
    # The lowest bids decide no price, so they share one bin. The outer bins are open.
    low, high = (float(ordered[int(part * (len(ordered) - 1))]) for part in (0.01, 0.9999))
    edges = torch.linspace(low - _LEAST_DEVIATION, high + _LEAST_DEVIATION, _BINS - 1).to(bids)
    bins = curves * _BINS + torch.bucketize(relative, edges)
    counts = bins.bincount(minlength=stride * _BINS).view(stride, _BINS).to(bids) * novelty
    means, deviations, weights = _fit_mixtures(counts, edges, classes, spread, effort)
    span = max(float(ordered[0]), low - 2), float(ordered[-1])
    levels = [each.exp() for each in offsets]
    return BidDistribution(levels, curve_offsets, means, deviations, weights, span)


def _levels(
    logs: Tensor, codes: Tensor, sizes: list[int], novelty: float
) -> tuple[list[Tensor], Tensor]:
    """Each value's offset, by backfitting with empirical Bayes shrinkage, and what is left."""
    offsets, left = [logs.new_zeros(size) for size in sizes], logs - logs.mean()
    for _ in range(4):
        for key, (own, size) in enumerate(zip(codes, sizes, strict=True)):
            left = left + offsets[key][own]
            counts = own.bincount(minlength=size).to(logs)
            means = logs.new_zeros(size).index_add_(0, own, left) / counts.clamp(min=1)
            noise = left.var(correction=0) / (counts * novelty).clamp(min=1e-9)
            signal = ((means**2 - noise) * counts).sum().relu() / counts.sum()
            offsets[key] = means * signal / (signal + noise).clamp(min=1e-12)
            left = left - offsets[key][own]
    offsets[0] = offsets[0] + logs.mean()
    return offsets, left


def _class_counts(sizes: list[int]) -> list[int]:
    """How many classes each key's values fall into. Keys with few values keep them apart."""
    counts = list(sizes)
    while math.prod(counts) > _MOST_CURVES:
        most = counts.index(max(counts))
        counts[most] = min(counts[most] - 1, _MOST_CURVES)
    return counts


def _classes_by_spread(relative: Tensor, codes: Tensor, size: int, classes: int) -> Tensor:
    """Each code's class. Where they must share, values whose bids vary alike share one."""
    usual_bids = 10  # So that a value with few bids counts as average.
    squares = relative.new_zeros(size).index_add_(0, codes, relative**2)
    squares += usual_bids * relative.var(correction=0)
    variances = squares / (codes.bincount(minlength=size) + usual_bids)
    return variances.argsort(stable=True).argsort() * classes // size


def _fit_mixtures(
    counts: Tensor, edges: Tensor, classes: list[int], spread: float, effort: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The most probable mixture for each curve, given its `counts` [curves, bins]."""
    members = torch.unravel_index(torch.arange(len(counts), device=counts.device), classes)
    design = [torch.nn.functional.one_hot(each).to(counts) for each in members]
    design.append(_COMBINATION_SCALE * torch.eye(len(counts)).to(counts))
    features, scales = torch.cat(design, 1), counts.new_tensor(_EFFECT_SCALES).view(3, 1, 1)
    start = counts.new_zeros(3, 1, _COMPONENTS)
    start[0], start[1] = torch.linspace(-1, 1.5, _COMPONENTS), -0.5
    common = torch.zeros_like(start, requires_grad=True)
    effects = counts.new_zeros(3, features.shape[1], _COMPONENTS, requires_grad=True)

    def mixtures() -> tuple[Tensor, Tensor, Tensor]:
        means, log_deviations, logits = start + common + scales * (features @ effects)
        deviations = ((spread * log_deviations.exp()) ** 2 + _LEAST_DEVIATION**2).sqrt()
        return spread * means, deviations, logits.softmax(1)

    optimizer = torch.optim.LBFGS(
        [common, effects],
        max_iter=math.ceil(_ITERATIONS * effort),
        history_size=20,
        line_search_fn="strong_wolfe",
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        means, deviations, weights = (each.unsqueeze(2) for each in mixtures())
        under = (weights * torch.special.ndtr((edges - means) / deviations)).sum(1)
        chances = under.diff(prepend=0 * under[:, :1], append=1 + 0 * under[:, :1])
        misfit = -(counts * (chances.clamp(min=0) + 1e-9).log()).sum()
        total: Tensor = (misfit + (effects**2).sum() / 2 + (common**2).sum() / 2) / counts.sum()
        torch.autograd.backward(total)
        return total.detach()

    optimizer.step(loss)  # type: ignore[no-untyped-call]
    means, deviations, weights = (each.detach() for each in mixtures())
    return means, deviations, weights

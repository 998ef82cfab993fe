"""The search for a bidder's best misreport, shared by the audit and the thorough check.

It needs no gradient graph, so it works on mechanisms that make hard choices too: many candidates
first, then an ascent along finite differences from the best candidate of each kind, jumps from peak
to peak, and last moves on one slot at a time, which reach the edge of a cliff.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pn_core.arrays import NO_BID, Floats
from pn_core.formats.slots.deviations import Deviations

_JUMPS = 8
"""Tried from each report in each round."""


@dataclass(frozen=True)
class Effort:
    """How hard to search, for each bidder."""

    candidates_per_kind: int = 64
    restarts: int = 1
    """How many times each kind of candidate is drawn; the best of each draw is refined."""
    steps: int = 50


def _take(reports: Floats, utilities: Floats, count: int) -> tuple[Floats, Floats]:
    best = np.argsort(-utilities, axis=1, kind="stable")[:, :count]
    rows = np.arange(len(reports))[:, None]
    return reports[rows, best], utilities[rows, best]


def search(deviations: Deviations, hints: Floats, effort: Effort) -> Floats:
    """The best report found for each bidder, [bidders, 1, slots]. `hints` are tried as well."""
    # Every bidder gets the same random numbers, so a result does not depend on its batch.
    rng = np.random.default_rng(0)

    def best_of(reports: Floats) -> Floats:
        reports = deviations.allowed(reports)
        return _take(reports, deviations.explore(reports), 1)[0]

    starts = [best_of(hints)]
    for _ in range(effort.restarts):
        kinds = _candidates(deviations, effort.candidates_per_kind, rng)
        starts += map(best_of, kinds)
    spread = deviations.high - deviations.low
    found = _ascend(deviations, np.concatenate(starts, 1), spread, 0.08, effort.steps // 5, rng)
    found = _jump(deviations, *_take(*found, 6 * effort.restarts), rng)
    leaders, _ = _take(*found, 2 * effort.restarts)
    found = _ascend(deviations, leaders, spread, 0.04, effort.steps - effort.steps // 5, rng)
    return _polish(deviations, *_take(*found, 1), spread, effort.steps // 2, rng)


def _candidates(deviations: Deviations, count: int, rng: np.random.Generator) -> Iterator[Floats]:
    floors, low, high = deviations.floors, deviations.low, deviations.high
    values = np.maximum(deviations.values, floors)
    shape = (count, values.shape[2])
    top = np.maximum(high, 1.25 * floors)

    def anywhere() -> Floats:
        # Half of the draws stay in the trained range, which may be far from 0.
        bottom = np.maximum(floors, low * rng.integers(2, size=(count, 1)))
        return np.asarray(bottom + (top - bottom) * rng.random(shape))

    yield anywhere()
    yield floors + (values - floors) * 1.3 * rng.random((count, 1))
    ends = [np.maximum(low, floors), top, 100 * np.maximum(top, values)]
    corners = [np.full_like(floors, NO_BID), floors, values, *ends]
    yield np.choose(rng.integers(len(corners), size=shape), np.broadcast_arrays(*corners))
    one_slot = np.arange(count)[:, None] % shape[1] == np.arange(shape[1])
    withdrawn = np.arange(count)[:, None] < shape[1]
    yield np.where(one_slot, np.where(withdrawn, NO_BID, anywhere()), deviations.values)
    # Two levels: about even on some favourite slots, and at the bottom of the range on the rest.
    for favourites in sorted({math.ceil(part * shape[1]) for part in (0.01, 0.25, 0.5, 0.75)}):
        ranks = (-values + 0.3 * (high - low) * rng.normal(size=shape)).argsort(2).argsort(2)
        evened = values + (values.mean(2, keepdims=True) - values) * rng.random((count, 1))
        rise = rng.uniform(-0.3, 1.1 - favourites / shape[1], (count, 1))
        bottom = low + (high - low) * rng.uniform(-0.6, 0.4, (count, 1)) * rng.integers(
            2, size=(count, 1)
        )
        raised = np.clip(evened + (high - low) * rise, low, top)
        yield np.maximum(np.where(ranks < favourites, raised, bottom), floors)
    nudges = rng.normal(size=shape) + rng.normal(size=(count, 1))
    yield np.maximum(values + (high - low) * 0.2 * rng.random((count, 1)) * nudges, floors)


def _ascend(
    deviations: Deviations,
    starts: Floats,
    spread: Floats,
    first_step: float,
    steps: int,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Climb from each start with Adam, returning the best report on each path and its utility."""
    bidders, count, slots = starts.shape
    sent = starts >= deviations.floors
    # The bottom of the trained range is often a cliff. Lower bids have starts of their own.
    least = np.maximum(deviations.floors, deviations.low * (starts >= deviations.low))
    here = starts
    best = starts
    best_utility: Floats = np.full((bidders, count), -np.inf, np.float32)
    momentum, power = np.zeros_like(starts), np.zeros_like(starts)
    for taken, step in enumerate(np.geomspace(first_step, first_step / 20, steps), start=1):
        signs = rng.choice([-1.0, 1.0], slots)
        offsets = np.vstack([np.zeros(slots), np.diag(signs)]) * (step / 4)
        probes = np.maximum(here[:, :, None] + offsets * spread[..., None], least[:, :, None])
        probes = np.where(sent[:, :, None], np.rint(probes), NO_BID)
        utilities = deviations.explore(probes.reshape(bidders, -1, slots))
        utilities = utilities.reshape(bidders, count, -1)

        best, best_utility = _better(best, best_utility, probes, utilities)

        slope = (utilities[..., 1:] - utilities[..., :1]) * signs / step
        momentum = 0.6 * momentum + 0.4 * slope
        power = 0.9 * power + 0.1 * slope**2
        direction = momentum / (np.sqrt(power / (1 - 0.9**taken)) + 1e-12)
        here = np.maximum(here + step * spread * direction, least)
    return best, best_utility


def _jump(
    deviations: Deviations, reports: Floats, utilities: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Change a few slots' prices outright, and keep what gains. Many slots make many peaks."""
    bidders, count, slots = reports.shape
    low, high, shape = deviations.low, deviations.high, (count * _JUMPS, slots)
    for _ in range(min(3 * slots, 30)):
        old = reports.repeat(_JUMPS, axis=1)
        copied = np.take_along_axis(old, rng.integers(slots, size=(1, *shape)), 2)
        drawn = np.maximum(
            low + (high - low) * rng.uniform(-0.4, 1, shape).clip(0), deviations.floors
        )
        chances, (copying, keeping_sum) = rng.random(shape), rng.random((2, shape[0], 1))
        changed = chances <= np.maximum(1 / slots, chances.min(1, keepdims=True))
        new = np.where(changed, np.where(copying < 0.4, copied, drawn), old)
        movable = (new > low) & (keeping_sum < 0.6)
        lost = (old - new).clip(-high, high).sum(2, keepdims=True)
        each = lost / np.maximum(movable.sum(2, keepdims=True), 1)
        new = deviations.allowed(np.where(movable, np.maximum(new + each, low), new))
        tried = deviations.explore(new).reshape(bidders, count, _JUMPS)
        reports, utilities = _better(reports, utilities, new.reshape(*tried.shape, slots), tried)
    return reports, utilities


def _better(
    reports: Floats, utilities: Floats, tries: Floats, tried: Floats
) -> tuple[Floats, Floats]:
    """Each of the reports [bidders, reports, slots], or the best of its own tries if that gains."""
    top = tried.argmax(2)[..., None]
    best = np.take_along_axis(tries, top[..., None], 2)[:, :, 0]
    utility = np.take_along_axis(tried, top, 2)[..., 0]
    return np.where((utility > utilities)[..., None], best, reports), np.maximum(utility, utilities)


def _polish(
    deviations: Deviations,
    best: Floats,
    utility: Floats,
    spread: Floats,
    steps: int,
    rng: np.random.Generator,
) -> Floats:
    """Move each slot's price up and down by itself, and keep what gains, together if that gains."""
    slots = best.shape[2]
    moves = np.vstack([np.eye(slots), -np.eye(slots)])
    for step in np.geomspace(0.3, 0.0005, steps):
        tried = np.maximum(best + moves * spread * step * rng.uniform(0.7, 1.4), deviations.floors)
        tried = deviations.allowed(np.where(best >= 0, tried, NO_BID))
        utilities = deviations.explore(tried)
        up, down = np.split(utilities, 2, axis=1)
        gains = np.hstack([up > np.maximum(down, utility), down > np.maximum(up, utility)])
        together = best + ((tried - best) * gains[..., None]).sum(1, keepdims=True)
        reports = np.concatenate([best, together, tried], 1)
        best, utility = _take(
            reports, np.hstack([utility, deviations.explore(together), utilities]), 1
        )
    return best

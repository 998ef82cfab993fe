"""The arithmetic of steering.

The auction that earns most under limits on delivery adds a constant to each bidder's score in each
segment (Celis, Mehrotra and Vishnoi, 2019): a multiplier times the gradient of the limit that
binds. Here the multiplier follows from the window's counts alone, so workers that know the same
counts steer alike, and a restart loses nothing.
"""

from dataclasses import dataclass

import numpy as np

from pn_core.arrays import Floats
from pn_core.delivery.pages import APPEARANCES, PUSHES
from pn_core.delivery.plan import Tuning

CAP = 4.0
"""No goal moves a score by more than so many units."""
LEAST_KEPT = 0.2
"""A goal is out of reach if meeting it could leave an ad less than this share of its exposure."""
_SETTLING_DEPTH = 0.6
"""A member that needs a steady push, however hard, settles near this depth into the zone."""
_PRIOR_APPEARANCES = 5
"""Imagined ones, unpushed and in the wanted mix, so that a few real ones decide nothing."""


@dataclass(frozen=True)
class Controller:
    tuning: Tuning
    min_exposure: float
    staleness: float
    """The share of the window's exposure that is delivered between two updates of the counts."""

    def zone(self, exposure: Floats | float) -> Floats:
        """The distance, as a share, before a limit in which steering acts.

        Chance moves a share by one over the root of its exposure, so the zone narrows at that rate,
        and delivery settles ever closer to the limit, where it costs least. It stays wider than
        what can happen between two updates, or the push would overshoot and swing.
        """
        chance = self.tuning.width / np.sqrt(np.maximum(exposure, self.min_exposure))
        zone: Floats = np.hypot(chance, self.staleness)
        return zone

    def strength(
        self, distance: Floats, exposure: Floats | float, usual: Floats, room: float
    ) -> Floats:
        """The multiplier, from 0 to CAP, at a distance past a limit (below 0 is inside it).

        `usual` is its mean over the window so far, and `room` is how far the limit is from the
        centre of what the goal allows.
        """
        zone = self.zone(exposure)
        # A newcomer's shares mean little. It is steered by how far from the centre it would be if
        # the rest of its way to `min_exposure` were delivered evenly.
        from_centre = (distance + room) * np.minimum(exposure / self.min_exposure, 1)
        depth = (from_centre - np.maximum(room - zone, 0)) / zone
        # One gain for all would be too weak for the few that need a hard push, or would make the
        # others' pushes jump about, which costs revenue.
        gain = self.tuning.gain + usual / _SETTLING_DEPTH
        strength: Floats = (gain * depth).clip(0, CAP)
        return strength


def sums(counts: Floats) -> Floats:
    """Along the last axis. Where that is short, this is several times as fast as `sum`."""
    totals: Floats = counts @ np.ones(counts.shape[-1])
    return totals


def usual_strength(counts: Floats) -> Floats:
    """The mean multiplier over the appearances in [..., KINDS, segments]."""
    totals = sums(counts)
    usual: Floats = totals[..., PUSHES] / (totals[..., APPEARANCES] + _PRIOR_APPEARANCES)
    return usual


def shares(counts: Floats) -> Floats:
    """Scaled to sum to 1 along the last axis, unless they are all 0."""
    scaled: Floats = counts / np.maximum(sums(counts)[..., None], 1e-12)
    return scaled


def gaps(mix: Floats, audience: Floats) -> Floats:
    """Half the sum, over segments, of the differences between each mix and the audience's."""
    gap: Floats = sums(np.abs(mix - audience)) / 2
    return gap


def nearest_reachable(appearances: Floats, wanted: Floats) -> Floats:
    """The mix closest to `wanted` that follows from these appearances while keeping LEAST_KEPT."""
    most = shares(appearances + _PRIOR_APPEARANCES * wanted) / LEAST_KEPT
    reached = np.minimum(wanted, most)
    mix: Floats = reached + (1 - sums(reached)[..., None]) * shares(most - reached)
    return mix


def blend(strengths: Floats, directions: Floats) -> tuple[Floats, Floats]:
    """One strength and direction from those of several limits: [..., limits], [limits, cells].

    It is as strong as the strongest, and in their mean direction. Following only the nearest limit
    would flip from one to another in a corner.
    """
    return strengths.max(-1), shares(strengths) @ directions

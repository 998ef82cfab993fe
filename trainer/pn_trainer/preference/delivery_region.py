"""Turning a scorer into flat limits, so that steering to a learned goal needs no graph.

Rays from a table that the scorer is sure of find the edge of what it passes with a margin. The
planes that touch that edge are the candidates, and those that best part passing tables from failing
ones are kept.
"""

import torch
from torch import Tensor

from pn_core.delivery.plan import Region
from pn_trainer.preference.base import doubtful
from pn_trainer.preference.delivery_tables import TableSpace
from pn_trainer.preference.scorer import Scorer

_SAMPLES = 4096
_RAYS = 512
_MAX_FACES = 64
_STEPS, _REFINEMENTS = 8, 4
"""Each refinement cuts the part of a ray that holds the edge into so many steps."""
_JUST_OUTSIDE = 1.03


def passing_region(space: TableSpace, scorer: Scorer) -> Region | None:
    """None if the scorer passes no table with a margin."""

    def margin(points: Tensor) -> Tensor:
        return space.logits(scorer, points).amin(1) / scorer.safe_logit

    samples = space.varied(_SAMPLES)
    margins = margin(samples)
    safe, failing = samples[~doubtful(margins)], samples[doubtful(margins)]
    if not len(safe):
        return None
    if not len(failing):
        return Region(normals=[[0.0] * samples[0].numel()], limits=[1.0], room=1.0)
    surest = samples[margins >= margins[~doubtful(margins)].median()]
    centre = surest[(surest - space.usual).abs().sum((1, 2)).argmin()]

    rays = failing[:_RAYS] - centre
    reached, step = torch.zeros(len(rays), 1, 1, 1), 1.0
    for _ in range(_REFINEMENTS):
        step /= _STEPS
        along = reached + step * torch.arange(1, _STEPS).view(-1, 1, 1)
        inside = ~doubtful(margin((centre + along * rays.unsqueeze(1)).flatten(0, 1)))
        reached += step * inside.view(len(rays), -1).cumprod(1).sum(1).view(-1, 1, 1, 1)
    edge = (centre + reached[:, 0] * rays).requires_grad_()
    (slopes,) = torch.autograd.grad(margin(edge).sum(), edge)
    edge = edge.detach()

    # Where the scorer is flat or rises outwards, the ray itself is the best guess at a normal.
    outward = (slopes * rays).sum((1, 2), keepdim=True) < 0
    normals = _in_shares(torch.where(outward, -slopes, rays), space.axis)
    limits = (normals * edge.flatten(1)).sum(1)
    failing = torch.cat([failing, centre + _JUST_OUTSIDE * (edge - centre)])
    kept = _best_faces(*(points.flatten(1) @ normals.T > limits for points in (failing, safe)))
    room = (limits[kept] - normals[kept] @ centre.flatten()).min()
    return Region(normals=normals[kept].tolist(), limits=limits[kept].tolist(), room=float(room))


def _in_shares(normals: Tensor, axis: int) -> Tensor:
    """Flattened, and scaled so that moving a share of exposure moves a distance by at most that."""
    normals = normals - normals.mean(axis, keepdim=True)
    spread = (normals.amax(axis) - normals.amin(axis)).sum(1, keepdim=True)
    return normals.flatten(1) / spread.clamp(min=1e-12)


def _best_faces(cuts_failing: Tensor, cuts_safe: Tensor) -> list[int]:
    """Both are [points, faces]. Takes one face after another, while it does more good than harm."""
    kept: list[int] = []
    while len(kept) < _MAX_FACES:
        worth = cuts_failing.sum(0) - cuts_safe.sum(0)
        best = int(worth.argmax())
        if kept and worth[best] <= 0:
            break
        kept.append(best)
        cuts_failing, cuts_safe = (cuts[~cuts[:, best]] for cuts in (cuts_failing, cuts_safe))
    return kept

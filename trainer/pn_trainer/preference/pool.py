"""Choosing the allocations to ask about: those that will teach the scorer the most."""

import torch
from torch import Tensor

from pn_core.bundles.bundle import Pool
from pn_trainer.families.learner import Mechanism
from pn_trainer.preference.scorer import Scorer
from pn_trainer.traffic.market import Market

POOL_SIZE = 4096
_MAX_CELLS = 2**20
"""Candidates times their cells, which bounds the memory that choosing takes."""


def _log_uniform(count: int, low: float, high: float) -> Tensor:
    return low * (high / low) ** torch.rand(count, 1, 1)


def _sometimes(count: int, chance: float) -> Tensor:
    return torch.rand(count, 1, 1) < chance


def _feasible(shares: Tensor, eligible: Tensor, market: Market) -> Tensor:
    shares = shares.clamp(min=0) * eligible
    shares = shares / shares.sum(1, keepdim=True).clamp(min=1)
    if market.auction.demand == "unit":
        shares = shares / shares.sum(2, keepdim=True).clamp(min=1)
    # Three decimals are what a person can be shown.
    return (shares * 1000 + 1e-3).floor() / 1000


def varied(eligible: Tensor, market: Market) -> Tensor:
    """Allocations from nearly even to one-sided: a bidder effect, a slot effect and noise."""
    count, seats, slots = eligible.shape
    logits = torch.randn(count, seats, 1) * _log_uniform(count, 0.1, 4)
    logits = logits + torch.randn(count, seats, slots) * _log_uniform(count, 0.03, 6)
    left_out = (torch.rand(count, seats, 1) < torch.rand(count, 1, 1)) & _sometimes(count, 0.3)
    claims = logits.exp() * eligible * ~left_out
    shares = claims / claims.sum(1, keepdim=True).clamp(min=1e-9)
    sold = (1 - torch.rand(count, 1, 1) ** 2).where(_sometimes(count, 0.5), 1)
    uneven = (torch.randn(count, 1, slots) * _log_uniform(count, 0.02, 1)).clamp(max=0).exp()
    unsold = (torch.rand(count, 1, slots) < 0.4) & _sometimes(count, 0.1)
    sold = sold * uneven.where(_sometimes(count, 0.4), 1) * ~unsold
    return _feasible(shares * sold, eligible, market)


def _one_slot_changed(served: Tensor, other: Tensor) -> Tensor:
    slots = served.shape[2]
    return other.where(torch.randint(slots, (len(served), 1, 1)) == torch.arange(slots), served)


def around(served: Tensor, eligible: Tensor, market: Market) -> Tensor:
    """Where a mechanism may go next: nudged, made more or less even, or mixed with another.

    No direction is favoured by much, since the preference may be about anything.
    """
    count = len(served)
    noise = torch.randn_like(served) * _log_uniform(count, 0.02, 0.6)
    moved = served * noise.where(_sometimes(count, 0.6), 0).exp()
    even_columns = served.sum(1, keepdim=True) / eligible.sum(1, keepdim=True).clamp(min=1)
    even = even_columns.where(_sometimes(count, 0.5), served.mean(2, keepdim=True))
    # This gives neighbours to an allocation that sells nothing, which is otherwise asked once.
    even = even.where(_sometimes(count, 0.7), 0.3 / market.auction.seats)
    other = varied(eligible, market).where(_sometimes(count, 0.5), served.roll(1, 0))
    towards = even.where(_sometimes(count, 0.4), other)
    towards = _one_slot_changed(served, other).where(_sometimes(count, 0.3), towards)
    step = _log_uniform(count, 0.03, 1) * torch.where(_sometimes(count, 0.4), -1, 1)
    return _feasible(moved + step * (towards - moved), eligible, market)


@torch.no_grad()
def build_pool(market: Market, mechanisms: list[Mechanism], scorer: Scorer | None) -> Pool:
    """Questions on and around what the mechanisms serve, the first of which counts for half."""
    count = min(3 * POOL_SIZE, _MAX_CELLS // market.cells)
    auctions = market.sample(count)
    allocations = []
    for number, part in enumerate(auctions.split(count // 16)):
        mechanism = mechanisms[number // 2 % len(mechanisms) if number % 2 else 0]
        allocations.append(mechanism(*part)[0].cpu())
    order = torch.randperm(count)
    served, eligible = torch.cat(allocations)[order], auctions.eligible.cpu().float()[order]
    sources = [
        _feasible(served, eligible, market),
        around(served, eligible, market),
        varied(eligible, market),
    ]
    shares = (0.1, 0.3, 0.6) if scorer is None else (0.25, 0.5, 0.25)

    # Each source is put in its own order, and the sources are dealt out at their shares' pace.
    turns, logits = [], []
    for source, share in zip(sources, shares, strict=True):
        logit = torch.zeros(count, 1)
        if scorer is not None:
            logit = scorer.logits(source, eligible) - scorer.unanimous_logit
        repeats = repeats_of(source, eligible) | ~eligible.flatten(1).any(1)
        race = torch.empty(count).exponential_() / interest(logit)
        rank = race.masked_fill(repeats, torch.inf).argsort().argsort()
        turns.append(((rank + 0.5) / share).masked_fill(repeats, torch.inf))
        logits.append(logit.mean(1))
    turn = torch.cat(turns)
    chosen = turn.argsort()[: min(POOL_SIZE, int(turn.isfinite().sum()))]
    allocations_chosen, eligible = torch.cat(sources)[chosen], eligible.repeat(3, 1, 1)[chosen]
    new = ~repeats_of(allocations_chosen, eligible)
    pairs = close_pairs(torch.cat(logits)[chosen][new])
    return Pool(allocations_chosen[new].numpy(), eligible[new].bool().numpy(), pairs.int().numpy())


def interest(logits: Tensor) -> Tensor:
    """High where any member of the scorer is unsure, or the members disagree."""
    nearest = logits.amin(1).relu() + (-logits.amax(1)).relu()
    return 0.01 + (-nearest / 2).exp()


def repeats_of(allocations: Tensor, eligible: Tensor) -> Tensor:
    """True for all but the first copy of each allocation."""
    cells = (allocations + 2 * eligible).flatten(1).double()
    keys, order = (cells * torch.rand_like(cells[0])).sum(1).sort(stable=True)
    repeats = torch.zeros(len(keys), dtype=torch.bool)
    repeats[order[1:]] = keys[1:] == keys[:-1]
    return repeats


def close_pairs(logits: Tensor) -> Tensor:
    """Each allocation with one that scores about the same, out of a few drawn at random."""
    own = torch.arange(len(logits)).unsqueeze(1)
    offsets = torch.randint(1, max(len(logits), 2), (len(logits), 3))
    others = (own + offsets) % len(logits)
    partner = others.gather(1, (logits[others] - logits[own]).abs().argmin(1, keepdim=True))
    pairs = torch.cat([own, partner], 1)
    # People lean to one side, so neither side is always the more interesting.
    return pairs.where(torch.rand(len(pairs), 1) < 0.5, pairs.flip(1))

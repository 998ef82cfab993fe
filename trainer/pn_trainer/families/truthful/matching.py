"""Maximum-weight matching of lots to bidders, as a fixed sequence of tensor operations.

Lots join one at a time, each along its best augmenting path (the Hungarian method), found by
Bellman-Ford. Gains and matchings have the shape [seats, plans, lots, auctions].
"""

import torch
from torch import Tensor

from pn_trainer.tensors import at_most, indicator, leader


def _cost_of_leaving(gains: Tensor, matching: Tensor, fallback: Tensor) -> Tensor:
    """What the total loses if a bidder leaves its lot, which then earns `fallback` elsewhere."""
    return (matching * (gains - fallback)).sum(2, keepdim=True)


def best_matching(gains: Tensor) -> Tensor:
    """Zeros and ones: each lot goes to at most one bidder, and each bidder has at most one."""
    bidders, lots = gains.shape[0], gains.shape[2]
    if isinstance(bidders, int) and bidders <= 2 * lots**2:
        return _hungarian(gains)
    # A lot's winner is among its best `lots` bidders, since the other lots cannot take them all.
    each, in_all = (torch.sym_min(bidders, most) for most in (lots, lots**2))  # type: ignore[no-untyped-call]
    best = gains.topk(each, 0).indices.transpose(1, 2).flatten(0, 1)
    listed = torch.zeros_like(gains[:, :, 0]).scatter(0, best, 1)
    shortlist = listed.topk(in_all, 0).indices
    rows = shortlist.unsqueeze(2).expand(-1, -1, lots, -1)
    return torch.zeros_like(gains).scatter(0, rows, _hungarian(gains.gather(0, rows)))


def _hungarian(gains: Tensor) -> Tensor:
    seats, lots = gains.shape[0], gains.shape[2]
    # Rounding errors would look like augmenting cycles. This drops the bits that cause them.
    gains = (gains + 16) - 16
    first = gains[:, :, :1]
    matching = leader(first, first.amax(0)) * first.sign().relu()
    for newest in range(1, lots):
        known = gains[:, :, : newest + 1]
        matching = torch.cat([matching, 0 * matching[:, :, :1]], 2)
        longest_path = at_most(seats, newest + 1)

        wants, fallback = 0 * matching, 0 * matching[0]
        for _ in range(longest_path):
            offers = known - _cost_of_leaving(known, matching, fallback)
            best = offers.amax(0)
            # Only a strict improvement moves a pointer, so ties cannot form a cycle.
            wants = wants + (best - fallback).sign().relu() * (leader(offers, best) - wants)
            fallback = torch.maximum(best, fallback)

        moving = indicator(torch.arange(newest + 1, device=gains.device) == newest, gains)[:, None]
        for _ in range(longest_path):
            taken = wants * moving
            displaced = matching * taken.sum(2, keepdim=True)
            matching = matching - displaced + taken
            moving = displaced.sum(0)
    return matching


def contributions(gains: Tensor, matching: Tensor) -> Tensor:
    """[seats, plans, auctions]: how far the best matching's total falls without each bidder."""
    fallback = 0 * matching[0]
    for _ in range(at_most(gains.shape[0] - 1, gains.shape[2])):
        fallback = (gains - _cost_of_leaving(gains, matching, fallback)).amax(0).relu()
    return _cost_of_leaving(gains, matching, fallback).squeeze(2)

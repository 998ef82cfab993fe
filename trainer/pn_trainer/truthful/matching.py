"""Maximum-weight matching of lots to bidders, as a fixed sequence of tensor operations.

Lots join one at a time, each along its best augmenting path (the Hungarian method), found by
Bellman-Ford. Gains and matchings have the shape [auctions, seats, plans, lots].
"""

import torch
from torch import Tensor

from pn_trainer.tensors import one_hot


def _cost_of_leaving(gains: Tensor, matching: Tensor, fallback: Tensor) -> Tensor:
    """What the total loses if a bidder leaves its lot, which then earns `fallback` elsewhere."""
    return (matching * (gains - fallback.unsqueeze(1))).sum(3, keepdim=True)


def best_matching(gains: Tensor) -> Tensor:
    """Zeros and ones: each lot goes to at most one bidder, and each bidder has at most one."""
    seats, lots = gains.shape[1], gains.shape[3]
    # Rounding errors would look like augmenting cycles. This drops the bits that cause them.
    gains = (gains + 16) - 16
    matching = torch.zeros_like(gains[..., :0])
    for newest in range(lots):
        known = gains[..., : newest + 1]
        matching = torch.cat([matching, torch.zeros_like(gains[..., :1])], 3)
        longest_path = min(newest + 1, seats)

        fallback = torch.zeros_like(known[:, 0])
        wanted = torch.full_like(fallback, -1, dtype=torch.long)
        for _ in range(longest_path):
            offer, bidder = (known - _cost_of_leaving(known, matching, fallback)).max(1)
            # Only a strict improvement moves a pointer, so ties cannot form a cycle.
            wanted = torch.where(offer > fallback, bidder, wanted)
            fallback = torch.maximum(offer, fallback)

        wants = one_hot(wanted, seats).to(gains.dtype)
        moving = (torch.arange(newest + 1, device=gains.device) == newest).to(gains.dtype)
        for _ in range(longest_path):
            taken = wants * moving
            displaced = matching * taken.sum(3, keepdim=True)
            matching = matching - displaced + taken
            moving = displaced.sum(1, keepdim=True)
    return matching


def contributions(gains: Tensor, matching: Tensor) -> Tensor:
    """[auctions, seats, plans]: how far the best matching's total falls without each bidder."""
    fallback = torch.zeros_like(gains[:, 0])
    for _ in range(min(gains.shape[1] - 1, gains.shape[3])):
        fallback = (gains - _cost_of_leaving(gains, matching, fallback)).amax(1).relu()
    return _cost_of_leaving(gains, matching, fallback).squeeze(3)

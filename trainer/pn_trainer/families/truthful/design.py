"""The trainable parameters of a truthful mechanism, which keep its plans feasible."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pn_trainer.families.truthful.plans import Plans
from pn_trainer.traffic.market import Market

_TINY_SHARE = 1e-3
_SHARE_STEPS = 2.0**20


@dataclass(frozen=True)
class Shape:
    """Where a design starts. A share that starts at 0 stays 0. Money is for each unit of supply."""

    name: str
    lots: Tensor
    """[plans, lots, slots]"""
    reserves: Tensor
    """[seats, plans, lots]"""
    boosts: Tensor
    """[plans]"""
    fixed: Tensor | None = None
    """[plans, seats, slots]"""
    matched: int = 1
    fixed_by_slot: bool = False


class Design(nn.Module):
    """Each plan splits each slot among its lots, its fixed shares and "unsold" by a softmax."""

    support: Tensor

    def __init__(self, shape: Shape, market: Market) -> None:
        super().__init__()
        self.shape, self.market = shape, market
        parts = shape.lots if shape.fixed is None else torch.cat([shape.lots, shape.fixed], 1)
        parts = torch.cat([parts, (1 - parts.sum(1, keepdim=True)).clamp(min=_TINY_SHARE / 2)], 1)
        self.register_buffer("support", parts > 0, persistent=False)
        self.share_logits = nn.Parameter(parts.clamp(min=1e-9).log())
        self.reserves = nn.Parameter(shape.reserves.clone())
        self.boosts = nn.Parameter(shape.boosts.clone())
        self.floor_boosts = nn.Parameter(torch.zeros_like(shape.boosts))
        self.log_weights = nn.Parameter(torch.zeros(market.auction.seats))

    @property
    def passes(self) -> int:
        """About how many times choosing the winners goes over all offers."""
        return max(1, self.shape.matched * min(len(self.reserves), self.shape.matched) // 3)

    def parameter_groups(self) -> list[tuple[list[nn.Parameter], float]]:
        """Adam's groups, each with a learning rate in its own unit."""
        spread = self.market.spread
        return [
            ([self.share_logits], 0.06),
            ([self.reserves, self.boosts], 0.03 * spread),
            ([self.floor_boosts], 0.03),
            ([self.log_weights], 0.01 * spread / self.market.mean),
        ]

    def pool_gradients(self) -> None:
        """Lean each reserve's gradient towards its seat's and plan's mean, which is less noisy."""
        assert self.reserves.grad is not None
        self.reserves.grad += 5 * self.reserves.grad.mean(2, keepdim=True)

    def plans(self, *, exact: bool = False) -> Plans:
        """The mechanism. `exact` gives it in float64 on the CPU, with shares that sum exactly."""

        def read(tensor: Tensor) -> Tensor:
            return tensor.detach().cpu().double() if exact else tensor

        soft = read(self.share_logits.masked_fill(~self.support, -torch.inf)).softmax(1)
        rounded = soft * (soft >= _TINY_SHARE)
        # Tiny shares are exactly 0, yet keep a gradient by which they can return.
        parts = (soft + (rounded / rounded.sum(1, keepdim=True) - soft).detach())[:, :-1]
        if self.market.auction.demand == "unit":
            parts = parts / parts.sum(2, keepdim=True).clamp(min=1)
        if exact:
            parts = (parts * _SHARE_STEPS + 1e-6).floor() / _SHARE_STEPS
        count = self.shape.lots.shape[1]
        lots, offered = parts[:, :count], parts.sum(1)
        slot_weights = read(self.market.slot_weights)
        if exact:
            slot_weights = slot_weights.new_tensor(self.market.auction.slot_weights)
        reserves = read(self.reserves).clamp(min=0) * (lots @ slot_weights)
        return Plans(
            lots=lots,
            reserves=reserves,
            fixed=None if self.shape.fixed is None else parts[:, count:].transpose(0, 1),
            boosts=read(self.boosts) * (offered @ slot_weights),
            floor_boosts=offered * read(self.floor_boosts).unsqueeze(1),
            weights=read(self.log_weights - self.log_weights.mean()).exp(),
            slot_weights=slot_weights,
            matched=self.shape.matched,
            fixed_by_slot=self.shape.fixed_by_slot,
        )

"""The trainable parameters of a truthful mechanism, which keep its plans feasible."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pn_trainer.families.truthful.plans import CommonShare, Plans
from pn_trainer.traffic.market import JUST_UNDER, Market

_TINY_SHARE = 1e-3
_SHARE_STEPS = 2.0**20


@dataclass(frozen=True)
class Shape:
    """Where a design starts. A share that starts at 0 stays 0. Money is for each unit of supply."""

    name: str
    lots: Tensor
    """[plans, lots, slots]"""
    reserves: Tensor
    """[seats, plans, lots], or one row for any number of bidders."""
    boosts: Tensor
    """[plans]"""
    fixed: Tensor | None = None
    """[plans, seats, slots]"""
    matched: int = 1
    fixed_by_slot: bool = False
    common: Tensor | None = None
    """[slots]: the part that all bidders share evenly. Only for a single plan."""
    alike: bool = True
    """Whether it treats all bidders alike, and must go on doing so."""
    tariffs: Tensor | None = None
    """[seats, plans]: where the plans are all the ways for bidders to pick a tariff, each pick."""
    most_plans: int = 0
    """Above 0, it is a menu of up to so many plans, which are chosen afresh between stages."""

    @property
    def winners(self) -> int:
        """The most bidders that can win a lot in one auction."""
        return self.lots.shape[1]


def _stand_ins(shape: Shape) -> tuple[Tensor, Tensor]:
    """For each plan [plans] and each reserve [seats, plans], the one whose parameters it uses.

    Those that differ only in which bidder is which use the same ones, so they stay equal.
    """
    seats, count = shape.reserves.shape[:2]
    plans, own = torch.arange(count), torch.arange(seats).unsqueeze(1)
    if not shape.alike:
        return plans, own * count + plans
    if shape.tariffs is None:
        return plans, plans.expand(seats, -1)
    picked = shape.tariffs.sort(0).values
    plans = (picked.unsqueeze(1) == picked.unsqueeze(2)).all(0).int().argmax(1)
    seat = (shape.tariffs[:, plans].unsqueeze(1) == shape.tariffs).int().argmax(0)
    return plans, seat * count + plans


class Design(nn.Module):
    """Each plan splits each slot among its lots, its fixed shares and "unsold" by a softmax."""

    support: Tensor
    plan_of: Tensor
    reserve_of: Tensor
    part_of: Tensor

    def __init__(self, shape: Shape, market: Market) -> None:
        super().__init__()
        self.market = market
        self.start_from(shape)

    def start_from(self, shape: Shape) -> None:
        """Make all its parameters anew, on the CPU."""
        self.shape = shape
        common = None if shape.common is None else shape.common.view(1, 1, -1)
        parts = torch.cat(
            [each for each in (shape.lots, shape.fixed, common) if each is not None], 1
        )
        parts = torch.cat([parts, (1 - parts.sum(1, keepdim=True)).clamp(min=_TINY_SHARE / 2)], 1)
        self.register_buffer("support", parts > 0, persistent=False)
        part_of = torch.arange(parts.shape[1])
        if shape.alike and shape.fixed is not None:
            part_of[shape.winners : -1] = shape.winners
        plan_of, reserve_of = _stand_ins(shape)
        self.register_buffer("part_of", part_of, persistent=False)
        self.register_buffer("plan_of", plan_of, persistent=False)
        self.register_buffer("reserve_of", reserve_of.flatten(), persistent=False)
        self.share_logits = nn.Parameter(parts.clamp(min=1e-9).log())
        self.reserves = nn.Parameter(shape.reserves.clone())
        self.boosts = nn.Parameter(shape.boosts.clone())
        self.floor_boosts = nn.Parameter(torch.zeros_like(shape.boosts))
        self.log_weights = nn.Parameter(torch.zeros(len(shape.reserves)))

    @property
    def offers(self) -> int:
        """Bidders times plans times lots, which is what an auction costs."""
        return self.market.rows * self.shape.lots.shape[:2].numel()

    @property
    def passes(self) -> int:
        """About how many times choosing the winners goes over all offers."""
        return max(1, self.shape.matched * min(self.market.rows, self.shape.matched) // 3)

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

        def of_plans(parameter: Tensor) -> Tensor:
            return read(parameter.index_select(0, self.plan_of))

        shape, auction = self.shape, self.market.auction
        logits = self.share_logits.masked_fill(~self.support, -torch.inf)
        parts = self._feasible(of_plans(logits.index_select(1, self.part_of)).softmax(1))
        slot_weights = read(self.market.slot_weights)
        if exact:
            parts = (parts * _SHARE_STEPS + 1e-6).floor() / _SHARE_STEPS
            slot_weights = slot_weights.new_tensor(auction.slot_weights)
        common = None
        if shape.common is not None:
            # The bottom of the trained range is a price that every usual bidder accepts.
            price = self.market.conditions.low_micros[0] / self.market.scale_micros * JUST_UNDER
            common = CommonShare(parts[0, -1], price * slot_weights, self._fewest_sharing)
            parts = parts[:, :-1]
        lots, offered = parts[:, : shape.winners], parts.sum(1)
        reserves = self.reserves.flatten(0, 1).index_select(0, self.reserve_of)
        log_weights = self.log_weights * (not shape.alike)
        return Plans(
            lots=lots,
            reserves=read(reserves.view_as(self.reserves)).clamp(min=0) * (lots @ slot_weights),
            fixed=None if shape.fixed is None else parts[:, shape.winners :].transpose(0, 1),
            boosts=of_plans(self.boosts) * (offered @ slot_weights) * self._needs_boosts,
            floor_boosts=offered * of_plans(self.floor_boosts).unsqueeze(1),
            weights=read(log_weights - log_weights.mean()).exp(),
            slot_weights=slot_weights,
            matched=shape.matched,
            fixed_by_slot=shape.fixed_by_slot,
            common=common,
        )

    @property
    def _needs_boosts(self) -> bool:
        """With a single lot and no floors, a boost would only be a second part of the reserve."""
        single = self.shape.lots.shape[:2] == (1, 1) and self.shape.fixed is None
        return not single or self.market.conditions.max_floor_micros > 0

    @property
    def _fewest_sharing(self) -> int:
        return self.market.auction.seats + 1 if self.market.auction.demand == "unit" else 1

    def _feasible(self, soft: Tensor) -> Tensor:
        """[plans, parts, slots] without the unsold part, and within one slot for a unit bidder."""
        rounded = soft * (soft >= _TINY_SHARE)
        # Tiny shares are exactly 0, yet keep a gradient by which they can return.
        parts = (soft + (rounded / rounded.sum(1, keepdim=True) - soft).detach())[:, :-1]
        if self.market.auction.demand != "unit":
            return parts
        if self.shape.common is None:
            return parts / parts.sum(2, keepdim=True).clamp(min=1)
        # A lot's winner has its part of the common share too.
        lots, common = parts[:, :-1], parts[:, -1:]
        most = lots.sum(2, keepdim=True).amax(1, keepdim=True)
        most = most + common.sum(2, keepdim=True) / self._fewest_sharing
        return parts / most.clamp(min=1)

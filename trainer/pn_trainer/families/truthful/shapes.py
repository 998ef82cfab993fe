"""The shapes that truthful designs start from. Local optima are the main risk, so several compete.

They depend on the auction's size and values alone, never on what the preference is.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from pn_trainer.evaluation.baselines import by_slot, tuned_reserves
from pn_trainer.families.truthful.design import Design, Shape
from pn_trainer.traffic.market import Market

_TARIFFS = ([0.4, 1.6], [0.3, 0.7, 1.6])
"""Reserves as parts of the monopoly price."""
_MAX_OFFERS = 4096
"""Seats times plans times lots, which is what an auction costs to train on and to serve."""


def starting_shapes(market: Market, *, with_preference: bool) -> list[Shape]:
    """From the simplest on. The first is the best simple auction."""
    shapes = _unit_demand if market.auction.demand == "unit" else _additive
    return [by_slot(market, tuned_reserves(market)), *shapes(market, with_preference)]


def _additive(market: Market, with_preference: bool) -> Iterator[Shape]:
    seats, slots = market.auction.seats, len(market.auction.slots)
    whole = torch.ones(1, 1, slots)
    if slots > 1:
        yield _priced("all slots as one lot", whole, market)
    # Entry fees earn the most without a preference, but suit few preferences: one form is enough.
    for tariffs in _TARIFFS[: 1 if with_preference else None]:
        if slots > 1 and len(tariffs) ** seats * seats * slots <= _MAX_OFFERS * 2 // len(tariffs):
            yield _entry_fees(torch.tensor(tariffs), market)
    if not with_preference:
        return
    if slots > 2:
        lots = torch.cat([0.9 * whole, 0.1 * torch.eye(slots).unsqueeze(0)], 1)
        yield _priced("a part by slot, the rest as one lot", lots, market)
    on_sale = _subsets(slots).float() if slots <= 4 else torch.ones(1, slots)
    yield _shared("a share for all, the rest by slot", on_sale.diag_embed(), market, by_slot=True)
    if slots > 1:
        yield _shared("a share for all, the rest as one lot", whole, market, by_slot=False)
    if seats > 1:
        places = torch.linspace(1.3, 1, min(seats, 3)).view(1, -1, 1)
        ranked = (places / places.sum()).expand(-1, -1, slots)
        yield _priced("a lot for each of the top bidders", ranked, market, matched=ranked.shape[1])
    yield _menu(market)
    if slots > 1:
        parts = torch.tensor([[0.55], [0.4]])[:seats]
        lots = torch.kron(torch.eye(slots), parts).unsqueeze(0)
        yield _priced("a part of each slot for its top bidders", lots, market, matched=len(parts))


def _unit_demand(market: Market, with_preference: bool) -> Iterator[Shape]:
    seats, slots = market.auction.seats, len(market.auction.slots)
    winners = min(seats, slots)
    if slots > 1 and (with_preference or seats <= 2):
        even = torch.full((1, winners, slots), 1 / slots)
        yield _priced("even lots", even, market, matched=winners)
        plans = min(12, _MAX_OFFERS // (4 * seats * winners**2))
        if plans > 1:
            # Each plan offers lots that lean to a few slots of its own choosing.
            favoured = torch.rand(plans, 1, slots).argsort(2).argsort(2)
            leaning = (favoured == torch.arange(winners).unsqueeze(1)).float()
            on_sale = leaning.amax(1, keepdim=True).expand_as(leaning)
            lots = torch.lerp(on_sale / winners, leaning, 0.4 if winners > 1 else 1.0)
            lots[0] = even[0]
            yield _priced("leaning lots", lots, market, matched=winners)
    if with_preference and slots < seats <= 16:
        lots = torch.full((1, seats, slots), 1 / seats)
        shape = _priced("a lot for everybody", lots, market, matched=seats)
        yield dataclasses.replace(shape, reserves=0.95 * shape.reserves)


def _subsets(size: int) -> Tensor:
    """[2**size - 1, size] booleans: every non-empty subset, the whole set first."""
    return (torch.arange(2**size - 1, 0, -1).unsqueeze(1) >> torch.arange(size)) % 2 == 1


def _priced(name: str, lots: Tensor, market: Market, **settings: Any) -> Shape:
    """A shape whose reserves are each seat's monopoly price for each lot."""
    values = market.sample(1000).values.cpu().clamp(max=1)
    weighted = (lots * market.slot_weights.cpu()).flatten(0, 1)
    worth = values.relu() @ (weighted / weighted.sum(1, keepdim=True).clamp(min=1e-9)).T
    if market.auction.bidder_ids is None:
        worth = worth.flatten(0, 1)[:4000].unsqueeze(1)
    prices = worth.sort(0, descending=True).values
    best = (prices * torch.arange(1, len(prices) + 1).view(-1, 1, 1)).argmax(0, keepdim=True)
    reserves = prices.gather(0, best)[0].expand(market.auction.seats, -1)
    return Shape(
        name, lots, torch.unflatten(reserves, 1, lots.shape[:2]), torch.zeros(len(lots)), **settings
    )


def _entry_fees(tariffs: Tensor, market: Market) -> Shape:
    """Each bidder picks a tariff: the lower its reserves, the higher its fee.

    There is a plan for every such choice by all seats, with their fees as its negative boost.
    """
    seats, slots = market.auction.seats, len(market.auction.slots)
    parts = torch.cartesian_prod(*[tariffs] * seats).view(-1, seats).T
    shape = _priced("entry fees", torch.eye(slots).expand(parts.shape[1], -1, -1), market)
    shape = dataclasses.replace(shape, reserves=parts.unsqueeze(2) * shape.reserves)
    if seats > 3:
        fees = 1.2 * (1 - parts).relu().sum(0) * market.mean / seats
    else:
        # With few rivals, fees come close to all that a bidder expects to gain by entering.
        with torch.no_grad():
            plans = Design(shape, market).to(market.device).plans()
            totals = plans.choose(plans.offers(plans.read(*market.sample(2000)))).totals.mean(1)
        alone = totals[(parts < 1).sum(0) > 0].min()
        fees = ((totals - 0.7 * alone).relu() / market.slot_weights.sum()).cpu()
    return dataclasses.replace(shape, boosts=-fees)


def _shared(name: str, lots: Tensor, market: Market, *, by_slot: bool) -> Shape:
    """Half of what is on sale goes to all bidders alike, if their bids together are high enough."""
    seats = market.auction.seats
    return Shape(
        name,
        lots / 2,
        reserves=torch.full((seats, *lots.shape[:2]), 0.02 * market.mean),
        boosts=torch.full((len(lots),), -0.9 * market.mean),
        fixed=lots.sum(1, keepdim=True).expand(-1, seats, -1) / (2 * seats),
        fixed_by_slot=by_slot,
    )


def _menu(market: Market) -> Shape:
    """A lottery menu (Curry, Sandholm and Dickerson 2023), which can fit any preference."""
    seats, slots = market.auction.seats, len(market.auction.slots)
    plans = min(64, 16 * market.cells, _MAX_OFFERS // (2 * seats))
    logits = torch.randn(plans, seats, 1) + torch.randn(plans, seats, slots) * torch.rand(
        plans, 1, 1
    )
    return Shape(
        "a menu of allocations",
        lots=torch.zeros(plans, 1, slots),
        reserves=torch.zeros(seats, plans, 1),
        boosts=torch.full((plans,), -0.9 * market.mean),
        fixed=(1.5 * logits).softmax(1),
    )

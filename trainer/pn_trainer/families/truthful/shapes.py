"""The shapes that truthful designs start from. Local optima are the main risk, so several compete.

They depend on the auction's size and values alone, never on what the preference is.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from pn_trainer.evaluation.baselines import tuned_reserves
from pn_trainer.families.truthful.design import Design, Shape
from pn_trainer.traffic.market import Market

_TARIFFS = ([0.4, 1.6], [0.3, 0.7, 1.6])
"""Reserves as parts of the monopoly price."""
_MAX_OFFERS = 4096
"""Seats times plans times lots, which is what an auction costs to train on and to serve."""


def starting_shapes(market: Market, *, with_preference: bool) -> list[Shape]:
    """From the simplest on, and those that treat bidders unequally last.

    The first is the simple auction that the audit compares with, and has its reserves.
    """
    more = _unit_demand if market.auction.demand == "unit" else _additive
    shapes = [by_slot(market), *more(market, with_preference)]
    # A preference may single out a named bidder, however it bids.
    if market.auction.bidder_ids and (with_preference or not market.bidders_alike):
        return [dataclasses.replace(shape, alike=False) for shape in shapes]
    return sorted(shapes, key=lambda shape: not shape.alike)


def by_slot(market: Market, slots: Tensor | slice = slice(None)) -> Shape:
    """Second price on each of these slots, or under unit demand VCG, with tuned reserves."""
    lots = torch.eye(len(market.auction.slots))[slots]
    reserves = torch.tensor(tuned_reserves(market)).float()[slots]
    return Shape(
        "each slot by itself",
        lots.unsqueeze(0),
        reserves=reserves.expand(_reserve_rows(market), 1, -1),
        boosts=torch.zeros(1),
        matched=len(lots) if market.auction.demand == "unit" else 1,
    )


def _reserve_rows(market: Market) -> int:
    return 1 if market.is_crowded else market.rows


def one_lot(market: Market) -> Shape:
    return priced("all slots as one lot", torch.ones(1, 1, len(market.auction.slots)), market)


def part_by_slot(market: Market) -> Shape:
    slots = len(market.auction.slots)
    lots = torch.cat([torch.full((1, slots), 0.9), 0.1 * torch.eye(slots)]).unsqueeze(0)
    return priced("a part by slot, the rest as one lot", lots, market)


def top_bidders(market: Market) -> Shape:
    places = torch.linspace(1.3, 1, min(market.rows, 3)).view(1, -1, 1)
    lots = (places / places.sum()).expand(-1, -1, len(market.auction.slots))
    return priced("a lot for each of the top bidders", lots, market, matched=lots.shape[1])


def top_bidders_by_slot(market: Market) -> Shape:
    parts = torch.tensor([[0.55], [0.4]])[: market.rows]
    lots = torch.kron(torch.eye(len(market.auction.slots)), parts).unsqueeze(0)
    return priced("a part of each slot for its top bidders", lots, market, matched=len(parts))


def even_lots(market: Market, winners: int) -> Shape:
    slots = len(market.auction.slots)
    return priced("even lots", torch.full((1, winners, slots), 1 / slots), market, matched=winners)


def _additive(market: Market, with_preference: bool) -> Iterator[Shape]:
    seats, slots = market.auction.seats, len(market.auction.slots)
    whole = torch.ones(1, 1, slots)
    if slots > 1:
        yield one_lot(market)
    # Entry fees earn the most without a preference, but suit few preferences: one form is enough.
    for tariffs in _TARIFFS[: 1 if with_preference else None]:
        if slots > 1 and len(tariffs) ** seats * seats * slots <= _MAX_OFFERS * 2 // len(tariffs):
            yield _entry_fees(torch.tensor(tariffs), market)
    if not with_preference:
        return
    if slots > 2:
        yield part_by_slot(market)
    on_sale = _subsets(slots).float() if slots <= 4 else torch.ones(1, slots)
    yield _shared("a share for all, the rest by slot", on_sale.diag_embed(), market, by_slot=True)
    if slots > 1:
        yield _shared("a share for all, the rest as one lot", whole, market, by_slot=False)
    if seats > 1:
        yield top_bidders(market)
    yield _menu(market)
    if slots > 1:
        yield top_bidders_by_slot(market)
    if seats > 1 and slots > 1:
        yield _splits(market)


def _unit_demand(market: Market, with_preference: bool) -> Iterator[Shape]:
    seats, slots = market.auction.seats, len(market.auction.slots)
    winners = min(seats, slots)
    if slots > 1 and (with_preference or seats <= 2):
        yield even_lots(market, winners)
        plans = min(12, _MAX_OFFERS // (4 * seats * winners**2))
        if plans > 1:
            # Each plan offers lots that lean to a few slots of its own choosing.
            favoured = torch.rand(plans, 1, slots).argsort(2).argsort(2)
            leaning = (favoured == torch.arange(winners).unsqueeze(1)).float()
            on_sale = leaning.amax(1, keepdim=True).expand_as(leaning)
            lots = torch.lerp(on_sale / winners, leaning, 0.4 if winners > 1 else 1.0)
            lots[0] = 1 / slots
            yield priced("leaning lots", lots, market, matched=winners)
    if with_preference and slots < seats <= 16:
        lots = torch.full((1, seats, slots), 1 / seats)
        shape = priced("a lot for everybody", lots, market, matched=seats)
        yield dataclasses.replace(shape, reserves=0.95 * shape.reserves)


def _subsets(size: int) -> Tensor:
    """[2**size - 1, size] booleans: every non-empty subset, the whole set first."""
    return (torch.arange(2**size - 1, 0, -1).unsqueeze(1) >> torch.arange(size)) % 2 == 1


def priced(name: str, lots: Tensor, market: Market, **settings: Any) -> Shape:
    """A shape whose reserves are each seat's monopoly price for each lot."""
    values = market.sample(1000).values.cpu().clamp(max=1)
    weighted = (lots * market.slot_weights.cpu()).flatten(0, 1)
    worth = values.relu() @ (weighted / weighted.sum(1, keepdim=True).clamp(min=1e-9)).T
    if market.auction.bidder_ids is None or market.bidders_alike:
        worth = worth.flatten(0, 1)[:4000].unsqueeze(1)
    prices = worth.sort(0, descending=True).values
    best = (prices * torch.arange(1, len(prices) + 1).view(-1, 1, 1)).argmax(0, keepdim=True)
    reserves = prices.gather(0, best)[0].expand(_reserve_rows(market), -1)
    return Shape(
        name, lots, torch.unflatten(reserves, 1, lots.shape[:2]), torch.zeros(len(lots)), **settings
    )


def _entry_fees(tariffs: Tensor, market: Market) -> Shape:
    """Each bidder picks a tariff: the lower its reserves, the higher its fee.

    There is a plan for every such choice by all seats, with their fees as its negative boost.
    """
    seats, slots = market.auction.seats, len(market.auction.slots)
    parts = torch.cartesian_prod(*[tariffs] * seats).view(-1, seats).T
    shape = priced("entry fees", torch.eye(slots).expand(parts.shape[1], -1, -1), market)
    shape = dataclasses.replace(shape, reserves=parts.unsqueeze(2) * shape.reserves, tariffs=parts)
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


def _splits(market: Market) -> Shape:
    """Many ways to split the slots among a few winners, each of which takes one lot.

    No bidder then has more than a lot, so it suits any limit on what one bidder may have. It starts
    as one even split, and training finds the others.
    """
    seats, slots = market.auction.seats, len(market.auction.slots)
    winners = min(seats, 3)
    lots = torch.full((1, winners, slots), 1 / winners)
    plans = max(2, min(32, _MAX_OFFERS // (4 * seats * winners)))
    return priced("a menu of splits", lots, market, matched=winners, most_plans=plans)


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
        alike=False,
    )

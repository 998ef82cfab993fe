"""Simple truthful auctions: what a learned mechanism has to beat."""

import torch
from torch import Tensor

from pn_trainer.families.learner import Mechanism, revenues
from pn_trainer.families.truthful.design import Design, Shape
from pn_trainer.traffic.market import JUST_UNDER, Auctions, Market


def by_slot(market: Market, reserves: Tensor) -> Shape:
    """Second price on each slot, or under unit demand VCG, with a reserve for each slot."""
    seats, slots = market.auction.seats, len(market.auction.slots)
    return Shape(
        "each slot by itself",
        lots=torch.eye(slots).unsqueeze(0),
        reserves=reserves.cpu().expand(seats, 1, slots),
        boosts=torch.zeros(1),
        matched=slots if market.auction.demand == "unit" else 1,
    )


@torch.no_grad()
def tuned_reserves(market: Market) -> Tensor:
    """[slots]: the reserves with which `by_slot` earns the most on the training auctions."""
    if market.auction.demand == "unit":
        return _common_vcg_reserve(market).expand(len(market.auction.slots))
    auctions = market.tuning(2**22 // market.cells)
    bids = auctions.values.where(auctions.eligible, -1)
    top, second = torch.cat([bids, torch.full_like(bids[:, :1], -1)], 1).topk(2, 1).values.unbind(1)
    price = torch.maximum(second, auctions.floors).where(top >= 0, -1).T.double().sort().values
    top = top.T.double().sort().values
    # A reserve r earns each price from r up, and r itself where only the top bid reaches it.
    price_from = torch.cat([price.relu().flip(1).cumsum(1).flip(1), 0 * price[:, :1]], 1)
    reserves = top.relu().contiguous()
    under_price, under_top = (
        torch.searchsorted(each.contiguous(), reserves) for each in (price, top)
    )
    earned = price_from.gather(1, under_price) + reserves * (under_price - under_top)
    return (reserves.gather(1, earned.argmax(1, keepdim=True))[:, 0] * JUST_UNDER).float()


def _common_vcg_reserve(market: Market) -> Tensor:
    auctions = market.tuning(max(500, 2**16 // market.cells))

    def earned(reserve: Tensor) -> float:
        plans = Design(by_slot(market, reserve), market).to(market.device).plans()
        return float(revenues(market, auctions, *plans(*auctions)).mean())

    low, high = float(market.low.min()), float(auctions.values.max().clamp(max=1))
    best = torch.tensor(low)
    for _ in range(3):
        best = max(torch.linspace(low, high, 9), key=earned)
        step = (high - low) / 8
        low, high = max(0.0, float(best) - step), float(best) + step
    return best * JUST_UNDER


@torch.no_grad()
def baseline_revenues(market: Market, auctions: Auctions, reserves: Tensor) -> dict[str, Tensor]:
    """What each simple auction earns in each of these auctions, by its name."""
    names = (
        ("VCG", "VCG with a tuned reserve")
        if market.auction.demand == "unit"
        else ("second price", "item-wise second price with tuned reserves")
    )
    auctions = Auctions(*(each.float() for each in auctions))

    def earned(plans: Mechanism) -> Tensor:
        batches = auctions.split(max(64, 2**16 // market.cells))
        return torch.cat([revenues(market, batch, *plans(*batch)) for batch in batches]).relu()

    return {
        name: earned(Design(by_slot(market, each), market).to(market.device).plans())
        for name, each in zip(names, (0 * reserves, reserves), strict=True)
    }

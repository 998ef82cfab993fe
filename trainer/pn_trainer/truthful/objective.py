"""A gradient for a mechanism that makes hard choices.

Revenue is the welfare of the chosen outcome less the bidders' utilities. Utilities are differences
of maxima, so they have gradients. Welfare jumps when the choice changes, but it is the derivative
of the best total with respect to a tilt towards welfare. A finite difference in that tilt smooths
the jumps using the served mechanism alone (after Vlastelica et al. 2020).
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pn_trainer.learner import revenues
from pn_trainer.market import Auctions, Market
from pn_trainer.preference.base import Preference, doubtful, shortfall
from pn_trainer.tensors import one_hot
from pn_trainer.truthful.plans import Bids, Choice, Offers, Plans

_JUDGED = 192
"""How many auctions of a batch the preference judges."""


class Objective(NamedTuple):
    """Means over a batch. Only their gradients matter, except for `failures` and `regret`."""

    revenue: Tensor
    unfairness: Tensor
    failures: Tensor
    regret: Tensor


def objective(
    plans: Plans, auctions: Auctions, market: Market, preference: Preference | None, tilt: float
) -> Objective:
    bids = plans.read(*auctions)
    offers = plans.offers(bids)
    choice = plans.choose(offers)
    without = plans.totals_without(offers, choice).amax(2).relu()
    utilities = ((choice.best.unsqueeze(1) - without) / plans.weights).sum(1)
    sides = [(each, plans.choose(each)) for each in (plans.offers(bids, t) for t in (tilt, -tilt))]
    welfare = (sides[0][1].best - sides[1][1].best) / (2 * tilt)
    revenue = (welfare - utilities).mean()
    regret = under_floor_regret(plans, auctions, market, choice).mean()
    if preference is None:
        return Objective(revenue, 0 * revenue, 0 * revenue.detach(), regret)

    eligible = 1 - bids.missing
    allocation = plans.allocation(bids, offers, choice)
    margin = preference.margin(allocation[:_JUDGED], eligible[:_JUDGED])
    jumps = _jumps(plans, bids, sides, preference, market)
    unfairness = shortfall(margin).mean() + (jumps * welfare).mean()
    return Objective(revenue, unfairness, doubtful(margin).float().mean(), regret)


@torch.no_grad()
def _jumps(
    plans: Plans,
    bids: Bids,
    sides: list[tuple[Offers, Choice]],
    preference: Preference,
    market: Market,
) -> Tensor:
    """[auctions]: where the tilt changes the choice, the change in failing for a unit of welfare."""
    more, less = (plans.allocation(bids, *side) for side in sides)
    change = ((more - less) * (bids.surplus + bids.floors.unsqueeze(1))).sum((1, 2))
    rows = change.topk(min(_JUDGED, len(change))).indices
    eligible = 1 - bids.missing[rows]
    margins = preference.margin(torch.cat([more[rows], less[rows]]), eligible.repeat(2, 1, 1))
    fails_more, fails_less = doubtful(margins).float().chunk(2)
    jumps = torch.zeros_like(change)
    jumps[rows] = (fails_more - fails_less) / change[rows].clamp(min=0.1 * market.spread)
    return jumps


def under_floor_regret(plans: Plans, auctions: Auctions, market: Market, choice: Choice) -> Tensor:
    """[auctions]: an upper bound on what bidders gain by bidding a floor that they are under.

    One seat of each auction, in turn, is let into every lot at its true, negative surplus.
    """
    if not market.conditions.max_floor_micros:
        return torch.zeros_like(choice.best)
    seats = market.auction.seats
    seat = torch.arange(len(choice.best), device=market.device) % seats
    let_in = one_hot(seat, seats).unsqueeze(2) & (auctions.values >= 0)
    bids = plans.read(*auctions)
    surplus = (auctions.values - auctions.floors.unsqueeze(1)) * plans.slot_weights
    relaxed = Bids(surplus.where(let_in, bids.surplus), bids.missing * ~let_in, bids.floors)
    gain = plans.choose(plans.offers(relaxed)).best - choice.best
    return seats * gain.relu() / plans.weights[seat]


class Trial(NamedTuple):
    """A mechanism's hard results, each [auctions]."""

    revenues: Tensor
    failures: Tensor
    regrets: Tensor


@torch.no_grad()
def trial(plans: Plans, auctions: Auctions, market: Market, preference: Preference | None) -> Trial:
    results = []
    for rows in torch.arange(len(auctions.values)).split(max(64, 2**18 // plans.reserves.numel())):
        part = auctions.take(rows)
        allocation, premiums = plans(*part)
        failures = torch.zeros_like(premiums[:, 0])
        if preference is not None:
            failures = doubtful(preference.margin(allocation, part.eligible.float())).float()
        choice = plans.choose(plans.offers(plans.read(*part)))
        regrets = under_floor_regret(plans, part, market, choice)
        results.append((revenues(market, part, allocation, premiums), failures, regrets))
    return Trial(*(torch.cat(each) for each in zip(*results, strict=True)))

"""A gradient for a mechanism that makes hard choices.

Revenue is the welfare of the chosen outcome less the bidders' utilities. Utilities are differences
of maxima, so they have gradients. Welfare jumps when the choice changes, but it is the derivative
of the best total with respect to a tilt towards welfare. A finite difference in that tilt smooths
the jumps using the served mechanism alone (after Vlastelica et al. 2020).
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pn_trainer.families.learner import revenues
from pn_trainer.families.truthful.plans import Bids, Offers, Plans
from pn_trainer.preference.base import Preference, doubtful, shortfall
from pn_trainer.tensors import auctions_first, auctions_last
from pn_trainer.traffic.market import Auctions, Market

TRIAL_MARGIN = 0.2
"""Training holds allocations right at the edge of doubt, so a trial allows more."""
_JUDGED = 192
"""How many auctions of a batch the preference judges."""
_JUMPS = 96
"""How many changes of choice it judges: the largest."""


class Objective(NamedTuple):
    """Means over a batch. Only their gradients matter, except for `failures` and `regret`."""

    revenue: Tensor
    unfairness: Tensor
    failures: Tensor
    regret: Tensor


def objective(
    plans: Plans, auctions: Auctions, market: Market, preference: Preference | None, tilt: Tensor
) -> Objective:
    bids = plans.read(*auctions)
    offers = plans.offers(bids)
    choice = plans.choose(offers)
    values = (bids.surplus + bids.floors) * (1 - bids.missing)
    sides = _tilted(plans, offers, values * tilt)
    more, less = choices = [plans.choose(side) for side in sides]
    welfare = (more.best - less.best) / (2 * tilt)
    revenue = (welfare - plans.utilities(offers, choice).sum(0)).mean()
    shared = torch.zeros_like(values)
    if plans.common is not None:
        shared, charged = plans.common.split(bids)
        revenue = revenue + (charged + (shared * bids.floors).sum(1)).sum(0).mean()
    regret = _under_floor_regret(plans, auctions, market, choice.best).mean()
    if preference is None:
        return Objective(revenue, regret.new_zeros(()), regret.new_zeros(()), regret)

    with torch.no_grad():
        above, below = (plans.allocation(bids, *side) for side in zip(sides, choices, strict=True))
        change, rows = ((above - below) * values).sum((0, 1)).topk(_JUMPS)
    allocation, eligible = plans.allocation(bids, offers, choice), 1 - bids.missing
    judged = torch.cat([allocation[..., :_JUDGED], above[..., rows], below[..., rows]], 2)
    shared, eligible = (
        torch.cat([each[..., :_JUDGED], *[each[..., rows]] * 2], 2) for each in (shared, eligible)
    )
    margins = preference.margin(auctions_first(judged + shared), auctions_first(eligible))
    failing, fails_above, fails_below = torch.split(
        doubtful(margins).float(), [_JUDGED, _JUMPS, _JUMPS]
    )
    # Failing has no gradient, but it changes in the auctions where the choice does, as welfare
    # does. So its change for each unit of welfare, times welfare's gradient, estimates one.
    jumps = (fails_above - fails_below) / change.clamp(min=0.1 * market.spread)
    unfairness = shortfall(margins[:_JUDGED]).mean() + (jumps * welfare[rows]).sum() / len(welfare)
    return Objective(revenue, unfairness, failing.mean(), regret)


def _tilted(plans: Plans, offers: Offers, extra: Tensor) -> list[Offers]:
    """The offers with `extra` [seats, slots, auctions] added to the bids, and taken off them."""
    lots = (plans.lots.flatten(0, 1) @ extra).view_as(offers.lots)
    if plans.fixed is None or offers.fixed is None:
        return [offers._replace(lots=offers.lots.add(lots, alpha=sign)) for sign in (1, -1)]
    fixed = plans.fixed @ extra
    # A seat that can take its fixed shares does, whatever the tilt.
    taken = (fixed * (offers.fixed >= 0)).sum(0)
    return [
        Offers(offers.lots.add(lots, alpha=sign), offers.fixed, offers.boosts + sign * taken)
        for sign in (1, -1)
    ]


def _under_floor_regret(
    plans: Plans, auctions: Auctions, market: Market, best: Tensor | None = None
) -> Tensor:
    """[auctions]: an upper bound on what bidders gain by bidding a floor that they are under.

    One seat of each auction, in turn, is let into every lot at its true, negative surplus.
    `best` is the best total without that, where the caller has it.
    """
    if not market.conditions.max_floor_micros:
        return torch.zeros_like(auctions.floors[:, 0])
    seats = torch.arange(market.rows, device=market.device)
    seat = torch.arange(len(auctions.floors), device=market.device) % len(seats)
    values, bids = auctions_last(auctions.values), plans.read(*auctions)
    let_in = (seats.view(-1, 1, 1) == seat) & (values >= 0)
    surplus = values * plans.slot_weights.unsqueeze(1) - bids.floors
    relaxed = Bids(surplus.where(let_in, bids.surplus), bids.missing * ~let_in, bids.floors)
    best = plans.choose(plans.offers(bids)).best if best is None else best
    gain = plans.choose(plans.offers(relaxed)).best - best
    return len(seats) * gain.relu() / plans.weights.expand(len(seats))[seat]


class Trial(NamedTuple):
    """A mechanism's hard results, each [auctions]."""

    revenues: Tensor
    failures: Tensor
    regrets: Tensor


@torch.no_grad()
def trial(plans: Plans, auctions: Auctions, market: Market, preference: Preference | None) -> Trial:
    results = []
    for part in auctions.split(
        min(2048, max(64, 2**18 // (market.rows * plans.lots.shape[:2].numel())))
    ):
        allocation, premiums = plans(*part)
        failures = torch.zeros_like(premiums[:, 0])
        if preference is not None:
            failures = (preference.margin(allocation, part.eligible.float()) < TRIAL_MARGIN).float()
        regrets = _under_floor_regret(plans, part, market)
        results.append((revenues(market, part, allocation, premiums), failures, regrets))
    return Trial(*(torch.cat(each) for each in zip(*results, strict=True)))

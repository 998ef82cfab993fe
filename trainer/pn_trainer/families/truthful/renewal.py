"""Choosing a menu's plans afresh, from its own and many new ones (column generation).

A plan that does not run gets no gradient, and the first plans to become fair take over the auctions
of the others. Gradients alone therefore leave a menu with only three or four plans in use.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pn_trainer.families.truthful.menu import Menu
from pn_trainer.families.truthful.objective import TRIAL_MARGIN
from pn_trainer.families.truthful.plans import Plans
from pn_trainer.families.truthful.shapes import priced
from pn_trainer.preference.base import Preference, shortfall
from pn_trainer.steps import Adam
from pn_trainer.traffic.market import Auctions, Market

_AUCTIONS, _AT_ONCE = 2048, 256
_MOST_CANDIDATES = 384
_MOST_BIDS = 2**13
"""Candidates times the cells of an auction, which bounds the time and memory of a renewal."""
_SEARCH_STEPS = 60
_LEAST_GAIN = 2e-4
"""The part of revenue that a plan must add. Each costs serving time, and may be misjudged."""
_RISK_AT_THE_EDGE = 0.05
"""The chance of being unfair that is assumed of a plan which the scorer finds only just safe.
Such a plan must add real revenue to take auctions from one that is surely fair."""
_FAILURE_COST = 3
"""What an unfair auction costs, in multiples of the whole supply at the mean bid."""


class Results(NamedTuple):
    """Each plan's part in each auction, from which the revenue of any menu of them follows."""

    totals: Tensor
    """[1 + seats, plans, auctions]: its total, and then its total without each bidder."""
    welfare: Tensor
    """[plans, auctions]: the winners' bids for what it gives them."""
    sold: Tensor
    """[plans, auctions]: which of its lots it sells, as the bits of an integer."""


class Worth(NamedTuple):
    """Revenue is the welfare less the bidders' utilities, which are linear in the best totals."""

    totals: Tensor
    """As in `Results`."""
    welfare: Tensor
    """[plans, auctions], less the cost of the risk that the plan is unfair."""
    factors: Tensor
    """[1 + seats]: what revenue gains from each of the best totals."""

    def of(self, menu: list[int]) -> Tensor:
        """The mean revenue of these plans together, less the cost of their risk."""
        best, running = self.totals[:, menu].max(1)
        welfare = self.welfare[menu].gather(0, running[:1]) * (best[0] > 0)
        return welfare.mean() + self.factors @ best.relu().mean(1)


def renew(design: Menu, preference: Preference, effort: float) -> None:
    """Replace the design's plans with the candidates that together earn the most fairly."""
    candidates = _with_new_plans(design, preference, min(effort, 1))
    worth = _appraised(candidates, preference, _AUCTIONS, examples=2)
    design.take(candidates, _best_menu(worth, design.shape.most_plans))


def prune(design: Menu, preference: Preference) -> None:
    """Drop the plans that add less revenue than they add risk, the least used first.

    Training moves each plan to the scorer's edge, where nobody may have been asked about it.
    """
    worth = _appraised(design, preference, 4 * _AUCTIONS, examples=16)
    menu = list(range(len(design.boosts)))
    for plan in worth.totals[0].argmax(0).bincount(minlength=len(menu)).argsort().tolist():
        others = [each for each in menu if each != plan]
        if others and worth.of(others) >= worth.of(menu):
            menu = others
    design.take(design, menu)


@torch.no_grad()
def _appraised(design: Menu, preference: Preference, auctions: int, examples: int) -> Worth:
    market, plans = design.market, design.plans()
    batches = market.sample(auctions).split(_AT_ONCE)
    parts = [_results(plans, batch) for batch in batches]
    results = Results(*(torch.cat(each, -1) for each in zip(*parts, strict=True)))
    risks = _risks(plans, batches[0], parts[0], preference, examples).gather(1, results.sold)
    costs = risks * _FAILURE_COST * market.mean * plans.slot_weights.sum()
    factors = torch.cat([-(1 / plans.weights).sum(0, keepdim=True), 1 / plans.weights])
    return Worth(results.totals, results.welfare - costs, factors)


def _with_new_plans(design: Menu, preference: Preference, effort: float) -> Menu:
    """The design's own plans, followed by new ones at prices around the usual reserves."""
    market = design.market
    count = max(4, round(effort * min(_MOST_CANDIDATES, _MOST_BIDS / market.cells)))
    copies, steps = count // 3, max(10, round(effort * _SEARCH_STEPS))
    fresh = _fair_lots(market, preference, count - copies, design.shape.winners, steps)
    lots = torch.cat([_running_lots(design, copies), fresh]).cpu()
    usual = priced(design.shape.name, lots, market).reserves
    prices = (usual + market.spread * (torch.rand(count, 1) - 0.3)).relu()
    # Half have a hurdle in place of reserves. They sell all their lots or none, as some rules need.
    reserves = prices * 0.9 * torch.rand(count, 1).round()
    sizes = lots.sum(2)
    hurdles = ((prices - reserves).mean(0) * sizes).sum(1) / sizes.sum(1).clamp(min=1e-6)
    return design.extended(lots, reserves, -hurdles)


@torch.no_grad()
def _running_lots(design: Menu, count: int) -> Tensor:
    """[count, lots, slots]: those of the plans that run, half of them with their slots shuffled."""
    plans = design.plans()
    choice = plans.choose(plans.offers(plans.read(*design.market.sample(count))))
    lots = plans.lots[choice.totals.argmax(0)]
    shuffled = lots.take_along_dim(torch.rand_like(lots[:, :1]).argsort(2), 2)
    return torch.cat([lots[::2], shuffled[1::2]])


def _fair_lots(
    market: Market, preference: Preference, count: int, winners: int, steps: int
) -> Tensor:
    """[count, winners, slots]: for each of some auctions, a fair split that suits its bids."""
    auctions = market.sample(count)
    eligible = auctions.eligible.float()
    values = auctions.values.clamp(0, 1) * eligible
    # Bundles earn more than their worth to bidders suggests, so bids are evened out over slots.
    values = values.lerp(values.mean(2, keepdim=True), torch.rand_like(values[:, :1, :1]))
    price = market.mean + market.spread * torch.randn_like(values[:, :1, :1])
    gains = (values - price.clamp(max=values.amax((1, 2), keepdim=True))) / market.spread
    gains = gains * market.slot_weights / market.slot_weights.sum()
    # The winners are those with the most to gain or, among those with nothing, the least to lose.
    seats = (gains.relu() + 1e-3 * gains).sum(2).topk(winners).indices
    seats = seats.unsqueeze(2).expand(-1, -1, values.shape[2])
    # The last row is the part of each slot that stays unsold.
    logits = nn.Parameter(values.new_empty(count, winners + 1, values.shape[2]).normal_(0, 0.3))
    optimizer = Adam([([logits], 0.4)], betas=(0.7, 0.9))
    # The penalty starts low, so that a split first moves towards the bids and then back to fair.
    for progress in torch.arange(steps, device=market.device) / steps:
        shares = torch.zeros_like(values).scatter(1, seats, logits.softmax(1)[:, :-1]) * eligible
        unfairness = shortfall(preference.margin(shares, eligible))
        torch.autograd.backward(0.02 * 30**progress * unfairness.sum() - (gains * shares).sum())
        optimizer.step((2 - 2 * progress).clamp(max=1) ** 2)
    return logits.detach().softmax(1)[:, :-1]


def _results(plans: Plans, auctions: Auctions) -> Results:
    bids = plans.read(*auctions)
    offers = plans.offers(bids)
    choice = plans.choose(offers)
    worth = plans.lots.flatten(0, 1) @ (bids.surplus + bids.floors)
    bits = 2.0 ** torch.arange(plans.lots.shape[1], device=worth.device)
    return Results(
        torch.cat([choice.totals.unsqueeze(0), plans.totals_without(offers, choice)]),
        (choice.winners * worth.view_as(choice.winners)).sum(0).sum(1),
        (bits @ choice.winners.sum(0)).long(),
    )


def _risks(
    plans: Plans, auctions: Auctions, results: Results, preference: Preference, examples: int
) -> Tensor:
    """[plans, sets of lots]: the risk that selling just those lots is unfair, 1 if never seen.

    Judging every plan in every auction would be slow. Each such sale is judged in the `examples`
    auctions where its plan comes nearest to running, since who wins can matter too.
    """
    totals = results.totals[0]
    sets = torch.arange(2 ** plans.lots.shape[1], device=totals.device).unsqueeze(1)
    nearness = (totals / totals.amax(0).clamp(min=1e-6)).unsqueeze(1)
    nearest, chosen = nearness.where(results.sold.unsqueeze(1) == sets, -torch.inf).topk(examples)
    seen = nearest.isfinite()
    plan, auction = seen.nonzero()[:, 0], chosen[seen]
    winners = plans.choose(plans.offers(plans.read(*auctions))).winners
    shares = winners.permute(1, 3, 0, 2)[plan, auction] @ plans.lots[plan]
    margins = preference.margin(shares, auctions.eligible[auction].float())
    risks = (_RISK_AT_THE_EDGE / margins.clamp(min=1) ** 2).where(margins >= TRIAL_MARGIN, 1)
    summed, count = torch.zeros_like(nearest).masked_scatter(seen, risks).sum(2), seen.sum(2)
    return (summed / count).where(count > 0, 1)


def _best_menu(worth: Worth, places: int) -> list[int]:
    """One at a time, the plan that adds the most."""
    (totals, welfares, factors), menu = worth, list[int]()
    best, welfare = torch.zeros_like(totals[:, :1]), torch.zeros_like(welfares[0])
    earned = totals.new_zeros(())
    for _ in range(places):
        runs = (totals[0] - best[0]).sign_().relu_()
        revenues = (runs * (welfares - welfare)).mean(1) + factors @ totals.maximum(best).mean(2)
        revenues += welfare.mean()
        plan = int(revenues.argmax())
        if menu and revenues[plan] <= earned + _LEAST_GAIN * earned.abs():
            break
        menu.append(plan)
        earned = revenues[plan]
        welfare = welfare.lerp(welfares[plan], runs[plan])
        best = best.maximum(totals[:, plan, None])
    return menu

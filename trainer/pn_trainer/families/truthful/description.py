"""A truthful mechanism's plans and lots in plain words, from which its outcome can be predicted."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from pn_common.money import MICROS_PER_UNIT
from pn_trainer.families.truthful.plans import Plans
from pn_trainer.traffic.market import Market

_MOST_PLANS = 12


@torch.no_grad()
def plans_in_words(name: str, plans: Plans, market: Market, said: str = "") -> list[str]:
    """The rule, then one paragraph for each plan, from the one that runs most often.

    `said` is the text that comes before, whose part of the rule is not repeated.
    """
    # Not the samples of training, whose bids and floors are jittered.
    auctions = market.tuning(max(256, 2**20 // (market.rows * plans.lots.shape[:2].numel())))
    offers = plans.offers(plans.read(*auctions))
    choice = plans.choose(offers)
    # A total can be 0 with a sale, where the winner's bid is its floor.
    totals, plan = choice.totals.max(0)
    sells = (offers.lots >= 0).any(0).any(1) | (plans.fixed is not None)
    ran = (totals >= 0) & sells.gather(0, plan.unsqueeze(0))[0]
    runs = plan[ran].bincount(minlength=len(plans.boosts)) / len(plan)
    used = [plan for plan in runs.argsort(descending=True).tolist() if runs[plan] > 0]
    words = _Words(plans, market)
    rule = list(words.rule(name))
    new = [sentences for sentences in rule if sentences not in said]
    paragraphs = [" ".join(new) + (" Otherwise the rule is as above." if new != rule else "")]
    paragraphs += [" ".join(words.plan(plan, float(runs[plan]))) for plan in used[:_MOST_PLANS]]
    if rest := used[_MOST_PLANS:]:
        paragraphs.append(f"{len(rest)} more plans run in {runs[rest].sum():.1%} of auctions.")
    return paragraphs


class _Words:
    def __init__(self, plans: Plans, market: Market) -> None:
        self.plans, self.auction, self.is_crowded = plans, market.auction, market.is_crowded
        numbered = [f"seat {seat + 1}" for seat in range(self.auction.seats)]
        self.seats = self.auction.bidder_ids or numbered
        self.unit = market.scale_micros / MICROS_PER_UNIT
        self.is_simple = len(plans.boosts) == 1 and not plans.boosts.any()

    def rule(self, name: str) -> Iterator[str]:
        plans, seats = self.plans, self.auction.seats
        if self.auction.bidder_ids:
            yield f'The design is "{name}".'
        else:
            served = f"more than {seats}" if self.is_crowded else f"up to {seats}"
            yield f'With {served} bidders, the design is "{name}".'
        if plans.common is not None:
            price = self._money(plans.common.prices[0] / plans.slot_weights[0])
            yield (
                f"First, {self._shares(plans.common.shares)} is split evenly among all who bid "
                f"{price} or more for that slot. They pay that price, or the floor if it is higher."
            )
        yield (
            "A lot is a set of shares of slots that is sold together. A bidder's offer for it is "
            "its bid on each of those slots times the share, summed, less the lot's reserve (its "
            "lowest price; floors take its place where they come to more)."
        )
        if self.auction.supply:
            yield "Each slot counts in proportion to its supply."
        if plans.weights.max() > 1.001 * plans.weights.min():
            weights = (f"{s} {w:.3f}" for s, w in zip(self.seats, plans.weights, strict=True))
            yield f"Offers are multiplied by weights: {', '.join(weights)}."
        if plans.matched > 1:
            of_a_slot = " of one slot" if plans.matched < plans.lots.shape[1] else ""
            yield f"No bidder wins two lots{of_a_slot}: they go where the offers sum to the most."
        else:
            yield "Each lot goes to the highest offer, unless all are negative."
        if self.is_simple:
            yield "A winner pays the reserve, plus the offers that its presence takes from others."
            return
        yield (
            "A plan is one way to cut the supply into lots. Its total is its winning offers, plus "
            "the bids on any fixed shares, less its hurdle. The plan with the highest total runs. "
            "If every total is negative no lot is sold, even to bids above the reserves. A winner "
            "pays its bid for what it gets, less the amount by which it raised the highest total."
        )

    def plan(self, plan: int, frequency: float) -> Iterator[str]:
        plans = self.plans
        if self.is_simple:
            yield f"A lot is sold in {frequency:.1%} of auctions."
        else:
            hurdle = self._money(plans.boosts[plan].abs())
            yield f"Plan {plan + 1} runs in {frequency:.1%} of auctions, with a hurdle of {hurdle}."
        fixed = () if plans.fixed is None else plans.fixed[:, plan]
        for seat, shares in zip(self.seats, fixed, strict=False):
            if shares.any():
                yield f"The fixed share of {seat}, which it pays for, is {self._shares(shares)}."
        for lot, shares in enumerate(plans.lots[plan]):
            if shares.any():
                reserves = self._reserves(plans.reserves[:, plan, lot])
                yield f"Lot {lot + 1} is {self._shares(shares)}, with a reserve of {reserves}."

    def _reserves(self, reserves: Tensor) -> str:
        if len(reserves) > 5 or reserves.min() >= 0.999 * reserves.max():
            return " to ".join(dict.fromkeys(map(self._money, reserves.aminmax())))
        each = zip(self.seats, reserves, strict=True)
        return ", ".join(f"{self._money(reserve)} for {seat}" for seat, reserve in each)

    def _money(self, amount: Tensor) -> str:
        """With at least three significant digits, and never with an exponent."""
        money = float(amount) * self.unit
        decimals = min(max(2 - math.floor(math.log10(money)), 2), 6) if money > 0 else 2
        return f"{money:,.{decimals}f} {self.auction.currency}"

    def _shares(self, shares: Tensor) -> str:
        named = zip(self.auction.slots, shares.tolist(), strict=True)
        return " and ".join(f"{100 * share:.3g}% of {slot}" for slot, share in named if share)

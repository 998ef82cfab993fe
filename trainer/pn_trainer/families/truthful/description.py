"""A truthful mechanism's plans and lots in plain words."""

import math

import torch
from torch import Tensor

from pn_common.money import MICROS_PER_UNIT
from pn_trainer.families.truthful.plans import Plans
from pn_trainer.traffic.market import Market

_MOST_PLANS = 12


@torch.no_grad()
def describe(name: str, plans: Plans, market: Market) -> list[str]:
    """An overview, then one paragraph for each plan, from the one that runs most often."""
    auctions = market.sample(max(256, 2**20 // plans.reserves.numel()))
    totals = plans.choose(plans.offers(plans.read(*auctions))).totals.T
    runs = totals.argmax(1)[totals.amax(1) > 0].bincount(minlength=len(plans.boosts)) / len(totals)
    used = [plan for plan in runs.argsort(descending=True).tolist() if runs[plan] > 0]
    words = _Words(plans, market)
    of_a_slot = " of one slot" if plans.matched < plans.lots.shape[1] else ""
    overview = (
        f'The design is "{name}". Each lot goes to the highest bid less its reserve'
        + (f", and no bidder wins two lots{of_a_slot}" if plans.matched > 1 else "")
        + ". The plan with the highest total runs, unless every total is negative. A winner pays "
        "what its presence costs the other bidders, reserves and boosts included. A floor counts "
        "towards the reserve."
    )
    if plans.weights.max() > 1.01 * plans.weights.min():
        weights = ", ".join(f"{s} {w:.2f}" for s, w in zip(words.seats, plans.weights, strict=True))
        overview += f" Bids are weighted: {weights}."
    paragraphs = [overview, *(words.plan(plan, float(runs[plan])) for plan in used[:_MOST_PLANS])]
    if rest := used[_MOST_PLANS:]:
        paragraphs.append(f"{len(rest)} more plans run in {runs[rest].sum():.1%} of auctions.")
    return paragraphs


class _Words:
    def __init__(self, plans: Plans, market: Market) -> None:
        self.plans, self.auction = plans, market.auction
        numbered = [f"seat {seat + 1}" for seat in range(self.auction.seats)]
        self.seats = self.auction.bidder_ids or numbered
        self.unit = market.scale_micros / MICROS_PER_UNIT

    def plan(self, plan: int, frequency: float) -> str:
        plans = self.plans
        sentences = [
            f"Plan {plan + 1} runs in {frequency:.1%} of auctions, with a boost of "
            f"{self._money(plans.boosts[plan])}."
        ]
        fixed = () if plans.fixed is None else plans.fixed[:, plan]
        for seat, shares in zip(self.seats, fixed, strict=False):
            if shares.any():
                sentences.append(f"It gives {seat} {self._shares(shares)} outright.")
        for lot, shares in enumerate(plans.lots[plan]):
            if shares.any():
                reserves = self._reserves(plans.reserves[:, plan, lot])
                sentences.append(f"Lot {lot + 1} is {self._shares(shares)}, with {reserves}.")
        return " ".join(sentences)

    def _reserves(self, reserves: Tensor) -> str:
        if len(reserves) > 5 or reserves.min() >= 0.98 * reserves.max():
            ends = dict.fromkeys(map(self._money, reserves.aminmax()))
            return f"a reserve of {' to '.join(ends)}"
        each = (
            f"{self._money(r)} for {seat}" for seat, r in zip(self.seats, reserves, strict=True)
        )
        return f"a reserve of {', '.join(each)}"

    def _money(self, amount: Tensor) -> str:
        digits = max(0, 2 - math.floor(math.log10(self.unit)))
        return f"{float(amount) * self.unit:,.{digits}f} {self.auction.currency}"

    def _shares(self, shares: Tensor) -> str:
        named = zip(self.auction.slots, shares.tolist(), strict=True)
        return " and ".join(f"{share:.0%} of {slot}" for slot, share in named if share)

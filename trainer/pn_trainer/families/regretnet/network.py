"""RegretNet (Dütting et al. 2019) with floors and missing bids, and its adversary."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from pn_core.arrays import NO_BID
from pn_trainer.families.regretnet.layers import BidNetwork, BidReader
from pn_trainer.tensors import auctions_first, auctions_last, indicator
from pn_trainer.traffic.market import JUST_UNDER, Market

GUESSES = 2
_TINY_SHARE = 1e-4
_TINY_LINE = 2e-3


class RegretNet(nn.Module):
    slot_weights: Tensor
    reserves: Tensor | None
    """[seats, 1, 1]: the bottom of each trained range, where that is above 0.

    No value is under it, so it costs no revenue. Without it, lower bids reach a part of the network
    that no honest bid trains, and find gains there that even a long search can miss.
    """

    def __init__(
        self,
        market: Market,
        body: Callable[[Market, int], BidReader] = BidNetwork,
        *,
        reserve: bool = True,
    ) -> None:
        super().__init__()
        self.unit_demand = market.auction.demand == "unit"
        self.network = body(market, 2 + self.unit_demand)
        self.register_buffer("slot_weights", market.slot_weights.clone())
        lows = market.low.view(-1, 1, 1) * JUST_UNDER
        self.register_buffer("reserves", lows if reserve and lows.any() else None)

    def forward(self, bids: Tensor, floors: Tensor) -> tuple[Tensor, Tensor]:
        """The allocation [auctions, seats, slots] and the premiums over the floors."""
        return self.with_logits(bids, floors)[:2]

    def with_logits(self, bids: Tensor, floors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Those two, and the body's outputs: for the charges first, and then for the shares."""
        bids, floors = auctions_last(bids), auctions_last(floors)
        least = floors if self.reserves is None else torch.maximum(floors, self.reserves)
        valid = indicator(bids >= least, bids)
        # A bid under its floor must count exactly as if it had not been sent.
        outputs = self.network(bids.masked_fill(bids < least, NO_BID), floors)
        charges, *logits = outputs.unbind(0)
        # Softmaxes in which "unsold" has the logit 0. The bound keeps exp() finite in float32.
        claims = [each.clamp(max=60).exp() * valid for each in logits]
        shares = claims[0] / (1 + claims[0].sum(0))
        if self.unit_demand:
            shares = torch.minimum(shares, claims[1] / (1 + claims[1].sum(1, keepdim=True)))
        # A bidder's or a slot's tiny shares vanish together, or the rest would look one-sided.
        largest = torch.minimum(shares.amax(1, keepdim=True), shares.amax(0))
        kept = (shares >= _TINY_SHARE) & (largest >= _TINY_LINE)
        allocation = shares * indicator(kept, shares)
        sold = allocation * self.slot_weights.unsqueeze(1)
        surplus = (self.network.capped(bids) - least).relu()
        premiums = torch.sigmoid(charges.mean(1)) * (sold * surplus).sum(1)
        if self.reserves is not None:
            premiums = premiums + (sold * (least - floors)).sum(1)
        return auctions_first(allocation), premiums.T, outputs


class Adversary(nn.Module):
    """Guesses each bidder's best misreport. It guides training, then serves as the fast check."""

    low: Tensor

    def __init__(self, market: Market) -> None:
        super().__init__()
        self.network = BidNetwork(market, GUESSES, width=16, depth=2, gain=0.3)
        self.register_buffer("low", market.low.view(-1, 1, 1).clone())
        # Guesses start on either side of the truth, to find different gains.
        self.offsets = nn.Parameter(torch.linspace(-0.5, 0.3, GUESSES).view(-1, 1, 1, 1))

    def forward(self, values: Tensor, floors: Tensor) -> Tensor:
        """Misreports, [auctions, seats, guesses, slots]."""
        values, floors = auctions_last(values), auctions_last(floors)
        moves = (self.network(values, floors) + self.offsets) * self.network.spread
        guesses = torch.maximum(
            self.network.capped(values) + moves, torch.maximum(floors, self.low)
        )
        return guesses.where(values >= 0, NO_BID).permute(3, 1, 0, 2)

"""RegretNet (Dütting et al. 2019) with floors and missing bids, and its adversary."""

import torch
from torch import Tensor, nn

from pn_core.arrays import NO_BID
from pn_trainer.market import Market
from pn_trainer.regretnet.layers import BidNetwork

GUESSES = 4
_TINY_SHARE = 1e-4
_TINY_ROW = 2e-3


def _network(market: Market, *, width: int, depth: int, outputs: int) -> BidNetwork:
    return BidNetwork(
        market.auction,
        high=market.high,
        mean=market.mean,
        spread=market.spread,
        width=width,
        depth=depth,
        outputs=outputs,
    )


class RegretNet(nn.Module):
    slot_weights: Tensor

    def __init__(self, market: Market) -> None:
        super().__init__()
        self.unit_demand = market.auction.demand == "unit"
        self.network = _network(market, width=24, depth=3, outputs=2 + self.unit_demand)
        self.register_buffer("slot_weights", market.slot_weights.clone())

    def forward(self, bids: Tensor, floors: Tensor) -> tuple[Tensor, Tensor]:
        """The allocation [auctions, seats, slots] and the premiums over the floors."""
        outputs = self.network(bids, floors)
        valid = (bids >= floors.unsqueeze(1)).to(bids.dtype)
        # Softmaxes in which "unsold" has the logit 0. The bound keeps exp() finite in float32.
        claims = (3 * outputs[..., 1:]).clamp(max=60).exp() * valid.unsqueeze(3)
        shares = claims[..., 0] / (1 + claims[..., 0].sum(1, keepdim=True))
        if self.unit_demand:
            shares = torch.minimum(shares, claims[..., 1] / (1 + claims[..., 1].sum(2, True)))
        # A bidder's tiny shares vanish together, or what is left would look one-sided.
        kept = (shares >= _TINY_SHARE) & (shares.amax(2, keepdim=True) >= _TINY_ROW)
        allocation = shares * kept.to(shares.dtype)
        surplus = (self.network.capped(bids) - floors.unsqueeze(1)).relu() * self.slot_weights
        fraction = torch.sigmoid(outputs[..., 0].mean(2))
        return allocation, fraction * (allocation * surplus).sum(2)


class Adversary(nn.Module):
    """Guesses each bidder's best misreport. It guides training, then serves as the fast check."""

    def __init__(self, market: Market) -> None:
        super().__init__()
        self.network = _network(market, width=24, depth=2, outputs=GUESSES)
        # Guesses start apart, from well under the truth to above it, to find different gains.
        self.offsets = nn.Parameter(torch.linspace(-1.0, 0.5, GUESSES))

    def forward(self, values: Tensor, floors: Tensor) -> Tensor:
        """Misreports, [auctions, seats, guesses, slots]."""
        moves = (0.3 * self.network(values, floors) + self.offsets) * self.network.spread
        moved = self.network.capped(values).unsqueeze(3) + moves
        guesses = torch.maximum(moved, floors[:, None, :, None])
        return guesses.where(values.unsqueeze(3) >= 0, NO_BID).transpose(2, 3)

"""Statistics that the scorer learns for itself, from each bidder's own shares.

Many preferences are a limit that every bidder must keep, such as on a weighted total. Each learned
statistic is therefore the largest, over the bidders, of a small network on one bidder's shares.
"""

import torch
from torch import Tensor, nn

STATISTICS = 4
_HIDDEN = 6
_SHARE_SCALE = 4.0
"""Shares of about a quarter apart are then one unit apart, as the other statistics are."""


class LearnedStatistics(nn.Module):
    def __init__(self, members: int, slots: int) -> None:
        super().__init__()
        self.first = nn.Parameter(torch.empty(members, STATISTICS + _HIDDEN, slots))
        self.first_bias = nn.Parameter(torch.empty(members, STATISTICS + _HIDDEN, 1))
        self.second = nn.Parameter(torch.empty(members, STATISTICS, _HIDDEN))

    def restart(self) -> None:
        for weights, deviation in [(self.first, 0.4), (self.first_bias, 0.5), (self.second, 0.3)]:
            nn.init.normal_(weights, 0, deviation)

    def forward(self, shares: Tensor) -> Tensor:
        """From shares [slots, bidders, auctions] to [members, STATISTICS, auctions]."""
        layer = self.first @ (_SHARE_SCALE * shares.flatten(1)) + self.first_bias
        straight, bent = torch.split(layer, [STATISTICS, _HIDDEN], 1)
        each = straight + self.second @ bent.relu()
        return torch.unflatten(each, 2, shares.shape[1:]).amax(2)

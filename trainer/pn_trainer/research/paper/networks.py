"""The paper's plain networks: one for the auction, one for the preference."""

import torch
from torch import Tensor, nn

from pn_trainer.families.regretnet.layers import BidReader
from pn_trainer.preference.miniature import Miniature
from pn_trainer.tensors import indicator
from pn_trainer.traffic.market import Market

_WIDTH = 100


class Perceptron(BidReader):
    """Three hidden ReLU layers on the flattened bids."""

    def __init__(self, market: Market, outputs: int) -> None:
        super().__init__(market)
        self.unit = value_unit(market)
        self.layers = nn.Sequential(
            nn.Linear(market.cells, _WIDTH),
            nn.ReLU(inplace=True),
            nn.Linear(_WIDTH, _WIDTH),
            nn.ReLU(inplace=True),
            nn.Linear(_WIDTH, _WIDTH),
            nn.ReLU(inplace=True),
            nn.Linear(_WIDTH, outputs * market.cells),
        )

    def forward(self, bids: Tensor, floors: Tensor) -> Tensor:
        sent = self.capped(bids) * indicator(bids >= floors, bids) / self.unit
        outputs = self.layers(sent.flatten(0, 1).T.contiguous()).T.contiguous()
        return torch.unflatten(outputs, 0, (-1, *bids.shape[:2]))


def value_unit(market: Market) -> float:
    """What the paper calls 1, in trained ranges: the width of the narrowest range of values."""
    return float((market.high - market.low).min().clamp(min=1e-3))


class Classifier(nn.Module):
    """Two hidden layers on the flattened allocation, each normalised over its batch."""

    def __init__(self, seats: int, slots: int) -> None:
        super().__init__()
        self.seats = seats
        self.layers = nn.Sequential(
            nn.Flatten(),
            *(nn.Linear(seats * slots, _WIDTH), nn.BatchNorm1d(_WIDTH), nn.ReLU()),
            *(nn.Linear(_WIDTH, _WIDTH), nn.BatchNorm1d(_WIDTH), nn.ReLU()),
            *(nn.Linear(_WIDTH, 1), nn.BatchNorm1d(1)),
        )

    def for_crowds(self, winners: int) -> Miniature:
        # Its input has a fixed size, so it cannot be shown any more winners than this.
        return Miniature(self, self.seats, self.seats - 1)

    def margin(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        logits: Tensor = self.layers(allocation * eligible)
        return logits[:, 0]

    def score(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        return torch.sigmoid(self.margin(allocation, eligible))

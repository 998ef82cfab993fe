"""The permutation-equivariant network (Rahme et al. 2021) of the auction and of its adversary."""

import torch
from torch import Tensor, nn

from pn_trainer.tensors import best_rival, indicator
from pn_trainer.traffic.market import Market

_DENSE_CELLS = 6
"""Up to this many bids, one dense product is quicker than pooling."""
_FEATURES = 9


class Exchangeable(nn.Module):
    """Mixes each cell of [channels, seats, slots, auctions] with its row, column and table mean."""

    means: Tensor

    def __init__(self, seats: int, slots: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, outputs, inputs) * (0.7 / inputs**0.5))
        self.bias = nn.Parameter(torch.zeros(outputs, 1, 1, 1))
        self.dense = seats * slots <= _DENSE_CELLS
        if self.dense:
            over_seats = (torch.eye(seats), torch.full((seats, seats), 1 / seats))
            over_slots = (torch.eye(slots), torch.full((slots, slots), 1 / slots))
            means = [torch.kron(rows, columns) for rows in over_seats for columns in over_slots]
            self.register_buffer("means", torch.stack(means), persistent=False)

    def forward(self, cells: Tensor, identity: Tensor | float = 0.0) -> Tensor:
        """`identity` [channels, seats or 1, slots, 1] is added to the result."""
        bias, (outputs, inputs) = self.bias + identity, self.weight.shape[1:]
        if self.dense:
            shape, size = (outputs, *cells.shape[1:3]), self.means.shape[1]
            weight = self.weight.flatten(1).T @ self.means.flatten(1)
            weight = weight.view(outputs, inputs, size, size).transpose(1, 2)
            bias = bias.expand(*shape, 1).reshape(-1, 1)
            mixed = torch.addmm(bias, weight.reshape(outputs * size, -1), cells.flatten(0, 2))
            return torch.unflatten(mixed, 0, shape)

        def mix(part: int, table: Tensor) -> Tensor:
            return (self.weight[part] @ table.flatten(1)).view(outputs, *table.shape[1:])

        rows, columns = cells.mean(2, keepdim=True), cells.mean(1, keepdim=True)
        by_column = mix(2, columns) + mix(3, rows.mean(1, keepdim=True)) + bias
        return (mix(0, cells) + mix(1, rows)).add_(by_column)


class BidReader(nn.Module):
    """Bids [seats, slots, auctions] and floors [slots, auctions] to [outputs, *bids.shape]."""

    high: Tensor

    def __init__(self, market: Market) -> None:
        super().__init__()
        self.register_buffer("high", market.high.view(-1, 1, 1).clone())

    def capped(self, bids: Tensor) -> Tensor:
        """A bid above the trained range counts as its top, so the network never extrapolates."""
        return torch.minimum(bids, self.high)


class BidNetwork(BidReader):
    def __init__(
        self, market: Market, outputs: int, *, width: int = 20, depth: int = 3, gain: float = 3
    ) -> None:
        super().__init__(market)
        seats, slots = market.auction.seats, len(market.auction.slots)
        self.mean, self.spread, self.gain = market.mean, market.spread, gain
        self.first = Exchangeable(seats, slots, _FEATURES, width)
        # Tells slots apart, and named bidders, which the layers alone cannot.
        named = seats if market.auction.bidder_ids else 1
        self.identity = nn.Parameter(torch.zeros(width, named, slots, 1))
        self.rest = nn.ModuleList(
            Exchangeable(seats, slots, width, size) for size in [*[width] * (depth - 1), outputs]
        )

    def forward(self, bids: Tensor, floors: Tensor) -> Tensor:
        valid, capped = indicator(bids >= floors, bids), self.capped(bids)
        own = capped * valid
        levels = torch.stack([own, own.mean(1, keepdim=True).expand_as(own)], 1)
        rivals = best_rival(levels)
        floor = floors.clamp(max=1).expand_as(own).unsqueeze(1)
        scaled = ((torch.cat([levels, rivals, floor], 1) - self.mean) / self.spread).clamp(min=-3)
        leads = torch.tanh((levels - rivals) * (4 / self.spread))
        # The last is for bids far under the trained range, and the adversary's under a floor.
        plain = torch.stack([2 * valid - 2, capped.relu()], 1)
        hidden: Tensor = self.first(
            torch.cat([scaled, leads, plain], 1).transpose(0, 1), self.identity
        )
        for layer in self.rest:
            hidden = layer(nn.functional.silu(hidden))
        return self.gain * hidden

"""The permutation-equivariant network (Rahme et al. 2021) of the auction and of its adversary."""

import torch
from torch import Tensor, nn

from pn_core.spec import AuctionSpec
from pn_trainer.tensors import best_rival

_DENSE_CELLS = 6
"""Up to this many bids, one dense product is quicker than pooling."""
_FEATURES = 9


class Exchangeable(nn.Module):
    """Mixes each cell of [auctions, seats, slots, channels] with its row, column and table mean."""

    means: Tensor

    def __init__(self, seats: int, slots: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4, inputs, outputs) * (0.7 / inputs**0.5))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.dense = seats * slots <= _DENSE_CELLS
        if self.dense:
            over_seats = (torch.eye(seats), torch.full((seats, seats), 1 / seats))
            over_slots = (torch.eye(slots), torch.full((slots, slots), 1 / slots))
            means = [torch.kron(rows, columns) for rows in over_seats for columns in over_slots]
            self.register_buffer("means", torch.stack(means), persistent=False)

    def forward(self, cells: Tensor) -> Tensor:
        if self.dense:
            size, inputs, outputs = self.means.shape[1], *self.weight.shape[1:]
            weight = self.means.flatten(1).T @ self.weight.flatten(1)
            weight = weight.view(size, size, inputs, outputs).transpose(1, 2)
            mixed = torch.addmm(
                self.bias.repeat(size), cells.flatten(1), weight.reshape(size * inputs, -1)
            )
            return mixed.unflatten(1, (*cells.shape[1:3], outputs))
        rows, columns = cells.mean(2, keepdim=True), cells.mean(1, keepdim=True)
        table = rows.mean(1, keepdim=True) @ self.weight[3] + self.bias
        return cells @ self.weight[0] + rows @ self.weight[1] + (columns @ self.weight[2] + table)


class BidNetwork(nn.Module):
    """Bids and floors, in trained ranges, to [auctions, seats, slots, outputs]."""

    high: Tensor

    def __init__(
        self,
        auction: AuctionSpec,
        *,
        high: Tensor,
        mean: float,
        spread: float,
        width: int,
        depth: int,
        outputs: int,
    ) -> None:
        super().__init__()
        seats, slots = auction.seats, len(auction.slots)
        self.register_buffer("high", high.view(seats, 1).clone())
        self.mean, self.spread = mean, spread
        self.first = Exchangeable(seats, slots, _FEATURES, width)
        # Tells slots apart, and named bidders, which the layers alone cannot.
        self.identity = nn.Parameter(torch.zeros(seats if auction.bidder_ids else 1, slots, width))
        self.rest = nn.ModuleList(
            Exchangeable(seats, slots, width, size) for size in [*[width] * (depth - 1), outputs]
        )

    def capped(self, bids: Tensor) -> Tensor:
        """A bid above the trained range counts as its top, so the network never extrapolates."""
        return torch.minimum(bids, self.high)

    def forward(self, bids: Tensor, floors: Tensor) -> Tensor:
        floors = floors.unsqueeze(1)
        valid = (bids >= floors).to(bids.dtype)
        capped = self.capped(bids)
        own = capped * valid
        overall = own.mean(2, keepdim=True)
        levels = [own, best_rival(own), overall, best_rival(overall), floors.clamp(max=1)]
        scaled = (torch.stack(torch.broadcast_tensors(*levels), 3) - self.mean) / self.spread
        scaled = scaled.clamp(min=-3)
        leads = torch.tanh(4 * (scaled[..., 0:4:2] - scaled[..., 1:4:2]))
        # The last is for bids far under the trained range, and for values under a floor.
        plain = torch.stack([2 * valid - 2, capped.clamp(min=0)], 3)
        hidden = self.first(torch.cat([scaled, leads, plain], 3)) + self.identity
        for layer in self.rest:
            hidden = layer(nn.functional.silu(hidden))
        return hidden

"""The delivery tables to ask people about, for a learned goal."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pn_core.bundles.bundle import Pool
from pn_core.delivery.grid import DeliveryGrid
from pn_trainer.preference.pool import POOL_SIZE, close_pairs, interest, repeats_of
from pn_trainer.preference.scorer import Scorer

_MAX_CELLS = 2**20


@dataclass(frozen=True)
class TableSpace:
    """The tables that can be delivered. Each is given by a point, [rows, segments].

    Per bidder, a point is one row of rates. Per attribute, it is the table itself.
    """

    grid: DeliveryGrid
    usual: Tensor
    """The point around which delivery lies without steering."""

    @property
    def axis(self) -> int:
        """A point's shares sum to 1 along this."""
        return -1 if self.grid.per_bidder else -2

    def tables(self, points: Tensor) -> Tensor:
        return points.expand(-1, self.grid.seats, -1)

    def logits(self, scorer: Scorer, points: Tensor) -> Tensor:
        """[points, members]: how far each of the scorer's members is past what people agree on."""
        parts = torch.split(self.tables(points), _MAX_CELLS // 16 // self.usual.numel())
        logits = torch.cat([scorer.logits(part, torch.ones_like(part)) for part in parts])
        return logits - scorer.unanimous_logit

    def varied(self, count: int) -> Tensor:
        """Points from nearly the usual one to one-sided: an effect for each row, and noise."""
        count = min(count, _MAX_CELLS // self.usual.numel())
        by_row, by_cell = (low * (2 / low) ** torch.rand(count, 1, 1) for low in (0.1, 0.02))
        rows, segments = self.usual.shape
        logits = by_row * torch.randn(count, rows, 1) + by_cell * torch.randn(count, rows, segments)
        return (self.usual.clamp(min=0.01).log() + logits).softmax(self.axis)


@torch.no_grad()
def table_pool(space: TableSpace, scorer: Scorer | None) -> Pool:
    """Questions in the order of their worth: first those that the scorer is unsure of."""
    # Three decimals are what a person can be shown. Rounding running sums keeps the total at 1.
    sums = (space.varied(3 * POOL_SIZE).cumsum(space.axis) * 1000).round()
    start = torch.zeros_like(sums.narrow(space.axis, 0, 1))
    points = sums.diff(dim=space.axis, prepend=start) / 1000
    logits = space.logits(scorer, points) if scorer else torch.zeros(len(points), 1)
    # Dropping repeats last keeps the likelier tables near the front.
    order = (torch.empty(len(points)).exponential_() / interest(logits)).argsort()
    order = order[~repeats_of(points[order], torch.ones_like(points))][:POOL_SIZE]
    tables = space.tables(points[order]).contiguous()
    pairs = close_pairs(logits[order].mean(1))
    return Pool(tables.numpy(), torch.ones_like(tables).bool().numpy(), pairs.int().numpy())

"""General statistics of an allocation, among which the scorer finds those that people care about.

Each cell is described by its share, its part of its row and of its column, and its distance from
their means. These are pooled by mean, maximum and minimum over slots and over bidders.
"""

import torch
from torch import Tensor

_LEAST_SHARE = 1e-7
_RESOLUTION = (0.03, 0.03, 0.03, 0.03, 0.03, 0.001, 0.001)
"""Added to each cell statistic before its logarithm: smaller differences do not count."""


def describe(
    allocation: Tensor, eligible: Tensor, *, bidder_basis: bool, named: bool
) -> tuple[Tensor, Tensor]:
    """Two [auctions, features]: those that treat all slots and bidders alike, and the others."""
    if bidder_basis:
        received = allocation.sum(2, keepdim=True)
        allocation = allocation / received.clamp(min=_LEAST_SHARE)
        # A bidder with no impressions has no shares of them.
        eligible = eligible * (received > 0).to(eligible.dtype)
    active = eligible.amax(2, keepdim=True)
    bidders = active.sum(1, keepdim=True).clamp(min=1)
    rivals = eligible.sum(1, keepdim=True).clamp(min=1)

    # Shares are in even splits, so that one scale fits any number of bidders.
    share = allocation * bidders
    row_mean = share.mean(2, keepdim=True)
    column_mean = share.sum(1, keepdim=True) / rivals
    of_row = (share + _LEAST_SHARE) / (row_mean + _LEAST_SHARE)
    of_column = ((share + _LEAST_SHARE) / (column_mean + _LEAST_SHARE) - 1) * eligible
    statistics = [
        share,
        of_row,
        of_column + 1,
        (share - row_mean).abs(),
        (share - column_mean).abs() * eligible,
        (of_row - 1).square(),
        of_column.square(),
    ]
    cells = torch.stack(statistics, 3) + allocation.new_tensor(_RESOLUTION)

    def over_bidders(values: Tensor, counted: Tensor, count: Tensor) -> Tensor:
        kept = values * counted
        least = (values + 1e6 * (1 - counted)).amin(1)
        highest = kept.amax(1)
        return torch.cat([kept.sum(1) / count, highest, torch.minimum(least, highest)], -1)

    def over_slots(values: Tensor, axis: int) -> Tensor:
        return torch.cat([values.mean(axis), values.amax(axis), values.amin(axis)], -1)

    rows = over_slots(cells, 2)
    columns = over_bidders(cells, active.unsqueeze(3), bidders)
    shared = [
        over_bidders(rows, active, bidders.squeeze(1)),
        over_slots(columns, 1),
        bidders.flatten(1),
        rivals.flatten(1).amin(1, keepdim=True),
    ]
    particular = [columns.flatten(1)]
    if named:
        particular += [rows.flatten(1), cells[..., :3].flatten(1), active.flatten(1) + 1]
    return _logarithm(shared), _logarithm(particular)


def _logarithm(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts, 1).clamp(min=min(_RESOLUTION)).log()

"""General statistics of an allocation, among which the scorer finds those that people care about.

Each cell is described by its share, its part of its row and of its column, and its distance from
their means. These are pooled by mean, maximum and minimum over slots and over bidders.
"""

import torch
from torch import Tensor

from pn_trainer.tensors import auctions_last, indicator

LEAST_SHARE = 1e-7
_RESOLUTION = (0.03, 0.03, 0.03, 0.03, 0.03, 0.001, 0.001)
"""Added to each cell statistic before its logarithm: smaller differences do not count."""


def allocation_statistics(
    allocation: Tensor, eligible: Tensor, *, bidder_basis: bool, named: bool, seats: int
) -> tuple[list[Tensor], list[Tensor]]:
    """Positive [features, auctions]: those that treat slots and bidders alike, and the others."""
    allocation, eligible = auctions_last(allocation), auctions_last(eligible)
    if bidder_basis:
        received = allocation.sum(1, keepdim=True)
        allocation = allocation / received.clamp(min=LEAST_SHARE)
        # A bidder with no impressions has no shares of them.
        eligible = eligible * indicator(received > 0, eligible)
    active = eligible.amax(1, keepdim=True)
    bidders = active.sum(0).clamp(min=1)
    rivals = eligible.sum(0).clamp(min=1)

    # Shares are in even splits, so that one scale fits any number of bidders.
    share = allocation * bidders + LEAST_SHARE
    row_mean = share.mean(1, keepdim=True)
    column_mean = (share * eligible).sum(0).clamp(min=LEAST_SHARE) / rivals
    of_row = share / row_mean
    over_column = (share / column_mean - 1) * eligible
    statistics = [
        share,
        of_row,
        over_column + 1,
        (share - row_mean).abs(),
        over_column.abs() * column_mean,
        (of_row - 1) * (of_row - 1),
        over_column * over_column,
    ]
    cells = torch.stack(
        [each + least for each, least in zip(statistics, _RESOLUTION, strict=True)], 2
    )

    def over_bidders(values: Tensor, counted: Tensor) -> Tensor:
        kept = values * counted
        highest = kept.amax(0)
        least = (kept + (1 - counted) * highest).amin(0)
        return torch.cat([kept.sum(0) / bidders, highest, least], -2)

    def over_slots(values: Tensor) -> Tensor:
        return torch.cat([values.sum(-3) / values.shape[-3], values.amax(-3), values.amin(-3)], -2)

    # With no bidder at all, the first seat stands in, so that every statistic is positive.
    first = indicator(torch.arange(active.shape[0], device=active.device) == 0, active).view(
        -1, 1, 1
    )
    counted = active + first * (1 - active.amax(0))
    rows, columns = over_slots(cells), over_bidders(cells, counted.unsqueeze(1))
    # No label has more bidders than seats, so a larger count would only be extrapolated.
    counts = [each.clamp(max=seats) for each in (bidders, rivals.amin(0, True))]
    shared = [over_bidders(rows, counted), over_slots(columns), *counts]
    particular = [columns.flatten(0, 1)]
    if named:
        particular += [rows.flatten(0, 1), cells[:, :, :3].flatten(0, 2), active.flatten(0, 1) + 1]
    return shared, particular

"""Judging a crowd with a preference that was learned on tables of a few bidders."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pn_trainer.preference.base import Preference


def shrink(allocation: Tensor, eligible: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """A crowd's allocation [auctions, bidders, slots], and its eligibility, in so many rows.

    A slot's base is the least share that any eligible bidder has. The bidders with the most above
    the base keep that excess, and one last row with the base alone stands for all the others. The
    base is scaled up to keep its total, so the worst-off bidder has the same part of an even split.
    """
    # Empty rows make sure that there are enough to choose from.
    empty = torch.zeros_like(allocation[:, :1]).expand(-1, rows, -1)
    allocation, eligible = (torch.cat([each, empty], 1) for each in (allocation, eligible))
    base = (allocation + (1 - eligible)).amin(1, keepdim=True)
    excess = (allocation - base) * eligible
    # Among bidders with no excess, those eligible for more slots come first.
    priority = excess.sum(2) + 1e-6 * eligible.sum(2)
    chosen = priority.topk(max(rows - 1, 1), 1).indices.unsqueeze(2)
    chosen = chosen.expand(-1, -1, allocation.shape[2])
    rivals, kept = eligible.sum(1, keepdim=True), eligible.gather(1, chosen)
    others = (rivals - kept.sum(1, keepdim=True)).clamp(max=1)
    kept = torch.cat([kept, others], 1)[:, :rows]
    excess = torch.cat([excess.gather(1, chosen), 0 * others], 1)[:, :rows]
    return excess + kept * base * rivals / kept.sum(1, keepdim=True).clamp(min=1), kept


@dataclass(frozen=True)
class Miniature:
    """A preference that judges the table that `shrink` gives."""

    preference: Preference
    rows: int

    def score(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        return self.preference.score(*shrink(allocation, eligible, self.rows))

    def margin(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        return self.preference.margin(*shrink(allocation, eligible, self.rows))

    def for_crowds(self, winners: int) -> Preference:
        return self.preference.for_crowds(winners)

"""Judging a crowd with a preference that was learned on tables of a few bidders."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from pn_trainer.preference.base import Preference

_TINY = 1e-6
"""Less than any share that matters, and more than rounding."""


def shrink(allocation: Tensor, eligible: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """A crowd's allocation [auctions, bidders, slots], and its eligibility, in so many rows.

    A slot's base is the least share that any eligible bidder has. The bidders with the most above
    the base keep that excess, and one last row with the base alone stands for all the others. The
    base is scaled so that it is the same part of what the table sells as of what the crowd gets.
    The worst-off bidder then has the same part of an even split in both.
    """
    # Empty rows make sure that there are enough to choose from.
    empty = torch.zeros_like(allocation[:, :1]).expand(-1, rows, -1)
    allocation, eligible = (torch.cat([each, empty], 1) for each in (allocation, eligible))
    base = (allocation + (1 - eligible)).amin(1, keepdim=True)
    excess = (allocation - base) * eligible
    # Among bidders with no excess, those eligible for more slots come first.
    # Slots count a little differently, as torch and ONNX Runtime break ties in different ways.
    slots = torch.arange(allocation.shape[2], dtype=allocation.dtype, device=allocation.device)
    priority = (excess + _TINY * eligible) @ (1 + (slots + 0.5).sqrt() / 100)
    chosen = priority.topk(max(rows - 1, 1), 1).indices.unsqueeze(2)
    chosen = chosen.expand(-1, -1, allocation.shape[2])
    rivals, kept = eligible.sum(1, keepdim=True), eligible.gather(1, chosen)
    others = (rivals - kept.sum(1, keepdim=True)).clamp(max=1)
    kept = torch.cat([kept, others], 1)[:, :rows]
    shown = torch.cat([excess.gather(1, chosen), 0 * others], 1)[:, :rows]
    part = (shown.sum(1, keepdim=True) + _TINY) / (excess.sum(1, keepdim=True) + _TINY)
    return shown + kept * base * rivals * part / kept.sum(1, keepdim=True).clamp(min=1), kept


@dataclass(frozen=True)
class Miniature:
    """A preference that judges the tables that `shrink` gives.

    Where the winners and one loser do not fit in the seats, it judges two, and the worse counts.
    One shows them all, but is larger than any that was labelled. The other has the labelled size.
    """

    preference: Preference
    seats: int
    winners: int

    def score(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        return self._judged(self.preference.score, allocation, eligible)

    def margin(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        return self._judged(self.preference.margin, allocation, eligible)

    def _judged(
        self, judge: Callable[[Tensor, Tensor], Tensor], allocation: Tensor, eligible: Tensor
    ) -> Tensor:
        if self.winners < self.seats:
            return judge(*shrink(allocation, eligible, self.seats))
        whole = shrink(allocation, eligible, self.winners + 1)
        empty_rows = (0, 0, 0, self.winners + 1 - self.seats)
        shares, counted = (
            torch.stack([large, pad(small, empty_rows)], 1).flatten(0, 1)
            for large, small in zip(whole, shrink(*whole, self.seats), strict=True)
        )
        return judge(shares, counted).view(-1, 2).amin(1)

    def for_crowds(self, winners: int) -> Preference:
        return self.preference.for_crowds(winners)

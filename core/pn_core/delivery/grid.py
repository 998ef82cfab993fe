"""The shape of the delivery tables that people judge for a learned goal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

EVERYBODY = "all"
"""The one column of a table, in an auction without segments."""


@dataclass(frozen=True)
class DeliveryGrid:
    """A `Grid` with a column for each segment.

    Per bidder, a table shows one bidder's rates twice, since people compare tables of two ads. Per
    attribute, it has a row for each value, with that value's share of each segment's exposure.
    """

    slots: tuple[str, ...]
    seats: int
    bidder_ids: tuple[str, ...] | None

    @classmethod
    def of(cls, segments: Sequence[str], rows: Sequence[str]) -> Self:
        """`rows` are the attribute's values, and there are none for a goal per bidder."""
        return cls(tuple(segments) or (EVERYBODY,), len(rows) or 2, tuple(rows) or None)

    @property
    def per_bidder(self) -> bool:
        return self.bidder_ids is None

"""The shape of the tables that people judge for a mechanism, in either format."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from pn_common.errors import InvalidInputError
from pn_common.labels import MAX_SEATS
from pn_common.layout import Layout
from preferencenet.v1.auction_pb2 import FORMAT_RANKED, Mechanism


@dataclass(frozen=True)
class LabelGrid:
    layout: Layout
    seats: int
    """The most rows that a table can have."""
    delivery_rows: str = ""
    """For a ranked mechanism, what a row of its delivery tables is: "bidder" or an attribute."""

    @property
    def basis(self) -> Literal["bidder"] | None:
        """What the shares must be shares of, where the mechanism settles that."""
        return "bidder" if self.delivery_rows == "bidder" else None

    @classmethod
    def of(cls, mechanism: Mechanism) -> Self:
        bidder_ids = tuple(mechanism.bidder_ids)
        if mechanism.format != FORMAT_RANKED:
            return cls(Layout(tuple(mechanism.slots), bidder_ids), mechanism.seats)
        ranked = mechanism.ranked
        if not ranked.label_rows:
            raise InvalidInputError(
                f"{mechanism.name} has no learned goal, so it takes no labels; add a goal with "
                'kind = "learned" to its spec, and train it again'
            )
        return cls(Layout(tuple(ranked.segments), bidder_ids), mechanism.seats, ranked.label_rows)

    @classmethod
    def untrained(cls, slots: Sequence[str]) -> Self:
        """For a mechanism that has no version yet, whose slots or segments the user names."""
        return cls(Layout(tuple(slots)), MAX_SEATS)

"""The rows and columns of the tables that people judge."""

from typing import Protocol

from pn_common.labels import MAX_SEATS
from pn_common.layout import Layout

__all__ = ["MAX_CELLS", "MAX_SEATS", "MAX_SLOTS", "Grid", "layout_of"]

MAX_SLOTS = 32
MAX_CELLS = 1024
"""Seats times slots."""


class Grid(Protocol):
    """A row for each seat, and a column for each slot or audience segment."""

    @property
    def slots(self) -> tuple[str, ...]: ...

    @property
    def seats(self) -> int: ...

    @property
    def bidder_ids(self) -> tuple[str, ...] | None:
        """The name of each row, or None where the rows are interchangeable."""


def layout_of(grid: Grid) -> Layout:
    return Layout(grid.slots, grid.bidder_ids or ())

"""A log of bids in memory, as columns."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Coded:
    """A column of text as indices into `names`, which are sorted. A missing value is named ""."""

    codes: NDArray[np.int32]
    names: list[str]

    def tolist(self) -> list[str]:
        return [self.names[code] for code in self.codes.tolist()]


@dataclass(frozen=True)
class BidLog:
    """Auctions are in time order where the log has times, and otherwise in the files' order.

    An auction may have no bids. With slots, a bidder has one row for each slot that it bid on.
    """

    # For each bid, grouped by auction.
    auction: NDArray[np.int32]
    bidder: Coded
    slot: NDArray[np.int32]
    """An index into the spec's slots; 0 in a ranked auction."""
    bid_micros: NDArray[np.float64]
    quality: NDArray[np.float64]
    floor_micros: NDArray[np.float64]
    """The row's own floor, or 0. The higher of this and the auction's floor holds."""
    attributes: dict[str, Coded]

    # For each auction.
    floors_micros: NDArray[np.float64]
    """[auctions, slots or 1]: the floor that holds for every bidder."""
    context: dict[str, Coded]
    segment: Coded
    time_s: NDArray[np.float64] | None
    positions: NDArray[np.int32]
    """How many of the best positions the page had; 0 is all."""
    key: NDArray[np.uint64]
    """A hash of the auction's id, which stays the same as the log grows."""

    notes: list[str]
    """Sentences for the user: the columns used and ignored, the rows skipped, any sampling."""
    files: list[Path]

    @property
    def auctions(self) -> int:
        return len(self.key)

"""An allocation as a person sees it, in the survey or the terminal: one bar for each slot."""

from dataclasses import dataclass
from string import ascii_uppercase
from typing import Self

from pn_common.labels import join_cells
from preferencenet.v1.labels_pb2 import Allocation


def percent(share: float) -> str:
    """A whole percent, never rounded to nothing or to everything."""
    if 0 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 - 1e-4 else f"{share:.0%}"


@dataclass(frozen=True)
class Advertiser:
    """What lay people call a bidder. Its letter tells it apart where colour cannot."""

    seat: int
    letter: str
    name: str


@dataclass(frozen=True)
class Part:
    advertiser: Advertiser
    share: float | None
    """None where it did not bid."""
    start: float


@dataclass(frozen=True)
class Bar:
    slot: str
    parts: list[Part]
    unsold: float


@dataclass(frozen=True)
class Picture:
    advertisers: list[Advertiser]
    absent: list[Advertiser]
    """Those that bid on nothing. They have no parts."""
    bars: list[Bar]

    @classmethod
    def of(cls, allocation: Allocation) -> Self:
        """The allocation must name its slots, as one from the server does."""
        cells, slots = join_cells(allocation.shares, allocation.eligible), len(allocation.slots)
        present: list[Advertiser] = []
        absent: list[Advertiser] = []
        for seat in range(allocation.bidders):
            letter = ["", *ascii_uppercase][seat // 26] + ascii_uppercase[seat % 26]
            name = allocation.bidder_ids[seat] if allocation.bidder_ids else f"Advertiser {letter}"
            bid = max(cells[seat * slots : (seat + 1) * slots]) >= 0
            (present if bid else absent).append(Advertiser(seat, letter, name))
        bars = []
        for column, slot in enumerate(allocation.slots):
            parts, sold = [], 0.0
            for advertiser in present:
                share = cells[advertiser.seat * slots + column]
                parts.append(Part(advertiser, share if share >= 0 else None, sold))
                sold += max(share, 0)
            # Questions are rounded down to millionths, which must not show as unsold.
            bars.append(Bar(slot, parts, 1 - sold if sold < 1 - 1e-4 else 0.0))
        return cls(present, absent, bars)

"""An allocation as a person sees it, in the survey or the terminal: bars that are split in parts.

Shares of each slot give a bar for each slot, split among the bidders. Shares of each bidder's
impressions give a bar for each bidder, split among the slots or segments.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Self

from pn_common.labels import join_cells
from preferencenet.v1.labels_pb2 import BASIS_BIDDER, Allocation, Label, Question

_HALF_A_PERCENT = 0.005


def percent(share: float) -> str:
    """A whole percent, never rounded to nothing or to everything."""
    if 0 < share < _HALF_A_PERCENT:
        return "<1%"
    return ">99%" if 1 - _HALF_A_PERCENT <= share < 1 - 1e-4 else f"{share:.0%}"


@dataclass(frozen=True, order=True)
class Series:
    """Whom the parts of one colour belong to. Its letter tells it apart where colour cannot."""

    index: int
    letter: str
    name: str


@dataclass(frozen=True)
class BarPart:
    series: Series
    share: float | None
    """None where there was no bid."""
    start: float


@dataclass(frozen=True)
class Bar:
    name: str
    parts: list[BarPart]
    rest: float
    """What no part covers, or 0 where that would print as 0%."""


@dataclass(frozen=True)
class Picture:
    series: list[Series]
    bars: list[Bar]
    absent: list[str]
    """The bidders that bid on nothing, and so are not drawn."""
    rest_name: str

    @classmethod
    def of(cls, allocation: Allocation, delivery_rows: str = "") -> Self:
        """The allocation must name its slots, as one from the server does.

        `delivery_rows` is what the rows of a ranked mechanism's table are, as in `LabelGrid`.
        """
        slots, ids = allocation.slots[:], allocation.bidder_ids[: allocation.bidders]
        cells = join_cells(allocation.shares, allocation.eligible)
        rows = [cells[start : start + len(slots)] for start in range(0, len(cells), len(slots))]
        by_bidder = allocation.basis == BASIS_BIDDER
        if by_bidder and delivery_rows and all(row == rows[0] for row in rows):
            rows = rows[:1]  # The scorer judges one ad as a table that repeats its row.
        if delivery_rows and ids and not by_bidder:
            bidders = _by_initial(ids, [f"{delivery_rows}: {id_}" for id_ in ids])
        else:
            noun = "Ad" if by_bidder or delivery_rows else "Advertiser"
            letters = list(map(_letter, range(len(rows))))
            names = ids or [f"{noun} {letter}" for letter in letters]
            bidders = list(map(Series, range(len(rows)), letters, names))
        present = [bidder for bidder in bidders if max(rows[bidder.index]) >= 0]
        absent = [bidder.name for bidder in bidders if bidder not in present]
        if by_bidder:
            groups = _by_initial(slots, slots)
            bars = [_bar(bidder.name, groups, rows[bidder.index]) for bidder in present]
            return cls(groups, bars, absent, "not shown")
        bars = [
            _bar(slot, present, [rows[bidder.index][column] for bidder in present])
            for column, slot in enumerate(slots)
        ]
        return cls(present, bars, absent, "other ads" if delivery_rows else "unsold")


def _letter(index: int) -> str:
    return ["", *ascii_uppercase][index // 26] + ascii_uppercase[index % 26]


def _by_initial(words: Sequence[str], names: Sequence[str]) -> list[Series]:
    """Lettered by the words' initials, such as W and M, where those differ."""
    letters = [word[0].upper() for word in words]
    if len(set(letters)) < len(letters) or not set(letters) <= set(ascii_uppercase):
        letters = list(map(_letter, range(len(words))))
    return list(map(Series, range(len(words)), letters, names))


def _bar(name: str, series: Sequence[Series], shares: Sequence[float]) -> Bar:
    parts, covered = [], 0.0
    for owner, share in zip(series, shares, strict=True):
        parts.append(BarPart(owner, share if share >= 0 else None, covered))
        covered += max(share, 0)
    return Bar(name, parts, 1 - covered if 1 - covered >= _HALF_A_PERCENT else 0.0)


def sides_of(asked: Question | Label) -> list[Allocation]:
    return [asked.a, asked.b] if asked.HasField("b") else [asked.a]


def paired_bars(pictures: Sequence[Picture]) -> dict[str, list[Bar | None]]:
    """The bars of the same name, one from each picture that has it."""
    by_name = [{bar.name: bar for bar in picture.bars} for picture in pictures]
    return {name: [own.get(name) for own in by_name] for bars in by_name for name in bars}


def legend(pictures: Sequence[Picture]) -> list[Series]:
    return sorted({series for picture in pictures for series in picture.series})

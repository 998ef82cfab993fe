"""Which bidder and slot each `a_<bidder>_<slot>` column of a label file is about."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from pn_common.errors import InvalidInputError
from pn_common.layout import Layout
from pn_common.names import Names
from pn_common.text import quote

NO_BID = "no bid"
"""The cell of a bidder that had no valid bid on the slot."""
SHARE_HEADER = re.compile(r"([abAB])[_ .-](.+[_ .-].+)", re.DOTALL)
_GAP = re.compile(r"[_ .-]")
_POSITION = re.compile(r"[1-9][0-9]{0,2}")


@dataclass(frozen=True)
class ShareColumns:
    layout: Layout
    """The slots, and those of the named bidders that have columns."""
    a: list[list[int]]
    """For each bidder and slot, its place in the header."""
    b: list[list[int]]
    """Empty in a file without comparisons."""

    @classmethod
    def by_name(cls, header: Sequence[str], layout: Layout) -> Self:
        """Match a header to a mechanism's names. A number that is no name is a position."""
        slots, bidders = _Axis(layout.slots), _Axis(layout.bidder_ids)
        places: dict[tuple[str, tuple[int, str], int], int] = {}
        for place, name in enumerate(header):
            if key := _read_name(name, bidders, slots):
                if key in places:
                    raise InvalidInputError(
                        f"columns {quote(header[places[key]])} and {quote(name)} are the same share"
                    )
                places[key] = place
        rows = sorted({row for _, row, _ in places})
        sides = "ab" if any(side == "b" for side, _, _ in places) else "a"
        grids: dict[str, list[list[int]]] = {"a": [], "b": []}
        for side in sides:
            for row in rows:
                for slot, slot_name in enumerate(layout.slots):
                    if (side, row, slot) not in places:
                        missing = quote(f"{side}_{row[1]}_{slot_name}")
                        raise InvalidInputError(f"the column {missing} is missing")
                grids[side].append([places[side, row, slot] for slot in range(len(layout.slots))])
        bidder_ids = tuple(name for _, name in rows) if layout.bidder_ids else ()
        return cls(Layout(layout.slots, bidder_ids), grids["a"], grids["b"])

    def narrowed(self, layout: Layout) -> Self:
        """The first rows and columns, for a label that says itself what they are."""
        rows, slots = len(layout.bidder_ids) or len(self.a), len(layout.slots)
        if rows > len(self.a) or slots > len(self.layout.slots):
            raise InvalidInputError("it names more slots or bidders than the file has columns for")
        a, b = ([row[:slots] for row in grid[:rows]] for grid in (self.a, self.b))
        return type(self)(layout, a, b)


class _Axis:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._finder = Names(names)

    def find(self, typed: str) -> tuple[int, int] | None:
        """How good the match is (0 is best), and the index that it matches."""
        if (name := self._finder.find(typed)) is not None:
            return int(name != typed), self.names.index(name)
        if _POSITION.fullmatch(typed) and int(typed) <= len(self.names):
            return 2, int(typed) - 1
        return None


def _read_name(name: str, bidders: _Axis, slots: _Axis) -> tuple[str, tuple[int, str], int] | None:
    """A share column's side, row and slot; None for any other column.

    Names can hold underscores themselves, so every place to cut is tried.
    """
    match = SHARE_HEADER.fullmatch(name) if len(name) < 600 else None
    if match is None:
        return None
    side, rest = match[1].lower(), match[2]
    readings: dict[tuple[int, int], set[tuple[str, tuple[int, str], int]]] = {}
    for gap in _GAP.finditer(rest):
        typed, slot = rest[: gap.start()].strip(), slots.find(rest[gap.end() :])
        if bidders.names:
            bidder = bidders.find(typed)
            row = bidder and (bidder[1], bidders.names[bidder[1]])
        elif _POSITION.fullmatch(typed):
            bidder, row = (0, 0), (int(typed), typed)
        else:
            # Interchangeable bidders can go by any names; the shortest leaves most to the slot.
            bidder, row = (3 + len(typed), 0), (0, typed.casefold())
        if slot and bidder and row:
            readings.setdefault((bidder[0], slot[0]), set()).add((side, row, slot[1]))
    if not readings:
        if name[1] == " " and not any(map(str.isdigit, name)):
            return None  # Words, such as "A few notes".
        known = f"slots are {', '.join(map(quote, slots.names))}"
        if bidders.names:
            known += f"; bidders are {', '.join(map(quote, bidders.names))}"
        raise InvalidInputError(
            f"the column {quote(name)} is not {side}_<bidder>_<slot>, by names or by positions "
            f"from 1 ({known})"
        )
    best = readings[min(readings)]
    if len(best) > 1:
        raise InvalidInputError(f"the column {quote(name)} can mean two shares; use positions")
    return best.pop()

"""A label as it is stored, and the checks that it passes on the way in."""

import enum
import json
import re
import time
import unicodedata
from array import array
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress, product
from operator import not_
from typing import NamedTuple

from pn_common.errors import InvalidInputError
from pn_common.labels import (
    MAX_FREE_TEXT_LENGTH,
    MAX_ID_LENGTH,
    NOT_ELIGIBLE,
    bad_id,
    join_cells,
    misfit,
)
from pn_common.layout import Layout
from pn_core.labels.grid import MAX_CELLS, MAX_SEATS, MAX_SLOTS

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Answer(enum.IntEnum):
    """Stored by number, and numbered as on the wire."""

    NONE = 0
    FAIR = 1
    UNFAIR = 2
    A_FAIRER = 3
    B_FAIRER = 4


class AttentionCheck(enum.IntEnum):
    """Stored by number, and numbered as on the wire."""

    NONE = 0
    PASSED = 1
    FAILED = 2


@lru_cache(maxsize=256)
def checked_layout(slots: tuple[str, ...], bidder_ids: tuple[str, ...]) -> Layout:
    for field, names, most in (("slots", slots, MAX_SLOTS), ("bidder_ids", bidder_ids, MAX_SEATS)):
        if len(names) > most or not all(0 < len(name) <= MAX_ID_LENGTH for name in names):
            raise InvalidInputError(
                f"{field} takes up to {most} names of 1 to {MAX_ID_LENGTH} characters"
            )
        if len({name.casefold() for name in names}) < len(names):
            raise InvalidInputError(f"{field} has the same name twice")
    return Layout(slots, bidder_ids)


@lru_cache(maxsize=256)
def dump_layout(layout: Layout) -> str:
    """The form in which a label holds its layout."""
    return json.dumps([layout.slots, layout.bidder_ids], separators=(",", ":"))


@lru_cache(maxsize=256)
def load_layout(stored: str) -> Layout:
    return Layout(*map(tuple, json.loads(stored)))


class Label(NamedTuple):
    """One row of the store. `a` and `b` come from `pack_shares`, and are empty where absent."""

    id: str
    labeller_id: str
    question_id: str
    created_at_us: int
    layout: str
    bidder_basis: bool
    a: bytes
    b: bytes
    answer: int
    votes: int
    opposing_votes: int
    attention_check: int
    free_text: str

    def says_the_same(self, other: Label) -> bool:
        """Whether this is `other` sent again, even if it lists the slots in another order."""
        if self._said() != other._said():
            return False
        if (self.layout, self.a, self.b) == (other.layout, other.a, other.b):
            return True
        return self._shown() == other._shown()

    def _said(self) -> tuple[object, ...]:
        votes = self.answer, self.votes, self.opposing_votes
        return self.labeller_id, self.bidder_basis, votes, self.attention_check, self.free_text

    def _shown(self) -> list[dict[tuple[str | int, str], float]]:
        """Each side's shares, by bidder and slot. An unnamed bidder goes by its row."""
        layout = load_layout(self.layout)
        slots = [slot.casefold() for slot in layout.slots]
        bidders: Sequence[str | int] = [id_.casefold() for id_ in layout.bidder_ids]
        return [
            {
                cell: share
                for cell, share in zip(
                    product(bidders or range(MAX_SEATS), slots), unpack_shares(side), strict=False
                )
                if share != NOT_ELIGIBLE
            }
            for side in (self.a, self.b)
        ]


def now_us() -> int:
    return time.time_ns() // 1000


def clean_id(field: str, text: str) -> str:
    """An id in the one form that survives a trip through a CSV file."""
    if cause := bad_id(text):
        raise InvalidInputError(f"{field} {cause}")
    return unicodedata.normalize("NFC", text.strip())


def clean_free_text(text: str) -> str:
    if len(text) > MAX_FREE_TEXT_LENGTH:
        raise InvalidInputError(f"free_text is longer than {MAX_FREE_TEXT_LENGTH:,} characters")
    return unicodedata.normalize("NFC", _CONTROL.sub("", text).strip())


def pack_shares(
    bidders: int, shares: list[float], eligible: Sequence[bool], layout: Layout, bidder_basis: bool
) -> bytes:
    """Check an allocation, and give it as float64, row by row, NOT_ELIGIBLE where not eligible."""
    slots = len(layout.slots)
    if not 1 <= bidders <= MAX_SEATS or bidders * slots > MAX_CELLS:
        raise InvalidInputError(
            f"bidders is {bidders}; it must be from 1 to {min(MAX_SEATS, MAX_CELLS // slots)}"
        )
    if layout.bidder_ids and bidders > len(layout.bidder_ids):
        raise InvalidInputError(f"it has {bidders} bidders but {len(layout.bidder_ids)} are named")
    if len(shares) != bidders * slots:
        raise InvalidInputError(
            f"{bidders} bidders and {slots} slots need {bidders * slots} shares, not {len(shares)}"
        )
    # min() and max() may pass over a NaN, but it spoils the sum.
    if not (min(shares) >= 0 and max(shares) <= 1 + 1e-6 and sum(shares) >= 0):
        raise InvalidInputError("every share must be from 0 to 1")
    if cause := misfit(shares, slots, bidder_basis):
        raise InvalidInputError(f"{cause}; check the shares and their basis")
    if eligible and len(eligible) != len(shares):
        raise InvalidInputError("eligible must be empty or have one entry for each share")
    if eligible and any(compress(shares, map(not_, eligible))):
        raise InvalidInputError("a bidder has a share of a slot that it is not eligible for")
    return array("d", join_cells(shares, eligible)).tobytes()


def unpack_shares(packed: bytes) -> list[float]:
    return array("d", packed).tolist()

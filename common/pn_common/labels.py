"""Rules for a label's ids and shares, which label files and the server both apply."""

import hashlib
import re
from collections.abc import Sequence

MAX_ID_LENGTH = 256
"""Of a label or a labeller. An auction's ids have a limit of their own."""
MAX_FREE_TEXT_LENGTH = 10_000
MAX_SEATS = 128
MAX_VOTES = 1_000_000
"""For and against together, in one label."""
MAX_QUESTIONS = 5000
"""In one call of NextQuestions."""
NOT_ELIGIBLE = -1.0
"""Stands for the share of a bidder that had no valid bid on the slot."""


_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def bad_id(text: str) -> str | None:
    """Why text cannot be the id of a label, labeller or question; None where it can."""
    if len(text) > MAX_ID_LENGTH:
        return f"is longer than {MAX_ID_LENGTH} characters"
    return "holds a line break or control character" if _CONTROL.search(text) else None


def withdrawable_id(key: str) -> str:
    """The id of a label that whoever knows `key` can withdraw. The id does not reveal the key."""
    return "w" + hashlib.sha256(key.encode()).hexdigest()[:32]


def _rounding(shares: Sequence[float]) -> float:
    """How far a sum can be off when each share was rounded to a whole percent."""
    return min(0.005 * len(shares), 0.05) + 1e-6


def misfit(shares: Sequence[float], slots: int, bidder_basis: bool) -> str | None:
    """Why shares, row by row, cannot be in this basis; None where they can."""
    if bidder_basis:
        for start in range(0, len(shares), slots):
            row = shares[start : start + slots]
            if (total := sum(row)) not in (0, 1) and abs(total - 1) > _rounding(row):
                return f"the shares of bidder {start // slots + 1} sum to {total:.1%}, not 100%"
    else:
        for slot in range(slots):
            column = shares[slot::slots]
            if (total := sum(column)) > 1 and total > 1 + _rounding(column):
                return f"the shares of slot {slot + 1} sum to {total:.1%}, more than all of it"
    return None


def join_cells(shares: Sequence[float], eligible: Sequence[bool]) -> list[float]:
    """Shares and eligibility as one list. No eligibility means that all are eligible."""
    if not eligible:
        return list(shares)
    return [share if bid else NOT_ELIGIBLE for share, bid in zip(shares, eligible, strict=True)]


def split_cells(cells: list[float]) -> tuple[list[float], list[bool]]:
    """The reverse of `join_cells`."""
    if NOT_ELIGIBLE not in cells:
        return cells, []
    return [max(cell, 0.0) for cell in cells], [cell >= 0 for cell in cells]

"""What makes a list of shares an allocation, for the client's files and the server alike."""

from collections.abc import Sequence

NOT_ELIGIBLE = -1.0
"""Stands for the share of a bidder that had no valid bid on the slot."""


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

"""Labels as arrays in the seat and slot order of one spec: what a scorer learns from."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from pn_core.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class LabelSet:
    """One row for each label. A verdict has `b` all 0. Unused seats are not eligible."""

    a: Floats
    """[labels, seats, slots]"""
    a_eligible: Bools
    b: Floats
    b_eligible: Bools
    is_comparison: Bools
    """[labels]"""
    bidder_basis: Bools
    """[labels]: the shares are of each bidder's impressions, not of each slot."""
    votes_for: Floats
    """[labels]: votes for "fair", or for "A is fairer"."""
    votes_against: Floats
    labeller: Ints
    """[labels]: a number from 0 for each labeller, or -1 where none is named."""

    def __len__(self) -> int:
        return len(self.a)

    def __getitem__(self, rows: Ints | Bools) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, other: Self) -> Self:
        return type(self)(
            *(
                np.concatenate([getattr(self, field.name), getattr(other, field.name)])
                for field in fields(self)
            )
        )

"""Gathering awards and appearances as they happen, to enter them in the ledger together."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain, repeat
from operator import add, mul
from typing import Self

import numpy as np

from pn_core.delivery.goals import Scope, comparable
from pn_core.delivery.ledger import TOTALS, LedgerShape
from pn_core.delivery.pages import (
    APPEARANCES,
    EXPOSURE,
    KINDS,
    PAGE_MEMBERS,
    Page,
    numbered,
    numbering,
)
from pn_core.records import BIDDER

_SAMPLED_CANDIDATES = 3
"""So many are counted for each auction, on average. All of them would cost too much."""
_SMALL_AUCTION = 10
"""Counting fewer candidates than this costs no less."""
INSIDE, OUTSIDE = "in", "out"
"""The two members of a scope that counts nobody apart."""
_SIDES = {True: INSIDE, False: OUTSIDE}

CandidateColumns = Mapping[str, Collection[str]]
"""Some candidates' values of each attribute, and their bidders under BIDDER."""


def appearance_rate(usual_candidates: float) -> float:
    """The share of auctions whose candidates are counted, where they have so many on average.

    An auction's own size does not enter, so every appearance has the same chance and counts as one.
    """
    return _SAMPLED_CANDIDATES / max(usual_candidates, _SMALL_AUCTION)


def covered(scope: Scope, columns: CandidateColumns) -> Iterable[bool]:
    """Whether each candidate is in the scope's `where`, which must not be empty."""
    passed = [map(is_wanted, _column(columns, key)) for key, is_wanted in scope.tests]
    return passed[0] if len(passed) == 1 else map(all, zip(*passed, strict=True))


def members_of(scope: Scope, columns: CandidateColumns) -> Iterable[str]:
    """The name under which a scope counts each candidate, or "" if it does not."""
    if scope.per is None:
        return map(_SIDES.__getitem__, covered(scope, columns))
    names = comparable(scope.per, _column(columns, scope.per))
    # A name times False is "". Every auction comes through here, so no step is a Python loop.
    return map(mul, names, covered(scope, columns)) if scope.where else names


def _column(columns: CandidateColumns, key: str) -> Iterable[str]:
    return columns.get(key) or repeat("", len(columns[BIDDER]))


class Tally:
    """What has happened since the ledger was last brought up to date."""

    def __init__(self, layout: LedgerShape) -> None:
        self._segments, self._scopes, self._keys = layout.segments, layout.scopes, layout.keys
        self._width = len(layout.segments) + 1
        self.requests: list[int]
        """How many there have been in each segment, and then in none that is known."""
        self._clear()

    def add(
        self, kind: int, segment: int, columns: CandidateColumns, amounts: Sequence[float]
    ) -> None:
        """Adds EXPOSURE or APPEARANCES to some candidates, given all of the layout's keys."""
        for key, gathered in self._columns.items():
            gathered += columns[key]
        self._cells += [kind * self._width + segment] * len(amounts)
        self._amounts += amounts

    def extend(self, other: Self) -> None:
        for key, gathered in self._columns.items():
            gathered += other._columns[key]
        self._cells += other._cells
        self._amounts += other._amounts
        self.requests = list(map(add, self.requests, other.requests))

    def drain(self, period: float) -> list[Page]:
        """Everything gathered so far. The first page is that of TOTALS."""
        cells, amounts = np.array(self._cells, np.intp), np.array(self._amounts, float)
        totals = np.zeros((1, len(KINDS), self._width))
        totals[0, EXPOSURE] = np.bincount(cells, amounts, totals.size)[: self._width]
        totals[0, APPEARANCES] = self.requests
        pages = [Page(period, TOTALS, self._segments, ["all"], totals)]
        for scope in self._scopes:
            numbers = numbering()
            # Row 0 takes those that the scope does not count.
            rows = numbered(chain([""], members_of(scope, self._columns)), numbers)[1:]
            sums = np.bincount(rows * totals.size + cells, amounts, len(numbers) * totals.size)
            table, members = sums.astype(float).reshape(-1, *totals.shape[1:]), list(numbers)
            for start in range(1, len(members), PAGE_MEMBERS):
                part = slice(start, start + PAGE_MEMBERS)
                pages.append(Page(period, scope.key, self._segments, members[part], table[part]))
        self._clear()
        return pages

    def _clear(self) -> None:
        self.requests = [0] * self._width
        self._columns: dict[str, list[str]] = {key: [] for key in self._keys}
        self._cells: list[int] = []
        self._amounts: list[float] = []

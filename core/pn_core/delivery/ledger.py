"""A worker's copy of the ledger: the window's exposure and appearances, in memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pn_core.arrays import Floats, Ints
from pn_core.delivery.goals import Scope, SegmentColumns
from pn_core.delivery.pages import APPEARANCES, EXPOSURE, KINDS, Page
from pn_core.delivery.plan import DeliveryPlan
from pn_core.delivery.room import MAX_MEMBERS, grown
from pn_core.delivery.rows import NO_ROW, Rows
from pn_core.records import BIDDER

PERIODS = 28
"""The window moves on in so many steps: every six hours, if it is a week long."""
_MEMBER_BYTES = 250
"""Its name, its entry in the dictionary of rows, and its pushes."""
TOTALS = ""
"""The scope whose one member has everybody's exposure, and the requests as its appearances."""


@dataclass(frozen=True)
class LedgerShape:
    """What a ledger counts. A worker keeps one copy for the versions that agree on this."""

    window_s: float
    segments: tuple[str, ...]
    scopes: frozenset[Scope]

    @classmethod
    def of(cls, plan: DeliveryPlan) -> Self:
        scopes = frozenset(goal.scope for goal in plan.goals)
        return cls(plan.settings.window_s, plan.segments, scopes)

    @cached_property
    def keys(self) -> set[str]:
        """The attributes that its scopes read, and BIDDER."""
        return {BIDDER}.union(*([each.per or BIDDER, *dict(each.where)] for each in self.scopes))

    @cached_property
    def columns(self) -> SegmentColumns:
        return SegmentColumns(self.segments)

    def period_at(self, time: float) -> float:
        length = self.window_s / PERIODS
        return time // length * length


class Book:
    """The counts of one scope, with a row for each member."""

    def __init__(self, columns: int) -> None:
        self.rows = Rows()
        self.names: list[str] = []
        """By row; "" for a row that is free."""
        self.counts: Floats = np.zeros((0, len(KINDS), columns))
        """The window's, laid out as in a `Page`. It may have more rows than `names`."""
        self._periods: dict[float, tuple[Floats, int]] = {}
        """Each one's own counts, and how many of their rows are in use."""
        self._free: list[int] = []

    @property
    def is_full(self) -> bool:
        return len(self.rows) >= MAX_MEMBERS

    @property
    def size_bytes(self) -> int:
        """Roughly. Unlike the rest, it may be read while another thread adds."""
        rows = len(self.names) + sum(used for _, used in list(self._periods.values()))
        members_bytes = len(self.names) * _MEMBER_BYTES + self.rows.known_bytes
        return rows * self.counts[:1].nbytes + members_bytes

    def add(self, period: float, members: Sequence[str], counts: Floats) -> Ints:
        """Gives the rows that changed."""
        rows = self.rows.find(members)
        if len(new := np.flatnonzero(rows < 0)):
            rows[new] = [self._admit(members[each]) for each in new.tolist()]
            rows, counts = rows[rows >= 0], counts[rows >= 0]
        self.counts = grown(self.counts, len(self.names))
        own, _ = self._periods.get(period, (self.counts[:0], 0))
        own = grown(own, len(self.names))
        self._periods[period] = own, len(self.names)
        self.counts[rows] += counts
        own[rows] += counts
        return rows

    def expire(self, before: float) -> bool:
        """Takes out the periods that began before a time, and says whether there were any."""
        old = [period for period in self._periods if period < before]
        for counts, used in map(self._periods.pop, old):
            window = self.counts[:used]
            window -= counts[:used]
            window[window < 1e-6] = 0  # All that is left there is rounding.
        return bool(old)

    def release_empty(self, rows: Ints) -> list[str]:
        """Frees those of the rows that have nothing in the window, and gives their names."""
        released = []
        for row in rows[~self.counts[rows].any(axis=(1, 2))].tolist():
            if name := self.names[row]:
                del self.rows[name]
                self.names[row] = ""
                self._free.append(row)
                released.append(name)
        return released

    def names_at(self, rows: Ints) -> list[str]:
        return [*map(self.names.__getitem__, rows.tolist())]

    def counts_of(self, members: Sequence[str]) -> Floats:
        """With zeros for those that have no row."""
        nothing = np.zeros(self.counts.shape[1:])
        return np.array([self.counts[self.rows[m]] if m in self.rows else nothing for m in members])

    def _admit(self, name: str) -> int:
        if self.is_full:
            return NO_ROW
        if self._free:
            row = self._free.pop()
            self.names[row] = name
        else:
            row = len(self.names)
            self.names.append(name)
        self.rows[name] = row
        return row


class Ledger:
    """A book for each scope of one mechanism's goals. It is for one thread at a time."""

    def __init__(self, layout: LedgerShape) -> None:
        self.layout, self.segments = layout, layout.segments
        scopes = [TOTALS, *(scope.key for scope in layout.scopes)]
        self.books = {scope: Book(len(self.segments) + 1) for scope in scopes}
        self.unseen = 0.0
        """The exposure that is usually delivered between two updates of this copy."""

    @property
    def members(self) -> int:
        """In its largest book."""
        return max(len(book.rows) for book in self.books.values())

    @property
    def exposure(self) -> Floats:
        """Everybody's, in each segment and then in none that is known."""
        return self._totals(EXPOSURE)

    @property
    def requests(self) -> Floats:
        """In the same columns."""
        return self._totals(APPEARANCES)

    @property
    def audience(self) -> Floats:
        """Each segment's share of the requests whose segment is known; all 0 if there are none."""
        requests = self.requests[:-1]
        return requests / max(float(requests.sum()), 1)

    def add(self, page: Page) -> Ints:
        """Gives the rows that changed in the book of the page's scope, if it has one."""
        if page.scope not in self.books:
            return np.zeros(0, np.intp)
        counts = page.counts
        if page.segments != self.segments:
            # Another version wrote it. A segment that this one lacks counts as unknown.
            columns = map(self.layout.columns.of, page.segments)
            counts = counts @ np.eye(len(self.segments) + 1)[[*columns, -1]]
        # The nudge keeps rounding from moving a period's start into the period before.
        period = self.layout.period_at(page.period + 1e-3)
        return self.books[page.scope].add(period, page.members, counts)

    def add_all(self, pages: Iterable[Page]) -> None:
        for page in pages:
            self.add(page)

    def expire(self, now: float) -> bool:
        expired = [book.expire(now - self.layout.window_s) for book in self.books.values()]
        return any(expired)

    def _totals(self, kind: int) -> Floats:
        totals: Floats = self.books[TOTALS].counts[:, kind].sum(0)
        return totals

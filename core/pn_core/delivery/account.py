"""One worker's view of a mechanism's delivery: its ledger, and each version's steering by it."""

from collections.abc import Iterable, Iterator
from itertools import compress

import numpy as np

from pn_core.delivery.ledger import TOTALS, Ledger, LedgerShape
from pn_core.delivery.pages import APPEARANCES, EXPOSURE, PUSHES, Page
from pn_core.delivery.plan import DeliveryPlan
from pn_core.delivery.steerer import Score
from pn_core.delivery.steering import Steering
from pn_core.delivery.tally import Tally

FOLD_AUCTIONS = 100
"""A worker enters its own awards after so many auctions, or sooner when traffic is light."""
_MOST_FOLD_AUCTIONS, _FOLDS_A_WINDOW = 300, 100
"""It waits for more of them where that is still a small part of the window's."""
_SWEEP_ROWS = 400
"""Scoring so many takes about a millisecond."""


class Account:
    """It is for one thread, and no step takes much over a millisecond. The audit runs it too."""

    def __init__(self, layout: LedgerShape) -> None:
        self.layout = layout
        self.ledger = Ledger(layout)
        self.tally = Tally(layout)
        self.steerings: dict[str, Steering] = {}
        """By version."""
        self._fold_auctions: float = FOLD_AUCTIONS

    @property
    def is_fold_due(self) -> bool:
        return sum(self.tally.requests) >= self._fold_auctions

    def attach(self, version: str, plan: DeliveryPlan, score: Score | None) -> Steering:
        """A sweep gives it its first pushes."""
        self.steerings[version] = Steering(plan, self.ledger, score)
        return self.steerings[version]

    def replace(self, ledger: Ledger) -> None:
        """The old pushes stay in use until a sweep has brought them up to date."""
        self.ledger = ledger
        for steering in self.steerings.values():
            for steerer in steering.steerers:
                steerer.read_from(ledger)

    def fold(self, now: float, served_by: Steering) -> Iterator[Page]:
        """Enters the tally in the ledger, a page at each step, and gives it for other workers."""
        pages = self.tally.drain(self.layout.period_at(now))
        self.note_update(pages)
        part = float(self.ledger.requests.sum()) / _FOLDS_A_WINDOW
        self._fold_auctions = min(max(part, FOLD_AUCTIONS), _MOST_FOLD_AUCTIONS)
        for page in pages:
            for steerer in served_by.of_scope(page.scope):
                strengths = steerer.strengths[steerer.rows.find(page.members)]
                pushes = page.counts[:, PUSHES]
                np.maximum(pushes, page.counts[:, APPEARANCES] * strengths[:, None], out=pushes)
            self.enter(page)
            yield self._admitted(page)

    def _admitted(self, page: Page) -> Page:
        """Without the members that a full book has turned away, so the store stays bounded too."""
        book = self.ledger.books[page.scope]
        if not book.is_full:
            return page
        kept = [name in book.rows for name in page.members]
        return page._replace(members=list(compress(page.members, kept)), counts=page.counts[kept])

    def note_update(self, pages: Iterable[Page]) -> None:
        """Learns from pages that arrive together how far this copy lags behind delivery."""
        size = sum(float(page.counts[:, EXPOSURE].sum()) for page in pages if page.scope == TOTALS)
        # It follows the largest updates, and forgets one when three times as much has followed it.
        self.ledger.unseen = max(size, self.ledger.unseen - size / 3)

    def enter(self, page: Page) -> None:
        rows = self.ledger.add(page)
        for steering in self.steerings.values():
            for steerer in steering.of_scope(page.scope):
                steerer.refresh(rows)

    def sweep(self) -> Iterator[None]:
        """Goes over every member, a few at each step, and drops those that have left the window.

        The window and the audience move on even for a member that has had nothing added.
        """
        ledger = self.ledger
        for scope, book in ledger.books.items():
            for start in range(0, len(book.names) or 1, _SWEEP_ROWS):
                if self.ledger is not ledger:
                    return
                rows = np.arange(start, min(start + _SWEEP_ROWS, len(book.names)))
                released = book.release_empty(rows)
                for steering in self.steerings.values():
                    for steerer in steering.of_scope(scope):
                        steerer.forget(released)
                        steerer.review(rows)
                yield

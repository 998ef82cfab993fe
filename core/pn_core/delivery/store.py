"""The ledger's store: a log of additions for each mechanism, which all workers append to and read.

An entry holds the counts of many members at once. A row for each member would cost a hundred times
as much CPU, in every worker, when there are many bidders.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import sqlalchemy as sa

from pn_core.database import Database, StoreKind
from pn_core.delivery.pages import Page, merged, packed, unpacked
from pn_core.delivery.schema import REVISION, entries, heads, receipts

DELIVERY_STORE = StoreKind(
    title="delivery store",
    option="delivery",
    version_table="delivery_store_version",
    migrations="pn_core.delivery:migrations",
    revision=REVISION,
    oldest_readable=REVISION,
    lock_wait_s=5,
)
SETTLED_S = 30
"""Entries are merged only once they are so old, when every running worker has read them."""


@dataclass(frozen=True)
class Write:
    """Pages to be counted exactly once, however often the write is tried."""

    source: int
    """Identifies a worker's copy of the ledger, or a report."""
    sequence: int
    """It rises with each write from one source."""
    window_s: float
    pages: Sequence[Page]


@dataclass(frozen=True)
class News:
    revision: int
    is_whole: bool
    """Whether this is the whole ledger, the reader's own writes included, and not an addition."""
    contents: list[bytes]

    @property
    def pages(self) -> Iterator[Page]:
        return chain.from_iterable(map(unpacked, self.contents))


class DeliveryStore:
    """Every method blocks, and may raise StoreUnavailableError. It connects on first use."""

    def __init__(self, url: str) -> None:
        self._database = Database(url, DELIVERY_STORE, create=True)

    def append(self, mechanism: str, write: Write, now: float) -> range:
        """Gives the revisions that it added: none if this write had been made before."""
        by_expiry = defaultdict(list)
        for page in write.pages:
            by_expiry[page.period + write.window_s].append(page)
        contents = {expiry: packed(_fewer(pages)) for expiry, pages in by_expiry.items()}
        key = {"mechanism": mechanism, "source": write.source}
        with self._database.transaction(lock=f"delivery {mechanism}") as connection:
            last = connection.scalar(sa.select(receipts.c.sequence).filter_by(**key))
            if last is not None and last >= write.sequence:
                return range(0)
            receipt = {"sequence": write.sequence, "expires_at": now + write.window_s + SETTLED_S}
            _put(connection, receipts, key, receipt, exists=last is not None)
            head = _head(connection, mechanism)
            added = range(head + 1, head + 1 + len(contents))
            _put(
                connection,
                heads,
                {"mechanism": mechanism},
                {"revision": added[-1]},
                exists=head > 0,
            )
            rows = [
                {**key, "revision": revision, "written_at": now, "expires_at": at, "pages": pages}
                for revision, (at, pages) in zip(added, contents.items(), strict=True)
            ]
            connection.execute(entries.insert(), rows)
        return added

    def read(self, mechanism: str, reader: int, after: int | None) -> News:
        """What others than the reader have added since a revision, or else the whole ledger."""
        every = sa.select(entries.c.revision, entries.c.source, entries.c.pages)
        every = every.filter_by(mechanism=mechanism).order_by(entries.c.revision)
        with self._database.transaction() as connection:
            head = _head(connection, mechanism)
            if head == after:
                return News(head, False, [])
            if after is not None and head > after:
                rows = connection.execute(every.where(entries.c.revision > after)).all()
                # The reader may have seen a part of what a merged entry holds.
                if all(row.source is not None for row in rows):
                    others = [row.pages for row in rows if row.source != reader]
                    return News(max([head, *(row.revision for row in rows)]), False, others)
            rows = connection.execute(every).all()
        revision = max([head, *(row.revision for row in rows)])
        return News(revision, True, [row.pages for row in rows])

    def compact(self, mechanism: str, now: float) -> None:
        """Deletes what has left its window, and merges the settled entries of each period."""
        own = entries.c.mechanism == mechanism
        with self._database.transaction(lock="delivery expiry") as connection:
            for table in entries, receipts:
                connection.execute(table.delete().where(table.c.expires_at < now))
        with self._database.transaction() as connection:
            settled = sa.select(sa.func.max(entries.c.revision))
            last = connection.scalar(settled.where(own, entries.c.written_at < now - SETTLED_S))
            old = own & (entries.c.revision <= (last or 0))
            scattered = sa.select(entries.c.expires_at).where(old).group_by(entries.c.expires_at)
            expiries = connection.scalars(scattered.having(sa.func.count() > 1)).all()
        for expiry in expiries:
            self._merge(mechanism, old & (entries.c.expires_at == expiry))

    def close(self) -> None:
        self._database.close()

    def _merge(self, mechanism: str, which: sa.ColumnElement[bool]) -> None:
        """The slow part is done without the lock, so that nobody's write waits for it."""
        with self._database.transaction() as connection:
            rows = connection.execute(sa.select(entries).where(which)).all()
        if len(rows) < 2:
            return
        pages = packed(merged(chain.from_iterable(unpacked(row.pages) for row in rows)))
        last = max(rows, key=lambda row: row.revision)
        with self._database.transaction(lock=f"delivery {mechanism}") as connection:
            present = connection.scalars(sa.select(entries.c.revision).where(which)).all()
            # Another worker may have merged some of them meanwhile, which leaves fewer.
            if len(present) == len(rows):
                connection.execute(entries.delete().where(which))
                connection.execute(
                    entries.insert(), {**last._asdict(), "source": None, "pages": pages}
                )


def _fewer(pages: list[Page]) -> list[Page]:
    """Large pages come from many bidders and share few of them, so merging those gains little."""
    large = [page for page in pages if page.is_large]
    return merged(page for page in pages if not page.is_large) + large


def _head(connection: sa.Connection, mechanism: str) -> int:
    return connection.scalar(sa.select(heads.c.revision).filter_by(mechanism=mechanism)) or 0


def _put(
    connection: sa.Connection,
    table: sa.Table,
    key: Mapping[str, object],
    values: Mapping[str, object],
    *,
    exists: bool,
) -> None:
    change = table.update().filter_by(**key) if exists else table.insert().values(**key)
    connection.execute(change.values(**values))

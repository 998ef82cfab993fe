"""This worker's copy of one ledger, kept in step with the store in the background.

The copy is only touched on the event loop, in steps of about a millisecond. Threads talk to the
store. Auctions never wait for either: while the store is down they go on from what the copy knows.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from pn_common.errors import PreferenceNetError
from pn_core.delivery.account import Account
from pn_core.delivery.ledger import Ledger, LedgerShape
from pn_core.delivery.pages import Page, merged
from pn_core.delivery.steering import Steering
from pn_core.delivery.store import DeliveryStore, Write
from pn_core.delivery.tally import Tally
from pn_server.engine.side_process import SideProcess
from pn_server.engine.store_process import COMPACTIONS
from pn_server.engine.threads import Threads

_log = logging.getLogger(__name__)
_TICK_S = 0.25
_IDLE_SYNC_S = 1.0
_STEP_PAUSE_S, _LARGE_PAGE_PAUSE_S = 0.001, 0.006
_SWEEP_PAUSE_S = 0.05
"""A sweep need not hurry, since a member's pushes are also renewed whenever it is counted."""
_MANY_MEMBERS = 5000
"""A larger ledger is compacted by the store process. It is also exchanged less often, since each
of its bidders has little of the traffic, and each exchange holds auctions up."""
_COMPACT_EVERY_S = 64
"""The store is compacted after as many entries as one worker writes in this time. The worker that
writes the last of them does it for all."""
_LOOSE_PAGES = 500
"""Unsent pages are merged when there are so many more than twice what the last merge left."""


class Replica:
    def __init__(
        self,
        mechanism: str,
        layout: LedgerShape,
        store: DeliveryStore,
        threads: Threads,
        stores: SideProcess,
    ) -> None:
        self.mechanism, self.account = mechanism, Account(layout)
        self.ready = asyncio.Event()
        """Set once it steers by all that the store holds, or has found the store down."""
        self._newest = self.account.ledger
        """It differs from the account's while it is being read from the store."""
        self._store, self._threads, self._stores = store, threads, stores
        self._source, self._sequence = secrets.randbits(63), 0
        self._revision: int | None = None
        self._served_by: Steering | None = None
        self._outbox: list[Page] = []
        self._merged_pages = 0
        self._unconfirmed: Write | None = None
        """It may have reached the store, so it is tried again as it is."""
        self._heard_s = time.monotonic()
        self._changed = self._failing = self._compaction_due = False
        self._turn, self._folding, self._fold_due = asyncio.Lock(), asyncio.Lock(), asyncio.Event()
        chores = self._keep_folding, self._keep_in_step, self._keep_fresh, self._keep_small
        self._tasks = [asyncio.create_task(_repeat(chore)) for chore in chores]

    @property
    def age_s(self) -> float:
        return time.monotonic() - self._heard_s

    @property
    def size_bytes(self) -> int:
        ledgers = {self.account.ledger, self._newest}
        return sum(book.size_bytes for ledger in ledgers for book in ledger.books.values())

    @property
    def is_stored(self) -> bool:
        """Whether the store has all that this copy has entered."""
        return not self._outbox and not self._unconfirmed

    @property
    def _exchange_every_s(self) -> float:
        """While there is something to write."""
        return _IDLE_SYNC_S if self._failing or self._is_large else _TICK_S

    @property
    def _is_large(self) -> bool:
        return self.account.ledger.members > _MANY_MEMBERS

    def count(self, tally: Tally, served_by: Steering) -> None:
        self.account.tally.extend(tally)
        self._served_by = served_by
        if self.account.is_fold_due:
            self._fold_due.set()

    def note_change(self) -> None:
        """Has every member's pushes looked at again soon."""
        self._changed = True

    async def catch_up(self, wait_s: float) -> None:
        """Exchanges news with the store now, unless that takes longer than `wait_s`."""
        await asyncio.shield(self._fold())
        if not self._failing:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._catch_up(), wait_s)
        self._expire()

    async def close(self, wait_s: float) -> None:
        await self._fold()
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                while not self.is_stored:
                    await self._catch_up()
                    await asyncio.sleep(_TICK_S if self._failing else 0)
        for task in self._tasks:
            task.cancel()
        if not self.is_stored:
            _log.error("delivery was not stored", extra={"mechanism": self.mechanism})

    async def _catch_up(self) -> None:
        # An exchange must not be cancelled halfway, so only the wait for its turn can be.
        async with self._turn:
            pass
        await asyncio.shield(self._sync())

    async def _fold(self) -> None:
        async with self._folding:
            if self._served_by and any(self.account.tally.requests):
                for page in self.account.fold(time.time(), self._served_by):
                    self._outbox.append(page)
                    self._changed = True
                    await _pause_after(page)

    def _expire(self) -> None:
        if self.account.ledger.expire(time.time()):
            self._changed = self._compaction_due = True

    async def _keep_folding(self) -> None:
        while await self._fold_due.wait():
            self._fold_due.clear()
            await self._fold()

    async def _keep_in_step(self) -> None:
        await self._fold()
        if not self.is_stored or self._revision is None or self.age_s > _IDLE_SYNC_S:
            await self._sync()
            self.ready.set()
            await asyncio.sleep(self._exchange_every_s - _TICK_S)

    async def _keep_fresh(self) -> None:
        await self._fold()
        self._expire()
        if self._changed:
            self._changed = False
            await self._sweep(_SWEEP_PAUSE_S)

    async def _keep_small(self) -> None:
        outbox, count = self._outbox, len(self._outbox)
        if count > 2 * self._merged_pages + _LOOSE_PAGES:
            pages = await self._threads.run(merged, self._in_window(outbox))
            # If a write took these pages meanwhile, it merged a copy, and this list is out of use.
            outbox[:count], self._merged_pages = pages, len(pages)
        if self._compaction_due and not self._failing:
            self._compaction_due = False
            with suppress(PreferenceNetError):  # The next exchange reports the trouble.
                await self._compact()

    async def _compact(self) -> None:
        if self._is_large:
            await self._stores.run(COMPACTIONS, "compact", self.mechanism)
        else:
            await self._threads.run(self._store.compact, self.mechanism, time.time())

    async def _sweep(self, pause_s: float) -> None:
        for _ in self.account.sweep():
            await asyncio.sleep(pause_s)

    async def _sync(self) -> None:
        async with self._turn:
            try:
                await self._send()
                await self._receive()
            except PreferenceNetError as error:
                if not self._failing:
                    fields = {"mechanism": self.mechanism, "cause": str(error)}
                    _log.error("steering goes on without the delivery store", extra=fields)
                self._failing = True
                return
            if self._failing:
                _log.info("the delivery store is back", extra={"mechanism": self.mechanism})
            self._failing, self._heard_s = False, time.monotonic()

    async def _send(self) -> None:
        if self._unconfirmed:
            await self._confirm(self._unconfirmed)
        pages, self._outbox, self._merged_pages = self._in_window(self._outbox), [], 0
        if pages:
            self._sequence += 1
            window_s = self.account.layout.window_s
            self._unconfirmed = Write(self._source, self._sequence, window_s, pages)
            await self._confirm(self._unconfirmed)

    async def _confirm(self, write: Write) -> None:
        added = await self._threads.run(self._store.append, self.mechanism, write, time.time())
        self._unconfirmed = None
        self.note_written(added)

    def note_written(self, revisions: range) -> None:
        every = round(_COMPACT_EVERY_S / self._exchange_every_s)
        self._compaction_due |= any(each % every == 0 for each in revisions)

    async def _receive(self) -> None:
        account, run = self.account, self._threads.run
        news = await run(self._store.read, self.mechanism, self._source, self._revision)
        if news.is_whole:
            self._newest = ledger = Ledger(account.layout)
            await run(ledger.add_all, news.pages)
            ledger.add_all(self._outbox)
            ledger.expire(time.time())
            account.replace(ledger)
            self._compaction_due = True  # Workers that live briefly might never get their turn.
            await self._sweep(_STEP_PAUSE_S)
        elif news.contents:
            pages = self._in_window(await run(merged, news.pages))
            account.note_update(pages)
            for page in pages:
                account.enter(page)
                await _pause_after(page)
            self._changed = True
        self._revision = news.revision

    def _in_window(self, pages: list[Page]) -> list[Page]:
        start = time.time() - self.account.layout.window_s
        return [page for page in pages if page.period >= start]


async def _pause_after(page: Page) -> None:
    """The calls that a page has held up are answered before the next page holds up any more."""
    await asyncio.sleep(_LARGE_PAGE_PAUSE_S if page.is_large else _STEP_PAUSE_S)


async def _repeat(chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await chore()
        except Exception:
            _log.exception("a background task failed", extra={"task": chore.__name__})
        await asyncio.sleep(_TICK_S)

"""Delivery goals in a worker: steering each auction, and counting what it awards."""

import asyncio
import time
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from random import random

import numpy as np

from pn_core.bundles.bundle import Bundle
from pn_core.delivery.ledger import LedgerShape
from pn_core.delivery.pages import APPEARANCES, EXPOSURE
from pn_core.delivery.plan import DeliveryPlan
from pn_core.delivery.requests import columns_of, competitors_of, winners_of
from pn_core.delivery.store import DeliveryStore
from pn_core.delivery.tally import Tally, appearance_rate
from pn_core.records import BIDDER, Request, Result
from pn_server.engine.delivery_replica import Replica
from pn_server.engine.hooks import Hooks
from pn_server.engine.registry import Route
from pn_server.engine.side_process import SideProcess
from pn_server.engine.threads import Threads

_KEEP_S = 60
"""How long a version out of service, such as a pinned one, is kept after its last use."""
_RECENT_AUCTIONS = 10_000
_FIRST_READ_S = 3.0
_LAST_WRITE_S = 3.0


class Steered:
    """One version that has goals."""

    def __init__(self, bundle: Bundle, plan: DeliveryPlan, replica: Replica) -> None:
        self.name, self.plan, self.replica = bundle.version, plan, replica
        self.steering = replica.account.attach(bundle.version, plan, bundle.score_tables)
        self.column_of = replica.account.layout.columns.of
        self.used_s = time.monotonic()
        self.usual_candidates, self._auctions = 0.0, 0

    def note_sizes(self, sizes: Sequence[int]) -> None:
        """Keeps `usual_candidates` at the mean of recent auctions."""
        self._auctions = min(self._auctions, _RECENT_AUCTIONS) + len(sizes)
        excess = sum(sizes) - self.usual_candidates * len(sizes)
        self.usual_candidates += excess / max(self._auctions, 1)


class Delivery(Hooks):
    """The store is first opened for a version with goals, so other servers never create one."""

    def __init__(self, url: str, stores: SideProcess) -> None:
        self._store, self._stores = DeliveryStore(url), stores
        self._threads = Threads("use the delivery store")
        self._versions: dict[tuple[str, str], Steered] = {}
        self._replicas: dict[tuple[str, LedgerShape], Replica] = {}

    def steered(self, bundle: Bundle) -> Steered | None:
        if (plan := bundle.delivery) is None:
            return None
        version = self._versions.get((bundle.name, bundle.version))
        if version is None:
            key = bundle.name, LedgerShape.of(plan)
            if key not in self._replicas:
                self._replicas[key] = Replica(*key, self._store, self._threads, self._stores)
            version = Steered(bundle, plan, self._replicas[key])
            version.replica.note_change()
            self._versions[bundle.name, bundle.version] = version
        version.used_s = time.monotonic()
        return version

    def before(self, bundle: Bundle, requests: Sequence[Request]) -> None:
        if (version := self.steered(bundle)) is None:
            return
        ranked = [request for request in requests if request.candidates]
        candidates = [request.candidates for request in requests if request.candidates]
        sizes = [len(each.bidder_ids) for each in candidates]
        version.note_sizes(sizes)
        segments = np.array([version.column_of(request.segment) for request in ranked], np.intp)
        columns = columns_of(candidates, version.replica.account.layout.keys)
        adjustments = version.steering.adjustments(columns, segments.repeat(sizes))
        micros, start = array("q", adjustments.tobytes()), 0
        for request, size in zip(ranked, sizes, strict=True):
            request.adjustments_micros = micros[start : start + size]
            start += size

    def after(
        self,
        bundle: Bundle,
        requests: Sequence[Request],
        results: Sequence[Result],
        *,
        shadow: bool,
    ) -> Callable[[], None] | None:
        if (version := self.steered(bundle)) is None:
            return None
        plan, layout = version.plan, version.replica.account.layout
        tally, keys, rate = Tally(layout), layout.keys, appearance_rate(version.usual_candidates)
        for request, result in zip(requests, results, strict=True):
            winners = winners_of(request, result, keys)
            result.goals_met, result.preference_score = version.steering.verdict(winners)
            if shadow or request.dry_run:
                continue
            segment = version.column_of(request.segment)
            tally.requests[segment] += 1
            if plan.settings.count == "awards":
                weights = [plan.weights[award.slot_id] for award in result.awards]
                tally.add(EXPOSURE, segment, winners, weights)
            if random() < rate:
                seen = competitors_of(request, keys)
                tally.add(APPEARANCES, segment, seen, [1.0] * len(seen[BIDDER]))
        return partial(version.replica.count, tally, version.steering)

    def size_bytes(self) -> int:
        """Roughly the memory that the ledgers take."""
        return sum(replica.size_bytes for replica in self._replicas.values())

    async def start(self, routes: Mapping[str, Route]) -> None:
        """Reads the ledgers before the first auction, unless the store is slow."""
        await self.follow(routes)
        with suppress(TimeoutError):
            reads = [replica.ready.wait() for replica in self._replicas.values()]
            await asyncio.wait_for(asyncio.gather(*reads), _FIRST_READ_S)

    async def follow(self, routes: Mapping[str, Route]) -> None:
        """Keeps a ledger for each version in service, and drops those that nothing uses."""
        for route in routes.values():
            for bundle in in_service(route):
                self.steered(bundle)
        for key, version in list(self._versions.items()):
            if time.monotonic() - version.used_s > _KEEP_S:
                del self._versions[key], version.replica.account.steerings[key[1]]
        for ledger, replica in list(self._replicas.items()):
            if not replica.account.steerings and replica.is_stored:
                await self._replicas.pop(ledger).close(0)

    async def close(self) -> None:
        await asyncio.gather(*(each.close(_LAST_WRITE_S) for each in self._replicas.values()))
        self._store.close()


def in_service(route: Route) -> Iterator[Bundle]:
    return filter(None, (route.current, route.canary, route.shadow))

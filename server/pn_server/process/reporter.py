"""A worker's reports to the supervisor."""

import asyncio
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from queue import SimpleQueue

from pn_core.bundles.bundle import Bundle
from pn_core.records import RejectionReason, WarningCode
from pn_server.engine.meter import Meter
from pn_server.engine.registry import Route
from pn_server.errors import ERROR_CODES
from pn_server.process.metric_names import COUNTERS, HISTOGRAMS, SUMMARIES, VERSION, Gauges
from pn_server.process.metrics import Report

_LAST_LABELS: dict[str, list[str]] = {
    "pn_rejected_bids": [reason.value for reason in RejectionReason],
    "pn_warnings": [code.value for code in WarningCode],
    "pn_auction_errors": ERROR_CODES,
}


class Reporter:
    """Sends on a thread: a supervisor that has stopped reading must not hold up auctions."""

    def __init__(
        self, meter: Meter, send: Callable[[Report], object], orphaned: Callable[[], object]
    ) -> None:
        """`orphaned` is called on the event loop if the supervisor is gone."""
        self._meter, self._send, self._orphaned = meter, send, orphaned
        self._loop = asyncio.get_running_loop()
        self._outbox: SimpleQueue[Report] = SimpleQueue()
        self._idle = threading.Event()
        self._idle.set()
        self._known: set[tuple[str, ...]] = set()
        threading.Thread(target=self._work, name="reports", daemon=True).start()

    def report(
        self, routes: Mapping[str, Route], *, serving: bool, gauges: Gauges | None = None
    ) -> None:
        """While the last report is unsent, the counts go on adding up in the meter."""
        if not self._idle.is_set():
            return
        shares_sold = {}
        for labels, bundle in _in_service(routes):
            if labels not in self._known:
                self._known.add(labels)
                self._start_at_zero(labels)
            if (audit := bundle.manifest.audit) and math.isfinite(audit.share_sold.value):
                shares_sold[labels] = audit.share_sold.value
        self._idle.clear()
        self._outbox.put(Report(self._meter.take(), serving, shares_sold, gauges))

    def report_last(self, wait_s: float) -> None:
        if self._idle.wait(wait_s):
            self.report({}, serving=False)
            self._idle.wait(wait_s)

    def _start_at_zero(self, labels: tuple[str, ...]) -> None:
        """Prometheus takes a counter's first sample as its start, and would miss a first rise."""
        for name, (_, label_names) in (COUNTERS | SUMMARIES | HISTOGRAMS).items():
            if label_names and label_names == VERSION[: len(label_names)]:
                self._meter.add(name, labels[: len(label_names)], 0)
            for last in _LAST_LABELS.get(name, ()):
                self._meter.add(name, (*labels, last), 0)

    def _work(self) -> None:
        while True:
            try:
                self._send(self._outbox.get())
            except OSError:
                if not self._loop.is_closed():
                    self._loop.call_soon_threadsafe(self._orphaned)
            self._idle.set()


def _in_service(routes: Mapping[str, Route]) -> Iterator[tuple[tuple[str, ...], Bundle]]:
    for name, route in routes.items():
        for bundle, role in (
            (route.current, "served"),
            (route.canary, "served"),
            (route.shadow, "shadow"),
        ):
            if bundle:
                yield (name, bundle.version, role), bundle

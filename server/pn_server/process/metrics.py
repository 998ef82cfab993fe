"""Prometheus metrics, summed over workers, and the HTTP endpoint that serves them."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from itertools import accumulate
from socketserver import ThreadingTCPServer
from typing import NamedTuple

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
    SummaryMetricFamily,
)

from pn_server.process.address import Address, cannot_listen

REPORT_EVERY_S = 0.1
LATENCY_BOUNDS_S = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)
_SILENCE_S = 5
"""A worker that has not reported for this long no longer counts as serving."""

Counts = defaultdict[tuple[str, tuple[str, ...], str | int], float]
"""By metric, label values and part: "sum", "count" or the number of a histogram's bucket."""

_VERSION = ("mechanism", "version", "role")
_COUNTERS = {
    "pn_auctions": ("Auctions run.", _VERSION),
    "pn_awards": ("Slots awarded.", _VERSION),
    "pn_revenue_micros": ("The sum of the awards' prices.", _VERSION),
    "pn_preference_met": ("Auctions whose score reached the pass mark.", _VERSION),
    "pn_rejected_bids": ("Prices dropped.", (*_VERSION, "reason")),
    "pn_warnings": ("Warnings given, such as bid_out_of_range.", (*_VERSION, "code")),
    "pn_auction_errors": ("Auctions that a version refused.", (*_VERSION, "code")),
    "pn_call_errors": ("Calls, and auctions inside calls, that failed.", ("method", "code")),
    "pn_expired_auctions": ("Auctions not run because their caller had given up.", ()),
    "pn_shadow_dropped": ("Auctions that a shadow skipped because the worker was busy.", ()),
    "pn_auction_log_written": ("Auctions written to the auction log.", ()),
    "pn_auction_log_dropped": ("Auctions missing from the auction log.", ()),
    "pn_load_failures": ("Bundles and rollout files that did not load.", ("mechanism",)),
    "pn_worker_restarts": ("Workers that died and were replaced.", ()),
}
_SUMMARIES = {
    "pn_regret_micros": ("Regret found in checked auctions, summed over bidders.", _VERSION),
    "pn_preference_score": ("The score of each allocation.", _VERSION),
}
_HISTOGRAMS = {
    "pn_auction_seconds": ("From an auction's arrival to its result.", _VERSION),
    "pn_call_seconds": ("From a successful call's arrival to its answer.", ("method",)),
}


class Report(NamedTuple):
    """What a worker tells the supervisor, every REPORT_EVERY_S."""

    counts: Counts
    serving: bool
    """Whether it can run auctions."""


class Totals:
    """Workers report differences, so what a dead one counted is kept."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._parts: dict[str, dict[tuple[str, ...], dict[str | int, float]]] = defaultdict(
            lambda: defaultdict(lambda: defaultdict(float))
        )
        self._serving_until_s: dict[int, float] = {}
        for name, (_, label_names) in _COUNTERS.items():
            if not label_names:
                self._parts[name][()]["sum"] = 0

    def add(self, worker: int, report: Report) -> None:
        with self._lock:
            for (name, labels, part), amount in report.counts.items():
                self._parts[name][labels][part] += amount
            self._serving_until_s[worker] = time.monotonic() + _SILENCE_S if report.serving else 0

    def count_death(self, worker: int) -> None:
        self.add(worker, Report(defaultdict(float, {("pn_worker_restarts", (), "sum"): 1}), False))

    def workers_serving(self) -> int:
        with self._lock:
            return sum(until_s > time.monotonic() for until_s in self._serving_until_s.values())

    def collect(self) -> list[Metric]:
        serving = GaugeMetricFamily(
            "pn_workers_serving", "Workers that can run auctions.", self.workers_serving()
        )
        with self._lock:
            return [serving, *self._families()]

    def _families(self) -> Iterator[Metric]:
        for name, (meaning, label_names) in _COUNTERS.items():
            counter = CounterMetricFamily(name, meaning, labels=label_names)
            for labels, parts in self._parts[name].items():
                counter.add_metric(labels, parts["sum"])
            yield counter
        for name, (meaning, label_names) in _SUMMARIES.items():
            summary = SummaryMetricFamily(name, meaning, labels=label_names)
            for labels, parts in self._parts[name].items():
                summary.add_metric(labels, int(parts["count"]), parts["sum"])
            yield summary
        bounds = [*map(str, LATENCY_BOUNDS_S), "+Inf"]
        for name, (meaning, label_names) in _HISTOGRAMS.items():
            histogram = HistogramMetricFamily(name, meaning, labels=label_names)
            for labels, parts in self._parts[name].items():
                running = accumulate(parts[bucket] for bucket in range(len(bounds)))
                histogram.add_metric(labels, list(zip(bounds, running, strict=True)), parts["sum"])
            yield histogram


def serve_metrics(address: Address, totals: Totals) -> Address:
    """Answer /metrics and /health on a thread of their own, and give the address in use."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            if self.path == "/health":
                healthy = totals.workers_serving() > 0
                status = HTTPStatus.OK if healthy else HTTPStatus.SERVICE_UNAVAILABLE
                self._reply(status, b"serving\n" if healthy else b"not serving auctions\n")
            elif self.path.partition("?")[0] == "/metrics":
                # Let each worker report, so that every call answered before the scrape is in it.
                time.sleep(2 * REPORT_EVERY_S)
                self._reply(HTTPStatus.OK, generate_latest(totals))
            else:
                self._reply(HTTPStatus.NOT_FOUND, b"see /metrics and /health\n")

        def _reply(self, status: HTTPStatus, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_LATEST)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """Scrapes are not worth a line each."""

    class Server(ThreadingTCPServer):
        address_family = address.family
        allow_reuse_address = daemon_threads = True

        def handle_error(self, *_: object) -> None:
            """A scraper that hangs up must not put a traceback among the JSON lines."""

    try:
        server = Server(address, Handler)
    except OSError as error:
        raise cannot_listen(address, error.strerror, "--metrics") from None
    threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
    return Address(*server.socket.getsockname()[:2])

"""Prometheus metrics, summed over workers, and the HTTP endpoint that serves them."""

import socket
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from itertools import accumulate
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
    SummaryMetricFamily,
)

from pn_server.process.address import Address, cannot_listen
from pn_server.process.drift import DriftWatch
from pn_server.process.metric_names import (
    COUNTERS,
    GAUGES,
    HISTOGRAMS,
    LATENCY_BOUNDS_S,
    SUMMARIES,
    Counts,
    Gauges,
)

REPORT_EVERY_S = 0.1
SILENCE_S = 5
"""A worker that has not reported for this long counts as frozen."""
MAX_CONNECTIONS = 32
"""More would take file descriptors from the auction log."""


class Report(NamedTuple):
    """What a worker tells the supervisor, every REPORT_EVERY_S."""

    counts: Counts
    serving: bool
    """Whether it can run auctions."""
    shares_sold: Mapping[tuple[str, ...], float] = {}
    """By the labels of each version that takes traffic: the share that it sold in its audit."""
    gauges: Gauges | None = None
    """Every worker sees the same ledger, so the latest report stands for all."""


class MetricTotals:
    """Workers report differences, so what a dead one counted is kept."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._parts: dict[str, dict[tuple[str, ...], dict[str | int, float]]] = defaultdict(
            lambda: defaultdict(lambda: defaultdict(float))
        )
        self._serving_until_s: dict[int, float] = {}
        self._alive_until_s = 0.0
        self._drift = DriftWatch()
        self._gauges: Gauges = {}
        for name, (_, label_names) in COUNTERS.items():
            if not label_names:
                self._parts[name][()]["sum"] = 0

    def add(self, worker: int, report: Report) -> None:
        with self._lock:
            for (name, labels, part), amount in report.counts.items():
                self._parts[name][labels][part] += amount
            if report.gauges is not None:
                self._gauges = report.gauges
            self._drift.update(report.shares_sold, report.counts)
            self._alive_until_s = until_s = time.monotonic() + SILENCE_S
            self._serving_until_s[worker] = until_s if report.serving else 0

    def count_death(self, worker: int) -> None:
        with self._lock:
            self._parts["pn_worker_restarts"][()]["sum"] += 1
            self._serving_until_s[worker] = 0

    def is_alive(self) -> bool:
        """Whether some worker's event loop is turning, even if it has no mechanism yet."""
        return self._alive_until_s > time.monotonic()

    def workers_serving(self) -> int:
        with self._lock:
            return sum(until_s > time.monotonic() for until_s in self._serving_until_s.values())

    def collect(self) -> list[Metric]:
        serving = GaugeMetricFamily(
            "pn_workers_serving", "Workers that can run auctions.", self.workers_serving()
        )
        with self._lock:
            return [serving, *self._families(), *self._drift.gauges()]

    def _families(self) -> Iterator[Metric]:
        for name, (meaning, label_names) in COUNTERS.items():
            counter = CounterMetricFamily(name, meaning, labels=label_names)
            for labels, parts in self._parts[name].items():
                counter.add_metric(labels, parts["sum"])
            yield counter
        for name, (meaning, label_names) in SUMMARIES.items():
            summary = SummaryMetricFamily(name, meaning, labels=label_names)
            for labels, parts in self._parts[name].items():
                summary.add_metric(labels, int(parts["count"]), parts["sum"])
            yield summary
        for name, (meaning, label_names) in GAUGES.items():
            gauge = GaugeMetricFamily(name, meaning, labels=label_names)
            for (own, labels), value in self._gauges.items():
                if own == name:
                    gauge.add_metric(labels, value)
            yield gauge
        bounds = [*map(str, LATENCY_BOUNDS_S), "+Inf"]
        for name, (meaning, label_names) in HISTOGRAMS.items():
            histogram = HistogramMetricFamily(name, meaning, labels=label_names)
            for labels, parts in self._parts[name].items():
                running = accumulate(parts[bucket] for bucket in range(len(bounds)))
                histogram.add_metric(labels, list(zip(bounds, running, strict=True)), parts["sum"])
            yield histogram


def serve_metrics(address: Address, totals: MetricTotals) -> Address:
    """Answer /metrics, /health and /live on threads of their own. Gives the address in use."""
    connections: dict[Any, None] = {}

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            if self.path == "/health":
                healthy = totals.workers_serving() > 0
                status = HTTPStatus.OK if healthy else HTTPStatus.SERVICE_UNAVAILABLE
                self._reply(status, b"serving\n" if healthy else b"not serving auctions\n")
            elif self.path == "/live":
                alive = totals.is_alive()
                status = HTTPStatus.OK if alive else HTTPStatus.SERVICE_UNAVAILABLE
                self._reply(status, b"alive\n" if alive else b"no worker is running\n")
            elif self.path.partition("?")[0] == "/metrics":
                # Let each worker report, so that every call answered before the scrape is in it.
                time.sleep(2 * REPORT_EVERY_S)
                self._reply(HTTPStatus.OK, generate_latest(totals))
            else:
                self._reply(HTTPStatus.NOT_FOUND, b"see /metrics, /health and /live\n")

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
        request_queue_size = 1024
        allow_reuse_address = daemon_threads = True

        def process_request(self, request: Any, client_address: Any) -> None:
            """Past the limit the oldest connection is dropped, so idle ones cannot fail a probe."""
            connections[request] = None
            for oldest in list(connections)[:-MAX_CONNECTIONS]:
                with suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)
            super().process_request(request, client_address)

        def close_request(self, request: Any) -> None:
            connections.pop(request, None)
            super().close_request(request)

        def handle_error(self, *_: object) -> None:
            """A scraper that hangs up must not put a traceback among the JSON lines."""

    try:
        server = Server(address, Handler)
    except OSError as error:
        raise cannot_listen(address, error.strerror, "--metrics") from None
    threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()
    return Address(*server.socket.getsockname()[:2])

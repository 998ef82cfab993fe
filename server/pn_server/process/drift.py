"""An alert for a version that sells a far different share than it did in its audit.

That happens when bids have moved away from those that it was trained on. With reserves that are
now too high, a version sells almost nothing, and yet no call fails.
"""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from prometheus_client.core import GaugeMetricFamily

from pn_server.process.metric_names import VERSION, Counts

_log = logging.getLogger(__name__)
WINDOW = 500
"""The auctions in one measurement. Its standard error is then at most 0.022."""
_LEAST_GAP, _MOST_GAP = 0.05, 0.2
"""The gap that counts as drift is half of the audit's share, but within these."""


@dataclass
class _Version:
    audit: float
    sold: float = 0.0
    auctions: float = 0.0
    recent: float | None = None

    @property
    def is_drifting(self) -> bool:
        allowed = min(max(self.audit / 2, _LEAST_GAP), _MOST_GAP)
        return self.recent is not None and abs(self.recent - self.audit) > allowed


class DriftWatch:
    def __init__(self) -> None:
        self._versions: dict[tuple[str, ...], _Version] = {}
        self._in_service: list[tuple[str, ...]] = []

    def update(self, audits: Mapping[tuple[str, ...], float], counts: Counts) -> None:
        """Take in one worker's report."""
        self._in_service = list(audits)
        for labels, audit in audits.items():
            version = self._versions.setdefault(labels, _Version(audit))
            version.sold += counts.get(("pn_share_sold", labels, "sum"), 0)
            version.auctions += counts.get(("pn_share_sold", labels, "count"), 0)
            if version.auctions >= WINDOW:
                self._measure(labels, version)

    def gauges(self) -> Iterator[GaugeMetricFamily]:
        audit, recent, drifting = (
            GaugeMetricFamily(f"pn_share_sold_{name}", meaning, labels=VERSION)
            for name, meaning in [
                ("audit", "The share that the version sold in its audit."),
                ("recent", f"The share that it sold in its last {WINDOW} or more auctions."),
                ("drifting", "1 while those two are far apart."),
            ]
        )
        for labels in self._in_service:
            version = self._versions[labels]
            audit.add_metric(labels, version.audit)
            drifting.add_metric(labels, version.is_drifting)
            if version.recent is not None:
                recent.add_metric(labels, version.recent)
        yield from (audit, recent, drifting)

    def _measure(self, labels: tuple[str, ...], version: _Version) -> None:
        was_drifting = version.is_drifting
        version.recent = version.sold / version.auctions
        version.sold = version.auctions = 0.0
        fields: dict[str, object] = dict(zip(VERSION, labels, strict=True))
        fields |= {"share_sold": round(version.recent, 3), "audit": round(version.audit, 3)}
        if version.is_drifting and not was_drifting:
            _log.warning("the share sold is far from the audit's", extra=fields)
        elif was_drifting and not version.is_drifting:
            _log.info("the share sold is near the audit's again", extra=fields)

"""What some auctions will add to the metrics and to the auction log, if they are answered."""

import os
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from pn_core.auction_log.files import FORMAT_VERSION, Entry, Packer
from pn_core.bundles.bundle import Bundle
from pn_core.records import Request, Result
from pn_server.engine.meter import Meter


class PendingRecord:
    """It holds sums and compressed entries, which take far less memory than results do."""

    def __init__(self) -> None:
        self.meter = Meter()
        self.frames: list[bytes] = []
        self.entries = 0
        self.deliveries: list[Callable[[], None]] = []

    def add(
        self,
        bundle: Bundle,
        requests: Sequence[Request],
        results: Sequence[Result],
        waits_s: Sequence[float],
        packer: Packer | None,
    ) -> None:
        """Give each result its id, and take in all but the dry runs. Without a packer, no log."""
        auction_ids = os.urandom(16 * len(results)).hex(" ", 16).split()
        for result, auction_id in zip(results, auction_ids, strict=True):
            result.auction_id = auction_id
        billed = [row for row in zip(requests, results, waits_s, strict=True) if not row[0].dry_run]
        if dry_runs := len(results) - len(billed):
            self.meter.add("pn_dry_runs", (bundle.name, bundle.version), dry_runs)
        if not billed:
            return
        self.meter.count_auctions(bundle, "served", billed)
        if packer:
            now = datetime.now(UTC)
            entries = [Entry(FORMAT_VERSION, now, request, result) for request, result, _ in billed]
            self.frames.append(packer.pack(entries))
            self.entries += len(entries)

    def extend(self, other: PendingRecord) -> None:
        self.meter.merge(other.meter)
        self.frames += other.frames
        self.entries += other.entries
        self.deliveries += other.deliveries

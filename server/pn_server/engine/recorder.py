"""Running auctions between the hooks, and recording those that are answered."""

import logging
from collections.abc import Callable, Sequence
from time import monotonic

from msgspec.structs import replace

from pn_common.errors import PreferenceNetError
from pn_core.auction_log.files import Packer
from pn_core.bundles.bundle import Bundle
from pn_core.records import Request, Result, ResultOrError
from pn_server.engine.hooks import Hooks
from pn_server.engine.log_queue import LogQueue
from pn_server.engine.meter import Meter
from pn_server.engine.record import PendingRecord
from pn_server.errors import for_caller, status_of

_log = logging.getLogger(__name__)


class Recorder:
    """A hook that fails is logged, and the auction goes on without it."""

    def __init__(self, meter: Meter, log: LogQueue | None, hooks: Hooks) -> None:
        self.meter = meter
        self.packer = Packer() if log else None
        self._log, self._hooks = log, hooks

    def run(self, bundle: Bundle, requests: Sequence[Request]) -> Sequence[ResultOrError]:
        self.steer(bundle, requests)
        try:
            return bundle.run(requests)
        except Exception as error:
            if len(requests) == 1:
                return [for_caller(error)]
        # A request that meets a bug must not fail the other callers' requests.
        return [self.run(bundle, [request])[0] for request in requests]

    def steer(self, bundle: Bundle, requests: Sequence[Request]) -> None:
        try:
            self._hooks.before(bundle, requests)
        except Exception:
            _log.exception("delivery goals were left out of an auction")

    def judge(
        self,
        record: PendingRecord | None,
        bundle: Bundle,
        requests: Sequence[Request],
        results: Sequence[Result],
    ) -> None:
        """Let the goals complete the results. A shadow has no record."""
        try:
            delivery = self._hooks.after(bundle, requests, results, shadow=record is None)
        except Exception:
            _log.exception("delivery goals were left out of an auction")
        else:
            if delivery and record:
                record.deliveries.append(delivery)

    def commit(self, record: PendingRecord, deadline_s: float, answer: Callable[[], None]) -> None:
        """Count the auctions, and call `answer` once they are in the log."""
        self.meter.merge(record.meter)
        for delivery in record.deliveries:
            try:
                delivery()
            except Exception:
                _log.exception("an auction's delivery was not counted")
        if self._log and record.entries:
            self._log.write(record.frames, record.entries, deadline_s, answer)
        else:
            answer()

    def count_error(self, bundle: Bundle, role: str, error: PreferenceNetError) -> None:
        labels = bundle.name, bundle.version, role, status_of(error)[0].name
        self.meter.add("pn_auction_errors", labels)

    def shadow(
        self, bundle: Bundle, served: Sequence[Request], arrivals_s: Sequence[float]
    ) -> None:
        """Run requests that another version has served, for the metrics only."""
        requests = [replace(request, adjustments_micros=[]) for request in served]
        answers, now_s, rows = self.run(bundle, requests), monotonic(), []
        for request, answer, arrived_s in zip(requests, answers, arrivals_s, strict=True):
            if isinstance(answer, Result):
                rows.append((request, answer, now_s - arrived_s))
            else:
                self.count_error(bundle, "shadow", answer)
        if rows:
            self.judge(None, bundle, [row[0] for row in rows], [row[1] for row in rows])
            self.meter.count_auctions(bundle, "shadow", rows)

"""One worker's counts since its last report. Plain sums, which cost the hot path little."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable

from pn_common.errors import PreferenceNetError
from pn_core.bundles.bundle import Bundle
from pn_core.records import PASS_MARK, Result
from pn_server.errors import status_of
from pn_server.process.metrics import LATENCY_BOUNDS_S, Counts


class Tally:
    def __init__(self) -> None:
        self._counts: Counts = defaultdict(float)

    def take(self) -> Counts:
        counts, self._counts = self._counts, defaultdict(float)
        return counts

    def add(self, name: str, labels: tuple[str, ...], amount: float = 1) -> None:
        self._counts[name, labels, "sum"] += amount

    def count_call(self, method: str, seconds: float) -> None:
        counts, labels = self._counts, (method,)
        counts["pn_call_seconds", labels, "sum"] += seconds
        counts["pn_call_seconds", labels, bisect_left(LATENCY_BOUNDS_S, seconds)] += 1

    def count_auctions(
        self,
        bundle: Bundle,
        role: str,
        answers: Iterable[Result | PreferenceNetError],
        waits_s: Iterable[float],
    ) -> None:
        counts, labels = self._counts, (bundle.name, bundle.version, role)
        buckets: dict[int, int] = defaultdict(int)
        auctions = awards = checked = scored = met = 0
        total_s = revenue = regret = score = 0.0
        for answer, wait_s in zip(answers, waits_s, strict=True):
            if not isinstance(answer, Result):
                self.add("pn_auction_errors", (*labels, status_of(answer)[0].name))
                continue
            auctions += 1
            total_s += wait_s
            buckets[bisect_left(LATENCY_BOUNDS_S, wait_s)] += 1
            awards += len(answer.awards)
            revenue += bundle.billed_micros(answer)
            if answer.bidders and answer.bidders[0].regret_micros is not None:
                checked += 1
                for bidder in answer.bidders:
                    regret += bidder.regret_micros or 0.0
            if answer.preference_score is not None:
                scored += 1
                score += answer.preference_score
                met += answer.preference_score >= PASS_MARK
            for rejected in answer.rejected_bids:
                self.add("pn_rejected_bids", (*labels, rejected.reason.value))
            for warning in answer.warnings:
                self.add("pn_warnings", (*labels, warning.code.value))
        counts["pn_auctions", labels, "sum"] += auctions
        counts["pn_awards", labels, "sum"] += awards
        counts["pn_revenue_micros", labels, "sum"] += revenue
        counts["pn_auction_seconds", labels, "sum"] += total_s
        for bucket, count in buckets.items():
            counts["pn_auction_seconds", labels, bucket] += count
        if checked:
            counts["pn_regret_micros", labels, "sum"] += regret
            counts["pn_regret_micros", labels, "count"] += checked
        if scored:
            counts["pn_preference_score", labels, "sum"] += score
            counts["pn_preference_score", labels, "count"] += scored
            counts["pn_preference_met", labels, "sum"] += met

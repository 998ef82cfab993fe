"""One worker's counts since its last report. Plain sums, which cost the hot path little."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

from pn_core.bundles.bundle import Bundle
from pn_core.records import Request, Result
from pn_server.process.metric_names import LATENCY_BOUNDS_S, Counts


class Meter:
    def __init__(self) -> None:
        self._counts: Counts = defaultdict(float)

    def take(self) -> Counts:
        counts, self._counts = self._counts, defaultdict(float)
        return counts

    def add(self, name: str, labels: tuple[str, ...], amount: float = 1) -> None:
        self._counts[name, labels, "sum"] += amount

    def merge(self, other: Meter) -> None:
        counts = self._counts
        for key, amount in other._counts.items():
            counts[key] += amount

    def count_call(self, method: str, seconds: float) -> None:
        counts, labels = self._counts, (method,)
        counts["pn_call_seconds", labels, "sum"] += seconds
        counts["pn_call_seconds", labels, bisect_left(LATENCY_BOUNDS_S, seconds)] += 1

    def count_auctions(
        self, bundle: Bundle, role: str, auctions: Sequence[tuple[Request, Result, float]]
    ) -> None:
        """Each auction comes with the seconds from its arrival to its result."""
        counts, labels = self._counts, (bundle.name, bundle.version, role)
        billed_micros, share_sold = bundle.billed_micros, bundle.share_sold
        buckets: dict[int, int] = defaultdict(int)
        awards = checked = scored = met = 0
        total_s = revenue = sold = regret = score = 0.0
        for request, result, wait_s in auctions:
            total_s += wait_s
            buckets[bisect_left(LATENCY_BOUNDS_S, wait_s)] += 1
            awards += len(result.awards)
            revenue += billed_micros(result)
            sold += share_sold(request, result)
            if result.bidders and result.bidders[0].regret_micros is not None:
                checked += 1
                for bidder in result.bidders:
                    regret += bidder.regret_micros or 0.0
            if result.preference_score is not None:
                scored += 1
                score += result.preference_score
            if result.preference_met:
                met += 1
            for rejected in result.rejected_bids:
                self.add("pn_rejected_bids", (*labels, rejected.reason.value))
            for warning in result.warnings:
                self.add("pn_warnings", (*labels, warning.code.value))
        counts["pn_auctions", labels, "sum"] += len(auctions)
        counts["pn_awards", labels, "sum"] += awards
        counts["pn_revenue_micros", labels, "sum"] += revenue
        counts["pn_preference_met", labels, "sum"] += met
        counts["pn_share_sold", labels, "sum"] += sold
        counts["pn_share_sold", labels, "count"] += len(auctions)
        counts["pn_auction_seconds", labels, "sum"] += total_s
        for bucket, count in buckets.items():
            counts["pn_auction_seconds", labels, bucket] += count
        if checked:
            counts["pn_regret_micros", labels, "sum"] += regret
            counts["pn_regret_micros", labels, "count"] += checked
        if scored:
            counts["pn_preference_score", labels, "sum"] += score
            counts["pn_preference_score", labels, "count"] += scored

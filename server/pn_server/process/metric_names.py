"""Every metric's name, meaning and labels."""

from collections import defaultdict

LATENCY_BOUNDS_S = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)

Counts = defaultdict[tuple[str, tuple[str, ...], str | int], float]
"""By metric, label values and part: "sum", "count" or the number of a histogram's bucket."""

VERSION = ("mechanism", "version", "role")
COUNTERS = {
    "pn_auctions": ("Auctions answered.", VERSION),
    "pn_awards": ("Slots awarded.", VERSION),
    "pn_revenue_micros": ("The sum of the awards' prices.", VERSION),
    "pn_preference_met": ("Auctions with preference_met.", VERSION),
    "pn_rejected_bids": ("Prices dropped.", (*VERSION, "reason")),
    "pn_warnings": ("Warnings given, such as bid_out_of_range.", (*VERSION, "code")),
    "pn_auction_errors": ("Auctions that a version refused.", (*VERSION, "code")),
    "pn_dry_runs": ("Dry runs, which no other metric of auctions counts.", VERSION[:2]),
    "pn_call_errors": ("Calls, and auctions inside calls, that failed.", ("method", "code")),
    "pn_expired_auctions": ("Auctions not answered, because their caller had given up.", ()),
    "pn_shadow_dropped": ("Auctions that a shadow skipped because the worker was busy.", ()),
    "pn_auction_log_written": ("Auctions written to the auction log.", ()),
    "pn_auction_log_dropped": ("Auctions missing from the auction log.", ()),
    "pn_auction_log_late": ("Auctions answered before a slow disk had taken them.", ()),
    "pn_auction_log_deleted_files": ("Files of the auction log that retention deleted.", ()),
    "pn_load_failures": ("Bundles and rollout files that did not load.", ("mechanism",)),
    "pn_worker_restarts": ("Workers that died or froze, and were replaced.", ()),
}
SUMMARIES = {
    "pn_regret_micros": ("Regret found in checked auctions, summed over bidders.", VERSION),
    "pn_share_sold": ("The share of what was on offer that each auction sold.", VERSION),
    "pn_preference_score": ("The score of each allocation.", VERSION),
}
HISTOGRAMS = {
    "pn_auction_seconds": ("From an auction's arrival to its result.", VERSION),
    "pn_call_seconds": ("From a successful call's arrival to its answer.", ("method",)),
}

"""Every metric's name, meaning and labels."""

from collections import defaultdict

LATENCY_BOUNDS_S = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)

Counts = defaultdict[tuple[str, tuple[str, ...], str | int], float]
"""By metric, label values and part: "sum", "count" or the number of a histogram's bucket."""
Gauges = dict[tuple[str, tuple[str, ...]], float]
"""By metric and label values."""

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
_GOAL, _SEGMENT = ("mechanism", "goal"), ("mechanism", "segment")
GAUGES = {
    "pn_goal_standing": ("A share goal's share, or the share of bidders that meet a goal.", _GOAL),
    "pn_goal_state": ("1 for the state that a delivery goal is in.", (*_GOAL, "state")),
    "pn_goal_bidders": ("Bidders with enough exposure to be judged.", (*_GOAL, "state")),
    "pn_delivery_exposure": ("Exposure in the window.", _SEGMENT),
    "pn_delivery_audience": ("The share of the window's requests.", _SEGMENT),
    "pn_delivery_members": ("Bidders or values in the ledger's largest scope.", ("mechanism",)),
    "pn_delivery_age_seconds": ("Since the delivery store last answered.", ("mechanism",)),
}
HISTOGRAMS = {
    "pn_auction_seconds": ("From an auction's arrival to its result.", VERSION),
    "pn_call_seconds": ("From a successful call's arrival to its answer.", ("method",)),
}

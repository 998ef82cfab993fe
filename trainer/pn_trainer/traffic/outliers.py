"""Finds wild bids, such as one in micros among dollars, which would set a mechanism's scale.

An honest log may have a long tail, but its top bids thin out gradually. A wild bid stands apart:
between it and the rest lies a gap far wider than the tail below makes likely.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pn_common.money import in_short_units
from pn_common.text import quote
from pn_trainer.traffic.log_table import BidLog

_MOST_WILD_SHARE = 0.02
"""More bids than this at a high level are a part of the market."""
_LEAST_BIDS = 20
_LEAST_GAP = 10.0
"""The lowest wild bid is at least this many times the highest sound one."""
_CHANCE = 0.01
"""Lowering one honest bid does little harm, and keeping a wild one does much."""
_TAIL_BIDS = 200
_NAMED = 3


def cap_outliers(log: BidLog, slots: Sequence[str] = ()) -> tuple[BidLog, list[str]]:
    """The log with each slot's wild bids lowered to its highest sound bid, and what was done."""
    capped, sentences = log.bid_micros, []
    for slot in range(log.floors_micros.shape[1]):
        here = log.slot == slot
        cap = highest_sound_bid(log.bid_micros[here])
        if len(wild := np.flatnonzero(here & (log.bid_micros > cap))):
            capped = capped.copy() if capped is log.bid_micros else capped
            capped[wild] = cap
            sentences.append(_describe(log, wild, cap, slots[slot] if slots else ""))
    return replace(log, bid_micros=capped), sentences


def highest_sound_bid(bids: NDArray[np.float64]) -> float:
    """Infinite where no bid is wild."""
    bids = bids[bids > 0]
    if len(bids) < _LEAST_BIDS:
        return np.inf
    suspects = max(1, int(len(bids) * _MOST_WILD_SHARE))
    count = min(len(bids), suspects + _TAIL_BIDS)
    bids.partition(len(bids) - count)
    top = np.sort(bids[-count:])[::-1]
    gaps = -np.diff(np.log(top))
    # In a tail that follows a power law, the k-th gap between logarithms, times k, is exponential
    # with one mean for all k (Renyi's representation). The gaps further down estimate that mean.
    scaled = gaps * np.arange(1, count)
    for at in np.flatnonzero(gaps[:suspects] >= np.log(_LEAST_GAP))[::-1]:
        below = scaled[at + 1 : at + 1 + min(_TAIL_BIDS, len(bids) // 4)]
        if scaled[at] > below.mean() * -np.log(_CHANCE):
            return float(top[at + 1])
    return np.inf


def _describe(log: BidLog, wild: NDArray[Any], cap: float, slot: str) -> str:
    worst = wild[np.argsort(-log.bid_micros[wild], kind="stable")[:_NAMED]]
    named = [
        f"{in_short_units(float(log.bid_micros[row]))} by "
        f"{quote(log.bidder.names[log.bidder.codes[row]])} "
        f"in the log's auction number {log.auction[row] + 1:,}"
        for row in worst
    ]
    named += [f"and {len(wild) - len(worst):,} more"] * (len(wild) > len(worst))
    bids = "1 bid" if len(wild) == 1 else f"{len(wild):,} bids"
    return (
        f"Lowered {bids}{f' for {quote(slot)}' * bool(slot)} to {in_short_units(cap)}, the highest "
        f"of the rest, for being over {_LEAST_GAP:.0f} times that: {', '.join(named)}."
    )

"""What one bidder gains over a window by bidding under its values in one segment.

It needs dozens of windows, so it runs the server's ledger and steering code without gRPC.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from benchmarks.delivery.goals import MARKETS, with_parity
from benchmarks.delivery.sellers import multiplying, play, sell_here
from benchmarks.delivery.traffic import Week
from benchmarks.training.runs import Row
from pn_core.delivery.account import Account
from pn_core.delivery.goals import ShareGoal
from pn_core.delivery.ledger import LedgerShape
from pn_core.delivery.pages import APPEARANCES, EXPOSURE
from pn_core.delivery.tally import appearance_rate
from pn_core.formats.ranked.bundle import RankedBundle
from tests.support.job_board import Auctions, Market

_FACTORS = (0.99, 0.97, 0.9, 0.7, 0.1, 0)
"""A shaded bid stays at or above the floor, except for 0, which stays out of the segment."""


def _utility(
    bundle: RankedBundle, week: Week, batches: list[Auctions], ad: int, segment: int, factor: float
) -> float:
    """The worth of an ad's awards at its true values, less what it pays."""
    account, total = Account(LedgerShape.of(bundle.delivery)), 0.0
    steering = account.attach("", bundle.delivery, None)
    ads = {"bidder": [str(number) for number in range(len(week.market.appeal))]}
    for true in batches:
        shaded = (true.ad == ad) & (true.segment[:, None] == segment)
        lowest = np.minimum(true.bid, true.floor[:, None]) if factor else 0
        sent = replace(true, bid=np.where(shaded, np.maximum(true.bid * factor, lowest), true.bid))
        pushes = [steering.adjustments(ads, each) for each in (0, 1)]
        won = sell_here(bundle, week.market, sent, adjustments=np.array(pushes, float).T)
        own, worth = won.ads == ad, (true.bid * true.quality * (true.ad == ad)).sum(1)
        total += float((won.exposure * worth[won.auctions] - won.paid)[own].sum())
        rate = appearance_rate((sent.ad >= 0).sum(1).mean())
        sampled = np.arange(len(sent.ad)) < len(sent.ad) * rate
        for each in 0, 1:
            here, there = sent.segment == each, sent.segment[won.auctions] == each
            seen = sent.ad[(here & sampled)[:, None] & (sent.bid >= sent.floor[:, None])]
            account.tally.requests[each] += int(here.sum())
            for kind, counts in (
                (EXPOSURE, np.bincount(won.ads[there], won.exposure[there], len(ads["bidder"]))),
                (APPEARANCES, np.bincount(seen, minlength=len(ads["bidder"]))),
            ):
                account.tally.add(kind, each, ads, counts.tolist())
        list(account.fold(0, steering))
    return total


def gains(title: str, auctions: int) -> Row:
    """Under parity for three of the 30 largest ads, and for one that is promised a fifth more."""
    week, row = Week(Market(*MARKETS[title]), auctions), {}
    with with_parity(title, week) as (_, bundle):
        free, batches = play(week, multiplying(bundle, week, 1)), list(week.joined(4))
    largest = np.argsort(-free.exposure.sum(1))[:30]
    by_gap = largest[np.argsort(-free.gaps[largest])].tolist()
    own = ShareGoal(
        name="own", where={"bidder": str(by_gap[15])}, at_least=1.2 * free.share_of(by_gap[15])
    )
    favoured = bundle.revised(delivery=bundle.delivery.model_copy(update={"goals": (own,)}))
    for name, version, ad in (
        ("most skewed", bundle, by_gap[0]),
        ("typical", bundle, by_gap[15]),
        ("least skewed", bundle, by_gap[-1]),
        ("alone in a share goal", favoured, by_gap[15]),
    ):
        utility = partial(_utility, version, week, batches, ad)
        honest, lagging = utility(0, 1), int(free.differences[ad].argmin())
        tried = {each: utility(*each) / honest - 1 for each in product((0, 1), _FACTORS)}
        segment, factor = best = max(tried, key=tried.__getitem__)
        side = "lagging" if segment == lagging else "leading"
        row[name] = f"{tried[best]:+.2%} (gap {free.gaps[ad]:.2f}; times {factor} where {side})"
    return row


def cases(auctions: int) -> dict[str, Callable[[], Row]]:
    return {title: partial(gains, title, auctions) for title in MARKETS}

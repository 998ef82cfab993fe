"""Which values of an attribute or context key get a reserve of their own."""

import numpy as np

from pn_core.arrays import Bools, Ints
from pn_core.formats.ranked.manifest import POOL, Vocabulary, fold_value
from pn_core.formats.ranked.settings import RankedAuction
from pn_core.records import BIDDER
from pn_trainer.traffic.ranked import RankedTraffic

FEWEST_BIDDERS = 10
"""A reserve learned from fewer bidders would follow their bids, and teach them to bid low."""
_MOST_VALUES = 20_000
"""Of one key. Rarer ones are unknown to the bundle."""


def learn_vocabularies(traffic: RankedTraffic, auction: RankedAuction) -> dict[str, Vocabulary]:
    vocabularies = {}
    for key in auction.keys:
        column = traffic.values[key]
        folded, of_name = np.unique([*map(fold_value, column.names)], return_inverse=True)
        values = of_name[column.codes]
        counts = np.bincount(values, minlength=len(folded)) * (folded != "")
        known = counts > 0
        known[np.argsort(-counts, kind="stable")[_MOST_VALUES:]] = False
        own = known & (_bidders(traffic, values, len(folded)) >= _fewest(key, auction))
        codes = np.where(own, own.cumsum(), POOL)
        named = zip(column.names, of_name.tolist(), strict=True)
        vocabularies[key] = Vocabulary(
            codes={name: int(codes[value]) for name, value in named if known[value]}
        )
    return vocabularies


def safe_to_learn_from(traffic: RankedTraffic, auction: RankedAuction, codes: Ints) -> Bools:
    """[rows]: false in a pool that itself has too few bidders, which gets the overall reserve."""
    safe = np.ones(len(traffic.bids), bool)
    for key, own in zip(auction.keys, codes, strict=False):
        if own.any() and _bidders(traffic, own, 1)[POOL] < _fewest(key, auction):
            safe &= own != POOL
    return safe if safe.any() else ~safe


def _fewest(key: str, auction: RankedAuction) -> int:
    return 1 if key in auction.context or BIDDER in auction.attributes else FEWEST_BIDDERS


def _bidders(traffic: RankedTraffic, values: Ints, size: int) -> Ints:
    """How many different bidders have each value."""
    count = len(traffic.bidders.names)
    return np.bincount(np.unique(values * count + traffic.bidders.codes) // count, minlength=size)

"""Where a ranked auction's traffic comes from: a log or a distribution, split for the audit."""

from typing import NamedTuple

import numpy as np

from pn_common.errors import InvalidInputError
from pn_common.money import MICROS_PER_UNIT
from pn_core.arrays import Bools
from pn_core.formats.ranked.pricing import whole_micros
from pn_core.formats.ranked.settings import RankedAuction
from pn_core.records import BIDDER
from pn_trainer.specs.ranked import RankedSpec
from pn_trainer.traffic.log_reading import MIN_AUCTIONS, read_log
from pn_trainer.traffic.log_table import BidLog, Coded
from pn_trainer.traffic.outliers import cap_outliers
from pn_trainer.traffic.ranked import RankedTraffic

_AUDITED_SHARE = 0.2
_MOST_ROWS = 2**21
"""For training, and again for the audit. More would not change the result."""
_SIMULATED_ROWS = 2**19
_SIMULATED_BIDDERS = 300
"""Or four times the most candidates, if that is more."""


class Split(NamedTuple):
    training: RankedTraffic
    audit: RankedTraffic
    """Neither training nor the choice among its results sees these."""
    notes: list[str]


def open_traffic(spec: RankedSpec, audit_seed: int | None = None) -> Split:
    """`audit_seed` draws other auctions to audit on, where they are simulated."""
    auction, path = spec.auction, spec.values.log
    if path is None:
        seeds = [spec.seed], [spec.seed, 1, audit_seed or 0]
        training, audit = (_simulated(spec, np.random.default_rng(seed)) for seed in seeds)
        return Split(training, audit, [])
    log = read_log(
        path,
        spec.values.columns,
        mechanism=spec.name,
        currency=auction.currency,
        attributes=[key for key in auction.attributes if key != BIDDER],
        context=auction.context,
    )
    log, outliers = cap_outliers(log)
    if len(log.key) < MIN_AUCTIONS:
        raise InvalidInputError(
            f"{path} has {len(log.key)} auctions; training and its audit need {MIN_AUCTIONS}"
        )
    whole, audited = _from_log(log, auction), _for_the_audit(log)
    training, audit = (
        _one_row_a_bidder(whole.take(np.flatnonzero(part)).at_most(_MOST_ROWS))
        for part in (~audited, audited)
    )
    if not ((training.bids >= training.floors) & (training.bids * training.qualities > 0)).any():
        raise InvalidInputError(
            f"{path} has no bid above 0, of quality above 0, that reaches its floor"
        )
    return Split(training, audit, [*log.notes, *outliers])


def _for_the_audit(log: BidLog) -> Bools:
    """The latest auctions, since bids repeat for weeks. Without times, a fixed random part."""
    count = len(log.key)
    if log.time_s is not None:
        return np.arange(count) >= count * (1 - _AUDITED_SHARE)
    lots = np.sort(log.key)
    limit: np.uint64 = np.clip(np.uint64(_AUDITED_SHARE * 2**64), lots[2], lots[count // 2])
    return log.key < limit


def _from_log(log: BidLog, auction: RankedAuction) -> RankedTraffic:
    offered = len(auction.positions)
    context = {key: Coded(each.codes[log.auction], each.names) for key, each in log.context.items()}
    values = {BIDDER: log.bidder} | log.attributes | context
    return RankedTraffic(
        counts=np.bincount(log.auction, minlength=len(log.key)),
        positions=np.where(log.positions > 0, np.minimum(log.positions, offered), offered),
        segments=log.segment,
        times_s=log.time_s,
        bidders=log.bidder,
        bids=whole_micros(log.bid_micros),
        qualities=np.asarray(log.quality, np.float64),
        floors=whole_micros(np.maximum(log.floor_micros, log.floors_micros[log.auction, 0])),
        values={key: values[key] for key in auction.keys},
    )


def _one_row_a_bidder(traffic: RankedTraffic) -> RankedTraffic:
    """As when served: of a bidder's valid bids, the highest bid times quality stands."""
    pairs = traffic.auction_of_row * len(traffic.bidders.names) + traffic.bidders.codes
    merits = np.where(traffic.bids >= traffic.floors, traffic.bids * traffic.qualities, -1)
    order = np.lexsort((-merits, pairs))
    stands = np.zeros(len(order), bool)
    stands[order] = np.diff(pairs[order], prepend=-1) > 0
    return traffic.keeping(stands)


def _simulated(spec: RankedSpec, rng: np.random.Generator) -> RankedTraffic:
    """Independent bids of quality 1, from a fixed set of bidders, and evenly spread segments."""
    given, auction = spec.values, spec.auction
    fewest, most = given.candidates or (1, 1)
    count = _SIMULATED_ROWS * 2 // (fewest + most + len(auction.positions) ** 2)
    counts = rng.integers(fewest, most + 1, max(count, 1000))
    rows = int(counts.sum())
    if given.lognormal:
        bids = rng.lognormal(given.lognormal.mu, given.lognormal.sigma, rows)
    else:
        low, high = map(float, given.ranges[0])
        bids = rng.uniform(low, high, rows)
    lowest, highest = map(float, given.floors or (0, 0))
    floors = rng.uniform(lowest, highest, len(counts)).repeat(counts)
    # An auction's bidders are a run of the list that starts anywhere, so none comes twice.
    ids = [f"bidder-{number}" for number in range(max(_SIMULATED_BIDDERS, 4 * most))]
    turns = rng.integers(len(ids), size=len(counts)).repeat(counts) + np.arange(rows)
    bidders, segments = Coded((turns % len(ids)).astype(np.int32), ids), [*auction.segments] or [""]
    return RankedTraffic(
        counts=counts,
        positions=np.full(len(counts), len(auction.positions)),
        segments=Coded(rng.integers(len(segments), size=len(counts), dtype=np.int32), segments),
        times_s=None,
        bidders=bidders,
        bids=whole_micros(bids * MICROS_PER_UNIT),
        qualities=np.ones(rows),
        floors=whole_micros(floors * MICROS_PER_UNIT),
        values=dict.fromkeys(auction.keys, Coded(np.zeros(rows, np.int32), [""])),
    )

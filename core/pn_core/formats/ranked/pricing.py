"""What each winner of a ranked auction pays for one event.

A winner's threshold for a position is the least bid with which it would still hold that position
or a better one. Next-price charges the threshold of the position won. The truthful price (Myerson,
1981) charges, for the attention that each position adds over the next one down, its threshold.
"""

from dataclasses import dataclass

import numpy as np

from pn_core.arrays import LARGEST_BID, Floats, Ints
from pn_core.formats.ranked.ranking import NOBODY, Field, Ranking
from pn_core.formats.ranked.scoring import Scoring


@dataclass(frozen=True, slots=True)
class Winners:
    """One entry for each award, by auction and then from the best position down."""

    auctions: Ints
    places: Ints
    rows: Ints
    prices: Ints
    events: Floats
    """How many events the award is expected to bring: its weight times its quality."""
    thresholds: Floats
    """[winners, positions]"""
    shares: Floats
    """[winners, positions]: each threshold's share of the price."""
    reserves: Floats
    """The least bid with a score above 0, whatever the floor."""


def price(
    field: Field, ranking: Ranking, scoring: Scoring, weights: Floats, *, truthful: bool
) -> Winners:
    steps = np.arange(len(weights))
    offered = steps < field.positions[:, None]
    auctions, places = np.nonzero(offered & (ranking.rows[:, :-1] != NOBODY))
    rows = ranking.rows[auctions, places]
    # To hold a position at or below its own, a winner must beat whoever is one place further down.
    to_beat = np.zeros((len(rows), len(weights) + 1))
    to_beat[:, :-1] = ranking.scores[auctions, 1:]
    least = least_bids(field, scoring, rows, to_beat)
    floors, bids = field.floors[rows], field.bids[rows]
    thresholds = least[:, :-1].clip(floors[:, None], bids[:, None])
    if truthful:
        attention = weights * offered[auctions]
        attention[:, :-1] -= attention[:, 1:]
        shares = attention * (steps >= places[:, None]) / weights[places, None]
    else:
        shares = (steps == places[:, None]).astype(np.float64)
    prices = whole_micros((shares * thresholds).sum(1)).clip(floors, bids)
    events = weights[places] * field.qualities[rows]
    return Winners(auctions, places, rows, prices, events, thresholds, shares, least[:, -1])


def least_bids(field: Field, scoring: Scoring, rows: Ints, scores: Floats) -> Floats:
    """[rows, scores]: the bid with which each row would reach each score, whatever its floor."""
    repeated = rows.repeat(scores.shape[1])
    own = scores.ravel() - field.adjustments[repeated]
    found = scoring.least_bids(own, field.qualities[repeated], field.codes.take(repeated, 1))
    return found.reshape(scores.shape)


def whole_micros(amounts: Floats) -> Ints:
    return np.rint(np.minimum(amounts, LARGEST_BID)).astype(np.int64)

"""What other bids would have won: a loser's least winning bid, and regret under next-price."""

from typing import NamedTuple

import numpy as np

from pn_common.money import MAX_MICROS
from pn_core.arrays import LARGEST_BID, Bools, Floats, Ints
from pn_core.formats.ranked.pricing import Winners, least_bids, whole_micros
from pn_core.formats.ranked.ranking import NOBODY, Field, Ranking, TieKey
from pn_core.formats.ranked.scoring import Scoring

NO_BID_WINS = -1
_TRIES = np.arange(3)
"""A threshold is a float, so the least whole bid is one of three from just under it."""


class Regrets(NamedTuple):
    """For each winner. No loser has any, because every position costs more than its bid."""

    gains: Floats
    bids: Ints
    places: Ints
    """Where the bid would place it."""


class OtherBids:
    """Tries other bids for single candidates, with every rival's bid left as it is."""

    def __init__(
        self, field: Field, ranking: Ranking, scoring: Scoring, tie_key: TieKey | None = None
    ) -> None:
        self._field, self._ranking, self._scoring, self._tie_key = field, ranking, scoring, tie_key

    def least_winning(self, auctions: Ints, losers: Ints) -> Ints:
        """The least bid that takes the last position, or `NO_BID_WINS` if none is high enough."""
        bids, _, enough = self._least_to_pass(auctions, losers, self._field.positions[auctions] - 1)
        return np.where(enough, bids, NO_BID_WINS)

    def next_price_regrets(self, winners: Winners, weights: Floats) -> Regrets:
        """The best that each winner could do in a lower position, at that position's price."""
        field, steps = self._field, np.arange(len(weights))
        lower = (steps > winners.places[:, None]) & (
            steps < field.positions[winners.auctions, None]
        )
        winner, place = np.nonzero(lower)
        auctions, rows = winners.auctions[winner], winners.rows[winner]
        bids, scores, enough = self._least_to_pass(auctions, rows, place + 1)
        # A floor or a tie can leave no bid that passes one rival and stays behind the next.
        held = enough & (self._ranking.rows[auctions, place] != NOBODY)
        held &= ~self._passes(auctions, rows, place, scores[:, None])[:, 0]
        prices = whole_micros(winners.thresholds[winner, place]).clip(field.floors[rows], bids)
        utilities, better = np.zeros(lower.shape), np.zeros(lower.shape, np.int64)
        events = weights[place] * field.qualities[rows]
        utilities[lower], better[lower] = held * events * (field.bids[rows] - prices), bids
        best = np.arange(len(lower)), np.argmax(utilities, axis=1)
        now = winners.events * (field.bids[winners.rows] - winners.prices)
        return Regrets(np.maximum(utilities[best] - now, 0), better[best], best[1])

    def _least_to_pass(
        self, auctions: Ints, rows: Ints, places: Ints
    ) -> tuple[Ints, Floats, Bools]:
        """The least whole bid that passes whoever is in a place, its score, and if it exists."""
        field = self._field
        to_beat = self._ranking.scores[auctions, places]
        least = least_bids(field, self._scoring, rows, to_beat[:, None]).clip(0, LARGEST_BID)
        # Past 2**53, floats are more than a micro apart.
        tries = np.floor(least) + _TRIES * np.maximum(1, np.floor(least * 2.0**-50))
        bids = np.where(tries > LARGEST_BID, MAX_MICROS, whole_micros(tries))
        bids = np.maximum(bids, field.floors[rows, None])
        repeated = rows.repeat(len(_TRIES))
        scores = self._scoring.scores(
            bids.ravel().astype(np.float64),
            field.qualities[repeated],
            field.codes.take(repeated, 1),
        )
        scores = (scores + field.adjustments[repeated]).reshape(bids.shape)
        passes = self._passes(auctions, rows, places, scores)
        first = np.arange(len(rows)), passes.argmax(1)
        return bids[first], scores[first], passes[first]

    def _passes(self, auctions: Ints, rows: Ints, places: Ints, scores: Floats) -> Bools:
        """[rows, scores]: whether each score would put its row ahead of whoever is in a place."""
        to_beat = self._ranking.scores[auctions, places, None]
        rivals = self._ranking.rows[auctions, places]
        ties = (scores == to_beat) & (to_beat > 0)
        wins_ties = rows < rivals
        if key := self._tie_key:
            for each in np.flatnonzero(ties.any(1)).tolist():
                auction = auctions[each]
                wins_ties[each] = key(auction, rows[each]) < key(auction, rivals[each])
        return np.asarray((scores > to_beat) | (ties & wins_ties[:, None]))

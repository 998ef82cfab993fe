"""Who wins each position, for many auctions at once. Serving and the audit both use it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pn_core.arrays import Bools, Floats, Ints
from pn_core.formats.ranked.scoring import Scoring

NOBODY = -1

TieKey = Callable[[int, int], bytes]
"""From an auction and a candidate's row. Of two equal scores, the lower key wins."""


@dataclass(frozen=True, slots=True)
class Field:
    """The candidates of some auctions, laid end to end. Money is in micros."""

    counts: Ints
    """[auctions]: how many rows each has."""
    positions: Ints
    """[auctions]: how many positions each offers."""
    bids: Ints
    """[rows], like all that follow."""
    qualities: Floats
    floors: Ints
    codes: Ints
    """[keys, rows]"""
    adjustments: Floats
    standing: Bools
    """False for a candidate that takes no part."""


@dataclass(frozen=True, slots=True)
class Ranking:
    """Each auction's leaders, as many as there are positions and one more."""

    rows: Ints
    """[auctions, places]: `NOBODY` past the last score above 0."""
    scores: Floats
    """[auctions, places]: 0 where there is nobody."""


def rank(field: Field, scoring: Scoring, positions: int, tie_key: TieKey | None = None) -> Ranking:
    """Without `tie_key`, the earlier row wins a tie."""
    scores = scoring.scores(field.bids.astype(np.float64), field.qualities, field.codes)
    competing = field.standing & (field.qualities > 0) & (field.bids >= field.floors)
    scores = np.where(competing, np.maximum(scores + field.adjustments, 0), 0)
    starts = field.counts.cumsum() - field.counts
    # One place more than is needed shows whether the last one is tied.
    rows, best = _leaders(scores.copy(), starts, field.counts, positions + 2)
    if tie_key:
        tied = ((best[:, 1:] == best[:, :-1]) & (best[:, 1:] > 0)).any(1)
        for auction in np.flatnonzero(tied).tolist():
            start = starts[auction]
            own = scores[start : start + field.counts[auction]]
            near = np.flatnonzero((own >= best[auction, -1]) & (own > 0)) + start
            keys = [(-scores[row], tie_key(auction, row), row) for row in near.tolist()]
            leaders = [row for *_, row in sorted(keys)[: positions + 2]]
            rows[auction, : len(leaders)] = leaders
    return Ranking(rows[:, :-1], best[:, :-1])


def _leaders(scores: Floats, starts: Ints, counts: Ints, places: int) -> tuple[Ints, Floats]:
    """Take each auction's best score, `places` times over. That is cheaper than a sort."""
    rows, best = np.full((len(counts), places), NOBODY), np.zeros((len(counts), places))
    filled = np.flatnonzero(counts)
    starts, counts = starts[filled], counts[filled]
    for place in range(places):
        top = np.maximum.reduceat(scores, starts)
        if not top.any():
            break
        reaching = np.flatnonzero(scores == top.repeat(counts))
        first = reaching[reaching.searchsorted(starts)]
        rows[filled, place], best[filled, place] = first, top
        scores[first] = 0
    rows[best == 0] = NOBODY
    return rows, best

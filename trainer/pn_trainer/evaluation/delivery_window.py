"""A simulated window of traffic, steered by the same ledger code that the server runs."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pn_core.arrays import Floats, Ints
from pn_core.delivery.account import FOLD_AUCTIONS, Account
from pn_core.delivery.ledger import LedgerShape
from pn_core.delivery.pages import APPEARANCES, EXPOSURE
from pn_core.delivery.plan import DeliveryPlan
from pn_core.delivery.standing import GoalStanding
from pn_core.delivery.steerer import Score
from pn_core.delivery.steering import Steering
from pn_core.delivery.tally import CandidateColumns, appearance_rate
from pn_core.formats.ranked.bundle import RankedBundle
from pn_core.formats.ranked.pricing import price
from pn_core.formats.ranked.ranking import Field, rank
from pn_core.formats.ranked.scoring import Scoring
from pn_core.records import BIDDER
from pn_trainer.traffic.ranked import RankedTraffic

_USUAL_AUCTIONS = 60_000
"""The length of a window where the traffic has no times."""
_FEWEST_AUCTIONS, _MOST_AUCTIONS = 2_000, 120_000
_MOST_ROWS = 1_500_000
_MOST_STEPS = 200
"""The counts are brought up to date this many times in a window. A server does it more often."""


@dataclass(frozen=True)
class Delivered:
    steering: Steering
    revenue: float
    """In micros, over the whole window, as is the welfare."""
    welfare: float
    share_sold: float
    mean_score: float
    """Of the winners, weighted by exposure."""

    @cached_property
    def standings(self) -> list[GoalStanding]:
        """For each goal, with every member."""
        return [steerer.report(_MOST_ROWS)() for steerer in self.steering.steerers]


@dataclass(frozen=True)
class _Step:
    """The auctions between two updates of the counts."""

    field: Field
    segments: Ints
    """[auctions]: the ledger's column of each."""
    auctions: Ints
    """[rows]"""
    ads: Ints
    """[rows]: numbers for the distinct bidders with their attributes."""
    sampled: Ints
    """The rows whose appearance is counted."""


class Window:
    """As many auctions as one window has, drawn from some traffic."""

    def __init__(
        self, bundle: RankedBundle, traffic: RankedTraffic, shape: LedgerShape, seed: int
    ) -> None:
        self._bundle, self._shape = bundle, shape
        rng = np.random.default_rng(seed)
        traffic = traffic.take(window_of(traffic, shape.window_s, rng))
        self.auctions = len(traffic)
        given = {key: {**traffic.values, BIDDER: traffic.bidders}[key] for key in shape.keys}
        ads = np.zeros(len(traffic.bids), np.int64)
        for column in given.values():
            _, first, ads = np.unique(
                ads * len(column.names) + column.codes, return_index=True, return_inverse=True
            )
        self._names = {
            key: np.array(column.names, object)[column.codes[first]]
            for key, column in given.items()
        }
        known = np.array(list(map(shape.columns.of, traffic.segments.names)))
        whole = traffic.field(bundle.manifest.vocabularies)
        valid = (whole.bids >= whole.floors) & (whole.qualities > 0)
        rate = appearance_rate(float(traffic.counts.mean()))
        sampled = valid & (rng.random(len(traffic)) < rate)[traffic.auction_of_row]
        size = max(FOLD_AUCTIONS, len(traffic) // _MOST_STEPS)
        self._steps = []
        for start in range(0, len(traffic), size):
            own = slice(start, start + size)
            rows = slice(traffic.starts[start], traffic.starts[start] + traffic.counts[own].sum())
            field = Field(
                whole.counts[own],
                whole.positions[own],
                whole.bids[rows],
                whole.qualities[rows],
                whole.floors[rows],
                whole.codes[:, rows].copy(),
                whole.adjustments[rows],
                whole.standing[rows],
            )
            segments, auctions = known[traffic.segments.codes[own]], traffic.auction_of_row[rows]
            step = _Step(field, segments, auctions - start, ads[rows], sampled[rows].nonzero()[0])
            self._steps.append(step)

    def run(
        self,
        plan: DeliveryPlan,
        score: Score | None,
        *,
        steered: bool = True,
        scoring: Scoring | None = None,
    ) -> Delivered:
        """`scoring` takes the place of the bundle's, for a baseline."""
        account = Account(self._shape)
        steering = account.attach("", plan, score)
        auction, scoring = self._bundle.auction, scoring or self._bundle.scoring
        weights = np.array(list(auction.positions.values()))
        revenue, welfare, sold, scores = 0.0, 0.0, 0.0, 0.0
        for step in self._steps:
            field = step.field
            if steered:
                field = dataclasses.replace(field, adjustments=self._adjustments(steering, step))
            ranking = rank(field, scoring, len(weights))
            won = price(field, ranking, scoring, weights, truthful=auction.pricing == "truthful")
            exposure = weights[won.places]
            revenue += float(won.events @ won.prices)
            welfare += float(won.events @ field.bids[won.rows])
            sold += float((1 / field.positions[won.auctions]).sum())
            scores += float(exposure @ ranking.scores[won.auctions, won.places])
            for segment, requests in enumerate(np.bincount(step.segments).tolist()):
                account.tally.requests[segment] += requests
                for kind, rows, amounts in (
                    (EXPOSURE, won.rows, exposure),
                    (APPEARANCES, step.sampled, np.ones(len(step.sampled))),
                ):
                    own = step.segments[step.auctions[rows]] == segment
                    columns = self._columns(step.ads[rows[own]])
                    account.tally.add(kind, segment, columns, amounts[own].tolist())
            list(account.fold(0, steering))
        mean_score = scores / max(float(account.ledger.exposure.sum()), 1e-9)
        return Delivered(steering, revenue, welfare, sold / self.auctions, mean_score)

    def _columns(self, ads: Ints) -> CandidateColumns:
        return {key: names[ads].tolist() for key, names in self._names.items()}

    def _adjustments(self, steering: Steering, step: _Step) -> Floats:
        ads, rows = np.unique(step.ads, return_inverse=True)
        columns, table = self._columns(ads), np.zeros((len(self._shape.segments) + 1, len(ads)))
        for segment in np.unique(step.segments).tolist():
            table[segment] = steering.adjustments(columns, segment)
        return table[step.segments[step.auctions], rows]


def window_of(traffic: RankedTraffic, window_s: float, rng: np.random.Generator) -> Ints:
    """The latest auctions in their order, over again if the log is shorter than a window."""
    most = max(min(_MOST_AUCTIONS, int(_MOST_ROWS / max(traffic.counts.mean(), 1))), 100)
    span_s = 0.0 if traffic.times_s is None else float(np.ptp(traffic.times_s))
    if not span_s > 0:
        return rng.integers(len(traffic), size=min(_USUAL_AUCTIONS, most))
    count = min(max(round(len(traffic) * window_s / span_s), _FEWEST_AUCTIONS), 2**40)
    return np.sort(rng.choice(count, min(count, most), replace=False) - count) % len(traffic)

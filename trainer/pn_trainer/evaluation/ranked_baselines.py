"""The textbook ranked auctions that a learned one has to beat. They share no code with it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pn_core.arrays import Bools, Floats, Ints
from pn_trainer.traffic.ranked import RankedTraffic

_EXPONENTS = (1.0, 0.75, 0.5)
_RESERVES = 40
_MOST_CONTEXTS = 4096
_SEARCHED_ROWS = 2**18


class Awards(NamedTuple):
    """What some way of running auctions gave: an entry for each award, with money in micros."""

    rows: Ints
    paid: Floats
    """The price times the number of events that the award is expected to bring."""
    worth: Floats
    """The same for the bid."""

    def by_auction(self, traffic: RankedTraffic, amounts: Floats | None = None) -> Floats:
        """Each auction's sum of `amounts`, or its number of awards."""
        return np.bincount(traffic.auction_of_row[self.rows], amounts, len(traffic)).astype(float)


class SortedByBid:
    """Auctions whose candidates are ordered by bid times quality to a power."""

    def __init__(self, traffic: RankedTraffic, weights: Floats, exponent: float = 1.0) -> None:
        self._traffic, self._weights = traffic, weights
        self._factors = traffic.qualities**exponent
        self._scores = traffic.bids * self._factors
        order = np.lexsort((-self._scores, traffic.auction_of_row))
        self._order = order[((self._scores > 0) & (traffic.bids >= traffic.floors))[order]]
        self._bids, self._auctions = traffic.bids[self._order], traffic.auction_of_row[self._order]

    def sell(self, reserves: Floats | float = 0.0, *, next_price: bool = False) -> Awards:
        """By VCG, or by GSP. `reserves` has one for each auction, or one for all."""
        traffic, steps = self._traffic, np.arange(len(self._weights))
        reserves = np.broadcast_to(reserves, len(traffic))
        entered = self._bids >= reserves[self._auctions]
        rows, auctions = self._order[entered], self._auctions[entered]
        entrants = np.bincount(auctions, minlength=len(traffic))
        places = np.arange(len(rows)) - (entrants.cumsum() - entrants)[auctions]
        leading = places <= len(steps)
        rows, auctions, places = rows[leading], auctions[leading], places[leading]
        scores = np.zeros((len(traffic), len(steps) + 1))
        scores[auctions, places] = self._scores[rows]

        won = places < traffic.positions[auctions]
        rows, auctions, places = rows[won], auctions[won], places[won]
        least = np.maximum(traffic.floors[rows], reserves[auctions])
        holding = (scores[auctions, 1:] / self._factors[rows, None]).clip(min=least[:, None])
        if next_price:
            attention = self._weights * (steps == places[:, None])
        else:
            on_page = self._weights * (steps < traffic.positions[:, None])
            attention = -np.diff(on_page, append=0)[auctions] * (steps >= places[:, None])
        qualities = traffic.qualities[rows]
        worth = self._weights[places] * qualities * traffic.bids[rows]
        return Awards(rows, qualities * (attention * holding).sum(1), worth)


class TunedVcg(NamedTuple):
    """VCG with a reserve for each context, and with quality raised to a power ("squashing")."""

    exponent: float
    reserves: Floats
    """By the number that `context_cells` gives."""

    def sell(self, traffic: RankedTraffic, weights: Floats, cells: Ints) -> Awards:
        return SortedByBid(traffic, weights, self.exponent).sell(self.reserves[cells])


def context_strides(sizes: Sequence[int], first_context: int) -> list[int]:
    """What each key's code counts for in the number of a context.

    Attributes count for nothing, and so does a key that would make the contexts too many.
    """
    strides, contexts = [], 1
    for key, size in enumerate(sizes):
        counts = key >= first_context and contexts * size <= _MOST_CONTEXTS
        strides.append(contexts if counts else 0)
        contexts *= size if counts else 1
    return strides


def context_cells(traffic: RankedTraffic, codes: Ints, strides: Sequence[int]) -> Ints:
    """[auctions]: the number of each one's context."""
    cells = np.zeros(len(traffic), np.int64)
    cells[traffic.auction_of_row] = np.array(strides) @ codes
    return cells


class ReserveSearch:
    """What VCG earns in each auction, at each of many reserves and exponents."""

    def __init__(self, traffic: RankedTraffic, weights: Floats) -> None:
        self.traffic = traffic = traffic.at_most(_SEARCHED_ROWS)
        quantiles = np.quantile(traffic.bids, np.linspace(0, 0.99, _RESERVES), method="lower")
        self._reserves = np.unique([0, *quantiles]).astype(np.float64)
        alike = np.ptp(traffic.qualities) == 0
        self._earned = {}
        for exponent in _EXPONENTS[:1] if alike else _EXPONENTS:
            ordered = SortedByBid(traffic, weights, exponent)
            sold = map(ordered.sell, self._reserves.tolist())
            self._earned[exponent] = np.array(
                [each.by_auction(traffic, each.paid) for each in sold]
            )

    def best(self, cells: Ints, among: Bools | None = None) -> TunedVcg:
        """The best on these auctions. A context without any gets the best single reserve."""
        counted = np.ones(len(cells)) if among is None else among
        totals = {
            exponent: np.array(
                [np.bincount(cells, row * counted, _MOST_CONTEXTS) for row in earned]
            )
            for exponent, earned in self._earned.items()
        }
        exponent = max(totals, key=lambda each: totals[each].max(0).sum())
        table = totals[exponent]
        picks = np.where(table.any(0), table.argmax(0), table.sum(1).argmax())
        return TunedVcg(exponent, self._reserves[picks])

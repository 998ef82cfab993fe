"""Ranked auctions to learn from and to audit on, as flat columns."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pn_core.arrays import Bools, Floats, Ints
from pn_core.formats.ranked.manifest import POOL, Vocabulary
from pn_core.formats.ranked.ranking import Field
from pn_core.formats.ranked.settings import RankedAuction
from pn_core.records import BIDDER, Candidates, RegretCheck, Request
from pn_trainer.traffic.log_table import Coded


@dataclass(frozen=True)
class RankedTraffic:
    """Auctions in the order of time, with one row for each of their bidders. Money is in micros."""

    counts: Ints
    """[auctions]: how many rows each has."""
    positions: Ints
    segments: Coded
    times_s: Floats | None
    bidders: Coded
    """[rows], like all that follow."""
    bids: Ints
    qualities: Floats
    floors: Ints
    values: Mapping[str, Coded]
    """By attribute or context key."""

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def starts(self) -> Ints:
        return np.asarray(self.counts.cumsum() - self.counts)

    @cached_property
    def auction_of_row(self) -> Ints:
        return np.arange(len(self)).repeat(self.counts)

    def take(self, auctions: Ints) -> Self:
        """These auctions, in this order. One may be taken more than once."""
        counts = self.counts[auctions]
        rows = (self.starts[auctions] - (counts.cumsum() - counts)).repeat(counts)
        return dataclasses.replace(
            self._with_rows(rows + np.arange(len(rows)), counts),
            positions=self.positions[auctions],
            segments=Coded(self.segments.codes[auctions], self.segments.names),
            times_s=None if self.times_s is None else self.times_s[auctions],
        )

    def keeping(self, rows: Bools) -> Self:
        """Every auction, with only these of its rows."""
        counts = np.bincount(self.auction_of_row[rows], minlength=len(self))
        return self._with_rows(np.flatnonzero(rows), counts)

    def at_most(self, rows: int) -> Self:
        """Auctions spread evenly over all of them, with about this many rows or fewer.

        Pricing grows with the square of the positions, so a long page counts for more rows.
        """
        size = np.maximum(self.counts, self.positions**2 // 4).sum()
        if size <= rows:
            return self
        count = max(2, len(self) * rows // size)
        return self.take(np.sort(np.random.default_rng(0).choice(len(self), count, replace=False)))

    def with_bids_times(self, factor: float) -> Self:
        return dataclasses.replace(self, bids=np.rint(self.bids * factor).astype(np.int64))

    def codes(self, vocabularies: Mapping[str, Vocabulary]) -> Ints:
        """[keys, rows], as the graphs take them."""
        codes = np.full((len(vocabularies) or 1, len(self.bids)), POOL)
        for row, (key, vocabulary) in enumerate(vocabularies.items()):
            own = self.values[key]
            codes[row] = np.array([vocabulary.code_of(name) for name in own.names])[own.codes]
        return codes

    def field(self, vocabularies: Mapping[str, Vocabulary]) -> Field:
        """These auctions as core ranks and prices them, with no adjustments."""
        return Field(
            self.counts,
            self.positions,
            self.bids,
            self.qualities,
            self.floors,
            self.codes(vocabularies),
            adjustments=np.zeros(len(self.bids)),
            standing=np.ones(len(self.bids), bool),
        )

    def requests(self, mechanism: str, auction: RankedAuction) -> list[Request]:
        """These auctions as dry runs. Bidders are named only if the mechanism depends on them."""

        def names(column: Coded, rows: slice) -> list[str]:
            return [column.names[code] for code in column.codes[rows].tolist()]

        requests = []
        for number, (start, count) in enumerate(zip(self.starts, self.counts, strict=True)):
            rows, first = slice(start, start + count), slice(start, start + min(count, 1))
            named = BIDDER in auction.attributes
            candidates = Candidates(
                names(self.bidders, rows) if named else [*map(str, range(count))],
                self.bids[rows].tolist(),
                self.qualities[rows].tolist(),
                {key: names(self.values[key], rows) for key in auction.attributes if key != BIDDER},
                floor_micros=self.floors[rows].tolist(),
            )
            request = Request(mechanism, [], number, regret_check=RegretCheck.NONE, dry_run=True)
            request.candidates, request.positions = candidates, int(self.positions[number])
            request.context = {
                key: "".join(names(self.values[key], first)) for key in auction.context
            }
            requests.append(request)
        return requests

    def _with_rows(self, rows: Ints, counts: Ints) -> Self:
        return dataclasses.replace(
            self,
            counts=counts,
            bidders=Coded(self.bidders.codes[rows], self.bidders.names),
            bids=self.bids[rows],
            qualities=self.qualities[rows],
            floors=self.floors[rows],
            values={key: Coded(each.codes[rows], each.names) for key, each in self.values.items()},
        )

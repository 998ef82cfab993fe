"""A bundle of the ranked format."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Literal, Self

import numpy as np

from pn_common.errors import InvalidInputError, NotFoundError
from pn_core.arrays import Bools, Floats
from pn_core.bundles.bundle import SCORER, Bundle
from pn_core.bundles.runtime import Graph
from pn_core.delivery.grid import DeliveryGrid
from pn_core.delivery.plan import DeliveryPlan
from pn_core.formats.ranked.explanation import explain
from pn_core.formats.ranked.manifest import RankedManifest
from pn_core.formats.ranked.running import RankedBatch
from pn_core.formats.ranked.scoring import GraphScoring
from pn_core.formats.ranked.screening import Screener
from pn_core.records import Candidates, Request, Result, ResultOrError

_AUCTION_US = 30.0
_VALUE_US = 0.25
"""Reading one number or attribute of one candidate."""
_EXPLAINED_US = 3.0
"""Listing one candidate in the answer."""


class RankedBundle(Bundle):
    manifest_type = RankedManifest
    manifest: RankedManifest

    def __init__(self, manifest: RankedManifest, files: Mapping[str, bytes], version: str) -> None:
        super().__init__(manifest, files, version)
        self.auction = manifest.auction
        self.scoring = GraphScoring(files)
        self.screener = Screener(manifest)

    @property
    def currency(self) -> str:
        return self.auction.currency

    @property
    def delivery(self) -> DeliveryPlan | None:
        return self.manifest.delivery

    @property
    def grid(self) -> DeliveryGrid:
        if self.delivery is None or self.delivery.learned is None:
            raise NotFoundError(f"{self.name} has no learned goal, so it takes no labels")
        return DeliveryGrid.of(self.auction.segments, self.delivery.rows)

    @property
    def label_basis(self) -> Literal["slot", "bidder"]:
        return "bidder" if self.grid.per_bidder else "slot"

    def run(self, requests: Sequence[Request]) -> list[ResultOrError]:
        accepted, refusals = [], []
        for place, request in enumerate(requests):
            try:
                self.screener.check(request)
                accepted.append(request)
            except InvalidInputError as error:
                refusals.append((place, error.with_traceback(None)))
        answers: list[ResultOrError] = []
        if accepted:
            batch = RankedBatch(
                self.manifest, self.scoring, accepted, self.screener.screen(accepted)
            )
            answers += batch.results(self.version)
        for place, refusal in refusals:
            answers.insert(place, refusal)
        return answers

    def cost_us(self, request: Request) -> float:
        values = 2 + len(request.candidates.attributes) if request.candidates else 0
        return _AUCTION_US + request.size * (values * _VALUE_US + request.explain * _EXPLAINED_US)

    def billed_micros(self, result: Result) -> float:
        """Prices are for an event that may not come, so revenue is what they bring on average."""
        return result.expected_revenue_micros

    def share_sold(self, request: Request, result: Result) -> float:
        return len(result.awards) / (request.positions or len(self.auction.positions))

    def score(self, allocation: Floats, eligible: Bools) -> Floats | None:
        if SCORER not in self.files:
            return None
        feed = {"allocation": allocation, "eligible": eligible}
        return self._scorer(**{name: each.astype(np.float64) for name, each in feed.items()})[0]

    @cached_property
    def _scorer(self) -> Graph:
        return Graph(self.files[SCORER])

    def explain(self, request: Request, result: Result) -> Iterator[str]:
        return explain(request, result)

    def breaks(self, current: Self) -> Iterator[str]:
        was, now = current.auction, self.auction
        dropped = [f'position "{name}"' for name in was.positions if name not in now.positions]
        dropped += [f'segment "{name}"' for name in was.segments if name not in now.segments]
        if current.delivery:
            kept = {goal.name for goal in self.delivery.goals} if self.delivery else set()
            dropped += [f'goal "{g.name}"' for g in current.delivery.goals if g.name not in kept]
            counted = (self.delivery or current.delivery).settings.count
            if counted != current.delivery.settings.count:
                yield f"it counts {counted} as delivery, not {current.delivery.settings.count}"
        yield from (f"it drops the current version's {what}" for what in dropped)
        if now.pricing != was.pricing:
            yield f"it changes pricing from {was.pricing} to {now.pricing}"

    def _trial_requests(self) -> list[Request]:
        if SCORER in self.files:  # No request uses it, but a server's ledger does.
            self.score_tables(np.ones((1, self.grid.seats, len(self.grid.slots))))
        candidates = Candidates(["a", "b"], [self.manifest.high_micros] * 2)
        return [Request(self.name, [], 0, dry_run=True, candidates=candidates, explain=True)]

"""A bundle of the ranked format."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Self

from pn_common.errors import InvalidInputError, NotFoundError
from pn_core.arrays import Bools, Floats
from pn_core.bundles.bundle import Bundle
from pn_core.formats.ranked.explanation import explain
from pn_core.formats.ranked.manifest import RankedManifest
from pn_core.formats.ranked.running import Batch
from pn_core.formats.ranked.scoring import GraphScoring
from pn_core.formats.ranked.screening import Screener
from pn_core.labels.grid import Grid
from pn_core.records import Answer, Candidates, Request, Result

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
    def grid(self) -> Grid:
        raise NotFoundError(f"{self.name} has no learned goal, so it takes no labels")

    def run(self, requests: Sequence[Request]) -> list[Answer]:
        accepted, refusals = [], []
        for place, request in enumerate(requests):
            try:
                self.screener.check(request)
                accepted.append(request)
            except InvalidInputError as error:
                refusals.append((place, error.with_traceback(None)))
        answers: list[Answer] = []
        if accepted:
            batch = Batch(self.manifest, self.scoring, accepted, self.screener.screen(accepted))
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
        return None

    def explain(self, request: Request, result: Result) -> Iterator[str]:
        return explain(request, result)

    def breaks(self, current: Self) -> Iterator[str]:
        was, now = current.auction, self.auction
        dropped = [f'position "{name}"' for name in was.positions if name not in now.positions]
        dropped += [f'segment "{name}"' for name in was.segments if name not in now.segments]
        yield from (f"it drops the current version's {what}" for what in dropped)
        if now.pricing != was.pricing:
            yield f"it changes pricing from {was.pricing} to {now.pricing}"

    def _trial_requests(self) -> list[Request]:
        candidates = Candidates(["a", "b"], [self.manifest.high_micros] * 2)
        return [Request(self.name, [], 0, dry_run=True, candidates=candidates, explain=True)]

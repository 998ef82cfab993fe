"""The learned part of a ranked auction: a candidate's score, and the bid that reaches a score."""

from collections.abc import Mapping
from functools import cached_property
from typing import Protocol

from pn_core.arrays import Floats, Ints
from pn_core.bundles.runtime import Graph

SCORES = "scores.onnx"
"""`bids` and `qualities` [candidates] in float64, and `codes` [keys, candidates], give `scores`."""
LEAST_BIDS = "least-bids.onnx"
"""Its inverse: `scores`, `qualities` and `codes` give `bids`."""


class Scoring(Protocol):
    """Money is in micros. `codes` has a row for each key, or one row of 0 if there are none."""

    def scores(self, bids: Floats, qualities: Floats, codes: Ints) -> Floats:
        """The quality times the bid's virtual value. It rises strictly with the bid."""

    def least_bids(self, scores: Floats, qualities: Floats, codes: Ints) -> Floats:
        """The lowest bid with at least each score. Qualities must be above 0."""


class GraphScoring:
    """Scoring by a bundle's graphs, each loaded when it is first used."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self._files = files

    def scores(self, bids: Floats, qualities: Floats, codes: Ints) -> Floats:
        return self._scores(bids=bids, qualities=qualities, codes=codes)[0]

    def least_bids(self, scores: Floats, qualities: Floats, codes: Ints) -> Floats:
        return self._least_bids(scores=scores, qualities=qualities, codes=codes)[0]

    @cached_property
    def _scores(self) -> Graph:
        return Graph(self._files[SCORES])

    @cached_property
    def _least_bids(self) -> Graph:
        return Graph(self._files[LEAST_BIDS])

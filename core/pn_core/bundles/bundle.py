"""A bundle: one immutable version of a mechanism. Each format has its own kind."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, Self

import numpy as np
import safetensors.numpy

from pn_common.errors import BrokenBundleError, InvalidInputError, PreferenceNetError
from pn_core.arrays import Bools, Floats, Ints
from pn_core.bundles.manifest import Manifest
from pn_core.bundles.versions import MANIFEST, sha256, version_name
from pn_core.delivery.plan import DeliveryPlan
from pn_core.labels.grid import Grid
from pn_core.records import MAX_BIDDERS, MAX_ID_LENGTH, Request, Result, ResultOrError
from pn_core.seeds import SEEDS

SCORER = "scorer.onnx"
"""Optional: `allocation` and `eligible` (0 or 1), both [tables, seats, slots] in float64, give
a `score` for each table."""
WEIGHTS = "weights.safetensors"
POOL = "pool.safetensors"
LABELS = "labels.safetensors"
"""`fingerprints`: the one-way hash of each stored label that the scorer learned from."""
SAMPLE = "sample.jsonl.zst"
"""Requests from the audit, without the bidders' ids. Promotion compares versions on them."""


@dataclass(frozen=True)
class Pool:
    """Allocations to ask people about. Any prefix makes a good round of questions."""

    allocations: Floats
    """[allocations, seats, slots], in the bundle's `label_basis`."""
    eligible: Bools
    pairs: Ints
    """[pairs, 2] indices of allocations to compare, in the order to ask."""


class Bundle(ABC):
    """Holds its files in memory, so it keeps working whatever happens to its folder."""

    manifest_type: ClassVar[type[Manifest]]

    def __init__(self, manifest: Manifest, files: Mapping[str, bytes], version: str) -> None:
        self.manifest = manifest
        self.files = files
        self.version = version
        self.name = manifest.name

    @classmethod
    def seal(cls, manifest: Manifest, files: Mapping[str, bytes]) -> Self:
        """Make a bundle from new files, naming its version by its time and content."""
        checksums = {name: sha256(files[name]) for name in sorted(files) if name != MANIFEST}
        manifest = manifest.model_copy(update={"checksums": checksums})
        content = manifest.model_dump_json(indent=2).encode()
        version = version_name(manifest.created_at, content)
        return cls(manifest, {**files, MANIFEST: content}, version)

    def revised(self, files: Mapping[str, bytes] | None = None, **changes: object) -> Self:
        """A new version, with some files added or replaced and some of the manifest changed."""
        return self.seal(self.manifest.model_copy(update=changes), {**self.files, **(files or {})})

    @property
    @abstractmethod
    def currency(self) -> str: ...

    @property
    @abstractmethod
    def grid(self) -> Grid:
        """The shape of the tables that people judge. Raises NotFoundError if there are none."""

    @property
    def label_basis(self) -> Literal["slot", "bidder"]:
        """What the pool's shares are shares of: each slot, or each bidder's impressions."""
        return "slot"

    @property
    def delivery(self) -> DeliveryPlan | None:
        """Its goals over what is delivered, if it has any."""
        return None

    @abstractmethod
    def run(self, requests: Sequence[Request]) -> list[ResultOrError]:
        """Run auctions together. Each gets the result, or the error, that it would get alone."""

    @abstractmethod
    def cost_us(self, request: Request) -> float:
        """Roughly the CPU time that serving a request takes, without a thorough regret search."""

    def is_slow(self, request: Request) -> bool:
        """Whether it asks for a search so long that it must run apart from other auctions."""
        return False

    @abstractmethod
    def billed_micros(self, result: Result) -> float:
        """What an auction counts for as revenue."""

    @abstractmethod
    def share_sold(self, request: Request, result: Result) -> float:
        """How much of what was on offer an auction sold, from 0 to 1, as the audit counts it."""

    @abstractmethod
    def score(self, allocation: Floats, eligible: Bools) -> Floats | None:
        """Preference scores from 0 to 1 for tables of the grid's shape; None without a scorer."""

    @abstractmethod
    def breaks(self, current: Self) -> Iterator[str]:
        """What callers of the current version, of the same format, would lose by this one."""

    @abstractmethod
    def explain(self, request: Request, result: Result) -> Iterator[str]:
        """A request, and how each of its prices came about, in lines of plain words."""

    @abstractmethod
    def _trial_requests(self) -> list[Request]:
        """Requests that between them use every graph that ordinary calls do."""

    def score_tables(self, tables: Floats) -> Floats:
        """`score` for tables in which every cell is eligible, where there is a scorer."""
        scores = self.score(tables, np.ones(tables.shape, bool))
        assert scores is not None
        return scores

    def run_one(self, request: Request) -> Result:
        """Raises InvalidInputError for a request that is ambiguous as a whole."""
        (answer,) = self.run([request])
        if isinstance(answer, PreferenceNetError):
            raise answer
        return answer

    def warm_up(self) -> Self:
        """Load the graphs and prove that they run, which also spares the first caller the wait."""
        try:
            for request in self._trial_requests():
                self.run_one(request)
        except Exception as error:  # ONNX Runtime's errors share no narrower base class.
            raise BrokenBundleError(f"{self.name} {self.version} does not run: {error}") from error
        return self

    @cached_property
    def pool(self) -> Pool:
        return Pool(**safetensors.numpy.load(self.files[POOL]))


def check_request(request: Request, currency: str) -> None:
    """The checks that every format makes."""
    if request.size > MAX_BIDDERS:
        raise InvalidInputError(f"{request.size} bids in one auction; the limit is {MAX_BIDDERS}")
    if len(request.request_id) > MAX_ID_LENGTH:
        raise InvalidInputError(f"request_id is over the limit of {MAX_ID_LENGTH} characters")
    if request.seed >= SEEDS:
        raise InvalidInputError("the seed does not fit in 64 bits")
    if request.currency and request.currency.upper() != currency:
        raise InvalidInputError(
            f"the currency is {request.currency[:80]!r}, but {request.mechanism} runs in "
            f"{currency}; convert the bids and floors"
        )

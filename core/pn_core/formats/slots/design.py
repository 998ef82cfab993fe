"""One of a bundle's designs: the graphs that decide shares and payments, and that judge them."""

import time
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pn_core.arrays import Bools, Floats
from pn_core.bundles.bundle import SCORER
from pn_core.bundles.runtime import Graph
from pn_core.formats.slots.manifest import DesignInfo, SlotsManifest

_TIMED_CELLS = 512


class GraphNames(NamedTuple):
    """The files of one design. Money is in micros."""

    mechanism: str
    """In float64, `bids` [auctions, bidders, slots] and `floors` [auctions, slots] give the
    `allocation` and each bidder's premium, its expected payment above the floors."""
    explorer: str
    """The same in float32. Searches explore on it; it never decides a figure."""
    adversary: str
    """Optional. In float32, `bids` and `floors` give likely misreports
    [auctions, bidders, guesses, slots]."""
    scorer: str


SEATED = GraphNames("mechanism.onnx", "explorer.onnx", "adversary.onnx", SCORER)
OPEN = GraphNames(*(f"open-{name}" for name in SEATED))
"""These take any number of bidders."""


class ServedDesign:
    """Each graph is loaded when it is first used."""

    def __init__(
        self,
        manifest: SlotsManifest,
        info: DesignInfo,
        names: GraphNames,
        files: Mapping[str, bytes],
    ) -> None:
        self.strategyproof = info.strategyproof
        self.is_open = names is OPEN
        self.lots = np.array(
            [[slot in lot for slot in range(len(manifest.auction.slots))] for lot in info.lots]
        )
        """[lots, slots]: a bidder needs a valid price on every slot of one of these, if any."""
        self.slot_weights: Floats = np.array(manifest.auction.slot_weights)
        self.low_micros: Floats = np.array(manifest.conditions.low_micros, float)
        self.high_micros: Floats = np.array(manifest.conditions.high_micros, float)
        self._names, self._files = names, files

    @cached_property
    def mechanism(self) -> Graph:
        return Graph(self._files[self._names.mechanism])

    @cached_property
    def explorer(self) -> Graph:
        return Graph(self._files[self._names.explorer], fuse=True)

    @cached_property
    def adversary(self) -> Graph | None:
        return self._optional(self._names.adversary)

    @cached_property
    def scorer(self) -> Graph | None:
        return self._optional(self._names.scorer)

    @cached_property
    def cell_us(self) -> float:
        """The CPU time of one price's way through the mechanism. Designs differ a hundredfold."""
        rows, slots = len(self.low_micros) + self.is_open, len(self.slot_weights)
        bids = np.ones((max(1, _TIMED_CELLS // (rows * slots)), rows, slots))
        times_s = []
        for _ in range(2):  # The first call also allocates.
            started_s = time.thread_time()
            self.mechanism(bids=bids, floors=0 * bids[:, 0])
            times_s.append(time.thread_time() - started_s)
        return 1e6 * min(times_s) / bids.size

    def score(self, allocation: Floats, eligible: Bools) -> Floats | None:
        """Preference scores from 0 to 1, or None for a bundle without a preference."""
        if self.scorer is None:
            return None
        (scores,) = self.scorer(allocation=allocation, eligible=eligible.astype(np.float64))
        # Rounded, so that the last bits cannot tell a batch from a lone auction.
        return scores.round(9)

    def _optional(self, name: str) -> Graph | None:
        return Graph(self._files[name]) if name in self._files else None

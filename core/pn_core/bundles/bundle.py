"""A bundle: one immutable version of a mechanism, checked against its hashes and ready to run."""

import hashlib
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
from pydantic import ValidationError

from pn_common.errors import BrokenBundleError
from pn_core.arrays import Bools, Floats, Ints
from pn_core.bundles.manifest import FORMAT_VERSION, Manifest
from pn_core.bundles.runtime import Graph, Runner
from pn_core.spec import NAME_PATTERN, describe

MANIFEST = "manifest.json"
MECHANISM = "mechanism.onnx"
"""float64 micros: bids [auctions, seats, slots] and floors [auctions, slots] give the allocation
[auctions, seats, slots] and each seat's premium, its expected payment above the floors."""
EXPLORER = "explorer.onnx"
"""The same mechanism in float32. Searches explore on it; it never decides a figure."""
ADVERSARY = "adversary.onnx"
"""Optional, float32 micros: bids and floors give likely misreports
[auctions, seats, guesses, slots]."""
SCORER = "scorer.onnx"
"""Optional, float64: an allocation and its eligibility (0 or 1) give a score [auctions]."""
WEIGHTS = "weights.safetensors"
POOL = "pool.safetensors"
LABELS = "labels.safetensors"
"""`fingerprints`: the one-way hash of each stored label that the scorer learned from."""

PASS_MARK = 0.5


@dataclass(frozen=True)
class Pool:
    """Allocations to ask people about. Any prefix makes a good round of questions."""

    allocations: Floats
    """[allocations, seats, slots], shares of each slot."""
    eligible: Bools
    pairs: Ints
    """[pairs, 2] indices of allocations to compare, in the order to ask."""


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _content_hash(manifest_json: bytes) -> str:
    # The manifest holds the checksums of the other files, so this covers them too.
    return _sha256(manifest_json)[:12]


class Bundle:
    """Holds its files in memory, so it keeps working whatever happens to its folder."""

    def __init__(
        self, manifest: Manifest, files: Mapping[str, bytes], version: str, pause_s: float = 0
    ) -> None:
        """Loading a graph holds the GIL. A pause around each lets other threads catch up."""

        def load(name: str) -> Graph:
            time.sleep(pause_s)
            graph = Graph(files[name])
            time.sleep(pause_s)
            return graph

        self.manifest = manifest
        self.files = files
        self.version = version
        self.auction = manifest.spec.auction
        self.cells = self.auction.cells
        self.slot_weights: Floats = np.array(self.auction.slot_weights)
        self.mechanism = load(MECHANISM)
        self.adversary = load(ADVERSARY) if ADVERSARY in files else None
        self.scorer = load(SCORER) if SCORER in files else None

    @classmethod
    def seal(cls, manifest: Manifest, files: Mapping[str, bytes]) -> Self:
        """Make a bundle from new files, naming its version by its time and content."""
        checksums = {name: _sha256(files[name]) for name in sorted(files) if name != MANIFEST}
        manifest = manifest.model_copy(update={"checksums": checksums})
        manifest_json = manifest.model_dump_json(indent=2).encode()
        made_at = f"{manifest.created_at:%Y%m%d-%H%M%S.%f}"[:-3]
        version = f"{made_at}-{_content_hash(manifest_json)}"
        return cls(manifest, {**files, MANIFEST: manifest_json}, version)

    @classmethod
    def open(cls, folder: Path, pause_s: float = 0) -> Self:
        """Load a version's folder, refusing one that is incomplete or altered."""
        manifest = read_manifest(folder)
        files = {name: _read(folder, name) for name in (MANIFEST, *manifest.checksums)}
        for name, checksum in manifest.checksums.items():
            if _sha256(files[name]) != checksum:
                raise BrokenBundleError(f"{folder / name} is truncated or altered")
        try:
            return cls(manifest, files, folder.name, pause_s)
        except Exception as error:  # ONNX Runtime's errors share no narrower base class.
            raise BrokenBundleError(f"the graphs in {folder} do not load: {error}") from error

    @property
    def name(self) -> str:
        return self.manifest.spec.name

    @cached_property
    def explorer(self) -> Runner:
        """Loaded on first use: only the thorough check and the audit need it."""
        return Graph(self.files[EXPLORER], fuse=True)

    @cached_property
    def pool(self) -> Pool:
        return Pool(**safetensors.numpy.load(self.files[POOL]))

    def score(self, allocation: Floats, eligible: Bools) -> Floats | None:
        """Preference scores from 0 to 1, or None for a bundle without a preference."""
        if self.scorer is None:
            return None
        # Rounded, so that the last bits cannot tell a batch from a lone auction.
        return self.scorer(allocation, eligible.astype(np.float64))[0].round(9)


def _read(folder: Path, name: str) -> bytes:
    if not NAME_PATTERN.fullmatch(name):
        raise BrokenBundleError(f"{folder / MANIFEST} lists a file outside the bundle")
    try:
        return (folder / name).read_bytes()
    except OSError as error:
        raise BrokenBundleError(f"cannot read {folder / name}: {error.strerror}") from error


def read_manifest(folder: Path) -> Manifest:
    """A version's manifest alone, checked against the hash in the version's name."""
    content = _read(folder, MANIFEST)
    if not folder.name.endswith(_content_hash(content)):
        raise BrokenBundleError(f"{folder / MANIFEST} is altered, or its folder was renamed")
    try:
        found = json.loads(content)["format_version"]
        if found > FORMAT_VERSION:
            raise BrokenBundleError(
                f"{folder} has bundle format {found}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade PreferenceNet"
            )
        return Manifest.model_validate_json(content)
    except ValidationError as error:
        raise BrokenBundleError(f"{folder / MANIFEST}: {describe(error)}") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise BrokenBundleError(f"{folder / MANIFEST} is not a bundle's manifest") from None

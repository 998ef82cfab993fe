"""The models folder: `NAME/VERSION/` holds a bundle, and `NAME/current.json` says which serves."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError

from pn_common.errors import BrokenBundleError, InvalidInputError, NotFoundError
from pn_core.bundles.bundle import Bundle, read_manifest
from pn_core.bundles.manifest import Manifest
from pn_core.spec import NAME_PATTERN

_POINTER = "current.json"


class Rollout(BaseModel):
    """The content of `current.json`."""

    history: list[str] = []
    """Promoted versions, oldest first. The last is current; a rollback removes it."""
    candidate: str | None = None
    """A version that answers `candidate_share` of the auctions, chosen by seed."""
    candidate_share: float = Field(0.0, ge=0, le=1)
    shadow: str | None = None
    """A version that runs the same auctions, for its metrics only."""


class Models:
    def __init__(self, root: Path) -> None:
        self.root = root

    def names(self) -> list[str]:
        return [name for name in self.folder_names() if self.versions(name)]

    def folder_names(self) -> list[str]:
        """Quicker than `names`, for polling: it includes folders that hold no version yet."""
        return _subfolders(self.root)

    def versions(self, name: str) -> list[str]:
        """Every version of a mechanism, promoted or not, oldest first."""
        return _subfolders(self.folder(name))

    def folder(self, *names: str) -> Path:
        """The folder of a mechanism or of one of its versions, never outside the root."""
        for name in names:
            if not NAME_PATTERN.fullmatch(name):
                raise NotFoundError(f"{name[:80]!r} is not a mechanism or version name")
        return self.root.joinpath(*names)

    def rollout(self, name: str) -> Rollout:
        pointer = self.folder(name) / _POINTER
        try:
            return Rollout.model_validate_json(pointer.read_bytes())
        except FileNotFoundError:
            return Rollout()
        except ValidationError:
            raise BrokenBundleError(f"{pointer} is damaged; remove it and promote again") from None

    def current(self, name: str) -> str | None:
        history = self.rollout(name).history
        return history[-1] if history else None

    def resolve(self, name: str, version: str | None) -> str:
        """A version as it is typed: its name, "newest", or nothing for the current one."""
        if version and version.lower() == "newest":
            version = next(reversed(self.versions(name)), None)
        return self._version_folder(name, version).name

    def open(self, name: str, version: str | None = None, pause_s: float = 0) -> Bundle:
        """Load a version, or without one the current version."""
        return Bundle.open(self._version_folder(name, version), pause_s)

    def manifest(self, name: str, version: str | None = None) -> Manifest:
        return read_manifest(self._version_folder(name, version))

    def publish(self, bundle: Bundle) -> None:
        """Store a bundle without promoting it. It appears whole or not at all."""
        parent = self.folder(bundle.name)
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent, prefix=".unfinished-") as scratch:
            staged = Path(scratch, bundle.version)
            staged.mkdir()
            for name, content in bundle.files.items():
                _write_through(staged / name, content)
            _sync_folder(staged)
            staged.rename(parent / bundle.version)
        _sync_folder(parent)

    def promote(self, name: str, version: str, *, force: bool = False) -> None:
        """Make a version current. `force` overrides failed gates, but never a broken bundle."""
        manifest = self.open(name, version).manifest
        with self._editing(name) as rollout:
            if not force and (failures := self._failures(manifest)):
                raise InvalidInputError(
                    f"{name} {version} is not promoted: {failures}. To serve it all "
                    f"the same: pn-trainer promote {name} {version} --force"
                )
            if rollout.history[-1:] != [version]:
                rollout.history.append(version)
            rollout.candidate, rollout.candidate_share = None, 0.0
            if rollout.shadow == version:
                rollout.shadow = None

    def rollback(self, name: str) -> str:
        """Return to the version that was current before this one, and give its name."""
        self._version_folder(name, None)
        with self._editing(name) as rollout:
            if len(rollout.history) < 2:
                raise InvalidInputError(
                    f"{name} has no earlier promoted version to return to; see pn-trainer list"
                )
            rollout.history.pop()
            rollout.candidate, rollout.candidate_share = None, 0.0
            return self.open(name, rollout.history[-1]).version

    def split(self, name: str, version: str | None, share: float, *, force: bool = False) -> None:
        """Give a version a share of the auctions, or with None give all to the current one."""
        if not 0 <= share <= 1:
            raise InvalidInputError(f"a share is a fraction from 0 to 1, not {share}")
        manifest = self._beside_current(name, version)
        with self._editing(name) as rollout:
            if manifest and not force and (failures := self._failures(manifest)):
                raise InvalidInputError(
                    f"{name} {version} takes no traffic: {failures}. Add --force to serve it "
                    "all the same"
                )
            rollout.candidate, rollout.candidate_share = version, share if version else 0.0

    def shadow(self, name: str, version: str | None) -> None:
        """Run a version in shadow, or with None stop. It bills nobody, so no gate applies."""
        self._beside_current(name, version)
        with self._editing(name) as rollout:
            rollout.shadow = version

    def _beside_current(self, name: str, version: str | None) -> Manifest | None:
        """The manifest of a whole version that is to run beside the current one."""
        if self._version_folder(name, None).name == version:
            raise InvalidInputError(f"{version} is already the current version of {name}")
        return self.open(name, version).manifest if version else None

    def _failures(self, manifest: Manifest) -> str:
        return "; ".join(dict.fromkeys([*manifest.failures, *self.losses(manifest)]))

    def losses(self, new: Manifest) -> list[str]:
        """What callers of the current version would lose if `new` replaced it."""
        if self.current(new.spec.name) is None:
            return []
        try:
            old = self.manifest(new.spec.name)
        except (BrokenBundleError, NotFoundError) as error:
            return [f"it cannot be compared with the current version: {error}"]
        was, now = old.spec.auction, new.spec.auction
        dropped = [f'slot "{slot}"' for slot in was.slots if slot not in now.slots]
        if old.preference and not new.preference:
            dropped.append("preference")
        if now.currency != was.currency:
            dropped.append(f"currency {was.currency}")
        if now.seats < was.seats:
            dropped.append(f"{was.seats} seats (it has {now.seats})")
        if now.bidder_ids is not None:
            if was.bidder_ids is None:
                dropped.append("seats that are open to any bidder")
            dropped += [
                f'seat "{id_}"' for id_ in was.bidder_ids or () if id_ not in now.bidder_ids
            ]
        return [f"it drops the current version's {what}" for what in dropped]

    def _version_folder(self, name: str, version: str | None) -> Path:
        versions = self.versions(name)
        if not versions:
            known = ", ".join(self.names()) or "none"
            raise NotFoundError(
                f'no mechanism "{name}" in {self.root} (it has: {known}); train it, or check '
                "--models"
            )
        version = version or self.current(name)
        if version is None:
            raise NotFoundError(f"{name} has no current version; its newest is {versions[-1]}")
        if version not in versions:
            raise NotFoundError(f"{name} has no version {version}; see pn-trainer list")
        return self.folder(name, version)

    @contextmanager
    def _editing(self, name: str) -> Iterator[Rollout]:
        folder = self.folder(name)
        with FileLock(folder / ".lock"):
            rollout = self.rollout(name)
            yield rollout
            staged = folder / f".{_POINTER}"
            _write_through(staged, rollout.model_dump_json(indent=2).encode())
            staged.replace(folder / _POINTER)
            _sync_folder(folder)


def _subfolders(parent: Path) -> list[str]:
    return sorted(path.name for path in parent.glob("*/") if NAME_PATTERN.fullmatch(path.name))


def _write_through(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

"""The models folder: `NAME/VERSION/` holds a bundle, and `NAME/current.json` says which serves."""

import errno
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError

from pn_common.errors import BrokenBundleError, NotFoundError
from pn_core.bundles.bundle import Bundle
from pn_core.bundles.disk import overwrite, replace_file, sync_folder, write_through
from pn_core.bundles.loading import read_bundle
from pn_core.bundles.manifest import Manifest
from pn_core.settings import NAME_PATTERN

_POINTER = "current.json"
_ORDER = "published.txt"
"""The versions, one a line, in the order of publishing. Their names carry the time by the clock
of whichever machine trained them, which may be wrong."""


class Rollout(BaseModel):
    """The content of `current.json`."""

    history: list[str] = []
    """Promoted versions, oldest first. The last is current; a rollback removes it."""
    canary: str | None = Field(None, alias="candidate")
    """A version that answers `canary_share` of the auctions, chosen by seed."""
    canary_share: float = Field(0.0, ge=0, le=1, alias="candidate_share")
    shadow: str | None = None
    """A version that runs the same auctions, for its metrics only."""

    @property
    def pinnable(self) -> frozenset[str]:
        """The versions that a caller may ask for: those promoted and not rolled back, or canary."""
        return frozenset(filter(None, [*self.history, self.canary]))


class Models:
    def __init__(self, root: Path) -> None:
        self.root = root

    def names(self) -> list[str]:
        return [name for name in self.folder_names() if self.versions(name)]

    def folder_names(self) -> list[str]:
        """Quicker than `names`, for polling: it includes folders that hold no version yet."""
        return _subfolders(self.root)

    def versions(self, name: str) -> list[str]:
        """Every version of a mechanism, promoted or not, in the order of publishing.

        Folders that were copied in since the last publishing come last, by name.
        """
        folder, order = self.folder(name), []
        with suppress(FileNotFoundError, NotADirectoryError):
            order = (folder / _ORDER).read_text(errors="replace").split()
        places = {version: place for place, version in enumerate(order)}
        return sorted(_subfolders(folder), key=lambda version: places.get(version, len(order)))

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

    def open(self, name: str, version: str | None = None) -> Bundle:
        """Load a version, or without one the current version, and prove that it runs."""
        bundle = read_bundle(self._version_folder(name, version))
        if bundle.name != name:
            raise BrokenBundleError(
                f"{bundle.version} is a version of {bundle.name}, not of {name}"
            )
        return bundle.warm_up()

    def manifest(self, name: str, version: str | None = None) -> Manifest:
        return read_bundle(self._version_folder(name, version)).manifest

    def publish(self, bundle: Bundle) -> None:
        """Store a bundle without promoting it. It appears whole or not at all."""
        parent = self.folder(bundle.name)
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent, prefix=".unfinished-") as scratch:
            staged = Path(scratch, bundle.version)
            staged.mkdir()
            for name, content in bundle.files.items():
                write_through(staged / name, content)
            sync_folder(staged)
            with FileLock(parent / ".order.lock"):
                order = dict.fromkeys([*self.versions(bundle.name), bundle.version])
                replace_file(parent / _ORDER, "\n".join([*order, ""]).encode())
                staged.rename(parent / bundle.version)
        sync_folder(parent)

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
    def editing(self, name: str) -> Iterator[Rollout]:
        """Hold the mechanism's lock, and store the changes made to its rollout."""
        folder = self.folder(name)
        with FileLock(folder / ".lock"):
            rollout = self.rollout(name)
            yield rollout
            content = rollout.model_dump_json(indent=2, by_alias=True).encode()
            pointer = folder / _POINTER
            try:
                replace_file(pointer, content)
            except OSError as error:
                # A rollback must work on a full disk. It shortens the text, so that fits in the
                # old file's blocks. A server that reads it half-written tries again.
                size = pointer.stat().st_size if pointer.exists() else 0
                if error.errno not in (errno.ENOSPC, errno.EDQUOT) or len(content) > size:
                    raise
                overwrite(pointer, content.ljust(size))


def _subfolders(parent: Path) -> list[str]:
    return sorted(path.name for path in parent.glob("*/") if NAME_PATTERN.fullmatch(path.name))

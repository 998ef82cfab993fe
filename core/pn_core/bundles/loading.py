"""From a version's files to a bundle of the right format."""

import json
from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError

from pn_common.errors import BrokenBundleError
from pn_core.bundles.bundle import Bundle
from pn_core.bundles.manifest import FORMAT_VERSION
from pn_core.bundles.migrations import migrate
from pn_core.bundles.versions import MANIFEST, content_hash, sha256
from pn_core.formats.ranked.bundle import RankedBundle
from pn_core.formats.slots.bundle import SlotsBundle
from pn_core.settings import NAME_PATTERN, complaints

FORMATS: dict[str, type[Bundle]] = {"slots": SlotsBundle, "ranked": RankedBundle}


def read_bundle(folder: Path) -> Bundle:
    """Read a version's folder, refusing one that is incomplete or altered. No graph is loaded."""
    files = {MANIFEST: _read(folder, MANIFEST)}
    if not folder.name.endswith(content_hash(files[MANIFEST])):
        raise BrokenBundleError(f"{folder / MANIFEST} is altered, or its folder was renamed")
    try:
        for name, checksum in json.loads(files[MANIFEST])["checksums"].items():
            files[name] = _read(folder, name)
            if sha256(files[name]) != checksum:
                raise BrokenBundleError(f"{folder / name} is truncated or altered")
        return from_files(files, folder.name)
    except ValidationError as error:
        raise BrokenBundleError(f"{folder / MANIFEST}: {complaints(error)}") from None
    except ValueError, KeyError, TypeError, AttributeError, RecursionError:
        raise BrokenBundleError(f"{folder / MANIFEST} is not a bundle's manifest") from None


def from_files(files: Mapping[str, bytes], version: str) -> Bundle:
    stored = json.loads(files[MANIFEST])
    if stored["format_version"] > FORMAT_VERSION:
        raise BrokenBundleError(
            f"{version} has bundle format {stored['format_version']}, and this release reads up "
            f"to {FORMAT_VERSION}; upgrade PreferenceNet"
        )
    stored = migrate(stored, files)
    kind = FORMATS[stored["format"]]
    return kind(kind.manifest_type.model_validate(stored), files, version)


def _read(folder: Path, name: str) -> bytes:
    if not NAME_PATTERN.fullmatch(name):
        raise BrokenBundleError(f"{folder / MANIFEST} lists a file outside the bundle")
    try:
        return (folder / name).read_bytes()
    except OSError as error:
        raise BrokenBundleError(f"cannot read {folder / name}: {error.strerror}") from error

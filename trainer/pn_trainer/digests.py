"""Hashes of what a result depends on, so that nothing is reused after its inputs have changed."""

import hashlib
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from pathlib import Path

_PACKAGES = ("pn_common", "pn_core", "pn_trainer")


def files_digest(paths: Iterable[Path]) -> str:
    """A hash of the files' contents, in the order given."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


@cache
def code_digest() -> str:
    """A hash of the source that trains and audits a mechanism."""
    roots = [Path(str(files(package))) for package in _PACKAGES]
    return files_digest(path for root in roots for path in sorted(root.rglob("*.py")))

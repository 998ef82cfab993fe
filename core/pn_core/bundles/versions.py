"""Version names, which carry a hash of everything in the bundle."""

import hashlib
from datetime import datetime

MANIFEST = "manifest.json"


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def content_hash(manifest_json: bytes) -> str:
    """The manifest holds the checksums of the other files, so this covers them too."""
    return sha256(manifest_json)[:12]


def version_name(made_at: datetime, manifest_json: bytes) -> str:
    return f"{made_at:%Y%m%d-%H%M%S.%f}"[:-3] + f"-{content_hash(manifest_json)}"

"""Exporting graphs is slow, so tests keep them on disk until the code that makes them changes."""

import hashlib
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy
from filelock import FileLock

from pn_trainer.digests import code_digest, files_digest


def cached_files(title, make):
    """The files, by name, that `make()` gives."""
    support = files_digest(sorted(Path(__file__).parent.glob("*.py")))
    key = hashlib.sha256(f"{title} {support} {code_digest()}".encode()).hexdigest()[:16]
    cache = Path(tempfile.gettempdir(), "preferencenet-test-bundles", key)
    cache.parent.mkdir(exist_ok=True)
    with FileLock(cache.with_suffix(".lock")):
        if not cache.exists():
            arrays = {name: np.frombuffer(content, np.uint8) for name, content in make().items()}
            cache.write_bytes(safetensors.numpy.save(arrays))
    return {name: array.tobytes() for name, array in safetensors.numpy.load_file(cache).items()}

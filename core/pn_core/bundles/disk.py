"""Writing files so that they are on the disk, whole, when the call returns."""

import os
from pathlib import Path


def write_through(path: Path, content: bytes, mode: str = "wb") -> None:
    with path.open(mode) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def overwrite(path: Path, content: bytes) -> None:
    """Write over the start of an existing file, which on most file systems needs no free space."""
    write_through(path, content, "r+b")


def replace_file(path: Path, content: bytes) -> None:
    """Readers see the old content or the new. The caller must keep other writers out."""
    staged = path.with_name(f".{path.name}")
    write_through(staged, content)
    staged.replace(path)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

"""What runs inside the thorough checks' process.

Heavy modules are imported late, after `start` has lowered the process's priority.
"""

from __future__ import annotations

import importlib
import os
import signal
from typing import TYPE_CHECKING

from pn_common.processes import end_with_parent

if TYPE_CHECKING:
    from pn_core.bundles.bundle import Bundle
    from pn_core.records import Answer, Request

_STARTING_NICENESS = 3
"""Imports take as long as many checks, and the first caller is waiting."""
_NICENESS = 10
_KEPT_BUNDLES = 8

_bundles: dict[str, Bundle] = {}


def start() -> None:
    os.nice(_STARTING_NICENESS)
    for number in signal.SIGINT, signal.SIGTERM:  # The worker ends it, once it has drained.
        signal.signal(number, signal.SIG_IGN)
    end_with_parent()
    importlib.import_module("pn_core.bundles.loading")
    os.nice(_NICENESS - _STARTING_NICENESS)


def run(version: str, request: Request, files: dict[str, bytes] | None) -> Answer | None:
    """Run an auction, or give None to ask for the files of a version that is not here yet."""
    from pn_core.bundles.loading import from_files

    if files is not None:
        if len(_bundles) >= _KEPT_BUNDLES:
            del _bundles[next(iter(_bundles))]
        _bundles[version] = from_files(files, version)
    return _bundles[version].run([request])[0] if version in _bundles else None

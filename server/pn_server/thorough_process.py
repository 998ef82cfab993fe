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
    from pn_common.errors import PreferenceNetError
    from pn_core.bundle import Bundle
    from pn_core.records import Request, Result

_STARTING_NICENESS = 3
"""Imports take as long as many checks, and the first caller is waiting."""
_NICENESS = 10
"""It yields to the worker, yet still gets a tenth of a busy core."""
_KEPT_BUNDLES = 8

_bundles: dict[str, Bundle] = {}


def start() -> None:
    os.nice(_STARTING_NICENESS)
    for number in signal.SIGINT, signal.SIGTERM:  # The worker ends it, once it has drained.
        signal.signal(number, signal.SIG_IGN)
    end_with_parent()
    importlib.import_module("pn_core.auction")
    os.nice(_NICENESS - _STARTING_NICENESS)


def run(
    version: str, request: Request, files: dict[str, bytes] | None
) -> Result | PreferenceNetError | None:
    """Run an auction, or give None to ask for the files of a version that is not here yet."""
    from pn_core.auction import run_auctions
    from pn_core.bundle import MANIFEST, Bundle
    from pn_core.manifest import Manifest

    if files is not None:
        if len(_bundles) >= _KEPT_BUNDLES:
            del _bundles[next(iter(_bundles))]
        _bundles[version] = Bundle(Manifest.model_validate_json(files[MANIFEST]), files, version)
    return run_auctions(_bundles[version], [request])[0] if version in _bundles else None

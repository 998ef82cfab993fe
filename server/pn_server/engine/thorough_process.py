"""What runs inside the thorough checks' process.

Heavy modules are imported late, after `start` has lowered the process's priority.
"""

from __future__ import annotations

import copy
import importlib
import os
import signal
import time
from typing import TYPE_CHECKING, Any

from pn_common.processes import end_with_parent

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from pn_common.errors import PreferenceNetError
    from pn_core.bundles.bundle import Bundle
    from pn_core.bundles.runtime import Runner
    from pn_core.records import Request, Result

_STARTING_NICENESS = 3
"""Imports take as long as many checks, and the first caller is waiting."""
_NICENESS = 10
_FREE_CORE_YIELD_S = 0.0001
"""A yield that takes longer went to another thread."""
_REST_RATIO = 30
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
    version: str, request: Request, rush: bool, files: dict[str, bytes] | None
) -> Result | PreferenceNetError | None:
    """Run an auction, or give None to ask for the files of a version that is not here yet."""
    from pn_core.auction import run_auctions
    from pn_core.bundles.bundle import MANIFEST, Bundle
    from pn_core.bundles.manifest import Manifest

    if files is not None:
        if len(_bundles) >= _KEPT_BUNDLES:
            del _bundles[next(iter(_bundles))]
        _bundles[version] = Bundle(Manifest.model_validate_json(files[MANIFEST]), files, version)
    if version not in _bundles:
        return None
    bundle = copy.copy(_bundles[version])
    bundle.explorer = _giving_way(_bundles[version].explorer, rush)
    return run_auctions(bundle, [request])[0]


def _giving_way(graph: Runner, rush: bool) -> Runner:
    """The graph, yielding after each run. In a worker's rush, it also rests if the core is shared.

    Niceness alone leaves a check whole time slices, and a busy worker's calls queue behind them.
    """

    def run(*inputs: NDArray[Any]) -> list[NDArray[Any]]:
        started_s = time.thread_time()
        outputs = graph(*inputs)
        worked_s, yielded_s = time.thread_time() - started_s, time.monotonic()
        os.sched_yield()
        if rush and time.monotonic() - yielded_s > _FREE_CORE_YIELD_S:
            time.sleep(_REST_RATIO * worked_s)
        return outputs

    return run

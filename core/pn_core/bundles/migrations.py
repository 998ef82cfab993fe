"""Bringing a stored manifest up to the present format as it is read. Files never change."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from pn_core.bundles.bundle import WEIGHTS
from pn_core.formats.slots.manifest import lots_needed


def migrate(manifest: dict[str, Any], files: Mapping[str, bytes]) -> dict[str, Any]:
    return _from_format_1(manifest, files) if manifest["format_version"] == 1 else manifest


def _from_format_1(old: dict[str, Any], files: Mapping[str, bytes]) -> dict[str, Any]:
    spec = old["spec"]
    weights = safetensors.numpy.load(files[WEIGHTS]) if WEIGHTS in files else {}
    # Format 1 stored its comparison with whichever version was current at its export.
    compared = ("it drops the current version's", "it cannot be compared with the current")
    return old | {
        "format_version": 2,
        "format": "slots",
        "name": spec["name"],
        "family": spec["family"],
        "auction": spec["auction"],
        "seated": {"strategyproof": old["strategyproof"], "lots": _lots_of_format_1(weights)},
        "failures": [each for each in old["failures"] if not each.startswith(compared)],
    }


def _lots_of_format_1(weights: Mapping[str, Any]) -> tuple[tuple[int, ...], ...]:
    if "plans.lots" not in weights or weights["plans.fixed_by_slot"]:
        return ()
    offered = [weights[name] for name in ("plans.lots", "plans.fixed") if name in weights]
    return lots_needed(np.vstack([each.reshape(-1, each.shape[-1]) for each in offered]).tolist())

"""Reading a spec's labels from the label store, and refusing those that cannot be learned from."""

import hashlib

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from pn_common.errors import BrokenBundleError, InvalidInputError, NotFoundError
from pn_core.bundles.bundle import LABELS, Bundle
from pn_core.bundles.models import Models
from pn_core.labels.grid import Grid
from pn_core.labels.label_set import LabelSet
from pn_core.labels.training import StoredLabels, stored_labels
from pn_trainer.preference.fitting import MIN_OF_EACH_VERDICT, has_both_verdicts
from pn_trainer.specs.common import Spec

MIN_ANSWERS = 50
"""A bundle that rests on fewer fails its gates."""


def newest_promoted(models: Models, name: str) -> Bundle | None:
    """The version that serves: the current one or, if it is broken, the one before."""
    for promoted in reversed(models.rollout(name).history):
        try:
            return models.open(name, promoted)
        except BrokenBundleError, NotFoundError:
            continue
    return None


def read_stored(spec: Spec, grid: Grid, url: str, current: Bundle | None) -> StoredLabels | None:
    """The stored labels that a spec learns from, if any. Those of `current` must still exist."""
    sources = spec.preference.sources
    if sources is not None and "store" not in sources:
        return None
    stored = stored_labels(url, spec.name, grid)
    if current is not None:
        _check_none_vanished(stored, current)
    if not stored.labels and stored.left_out and not spec.preference.rule:
        reasons = "; ".join(f"{count:,}: {why}" for why, count in stored.left_out.items())
        raise InvalidInputError(f"none of the stored labels of {spec.name} can be used ({reasons})")
    if not stored.labels:
        if sources == ("store",):
            raise InvalidInputError(f'sources is "store", but it has no labels for {spec.name}')
        return None
    if spec.preference.rule and sources is None:
        raise InvalidInputError(
            f"{spec.name} has both a rule and {len(stored.labels):,} stored labels. Say which to "
            'learn from: set preference.sources to ["store"], ["rule"] or ["rule", "store"], or '
            "give retrain --sources"
        )
    return stored


def fingerprints_of(stored: StoredLabels | None) -> NDArray[np.uint64]:
    """What a bundle keeps of the labels that it learned from."""
    return np.sort(stored.fingerprints) if stored else np.zeros(0, np.uint64)


def digest_of(stored: StoredLabels | None) -> str:
    return hashlib.sha256(fingerprints_of(stored).tobytes()).hexdigest() if stored else ""


def check_learnable(labels: LabelSet) -> None:
    if labels.is_comparison.any() or has_both_verdicts(labels):
        return
    fair, unfair = int(labels.votes_for.sum()), int(labels.votes_against.sum())
    problem = "too few labels" if fair + unfair < MIN_ANSWERS else "the labels are nearly all alike"
    if fair + unfair >= MIN_ANSWERS and not (fair and unfair):
        problem = "the labels are all alike"
    raise InvalidInputError(
        f'{problem}: {fair:,} "fair" and {unfair:,} "unfair". Learning needs {MIN_ANSWERS} '
        f"answers, with {MIN_OF_EACH_VERDICT} or more of each; collect more with pn-client survey"
    )


def _check_none_vanished(stored: StoredLabels, current: Bundle) -> None:
    if LABELS not in current.files:
        return
    used = safetensors.numpy.load(current.files[LABELS])["fingerprints"]
    if vanished := int((~np.isin(used, stored.known)).sum()):
        where = "are not in the label store" if stored.store_exists else "have no label store"
        raise InvalidInputError(
            f"{vanished:,} of the {len(used):,} labels that {current.name} {current.version} "
            f"learned from {where}, and were not deleted. Point --labels at the store that "
            "holds them, or import them again"
        )

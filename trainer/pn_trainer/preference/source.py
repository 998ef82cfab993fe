"""What a training run needs from wherever its preference comes from."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from pn_core.bundles.bundle import Pool
from pn_core.bundles.manifest import PreferenceInfo
from pn_core.labels.label_set import LabelSet
from pn_trainer.families.learner import Learner
from pn_trainer.preference.base import Preference
from pn_trainer.preference.fitting import Fit
from pn_trainer.preference.stored import fingerprints_of


class PreferenceSource:
    """By itself, no preference at all: the run trains for revenue alone."""

    exists = False
    digest = ""
    """Identifies the stored labels in use."""
    fit: Fit | None = None

    @property
    def preference(self) -> Preference | None:
        return None

    @property
    def labels(self) -> LabelSet | None:
        return None

    @property
    def fingerprints(self) -> NDArray[np.uint64]:
        return fingerprints_of(None)

    def prepare(self, stage: int, learner: Learner, pool: Callable[[], Pool]) -> None:
        """Bring the preference up to date for a stage of training."""

    def state(self) -> dict[str, Tensor]:
        """What a checkpoint must hold."""
        return {}

    def restore(self, state: dict[str, Tensor]) -> None:
        """Go on from what `state` gave."""

    def weights(self) -> dict[str, Tensor]:
        """The preference's parameters, for the bundle."""
        return {}

    def failures(self) -> list[str]:
        """Why this source cannot vouch for a mechanism."""
        return []

    def info(self) -> PreferenceInfo | None:
        return None

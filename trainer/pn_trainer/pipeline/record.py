"""`record.json`: what a bundle keeps for its report, beyond the manifest."""

import numpy as np
from pydantic import BaseModel

from pn_core.arrays import Floats
from pn_core.labels.label_set import LabelSet

RECORD = "record.json"


class CalibrationBin(BaseModel):
    """Held-out votes whose predicted chance of "fair", or "A is fairer", fell in one tenth."""

    predicted: float
    observed: float
    votes: int


class Record(BaseModel):
    regrets: list[float]
    """Of each auction that the audit searched."""
    calibration: list[CalibrationBin]
    description: list[str]
    """How the mechanism decides, in plain words."""


def calibration(labels: LabelSet, predictions: Floats) -> list[CalibrationBin]:
    tenth = np.minimum(predictions * 10, 9).astype(int)
    votes = labels.votes_for + labels.votes_against
    sums = (np.bincount(tenth, each) for each in (votes, votes * predictions, labels.votes_for))
    return [
        CalibrationBin(predicted=expected / total, observed=observed / total, votes=int(total))
        for total, expected, observed in zip(*sums, strict=True)
        if total
    ]

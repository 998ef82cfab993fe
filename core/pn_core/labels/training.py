"""The label store's labels, as the trainer learns from them."""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pn_common.errors import NotFoundError
from pn_core.database import fingerprint
from pn_core.labels.grid import Grid
from pn_core.labels.label_set import LabelSet
from pn_core.labels.matching import match_labels
from pn_core.labels.records import Answer, AttentionCheck, Label
from pn_core.labels.store import LabelStore
from pn_core.labels.weights import bounded, question_numbers, superseded

FAILED_CHECK = "labeller failed an attention check"
ANSWERED_AGAIN = "labeller answered the same question again"
OVER_WEIGHT = "over the weight that one person may have"


@dataclass(frozen=True)
class StoredLabels:
    labels: LabelSet
    """Oldest first, in the spec's order of seats and slots."""
    fingerprints: NDArray[np.uint64]
    """A one-way hash of the id of each row of `labels`."""
    known: NDArray[np.uint64]
    """The same for every label that is stored, used or not, or was deleted on purpose."""
    left_out: dict[str, int]
    """Answers that are stored but not in `labels`, by reason."""
    store_exists: bool


def stored_labels(url: str, mechanism: str, auction: Grid) -> StoredLabels:
    """Read a mechanism's labels. A store that does not exist has none, and is not created."""
    with closing(LabelStore(url, create=False)) as store:
        try:
            stored = [label for _, label in store.scan(mechanism)]
            deleted, store_exists = store.deleted(mechanism), True
        except NotFoundError:
            stored, deleted, store_exists = [], [], False

    failed = {
        label.labeller_id for label in stored if label.attention_check == AttentionCheck.FAILED
    } - {""}
    answers = [label for label in stored if label.answer != Answer.NONE]
    trusted = [label for label in answers if label.labeller_id not in failed]
    left_out = Counter({FAILED_CHECK: len(answers) - len(trusted)})
    labels, misfits = _label_set(trusted, auction)
    left_out.update(misfits.values())
    used = np.delete(np.arange(len(trusted)), list(misfits))
    labels = labels[used]
    if labels:
        questions = question_numbers(labels)
        latest = ~superseded(labels, questions)
        labels = bounded(labels[latest], questions[latest])
        counts = labels.votes_for + labels.votes_against > 0
        labels, used = labels[counts], used[latest][counts]
        left_out.update({ANSWERED_AGAIN: int((~latest).sum()), OVER_WEIGHT: int((~counts).sum())})
    return StoredLabels(
        labels,
        _unsigned([fingerprint(label.id) for label in trusted])[used],
        np.unique(_unsigned([fingerprint(label.id) for label in stored] + deleted)),
        dict(+left_out),
        store_exists,
    )


def _unsigned(fingerprints: list[int]) -> NDArray[np.uint64]:
    return np.array(fingerprints, dtype=np.int64).view(np.uint64)


def _label_set(stored: list[Label], grid: Grid) -> tuple[LabelSet, dict[int, str]]:
    """A row for every label, and for each row that does not fit the grid, why not."""
    a, b = match_labels(stored, grid)
    misfits = a.misfits | b.misfits
    numbers = {"": -1}
    for row, label in enumerate(stored):
        if row not in misfits:
            numbers.setdefault(label.labeller_id, len(numbers) - 1)
    answer = np.array([label.answer for label in stored])
    in_favour = (answer == Answer.FAIR) | (answer == Answer.A_FAIRER)
    votes = np.array([label.votes for label in stored], dtype=float)
    opposing = np.array([label.opposing_votes for label in stored], dtype=float)
    labels = LabelSet(
        a=a.shares,
        a_eligible=a.eligible,
        b=b.shares,
        b_eligible=b.eligible,
        is_comparison=answer >= Answer.A_FAIRER,
        bidder_basis=np.array([label.bidder_basis for label in stored], dtype=bool),
        votes_for=np.where(in_favour, votes, opposing),
        votes_against=np.where(in_favour, opposing, votes),
        labeller=np.array([numbers.get(label.labeller_id, -1) for label in stored], dtype=np.int64),
    )
    return labels, misfits

"""The label store's labels, as the trainer learns from them."""

from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pn_common.errors import NotFoundError
from pn_core.arrays import Bools
from pn_core.database import fingerprint
from pn_core.labels.grid import Grid
from pn_core.labels.label_set import LabelSet
from pn_core.labels.matching import arrange, mismatch, no_seat
from pn_core.labels.records import Answer, AttentionCheck, Label, Layout
from pn_core.labels.store import LabelStore

FAILED_CHECK = "labeller failed an attention check"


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
    labels, used = _match(trusted, auction, left_out)
    return StoredLabels(
        labels[used],
        _unsigned([fingerprint(label.id) for label in trusted])[used],
        np.unique(_unsigned([fingerprint(label.id) for label in stored] + deleted)),
        dict(+left_out),
        store_exists,
    )


def _unsigned(fingerprints: list[int]) -> NDArray[np.uint64]:
    return np.array(fingerprints, dtype=np.int64).view(np.uint64)


def _match(stored: list[Label], auction: Grid, left_out: Counter[str]) -> tuple[LabelSet, Bools]:
    """A row for every label, and which of them fit the spec. Counts the others in `left_out`."""
    shape = (2, len(stored), auction.seats, len(auction.slots))
    shares, eligible = np.zeros(shape), np.zeros(shape, dtype=bool)
    used = np.ones(len(stored), dtype=bool)
    alike = defaultdict(list)
    for row, label in enumerate(stored):
        alike[label.layout, len(label.a), len(label.b)].append(row)
    for (stored_layout, _, has_b), rows in alike.items():
        layout = Layout.load(stored_layout)
        if reason := mismatch(layout, auction):
            used[rows] = False
        else:
            sides = [[stored[row].a for row in rows], [stored[row].b for row in rows]]
            for side, packed in enumerate(sides if has_b else sides[:1]):
                shares[side, rows], eligible[side, rows], fits = arrange(packed, layout, auction)
                used[rows] &= fits
        left_out[reason or no_seat(auction)] += int((~used[rows]).sum())

    numbers = {"": -1}
    for row in np.flatnonzero(used).tolist():
        numbers.setdefault(stored[row].labeller_id, len(numbers) - 1)
    answer = np.array([label.answer for label in stored])
    in_favour = (answer == Answer.FAIR) | (answer == Answer.A_FAIRER)
    votes = np.array([label.votes for label in stored], dtype=float)
    opposing = np.array([label.opposing_votes for label in stored], dtype=float)
    labels = LabelSet(
        a=shares[0],
        a_eligible=eligible[0],
        b=shares[1],
        b_eligible=eligible[1],
        is_comparison=answer >= Answer.A_FAIRER,
        bidder_basis=np.array([label.bidder_basis for label in stored], dtype=bool),
        votes_for=np.where(in_favour, votes, opposing),
        votes_against=np.where(in_favour, opposing, votes),
        labeller=np.array([numbers.get(label.labeller_id, -1) for label in stored], dtype=np.int64),
    )
    return labels, used

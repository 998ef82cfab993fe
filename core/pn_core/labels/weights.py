"""Bounds on how much one person can weigh in training."""

from dataclasses import replace

import numpy as np

from pn_core.arrays import Bools, Floats, Ints
from pn_core.labels.label_set import LabelSet

_LARGEST_SHARE = 0.2
"""Of all the votes that count."""
_TIMES_THE_TYPICAL = 2
"""Where a few people share the work, each has more than that share, and rightly so."""
_VOTES_THAT_ALWAYS_COUNT = {"labeller": 200, "question": 50}
_VOTES_TO_LEARN_FROM = 50
"""Until the others have given this many, the largest source is all that there is to go by."""


def question_numbers(labels: LabelSet) -> Ints:
    """[labels]: equal for labels that show the same tables, a comparison's in either order.

    It goes by the tables, because a label's `question_id` is whatever its sender says.
    """
    tables = np.concatenate(
        [np.where(labels.a_eligible, labels.a, -1), np.where(labels.b_eligible, labels.b, -1)]
    )
    steps = np.rint(tables.reshape(len(tables), -1) * 1000).astype(np.int16)
    a, b = np.split(_numbered(steps), 2)
    return _numbered(np.stack([np.minimum(a, b), np.maximum(a, b), labels.bidder_basis], axis=1))


def superseded(labels: LabelSet, questions: Ints) -> Bools:
    """[labels]: a named labeller answered the same question again later."""
    pairs = _numbered(np.stack([labels.labeller, questions], axis=1))
    latest = np.zeros(len(labels), dtype=np.int64)
    np.maximum.at(latest, pairs, np.arange(len(labels)))
    is_earlier: Bools = latest[pairs] != np.arange(len(labels))
    return is_earlier & (labels.labeller >= 0)


def bounded(labels: LabelSet, questions: Ints) -> LabelSet:
    """The labels, with fewer votes from any source that would outweigh the rest.

    A source is a named labeller, or the unnamed votes on one question, which may all be one
    person's. Its votes are thinned evenly and stay whole numbers, so a label may be left with none.
    """
    named = labels.labeller >= 0
    sources = _numbered(np.stack([labels.labeller, np.where(named, 0, questions)], axis=1))
    totals = np.bincount(sources, labels.votes_for + labels.votes_against).astype(float)
    if totals.sum() - totals.max() < _VOTES_TO_LEARN_FROM:
        return labels
    always = np.zeros(len(totals))
    always[sources] = np.where(named, *_VOTES_THAT_ALWAYS_COUNT.values())
    limits = _limits(totals, always)
    votes_for, votes_against = labels.votes_for.copy(), labels.votes_against.copy()
    order = np.argsort(sources, kind="stable")
    starts = np.searchsorted(sources[order], np.arange(len(totals) + 1))
    for source in np.flatnonzero(totals > limits).tolist():
        rows = order[starts[source] : starts[source + 1]]
        for votes in (votes_for, votes_against):
            kept_so_far = np.rint(votes[rows].cumsum() * limits[source] / totals[source])
            votes[rows] = np.diff(kept_so_far, prepend=0)
    return replace(labels, votes_for=votes_for, votes_against=votes_against)


def _limits(totals: Floats, always: Floats) -> Floats:
    """The most votes that count from each source.

    The share is of the votes that count, not of those claimed, or two inflated sources would
    excuse each other. So the limit is raised from below until it stops growing.
    """
    limit = _TIMES_THE_TYPICAL * np.quantile(totals, 0.5, method="lower")
    while True:
        limits: Floats = np.maximum(limit, always)
        share = np.floor(_LARGEST_SHARE * np.minimum(totals, limits).sum())
        if share <= limit:
            return limits
        limit = share


def _numbered(rows: np.ndarray) -> Ints:
    """A number from 0 for each distinct row."""
    rows = np.ascontiguousarray(rows)
    return np.unique(rows.view(f"V{rows[0].nbytes}")[:, 0], return_inverse=True)[1]

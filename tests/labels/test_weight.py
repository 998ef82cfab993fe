"""One person cannot fill the store or outweigh everybody else, and counts in files still count."""

import numpy as np
import pytest

from pn_client import CallError
from pn_core.labels.training import ANSWERED_AGAIN, OVER_WEIGHT
from preferencenet.v1 import labels_pb2 as pb
from tests.support.labelling import verdict


def on_question(number, **fields):
    return verdict(shares=[number % 500 / 1000, number // 500 / 1000, 0.3, 0.4], **fields)


def crowd(people=20, answers=30):
    return [on_question(n, labeller_id=f"p{n % people}") for n in range(people * answers)]


def trained_on(site, labels):
    name = site.mechanism()
    site.client.import_labels(name, labels)
    found = site.for_training(name)
    assert len(found.fingerprints) == len(found.labels)
    return found


def test_a_repeated_answer_counts_once_and_the_latest_stands(site):
    repeats = [verdict(labeller_id="p1", question_id=f"q{n}") for n in range(1000)]
    one, other = (pb.Allocation(bidders=1, shares=[share] * 2) for share in (0.1, 0.2))
    swapped = [
        pb.Label(labeller_id="p1", a=a, b=b, answer=pb.ANSWER_A_FAIRER)
        for a, b in [(one, other), (other, one)]
    ]
    latest = verdict(labeller_id="p1", answer=pb.ANSWER_UNFAIR)
    found = trained_on(site, [*repeats, latest, verdict(labeller_id="p2"), *swapped])
    assert found.left_out == {ANSWERED_AGAIN: 1001}
    assert found.labels.votes_against.tolist() == [1, 0, 0]
    assert found.labels.a[-1, 0].tolist() == [0.2, 0.2]


UNFAIR = {"answer": pb.ANSWER_UNFAIR}


@pytest.mark.parametrize(
    ("flood", "counted"),
    [
        ([on_question(n, labeller_id="loud", **UNFAIR) for n in range(3000)], 200),
        ([verdict(labeller_id="loud", votes=1_000_000, **UNFAIR)], 200),
        ([verdict(votes=1_000_000, **UNFAIR)], 150),
        ([verdict(**UNFAIR)] * 1000, 150),
        ([on_question(n, votes=1_000_000, **UNFAIR) for n in range(2)], 400),
    ],
)
def test_no_source_outweighs_the_others(site, flood, counted):
    found = trained_on(site, crowd() + flood)
    assert found.labels.votes_for.sum() == 600
    assert found.labels.votes_against.sum() == pytest.approx(counted, abs=2)
    assert found.left_out.get(OVER_WEIGHT, 0) == 600 + len(flood) - len(found.labels)


@pytest.mark.parametrize(
    "labels",
    [
        crowd(people=1, answers=2000),
        crowd(people=2, answers=1000),
        [on_question(n, votes=5 + n % 20, opposing_votes=n % 7) for n in range(400)] + crowd(),
        [on_question(n, votes=500, opposing_votes=40) for n in range(10)],
        [on_question(n, labeller_id="panel", votes=30, opposing_votes=4) for n in range(100)],
    ],
    ids=["one person", "two people", "counts and a survey", "large counts", "a named panel"],
)
def test_ordinary_labels_count_in_full(site, labels):
    found = trained_on(site, labels).labels
    assert np.array_equal(found.votes_for, [label.votes or 1 for label in labels])
    assert np.array_equal(found.votes_against, [label.opposing_votes for label in labels])


def test_impossible_vote_counts_are_refused(site):
    name = site.mechanism()
    with pytest.raises(CallError, match="up to 1,000,000 votes"):
        site.client.import_labels(name, [verdict(votes=2**31 - 1)])
    with pytest.raises(CallError, match="one labeller has one vote"):
        site.client.submit_labels(name, [verdict(labeller_id="p1", votes=2)])


def test_one_labeller_cannot_fill_the_store(site):
    name, essays = site.mechanism(), [pb.Label(labeller_id="p1", free_text="x" * 10_000)] * 300
    for _ in range(2):
        site.client.submit_labels(name, essays)
    with pytest.raises(CallError, match="'p1' would pass 8 MiB"):
        site.client.submit_labels(name, essays)
    assert site.client.submit_labels(name, [verdict(labeller_id="p2")]).stored == 1
    assert len(site.labels(name)) == 601

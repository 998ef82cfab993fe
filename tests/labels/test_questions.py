from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy

from pn_client import label_for
from pn_core.bundles.bundle import POOL
from preferencenet.v1 import labels_pb2 as pb
from tests.support.bundles import make_bundle
from tests.support.labelling import publish


def pool_of(allocations):
    pairs = [(a, b) for a in range(len(allocations)) for b in range(len(allocations))]
    arrays = {
        "allocations": np.ascontiguousarray(allocations),
        "eligible": np.ones(allocations.shape, bool),
        "pairs": np.array(pairs),
    }
    return {POOL: safetensors.numpy.save(arrays)}


def answer(site, name, labeller, count, kind="verdict"):
    questions = site.client.next_questions(name, labeller, count=count, kind=kind)
    said = "fair" if kind == "verdict" else "a_fairer"
    site.client.submit_labels(name, [label_for(q, labeller, said) for q in questions])
    return [question.id for question in questions]


def test_questions_follow_the_newest_pool_in_order(site):
    name = site.mechanism(promote=True)
    allocations = make_bundle().pool.allocations[100:110]
    publish(site.models, name, files=pool_of(allocations))
    questions = site.client.next_questions(name, "p1", count=5)
    shares = [question.a.shares[:] for question in questions]
    assert np.allclose(shares, allocations[:5].reshape(5, 4), atol=1e-6)
    assert all(q.a.slots == ["women", "men"] and not q.HasField("b") for q in questions)


@pytest.mark.parametrize("kind", ["verdict", "comparison"])
def test_people_who_fetch_at_once_get_mostly_different_questions(site, kind):
    name = site.mechanism()
    with ThreadPoolExecutor(5) as pool:
        rounds = list(
            pool.map(lambda p: site.client.next_questions(name, p, count=250, kind=kind), "abcde")
        )
    assert [len({question.id for question in questions}) for questions in rounds] == [250] * 5
    people = Counter(question.id for questions in rounds for question in questions)
    assert 0.9 * 1250 <= len(people) <= 0.95 * 1250
    assert max(people.values()) == 3


def test_asking_one_at_a_time_overlaps_too(site):
    name = site.mechanism()
    first = answer(site, name, "p1", 20)
    second = [id_ for _ in range(20) for id_ in answer(site, name, "p2", 1)]
    assert (len(set(second)), len(set(first) & set(second))) == (20, 2)


@pytest.mark.parametrize(("kind", "distinct"), [("verdict", 12), ("comparison", 66)])
def test_nothing_is_asked_twice_even_after_a_retrain(site, kind, distinct):
    allocations = make_bundle().pool.allocations[:12]
    name = site.mechanism(files=pool_of(np.concatenate([allocations, allocations[:3]])))
    first = answer(site, name, "p1", 5, kind)
    # The same allocations, but with seats, slots and the pool itself in reverse.
    publish(site.models, name, slots=("men", "women"), files=pool_of(allocations[::-1, ::-1, ::-1]))
    rest = answer(site, name, "p1", 100, kind)
    assert len({*first, *rest}) == len(first) + len(rest) == distinct
    assert answer(site, name, "p1", 100, kind) == []


def test_an_answer_without_its_question_id_still_counts(site):
    name = site.mechanism(files=pool_of(make_bundle().pool.allocations[:3]))
    *answered, skipped = site.client.next_questions(name, "p1")
    labels = [pb.Label(labeller_id="p1", a=q.a, answer=pb.ANSWER_FAIR) for q in answered]
    site.client.submit_labels(name, labels)
    assert site.client.next_questions(name, "p1") == [skipped]


def test_everyone_gets_a_full_round_from_a_pool_that_others_have_answered(site):
    name = site.mechanism(files=pool_of(make_bundle().pool.allocations[:10]))
    assert [len(set(answer(site, name, labeller, 10))) for labeller in "abcde"] == [10] * 5

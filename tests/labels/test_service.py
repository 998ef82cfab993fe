import math
import queue
import sqlite3
import threading
from contextlib import closing

import grpc
import numpy as np
import pytest

from pn_client import CallError, label_for
from pn_common.labels import withdrawable_id
from pn_core.bundles.manifest import LabelUse, PreferenceInfo
from pn_core.formats.slots.settings import SlotsAuction
from pn_core.labels.matching import count_misfits
from pn_core.labels.store import LabelStore
from pn_core.labels.training import FAILED_CHECK, stored_labels
from preferencenet.v1 import labels_pb2 as pb
from preferencenet.v1.labels_pb2_grpc import LabelServiceStub
from tests.support.labelling import publish, running_site, verdict
from tests.support.server import eventually

HALVES = pb.Allocation(bidders=2, shares=[0.5] * 4)


def test_an_acknowledged_label_survives_a_kill(tmp_path):
    with running_site(tmp_path) as site:
        name = site.mechanism()
        for number in range(5):
            site.client.submit_labels(name, [verdict(str(number))])
        site.server.process.kill()
    with running_site(tmp_path) as site:
        assert [label.id for label in site.labels(name)] == list("01234")
        retry = site.client.submit_labels(name, [verdict("4")])
        assert (retry.stored, retry.duplicates) == (0, 1)


def test_labels_follow_their_slots_and_bidders_when_those_are_reordered(site):
    name = site.mechanism(bidders=("acme", "zenith"))
    site.client.submit_labels(name, [verdict("before", [0.1, 0.2, 0.3, 0.4])])
    (question,) = site.client.next_questions(name, "p1", count=1)
    publish(site.models, name, slots=("men", "women"), bidders=("zenith", "acme"))
    site.client.submit_labels(name, [label_for(question, "p1", "fair"), verdict("after")])
    assert site.for_training(name).labels.a.reshape(3, 4).tolist() == [
        [0.4, 0.3, 0.2, 0.1],
        list(question.a.shares)[::-1],
        [0.1, 0.2, 0.3, 0.4],
    ]


@pytest.mark.parametrize(
    ("was", "now", "left_out"),
    [
        (2, {"slots": ("women", "all")}, {"other slots than the spec's": 2}),
        (2, {"slots": ("women", "men", "other")}, {"other slots than the spec's": 2}),
        (2, {"slots": ("Men", "Women"), "bidders": 3}, {}),
        (2, {"bidders": 1}, {"more bidders than seats": 1}),
        (2, {"bidders": ("a", "b")}, {"unnamed bidders, and the spec's are named": 2}),
        (("a", "b"), {"bidders": 2}, {"named bidders, and the spec's are not": 2}),
        (("a", "b"), {"bidders": ("c", "b")}, {"a bidder that the spec lacks": 1}),
    ],
)
def test_labels_that_do_not_fit_a_later_spec_are_counted(site, was, now, left_out):
    name = site.mechanism(bidders=was)
    second_only = verdict("2", [0, 0, 0.7, 0.7], names={"eligible": [False, False, True, True]})
    site.client.submit_labels(name, [verdict("1"), second_only])
    auction = SlotsAuction(**{"slots": ("women", "men"), "bidders": was, **now})
    found = stored_labels(site.labels_url, name, auction)
    assert found.left_out == left_out
    with closing(LabelStore(site.labels_url, create=False)) as store:
        stored = [label for _, label in store.scan(name)]
    assert count_misfits(stored, auction) == sum(left_out.values())
    assert len(found.labels) == len(found.fingerprints) == 2 - sum(left_out.values())
    assert len(found.known) == 2
    if len(found.labels):
        assert found.labels.a[-1][found.labels.a_eligible[-1]].tolist() == [0.7, 0.7]


def test_votes_sides_and_missing_rows_reach_the_trainer(site):
    name = site.mechanism()
    one_row = pb.Allocation(bidders=1, shares=[0.9, 0.8])
    site.client.submit_labels(
        name,
        [
            pb.Label(a=one_row, b=HALVES, answer=pb.ANSWER_B_FAIRER, votes=5, opposing_votes=2),
            verdict(labeller_id="p1", answer=pb.ANSWER_UNFAIR),
        ],
    )
    labels = site.for_training(name).labels
    assert labels.a_eligible[0].tolist() == [[True, True], [False, False]]
    assert labels.b.reshape(2, 4).tolist() == [[0.5] * 4, [0] * 4]
    assert labels.is_comparison.tolist() == [True, False]
    assert (labels.votes_for.tolist(), labels.votes_against.tolist()) == ([2, 0], [5, 1])
    assert labels.labeller.tolist() == [-1, 0]


def test_who_fails_a_check_is_kept_but_left_out(site):
    name = site.mechanism()
    labels = [
        verdict(labeller_id="careful"),
        verdict(labeller_id="careless"),
        pb.Label(labeller_id="careful", attention_check=pb.ATTENTION_CHECK_PASSED),
        pb.Label(labeller_id="careless", attention_check=pb.ATTENTION_CHECK_PASSED),
        pb.Label(labeller_id="careless", attention_check=pb.ATTENTION_CHECK_FAILED),
        pb.Label(labeller_id="careful", free_text="Even bars."),
    ]
    site.client.submit_labels(name, labels)
    found = site.for_training(name)
    assert (len(found.labels), found.left_out, len(found.known)) == (1, {FAILED_CHECK: 1}, 6)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (verdict(answer=pb.ANSWER_UNSPECIFIED), "no answer"),
        (verdict(answer=99), "no answer"),
        (pb.Label(), "no answer"),
        (verdict(answer=pb.ANSWER_A_FAIRER), "needs allocations a and b"),
        (verdict(b=HALVES), "and no b"),
        (verdict(shares=[0.1, 0.2, 0.3]), "need 2 shares, not 3"),
        (verdict(shares=[0.1] * 6), "2 seats"),
        (verdict(shares=[]), "bidders is 0"),
        (verdict(shares=[0.1, math.nan, 0.1, 0.1]), "from 0 to 1"),
        (verdict(shares=[0.1, -0.1, 0.1, 0.1]), "from 0 to 1"),
        (verdict(shares=[0.9, 0.1, 0.9, 0.1]), "slot 1 sum to 180.0%"),
        (verdict(names={"basis": pb.BASIS_BIDDER}), "bidder 1 sum to 30.0%"),
        (verdict(names={"eligible": [True]}), "one entry for each share"),
        (verdict(names={"eligible": [True, True, True, False]}), "not eligible"),
        (verdict(names={"slots": ["men", "Men"]}), "same name twice"),
        (verdict(votes=-1), "negative"),
        (verdict(labeller_id="a\x1b[2J"), "control character"),
        (verdict("x" * 300), "longer than 256"),
        (pb.Label(attention_check=pb.ATTENTION_CHECK_FAILED), "labeller_id"),
    ],
)
def test_one_bad_label_stores_none(site, bad, cause):
    name = site.mechanism()
    with pytest.raises(CallError, match=f"label 2.*{cause}") as caught:
        site.client.submit_labels(name, [verdict("good"), bad])
    assert caught.value.code == grpc.StatusCode.INVALID_ARGUMENT
    assert site.labels(name) == []


@pytest.mark.parametrize(
    ("shares", "names", "same"),
    [
        ([0.2, 0.1, 0.4, 0.3], {"slots": ["Men", "Women"], "bidder_ids": ["a", "b"]}, True),
        ([0.3, 0.4, 0.1, 0.2], {"bidder_ids": ["b", "a"]}, True),
        ([0.2, 0.1, 0.4, 0.3], {}, False),
        ([0.3, 0.4, 0.1, 0.2], {}, False),
        ([0.1, 0.2, 0.3, 0.4], {"slots": ["men", "women"], "bidder_ids": ["a", "b"]}, False),
        ([0.1, 0.2, 0.3, 0.4], {"bidder_ids": ["a", "c"]}, False),
        ([0.1, 0.2, 0.3, 0.4, 0, 0], {"bidder_ids": ["a", "b", "c"]}, False),
    ],
)
def test_only_the_same_label_is_a_duplicate(site, shares, names, same):
    name, again = site.mechanism(bidders=("a", "b")), [verdict("1", shares, names=names)]
    site.client.submit_labels(name, [verdict("1")])
    if same:
        assert site.client.submit_labels(name, again).duplicates == 1
    else:
        with pytest.raises(CallError, match="already belongs to another label"):
            site.client.submit_labels(name, again)


def test_a_label_is_withdrawn_by_its_key_and_not_by_its_id(site):
    name, id_ = site.mechanism(), withdrawable_id("secret")
    site.client.submit_labels(name, [verdict(id_), verdict("other")])
    site.client.submit_labels(name, [], withdraw_keys=[id_, "other"])
    with pytest.raises(CallError, match="already belongs"):
        site.client.submit_labels(name, [verdict("other", votes=2)], withdraw_keys=["secret"])
    assert len(site.labels(name)) == 2
    site.client.submit_labels(name, [verdict("changed")], withdraw_keys=["secret"])
    assert [label.id for label in site.labels(name)] == ["other", "changed"]
    assert len(site.for_training(name).known) == 3


def test_labels_can_be_imported_before_the_first_training(site):
    named = verdict(names={"slots": ["men", "women"]})
    with pytest.raises(CallError, match="name the slots"):
        site.client.import_labels("early", [verdict()], untrained=True)
    with pytest.raises(CallError, match="no spec can have the name"):
        site.client.import_labels("../early", [named], untrained=True)
    assert site.client.import_labels("early", [named], untrained=True).stored == 1
    publish(site.models, "early")
    assert site.for_training("early").labels.a.ravel().tolist() == [0.2, 0.1, 0.4, 0.3]


def test_the_service_is_not_serving_while_writes_fail(tmp_path):
    refuse = "CREATE TRIGGER refuse BEFORE INSERT ON labels BEGIN SELECT RAISE(FAIL, 'full'); END"
    with running_site(tmp_path) as site, closing(sqlite3.connect(tmp_path / "labels.db")) as db:
        name = site.mechanism()
        eventually(lambda: site.server.is_serving("LabelService"))
        db.execute(refuse)
        with pytest.raises(CallError, match="full"):
            site.client.submit_labels(name, [verdict()])
        eventually(lambda: not site.server.is_serving("LabelService"))
        db.execute("DROP TRIGGER refuse")
        eventually(lambda: site.server.is_serving("LabelService"))
        assert db.execute("SELECT count(*) FROM labels").fetchone() == (0,)


def test_status_codes(site):
    name = site.mechanism()
    site.client.submit_labels(name, [verdict("1")])
    calls = [
        ("ALREADY_EXISTS", lambda: site.client.submit_labels(name, [verdict("1", votes=2)])),
        ("INVALID_ARGUMENT", lambda: site.client.delete_labels(name)),
        ("INVALID_ARGUMENT", lambda: site.client.delete_labels(name, labeller_id=" ")),
        ("INVALID_ARGUMENT", lambda: site.client.next_questions(name, "p1", count=-1)),
        ("NOT_FOUND", lambda: site.client.next_questions("../" + name, "p1")),
        ("NOT_FOUND", lambda: site.client.submit_labels("nothing", [verdict()])),
        ("NOT_FOUND", lambda: site.client.import_labels("nothing", [verdict()])),
        ("NOT_FOUND", lambda: site.client.delete_labels("nothing", labeller_id="p1")),
        ("NOT_FOUND", lambda: site.labels("nothing")),
    ]
    for code, call in calls:
        with pytest.raises(CallError) as caught:
            call()
        assert caught.value.code.name == code
    assert len(site.labels(name)) == 1


def test_a_stalled_import_blocks_nobody_and_a_cancelled_one_stores_nothing(site):
    name, messages, sent = site.mechanism(), queue.Queue(), threading.Event()

    def stream():
        yield pb.ImportLabelsRequest(mechanism=name, labels=[verdict("imported")])
        sent.set()
        yield from iter(messages.get, None)

    call = LabelServiceStub(site.server.channel).ImportLabels.future(stream())
    assert sent.wait(30)
    site.client.submit_labels(name, [verdict("submitted")])
    call.cancel()
    messages.put(None)
    site.client.import_labels(name, [verdict("later")])
    assert [label.id for label in site.labels(name)] == ["submitted", "later"]


def test_an_import_is_one_transaction_and_pages_give_it_back(site):
    name = site.mechanism()
    labels = [verdict(f"{number:0200}") for number in range(5000)]
    with pytest.raises(CallError, match="label 5001"):
        site.client.import_labels(name, [*labels, pb.Label()])
    with pytest.raises(ZeroDivisionError):
        site.client.import_labels(name, (label for label in labels if 1 / (4999 - int(label.id))))
    assert site.client.import_labels(name, labels).stored == 5000
    assert [label.id for label in site.labels(name)] == [label.id for label in labels]


def test_scores_are_the_bundles_own(site):
    name = site.mechanism(promote=True)
    bundle = site.models.open(name)
    shares = np.array([[[0.1, 0.2], [0.3, 0.4]], [[0.9, 0.1], [0, 0]]])
    expected = bundle.score(shares, shares > 0).tolist()
    allocations = [
        pb.Allocation(bidders=2, shares=[0.2, 0.1, 0.4, 0.3], slots=["men", "women"]),
        pb.Allocation(bidders=1, shares=[0.9, 0.1]),
    ]
    assert site.client.score_allocations(name, allocations) == expected

    by_bidder = [pb.Allocation(bidders=2, shares=[0.9, 0.1] * 2, basis=pb.BASIS_BIDDER)]
    with pytest.raises(CallError, match="lost their size"):
        site.client.score_allocations(name, by_bidder)
    preference = PreferenceInfo(basis="bidder", pass_mark="", labels=LabelUse())
    version = publish(site.models, name, preference=preference).version
    assert len(site.client.score_allocations(name, by_bidder, mechanism_version=version)) == 1
    version = publish(site.models, name, preference=None).version
    with pytest.raises(CallError, match="revenue alone"):
        site.client.score_allocations(name, allocations, mechanism_version=version)

"""The goals' settings, the ledger in memory, and the pushes that follow from it."""

import numpy as np
import pytest
from pydantic import TypeAdapter, ValidationError

from pn_core.delivery import ledger as ledger_module
from pn_core.delivery import rows as rows_module
from pn_core.delivery.account import Account
from pn_core.delivery.control import CAP
from pn_core.delivery.goals import DeliverySettings, Goal, check_goals
from pn_core.delivery.ledger import LedgerShape
from pn_core.delivery.pages import APPEARANCES, EXPOSURE, merged, packed, unpacked
from pn_core.delivery.plan import GoalState, Region
from pn_core.delivery.requests import competitors_of, winners_of
from pn_core.records import Candidates, Request
from tests.support.delivery import PARITY, SMALL, plan_of
from tests.support.ranked import make_ranked

LEARNED = {"name": "people", "kind": "learned"}


class Board:
    """An account with one version, fed by hand."""

    def __init__(self, plan, score=None):
        self.account = Account(LedgerShape.of(plan))
        self.steering = self.account.attach("v", plan, score)
        self.segments = len(plan.segments)

    def add(self, bidder, exposure, appearances=None, size="large", now=0):
        tally, columns = self.account.tally, {"bidder": [bidder], "size": [size]}
        for segment, amount in enumerate(exposure):
            tally.requests[segment] += 100
            tally.add(EXPOSURE, segment, columns, [amount])
            tally.add(APPEARANCES, segment, columns, [appearances[segment] if appearances else 100])
        self.pages = list(self.account.fold(now, self.steering))
        self.account.ledger.unseen = 0
        self.sweep()

    def sweep(self):
        list(self.account.sweep())

    def pushes(self, bidder, size="large"):
        columns = {"bidder": [bidder], "size": [size]}
        return [self.steering.adjustments(columns, s).item() for s in range(self.segments + 1)]

    def standing(self):
        return self.steering.steerers[0].report(10)()


@pytest.mark.parametrize(
    ("goals", "cause"),
    [
        ([{"name": "a", "kind": "quota"}], "kind must be"),
        ([PARITY | {"tolerence": 0.1}], 'the nearest known one is "tolerance"'),
        ([PARITY | {"tolerance": 5}], "less than 1"),
        ([PARITY | {"where": {"colour": "red"}}], "add it to auction.attributes"),
        ([SMALL | {"at_least": None}], "needs at_least"),
        ([SMALL | {"at_most": 0.1}], "at_least must be under at_most"),
        ([SMALL | {"where": {}}], "needs where"),
        ([PARITY, PARITY], "the same name"),
        ([LEARNED, LEARNED | {"name": "b"}], "only one goal can be learned"),
    ],
)
def test_a_wrong_goal_is_refused_with_its_cause(goals, cause):
    with pytest.raises(ValueError, match=cause):
        check_goals(TypeAdapter(list[Goal]).validate_python(goals), ["size"], ["women", "men"])


def test_windows_are_read_as_durations():
    assert [DeliverySettings(window=w).window_s for w in ("7d", "90m")] == [604_800, 5400]
    for wrong in "7", 7, "0s", "2y", "400d":
        with pytest.raises(ValidationError):
            DeliverySettings(window=wrong)


def test_parity_pushes_only_near_its_limit_and_only_in_known_segments():
    board = Board(plan_of(PARITY))
    board.add("even", [505, 495])
    board.add("skewed", [560, 440])
    assert board.pushes("even") == board.pushes("stranger") == [0, 0, 0]
    women, men, unknown = board.pushes("skewed")
    assert women < 0 < men
    assert unknown == 0
    # At the limit, the pushes cancel: the bidder is steered, not held back.
    assert 0.55 * women + 0.45 * men == pytest.approx(0, abs=1)
    standing = board.standing()
    assert (standing.state, standing.judged, standing.off_track) == (GoalState.OFF_TRACK, 2, 1)
    assert standing.furthest[0].gap == pytest.approx(0.06)
    verdicts = [board.steering.verdict({"bidder": [each]})[0] for each in ("even", "skewed")]
    assert verdicts == [True, False]


def test_a_bidder_that_never_meets_a_segment_is_out_of_reach_and_left_alone():
    board = Board(plan_of(PARITY))
    board.add("only", [400, 0], appearances=[100, 0])
    board.add("mostly", [400, 0], appearances=[100, 50])
    assert board.pushes("only") == [0, 0, 0] != board.pushes("mostly")
    states = {each.name: each.state for each in board.standing().furthest}
    assert states == {"only": GoalState.OUT_OF_REACH, "mostly": GoalState.OFF_TRACK}


def test_a_share_is_pushed_from_either_side_but_not_chased_when_nobody_competes():
    for bounds, sign in ({"at_least": 0.3}, 1), ({"at_least": None, "at_most": 0.1}, -1):
        board = Board(plan_of(SMALL | bounds))
        board.add("a", [100, 100], size=" Small")
        board.add("b", [400, 400])
        assert sign * board.pushes("c", "small")[2] > 0 > sign * board.pushes("c")[2]
    board = Board(plan_of(SMALL))
    board.add("b", [400, 400])
    assert board.standing().state == GoalState.OUT_OF_REACH
    assert board.pushes("b") == [0, 0, 0]


def test_a_goal_covers_only_its_where():
    board = Board(plan_of(PARITY | {"where": {"size": ["small", "tiny"]}}))
    board.add("a", [400, 0], size="tiny")
    board.add("b", [400, 0])
    assert any(board.pushes("a", "small"))
    assert not any(board.pushes("a") + board.pushes("b", "tiny"))


def test_a_learned_goal_judges_rates_and_steers_into_its_region():
    region = Region(normals=[[0.5, -0.5], [-0.5, 0.5]], limits=[0.04, 0.04], room=0.04)
    board = Board(plan_of(LEARNED, region=region), lambda t: 1 - 10 * abs(t[:, 1, 0] - 0.5))
    board.account.tally.requests[1] += 400
    board.add("fair", [250, 750])
    board.add("unfair", [500, 500])
    assert board.pushes("fair") == [0, 0, 0]
    assert board.pushes("unfair")[0] < 0 < board.pushes("unfair")[1]
    assert board.steering.verdict({"bidder": ["fair"]}) == (True, pytest.approx(1))
    assert board.steering.verdict({"bidder": ["unfair", "fair"]}) == (False, pytest.approx(-1.5))


@pytest.mark.parametrize("segments", [2, 5])
def test_pushes_are_bounded_whatever_the_counts(segments):
    rng, plan = np.random.default_rng(0), plan_of(PARITY, SMALL, segments=tuple("abcde"[:segments]))
    board = Board(plan)
    for _ in range(100):
        amounts = rng.integers(2, size=(2, segments)) * 10.0 ** rng.uniform(-3, 12, (2, segments))
        bidder, size = f"ad{rng.integers(5)}", rng.choice(["small", "large"])
        board.add(bidder, *amounts.tolist(), size=size)
        assert np.abs(board.pushes(bidder, size)).max() <= 2 * CAP * plan.tuning.unit_micros


def test_the_ledger_is_bounded_and_frees_what_has_left_the_window(monkeypatch):
    monkeypatch.setattr(ledger_module, "MAX_MEMBERS", 2)
    board = Board(plan_of(PARITY, window="28s"))
    for now, bidder in enumerate(["old", "kept", "late"]):
        board.add(bidder, [400.1, 0.1], now=10 * now)
    steerer = board.steering.steerers[0]
    assert list(steerer.book.rows) == ["old", "kept"]
    assert not list(unpacked(packed(merged(board.pages))))[1:], "the store is not sent it either"
    assert board.account.ledger.expire(30)
    board.sweep()
    board.add("new", [1, 1], now=30)
    assert {*steerer.book.rows} == {"kept", "new"}
    assert steerer.missing == {"kept"}
    assert board.pushes("old") == board.pushes("new") == [0, 0, 0] != board.pushes("kept")
    assert steerer.book.counts_of(["new"])[0, EXPOSURE].tolist() == [1, 1, 0]


def test_pushes_follow_their_bidders_into_a_ledger_that_is_read_afresh():
    board, other = Board(plan_of(PARITY)), Board(plan_of(PARITY))
    for bidder, exposure in {"gone": [400, 0], "women": [400, 100], "men": [100, 400]}.items():
        board.add(bidder, exposure)
    for bidder in "new", "men", "women":
        other.add(bidder, [200, 200])
    before = board.pushes("women"), board.pushes("men")
    board.account.replace(other.account.ledger)
    assert (board.pushes("women"), board.pushes("men")) == before
    assert board.pushes("gone") == board.pushes("new") == [0, 0, 0] != board.pushes("men")
    assert board.steering.steerers[0].missing == {"women", "men"}
    board.sweep()
    assert board.pushes("women") == [0, 0, 0]


def test_rows_are_found_as_a_dictionary_finds_them_while_members_come_and_go(monkeypatch):
    monkeypatch.setattr(rows_module, "_FEW", 20)
    monkeypatch.setattr(rows_module, "_LOW_BITS", 127)
    rng, rows = np.random.default_rng(0), rows_module.Rows()
    for step in range(500):
        changed, *asked = map(str, rng.integers(100, size=40))
        if changed in rows:
            del rows[changed]
        else:
            rows[changed] = step % 127
        assert rows.find(iter(asked)).tolist() == [rows.get(name, -1) for name in asked]


def test_an_award_counts_under_the_attributes_of_the_ad_that_won():
    sizes = ["large", "small", "large", "large"]
    given = Candidates([*"aaab"], [5, 7, 9, 9], [1, 1, 1, 0], {"size": sizes}, [], [0, 0, 10, 0])
    request = Request("jobs", [], 0, candidates=given)
    result = make_ranked("plain").run_one(request)
    assert winners_of(request, result, ["bidder", "size"]) == {"bidder": ["a"], "size": ["small"]}
    assert competitors_of(request, ["bidder"]) == {"bidder": ["a", "a"]}


def test_a_book_keeps_its_counts_as_it_outgrows_its_arrays_and_counts_only_the_memory_in_use():
    book, names = ledger_module.Book(3), [str(number) for number in range(20_000)]
    counts = np.random.default_rng(0).random((len(names), 3, 3)) + 1
    for period, members in (0, 10_000), (1, 20_000):
        for start in range(0, members, 500):
            book.add(period, names[start : start + 500], counts[start : start + 500])
    np.testing.assert_allclose(book.counts_of(names[:10_000]), 2 * counts[:10_000])
    assert book.expire(before=1)
    np.testing.assert_allclose(book.counts_of(names), counts)
    assert book.size_bytes - book.rows.known_bytes < book.counts.nbytes

"""Training with goals: the audit, the gates, and goals that are learned from labels."""

import numpy as np
import pytest
import torch
from rich.progress import Progress

from pn_client import Client, label_for
from pn_core.bundles import rollout
from pn_core.bundles.models import Models
from pn_core.bundles.promotion import compare_revenue
from pn_core.delivery.plan import GoalState
from pn_trainer.evaluation.delivery_window import window_of
from pn_trainer.evaluation.ranked_gates import failed_ranked_gates
from pn_trainer.pipeline.delivery_run import add_goals
from pn_trainer.pipeline.ranked_run import train_ranked
from pn_trainer.pipeline.workshop import Workshop
from pn_trainer.report.summary import figures
from pn_trainer.specs.ranked import RankedSpec
from pn_trainer.traffic.ranked_sources import open_traffic
from tests.support import job_board
from tests.support.delivery import PARITY, SMALL
from tests.support.ranked import AUCTION, make_ranked, messages
from tests.support.server import eventually, running_server
from tests.test_stored_formats import STORED

MARKET = job_board.Market(ads=30, typical=8, most=20)
PEOPLE = {"name": "people", "kind": "learned"}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    """2,000 auctions, one a minute."""
    path = tmp_path_factory.mktemp("log") / "bids.csv"
    MARKET.write(MARKET.sample(2000, np.random.default_rng(0)), path)
    header, *rows = path.read_text().splitlines()
    timed = [f"{row},{1_700_000_000 + 60 * int(row.split(',')[0])}" for row in rows]
    path.write_text("\n".join([f"{header},time", *timed]))
    return path


@pytest.fixture
def train(log, tmp_path):
    """Adds goals to a bundle that is trained already, with a window of 5,760 auctions."""
    torch.set_num_threads(1)
    models, url = Models(tmp_path / "models"), f"sqlite:///{tmp_path}/labels.db"

    def trained(*goals, **tables):
        given = {"auction": AUCTION, "values": {"log": log}, "delivery": {"window": "4d"}} | tables
        spec = RankedSpec(name="jobs", goals=goals, **given)
        workshop = Workshop(models, url, torch.device("cpu"), Progress(disable=True))
        return add_goals(spec, make_ranked(), open_traffic(spec).training, workshop)

    trained.models, trained.labels_url = models, url
    return trained


def test_the_audit_gives_each_goals_standing_and_cost(train):
    _, audit, failures = train(PARITY, SMALL | {"at_least": 0.3})
    parity, small = audit.goals
    assert not failures
    assert audit.auctions == pytest.approx(5760, rel=0.01)
    assert parity.unsteered_standing < 0.6 < parity.standing == 1
    assert parity.vcg_standing < 0.6
    assert f"with {30 - len(parity.bidders)} more shown too seldom to judge" in parity.summary
    assert small.vcg_standing < small.unsteered_standing
    assert small.unsteered_standing < 0.3 <= small.standing < 0.33
    assert 0 < parity.revenue_cost < audit.revenue_cost < 0.1
    assert max(each.gap for each in parity.bidders) <= 0.05
    assert min(each.exposure / each.unsteered_exposure for each in parity.bidders) > 0.5


@pytest.mark.parametrize(
    ("goals", "cause"),
    [
        ([SMALL | {"at_least": 0.9}], "and are "),
        ([SMALL, SMALL | {"name": "b", "at_least": None, "at_most": 0.1}], "or another goal"),
        ([SMALL | {"where": {"size": "smal"}}], "no candidate has size smal"),
    ],
)
def test_a_goal_that_cannot_be_met_fails_the_gates_with_its_cause(train, goals, cause):
    assert cause in train(*goals, delivery={"window": "1d"}).failures[0]


def test_parity_fails_on_a_log_with_other_segments(train):
    (failure,) = train(PARITY, auction=AUCTION | {"segments": ["f", "m"]}).failures
    assert "no auction has one of the segments f, m (found: 'men', 'women')" in failure


def test_a_window_is_the_logs_latest_auctions_or_the_log_over_again(log):
    spec = RankedSpec(name="jobs", auction=AUCTION, values={"log": log})
    traffic, rng = open_traffic(spec).training, np.random.default_rng(0)
    twice = window_of(traffic, 2 * np.ptp(traffic.times_s), rng)
    assert twice.tolist() == 2 * list(range(len(traffic)))


def test_a_goal_per_bidder_is_learned_from_simulated_labellers(train):
    preference = {"rule": "tvf", "labels": 150}
    bundle, audit, failures = train(PEOPLE, preference=preference)
    assert not failures
    assert audit.goals[0].unsteered_standing < 0.5 < audit.goals[0].standing == 1
    # The rule passes rates within 2.5 points of an even split.
    assert max(each.gap for each in audit.goals[0].bidders) < 0.03
    assert bundle.label_basis == "bidder"
    assert np.allclose(bundle.pool.allocations.sum(2), 1)


def test_a_goal_per_attribute_is_asked_about_learned_and_served(train, tmp_path):
    def promote(bundle):
        train.models.publish(bundle)
        rollout.promote(train.models, "jobs", bundle.version, force=True)

    unlabelled, audit, failures = train(PEOPLE | {"per": "size"})
    assert (audit.goals[0].state, failures) == (GoalState.TOO_EARLY, [])
    assert "no labels yet" in unlabelled.manifest.notes[-1]
    promote(unlabelled)
    ledger = "--delivery", f"sqlite:///{tmp_path}/delivery.db"
    with (
        running_server(train.models.root, train.labels_url, *ledger) as server,
        Client(server.address) as client,
    ):
        for labeller in "abcd":
            questions = client.next_questions("jobs", labeller, count=50)
            assert list(questions[0].a.bidder_ids) == ["large", "small"]
            said = ["fair" if min(each.a.shares[2:]) >= 0.3 else "unfair" for each in questions]
            labels = map(label_for, questions, labeller * 50, said)
            client.submit_labels("jobs", list(labels))
        learned, audit, failures = train(PEOPLE | {"per": "size"})
        assert (audit.goals[0].unsteered_standing, audit.goals[0].standing, failures) == (0, 1, [])
        promote(learned)
        eventually(lambda: client.get_mechanism("jobs").version == learned.version)
        requests = list(messages(MARKET, MARKET.sample(3000, np.random.default_rng(1))))
        for start in range(0, len(requests), 50):
            client.batch_run_auctions(requests[start : start + 50])
        delivery = client.get_delivery("jobs")
        (small,) = (row for row in delivery.goals[0].furthest if row.bidder_id == "small")
        for segment, exposure in delivery.exposure.items():
            assert 0.3 <= small.exposure[segment] / exposure < 0.4
        eventually(lambda: client.run_request(requests[0]).preference_score >= 0.5)


def test_promotion_counts_what_goals_cost_and_objects_to_a_dropped_goal(log, tmp_path):
    spec = RankedSpec(
        name="jobs",
        auction=AUCTION,
        values={"log": log},
        delivery={"window": "1d"},
        goals=[SMALL | {"at_least": 0.4}],
        training={"effort": 0.1},
    )
    models = Models(tmp_path)
    steered = train_ranked(spec, Workshop(models, "", torch.device("cpu"), Progress(disable=True)))
    audit = steered.manifest.audit
    assert "goal small" in figures(steered.manifest)
    plain = steered.revised(delivery=None, audit=audit.model_copy(update={"delivery": None}))
    assert 0.01 < compare_revenue(steered, plain).loss == pytest.approx(audit.delivery.revenue_cost)
    assert list(plain.breaks(steered)) == ['it drops the current version\'s goal "small"']


def test_goals_that_leave_too_little_sold_fail_the_gates():
    manifest = Models(STORED.with_name("format-2-ranked") / "models").manifest("jobs")
    spec, audit = RankedSpec.model_validate(manifest.spec), manifest.audit
    assert failed_ranked_gates(spec, audit) == []
    starved = audit.delivery.model_copy(update={"share_sold": 0.05})
    (failure,) = failed_ranked_gates(spec, audit.model_copy(update={"delivery": starved}))
    assert "with its goals, the share sold 5.0%" in failure

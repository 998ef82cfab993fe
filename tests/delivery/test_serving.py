"""Goals on a real server."""

import os
import signal
from collections import Counter

import grpc
import numpy as np
import pytest

from pn_core.bundles import rollout
from pn_core.bundles.models import Models
from preferencenet.v1 import auction_pb2 as pb
from tests.support import job_board
from tests.support.delivery import PARITY, SMALL, make_steered
from tests.support.ranked import make_ranked, messages
from tests.support.server import eventually, running_server
from tests.support.services import postgres_cluster
from tests.support.trainer import pn_trainer

MARKET = job_board.Market(ads=30, typical=8, most=20)


def promote(models, bundle):
    models.publish(bundle)
    rollout.promote(models, bundle.name, bundle.version, force=True)
    return bundle


def serve(server, bundle):
    promote(server.models, bundle)
    wait_for(server, bundle.name, current_version=bundle.version)
    return bundle


def wait_for(server, name, **versions):
    def reached():
        listed = server.auctions.ListMechanisms(pb.ListMechanismsRequest()).mechanisms
        own = [one.rollout for one in listed if one.name == name]
        return own and all(getattr(own[0], role) == version for role, version in versions.items())

    eventually(reached)


def run(server, name, count, seed=0, **fields):
    """Gives the answers, and the exposure that they award by bidder and segment."""
    requests = list(
        messages(MARKET, MARKET.sample(count, np.random.default_rng(seed)), name, **fields)
    )
    answers, exposure = [], Counter()
    for start in range(0, count, 50):
        batch = pb.BatchRunAuctionsRequest(requests=requests[start : start + 50])
        answers += server.auctions.BatchRunAuctions(batch).responses
    for request, answer in zip(requests, answers, strict=True):
        assert not answer.HasField("error")
        for award in answer.awards:
            exposure[award.bidder_id, request.segment] += job_board.POSITIONS[award.slot_id]
    return answers, exposure


def delivery(server, name, limit=100):
    return server.auctions.GetDelivery(pb.GetDeliveryRequest(mechanism=name, limit=limit))


def counted(server, name):
    bidders = delivery(server, name).goals[0].furthest
    cells = {(b.bidder_id, key): amount for b in bidders for key, amount in b.exposure.items()}
    return pytest.approx({cell: amount for cell, amount in cells.items() if amount})


def refusal(call, request):
    with pytest.raises(grpc.RpcError) as caught:
        call(request)
    return f"{caught.value.code().name}: {caught.value.details()}"


def start(home, url, *options):
    return running_server(
        home / "models", f"sqlite:///{home}/labels.db", "--delivery", url, *options
    )


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("delivery")
    models = Models(home / "models")
    promote(models, make_ranked(name="plain"))
    options = "--metrics", "127.0.0.1:0", "--auction-log", home / "auctions"
    with start(home, f"sqlite:///{home}/delivery.db", *options) as server:
        run(server, "plain", 10)
        assert not (home / "delivery.db").exists(), "a server without goals needs no ledger"
        server.models, server.home = models, home
        yield server


def test_goals_are_met_shown_and_replayed(server):
    serve(server, make_steered(PARITY, SMALL | {"at_least": 0.3}))
    _, unsteered = run(server, "plain", 4000)
    answers, exposure = run(server, "jobs", 4000)
    assert exposure == counted(server, "jobs")

    reply = delivery(server, "jobs")
    parity, small = reply.goals

    def worst_gap(given):
        rows = np.array([[given[f"ad{ad}", s] for s in job_board.SEGMENTS] for ad in range(30)])
        rows = rows[rows.sum(1) >= 300]
        return np.abs(rows[:, 0] / rows.sum(1) - reply.audience["women"]).max()

    assert worst_gap(exposure) <= 0.05 < worst_gap(unsteered) / 2
    assert parity.furthest[0].gap == pytest.approx(worst_gap(exposure))
    assert parity.state == small.state == pb.GOAL_STATE_ON_TRACK
    assert parity.judged >= 10
    of_small = sum(amount for (ad, _), amount in exposure.items() if MARKET.size[int(ad[2:])])
    assert 0.3 <= small.standing == pytest.approx(of_small / exposure.total())
    assert answers[-1].preference_met
    assert not answers[-1].HasField("preference_score")

    eventually(lambda: server.metric("pn_goal_standing", goal="small") == small.standing)
    assert server.metric("pn_delivery_exposure", segment="men") == reply.exposure["men"]

    explained = [each for each in run(server, "jobs", 20, explain=True)[0] if each.awards][-1]
    assert explained.awards[0].adjustment_micros
    shown = pn_trainer(server.home, "replay", "auctions", "--auction", explained.auction_id)
    assert "for delivery goals" in shown
    pn_trainer(server.home, "replay", "auctions")


def test_a_few_large_auctions_put_no_bidder_out_of_reach(server):
    serve(server, make_steered(PARITY, name="crowds"))
    crowd = [pb.Candidate(bidder_id=f"ad{n}", bid_micros=10**6 + n) for n in range(1000)]
    for segment, candidates, count in ("women", crowd, 250), ("men", crowd[:5], 250):
        request = pb.RunAuctionRequest(mechanism="crowds", segment=segment, candidates=candidates)
        for _ in range(count // 50):
            server.auctions.BatchRunAuctions(pb.BatchRunAuctionsRequest(requests=[request] * 50))
    states = {bidder.state for bidder in delivery(server, "crowds").goals[0].furthest}
    assert states == {pb.GOAL_STATE_TOO_EARLY}


def test_dry_runs_and_shadows_count_nothing_and_a_promotion_keeps_the_ledger(server):
    serve(server, make_steered(PARITY, name="kept"))
    shadow = make_steered(PARITY | {"name": "tighter", "tolerance": 0.02}, name="kept")
    server.models.publish(shadow)
    rollout.set_shadow(server.models, "kept", shadow.version)
    wait_for(server, "kept", shadow_version=shadow.version)
    _, exposure = run(server, "kept", 200)
    run(server, "kept", 200, seed=1, dry_run=True)
    eventually(lambda: server.metric("pn_auctions_total", mechanism="kept", role="shadow"))
    assert exposure == counted(server, "kept")

    serve(server, make_steered(PARITY, SMALL, name="kept", window="1d", segments=("men", "women")))
    assert exposure == counted(server, "kept")


def test_exposure_leaves_with_the_window(server):
    serve(server, make_steered(PARITY, name="brief", window="2s"))
    eventually(lambda: run(server, "brief", 50) and delivery(server, "brief").exposure["men"])
    eventually(lambda: not any(delivery(server, "brief").exposure.values()))
    assert delivery(server, "brief").goals[0].state == pb.GOAL_STATE_TOO_EARLY


def test_reports_count_once_and_awards_do_not(server):
    serve(server, make_steered(PARITY, SMALL, name="seen", count="reports"))
    run(server, "seen", 50)
    report = server.auctions.ReportDelivery

    def request(report_id="r", mechanism="seen", **changes):
        shown = {"bidder_id": "ad1", "slot_id": "second", "segment": " Men", "count": 1000}
        others = [{**shown, "bidder_id": "ad2", "count": None, "attributes": {"size": "SMALL"}}]
        impressions = [*others, shown | changes]
        return pb.ReportDeliveryRequest(
            mechanism=mechanism, report_id=report_id, impressions=impressions
        )

    for wrong, cause in [
        (request(slot_id="side"), "INVALID_ARGUMENT: impressions[1]: the position 'side'"),
        (request(segment="kids"), "the segment 'kids' is not one of women, men"),
        (request(count=-1), "count must be"),
        (request(bidder_id=""), "bidder_id must"),
        (request(report_id=""), "report_id must"),
        (request(mechanism="plain"), "FAILED_PRECONDITION: plain has no delivery goals"),
        (request(mechanism="nothing"), "NOT_FOUND"),
    ]:
        assert cause in refusal(report, wrong)
    assert [report(request()).duplicate for _ in range(2)] == [False, True]
    assert counted(server, "seen") == {("ad1", "men"): 700, ("ad2", "men"): 0.7}
    assert delivery(server, "seen").goals[1].standing == pytest.approx(1 / 1001)

    candidates = [{"bidder_id": "ad1", "bid_micros": 10**8}]
    lopsided = pb.RunAuctionRequest(mechanism="seen", candidates=candidates, segment="MEN")
    lopsided.explain = True
    answer = server.auctions.RunAuction(lopsided)
    assert answer.preference_met is False
    assert answer.awards[0].adjustment_micros < 0
    assert not any("segment" in warning.message for warning in answer.warnings)
    eventually(lambda: server.events("a delivery goal is not met"))

    serve(server, make_steered(name="awarded"))
    assert "count them twice" in refusal(report, request(mechanism="awarded"))


def test_replicas_agree_through_an_outage_a_kill_and_a_restart(tmp_path):
    promote(Models(tmp_path / "models"), make_steered(PARITY))
    with postgres_cluster() as database:
        database.start()
        with start(tmp_path, database.url) as first, start(tmp_path, database.url) as second:
            exposure = run(first, "jobs", 100, seed=1)[1] + run(second, "jobs", 100, seed=2)[1]
            eventually(
                lambda: exposure == counted(first, "jobs") and exposure == counted(second, "jobs")
            )

            database.crash()
            own = run(first, "jobs", 100, seed=3)[1]
            assert exposure + own == counted(first, "jobs")
            exposure += own + run(second, "jobs", 100, seed=4)[1]
            eventually(lambda: second.events("steering goes on without the delivery store"))
            database.start()
            eventually(
                lambda: exposure == counted(first, "jobs") and exposure == counted(second, "jobs")
            )

            os.kill(second.process.pid, signal.SIGKILL)
            exposure += run(first, "jobs", 100, seed=5)[1]
        with start(tmp_path, database.url) as third:
            assert exposure == counted(third, "jobs")

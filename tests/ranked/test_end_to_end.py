"""A job board's log, trained by the command line and served by a real server."""

import json
from types import SimpleNamespace

import grpc
import numpy as np
import pytest

from pn_core.bundles import rollout
from pn_core.bundles.models import Models
from preferencenet.v1 import auction_pb2 as pb
from tests.support import job_board
from tests.support.bundles import make_bundle
from tests.support.ranked import messages, spec_text
from tests.support.server import eventually, running_server
from tests.support.trainer import pn_trainer

MARKET = job_board.Market(seed=7, typical=10)
WEIGHTS = np.array(list(job_board.POSITIONS.values()))


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    home = tmp_path_factory.mktemp("board")
    MARKET.write(MARKET.sample(2000, np.random.default_rng(0)), home / "bids.csv")
    (home / "jobs.toml").write_text(spec_text())
    output, models = pn_trainer(home, "train", "jobs.toml"), Models(home / "models")
    models.publish(slots := make_bundle())
    rollout.promote(models, "feed", slots.version)
    options = "--auction-log", home / "auctions", "--metrics", "127.0.0.1:0"
    with running_server(models.root, f"sqlite:///{home}/labels.db", *options) as server:
        yield SimpleNamespace(home=home, output=output, models=models, server=server)


def fresh(count, **fields):
    auctions = MARKET.sample(count, np.random.default_rng(count))
    return auctions, list(messages(MARKET, auctions, **fields))


def test_it_earns_nearly_the_optimum_and_the_log_replays_and_trains(board):
    auctions, requests = fresh(3000)
    responses = list(board.server.auctions.StreamAuctions(iter(requests)))
    earned = sum(each.expected_payment_micros for one in responses for each in one.bidders)
    assert 0.99 < earned / 1e6 / MARKET.optimum(auctions, WEIGHTS).sum() < 1.01
    eventually(lambda: board.server.metric("pn_revenue_micros_total") >= 0.999 * earned)

    summary = json.loads(pn_trainer(board.home, "replay", "auctions", "--json"))
    assert summary["identical"] == summary["auctions"] >= 3000
    sold = next(each for each in responses if len(each.awards) == 4)
    explained = pn_trainer(board.home, "replay", "auctions", "--auction", sold.auction_id)
    assert f"won 'top' at {sold.awards[0].price_micros / 1e6:.6f}" in explained
    assert "set by its rival" in explained

    (board.home / "again.toml").write_text(spec_text(log="auctions"))
    current = board.models.current("jobs")
    assert "passes its gates" in pn_trainer(board.home, "train", "again.toml", "--no-promote")
    assert board.models.current("jobs") == current != board.models.versions("jobs")[-1]


def test_the_audit_sets_it_beside_the_textbook_auctions(board):
    audit = board.models.manifest("jobs").audit
    assert audit.revenue.value > audit.baselines["tuned VCG"].value > audit.baselines["VCG"].value
    assert audit.welfare.value < audit.baseline_sales["VCG"].welfare
    assert audit.revenue.value > audit.if_bids_fall[10].value > audit.if_bids_fall[30].value
    for key in ("category", "size", "page"):
        parts = [each for each in audit.breakdown if each.key == key]
        total = sum(each.sales.revenue * each.auctions for each in parts)
        assert total == pytest.approx(audit.revenue.value * audit.auctions)
    assert all(words in board.output for words in ("tuned VCG", "GSP", "fall by 30%"))
    again = json.loads(pn_trainer(board.home, "evaluate", "jobs", "--json"))
    assert again["revenue"] == audit.revenue.model_dump()


def test_unary_calls_and_batches_agree(board):
    _, requests = fresh(20, seed=5, explain=True)
    batch = board.server.auctions.BatchRunAuctions(pb.BatchRunAuctionsRequest(requests=requests))
    for request, together in zip(requests, batch.responses, strict=True):
        alone = board.server.auctions.RunAuction(request)
        assert (alone.awards, alone.bidders) == (together.awards, together.bidders)
        assert len(alone.bidders) == len(request.candidates)
        for award in alone.awards:
            assert sum(part.amount_micros for part in award.parts) == award.price_micros


def test_every_field_of_a_candidate_arrives(board):
    known = {"category": "c1", "size": "small"}
    request = pb.RunAuctionRequest(
        mechanism="jobs",
        context={"page": "page0"},
        explain=True,
        candidates=[
            pb.Candidate(bidder_id="bare", bid_micros=9_000_000),
            pb.Candidate(bidder_id="zero", bid_micros=9_000_000, quality=0, attributes={"x": "y"}),
            pb.Candidate(
                bidder_id="deal",
                ad_id="spring",
                bid_micros=8_000_000,
                quality=0.5,
                floor_micros=7_000_000,
                attributes=known,
            ),
        ],
    )
    response = board.server.auctions.RunAuction(request)
    bare, deal = response.awards
    assert (bare.bidder_id, deal.ad_id, deal.price_micros) == ("bare", "spring", 7_000_000)
    assert response.bidders[0].expected_payment_micros == bare.price_micros
    assert response.bidders[1].loss_reason == pb.LOSS_REASON_ZERO_QUALITY
    assert deal.parts[0].cause == pb.PRICE_CAUSE_FLOOR
    assert sum(each.code == pb.WARNING_CODE_UNKNOWN_VALUE for each in response.warnings) == 2


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"mechanism": "jobs", "bids": [{"bidder_id": "a"}]}, "is a ranked auction"),
        ({"mechanism": "feed", "candidates": [{"bidder_id": "a"}]}, "is a slots auction"),
        (
            {"mechanism": "jobs", "candidates": [{"attributes": {str(n): ""}} for n in range(40)]},
            "32 different attribute keys",
        ),
    ],
)
def test_a_request_that_does_not_fit_is_refused_with_the_cause(board, fields, cause):
    with pytest.raises(grpc.RpcError, match=cause) as refusal:
        board.server.auctions.RunAuction(pb.RunAuctionRequest(**fields))
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_it_describes_itself(board):
    found = board.server.auctions.GetMechanism(pb.GetMechanismRequest(mechanism="jobs")).mechanism
    assert found.format == pb.FORMAT_RANKED
    assert dict(zip(found.slots, found.ranked.weights, strict=True)) == job_board.POSITIONS
    assert found.audit.revenue_micros > found.audit.baseline_revenue_micros["VCG"] > 0

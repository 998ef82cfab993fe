"""Metrics, logs, the auction log and replay."""

import json
import shutil

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner

from pn_common.errors import NotFoundError, PreferenceNetError
from pn_core.auction_log.files import read_bids, read_entries
from pn_trainer.commands.replay import replay
from tests.server.calls import BIDS, batch, promote, publish, refused, request, wait_for_rollout
from tests.support.server import eventually, running_server


def replayed(log, models, *arguments):
    arguments = [str(log), "--models", str(models.root), *arguments]
    return CliRunner().invoke(replay, arguments, catch_exceptions=False).output


@pytest.fixture(scope="module")
def logged(server):
    """300 varied auctions of the mechanism "audit"."""
    wait_for_rollout(server, "audit", current_version=promote(server.models, "audit"))
    rng = np.random.default_rng(0)
    sent = [
        request(
            "audit",
            {id_: {"women": a, "men": b} for id_, (a, b) in zip("abc", prices, strict=True)},
            floor_micros={"men": 200_000},
            request_id=f"r-{number}",
        )
        for number, prices in enumerate(rng.integers(0, 1_100_000, (300, 3, 2)).tolist())
    ]
    responses = batch(server, sent)
    assert len(list(read_bids(server.auction_log, "audit"))) == len(sent)
    return responses


def test_metrics_add_up_to_the_responses(server, logged):
    with refused("INVALID_ARGUMENT"):
        server.auctions.RunAuction(request("audit", currency="EUR"))
    expected = {
        "pn_auctions_total": len(logged),
        "pn_auction_seconds_count": len(logged),
        "pn_auction_errors_total": 1,
        "pn_revenue_micros_total": sum(a.price_micros for one in logged for a in one.awards),
        "pn_regret_micros_sum": sum(b.regret_micros for one in logged for b in one.bidders),
        "pn_preference_score_sum": sum(one.preference_score for one in logged),
        "pn_rejected_bids_total": sum(len(one.rejected_bids) for one in logged),
        "pn_warnings_total": sum(len(one.warnings) for one in logged),
    }
    labels = {"mechanism": "audit", "version": logged[0].mechanism_version, "role": "served"}
    assert {name: server.metric(name, **labels) for name in expected} == pytest.approx(expected)
    assert server.http("/health") == "serving\n"


def test_the_servers_log_is_json_and_has_no_bids(server):
    server.auctions.RunAuction(request())
    with refused("INVALID_ARGUMENT"):
        server.auctions.RunAuction(request(currency="EUR"))
    text = server.log_path.read_text()
    assert all({"time", "level", "event"} <= json.loads(line).keys() for line in text.splitlines())
    assert not any(bidder_id in text for bidder_id in BIDS)


def test_replay_reproduces_the_log(server, logged):
    report = json.loads(replayed(server.auction_log, server.models, "--mechanism=audit", "--json"))
    assert report["auctions"] == report["identical"] == len(logged)
    revenue = sum(award.price_micros for one in logged for award in one.awards)
    assert report["replayed"]["revenue_micros"] == {"USD": revenue}


def test_replay_shows_what_another_version_would_have_done(server, logged):
    other = publish(server.models, name="audit", family="truthful")
    report = json.loads(replayed(server.auction_log, server.models, "--version", other, "--json"))
    assert report["auctions"] == len(logged)
    assert report["other_winners"] > 0
    assert report["logged"]["revenue_micros"] != report["replayed"]["revenue_micros"]


def test_replay_explains_one_charge(server, logged):
    response = next(one for one in logged if one.awards)
    award = response.awards[0]
    charge = f"'{award.bidder_id}' won '{award.slot_id}' at {award.price_micros / 1e6:.6f}"
    for id_ in response.auction_id, response.request_id:
        explanation = replayed(server.auction_log, server.models, "--auction", id_)
        assert charge in explanation
        assert "Replayed, the same" in explanation
    with pytest.raises(NotFoundError):
        replayed(server.auction_log, server.models, "--auction", "nothing")


def test_replay_fails_on_an_altered_price_or_a_missing_version(server, logged, tmp_path):
    entries = [e for e in read_entries(server.auction_log) if e.request.mechanism == "audit"]
    sold = [entry for entry in entries if entry.result.awards]
    sold[0].result.awards[0].price_micros += 2
    sold[1].result.mechanism_version = "gone"
    (path := tmp_path / "altered.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(entries))
    with pytest.raises(PreferenceNetError, match="2 of 300 were not reproduced"):
        replayed(path, server.models)


def test_auctions_go_on_while_nothing_can_be_written(models, labels_url, tmp_path):
    if not shutil.which("prlimit"):
        pytest.skip("prlimit is not installed")
    # Writes past the limit fail as on a full disk. It leaves room for the server's own log.
    full_disk = ["prlimit", "--fsize=4000"]
    options = "--auction-log", tmp_path / "log", "--metrics", "127.0.0.1:0"
    with running_server(models.root, labels_url, *options, prefix=full_disk) as server:
        assert all(response.auction_id for response in batch(server, [request()] * 500))
        eventually(lambda: server.metric("pn_auction_log_dropped_total") == 500)
        assert server.events("the auction log is dropping entries")
        assert server.is_serving("AuctionService")
        assert not server.is_serving("LabelService")
        server.auctions.RunAuction(request())
        eventually(lambda: server.metric("pn_auction_log_written_total") == 1)
    assert len(list(read_entries(tmp_path / "log"))) == 1

"""Metrics, alerts, logs and replay."""

import json
from typing import get_args, get_origin

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from pn_common.errors import NotFoundError, PreferenceNetError
from pn_core.auction_log.files import read_entries
from pn_core.bundles.manifest import Estimate
from pn_core.bundles.models import Models
from pn_core.formats.ranked.manifest import RankedManifest
from pn_server.process.drift import WINDOW
from pn_trainer.commands.replay import replay
from tests.server.calls import (
    BIDS,
    batch,
    promote,
    publish,
    put_in_service,
    refused,
    request,
    wait_for_rollout,
)
from tests.support.large import candidates
from tests.support.ranked import make_ranked
from tests.support.server import eventually
from tests.test_stored_formats import STORED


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
            request_id=f"audit-{number}",
        )
        for number, prices in enumerate(rng.integers(0, 1_100_000, (300, 3, 2)).tolist())
    ]
    responses = batch(server, sent)
    assert sum(e.request.mechanism == "audit" for e in read_entries(server.auction_log)) == len(
        sent
    )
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
        assert "1 of 1 " in explanation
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


def test_a_versions_counters_start_at_zero(server):
    wait_for_rollout(server, "idle", current_version=promote(server.models, "idle"))
    eventually(lambda: 'mechanism="idle"' in server.http("/metrics"))
    samples = {
        (sample.name, sample.labels.get("code") or sample.labels.get("reason")): sample.value
        for family in text_string_to_metric_families(server.http("/metrics"))
        for sample in family.samples
        if sample.labels.get("mechanism") == "idle" or sample.labels.get("method") == "ListLabels"
    }
    for name, last_label in [
        ("pn_auctions_total", None),
        ("pn_revenue_micros_total", None),
        ("pn_auction_seconds_count", None),
        ("pn_load_failures_total", None),
        ("pn_warnings_total", "bid_out_of_range"),
        ("pn_rejected_bids_total", "under_floor"),
        ("pn_auction_errors_total", "INTERNAL"),
        ("pn_call_errors_total", "UNAVAILABLE"),
    ]:
        assert samples[name, last_label] == 0


@pytest.mark.parametrize("kind", ["slots", "ranked"])
def test_a_share_sold_far_from_the_audits_raises_an_alert(server, kind):
    name = f"drift-{kind}"
    if kind == "slots":
        bundle = Models(STORED / "models").open("feed").revised(name=name)
        usual, unsold = request(name), request(name, floor_micros={"women": 10**9, "men": 10**9})
    else:
        bundle = make_ranked("plain", name=name)
        usual, unsold = candidates(10, name), candidates(10, name, bid_floor_micros=10**9)
        audit = get_args(RankedManifest.model_fields["audit"].annotation)[0]
        bundle = bundle.revised(audit=filled(audit))
    sold_out = Estimate(value=0.95, error=0.01)
    bundle = bundle.revised(audit=bundle.manifest.audit.model_copy(update={"share_sold": sold_out}))
    wait_for_rollout(server, name, current_version=put_in_service(server.models, bundle))
    for sent, drifting in (usual, 0), (unsold, 1), (usual, 0):
        batch(server, [sent] * WINDOW)
        eventually(lambda: server.metric("pn_share_sold_recent", mechanism=name) == 1 - drifting)  # noqa: B023
        assert server.metric("pn_share_sold_drifting", mechanism=name) == drifting
    alerts = server.events("the share sold is far from the audit's")
    assert [
        (each["share_sold"], each["audit"]) for each in alerts if each["mechanism"] == name
    ] == [(0, 0.95)]


def filled(kind):
    """A value of this type, with zeros in the fields that a record requires."""
    if not hasattr(kind, "model_fields"):
        return (get_origin(kind) or kind)()
    fields = kind.model_fields.items()
    return kind(**{name: filled(field.annotation) for name, field in fields if field.is_required()})

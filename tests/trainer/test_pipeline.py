"""A whole run on a log with crowded auctions and a wild bid."""

import shutil
from compression import zstd

import msgspec
import numpy as np
import pytest
import torch
from rich.progress import Progress

from pn_core.bundles.bundle import SAMPLE
from pn_core.bundles.models import Models
from pn_core.records import Bid, Request
from pn_trainer.pipeline import checkpoint, repairs, slots_run
from pn_trainer.pipeline.workshop import Workshop
from pn_trainer.traffic.logged_market import LoggedMarket
from tests.support.bundles import make_spec
from tests.test_stored_formats import STORED

TUNED = "item-wise second price with tuned reserves"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The bundle, and which function read which part of the log, in order."""
    folder, rng, read = tmp_path_factory.mktemp("run"), np.random.default_rng(0), []
    rows = [
        f"{auction},advertiser{bidder},{rng.uniform(1, 3):.2f},0.5"
        for auction in range(500)
        for bidder in range(1 + auction % 11)
    ]
    (folder / "bids.csv").write_text(
        "\n".join(["auction,bidder,bid,floor", *rows, "7,wild,9e5,0.5"])
    )
    settings = {"family": "truthful", "slots": ["top"], "bidders": 3}
    training = {"effort": 0.05, "searched": 12}
    spec = make_spec(values={"log": folder / "bids.csv"}, training=training, **settings)

    def noted(function, note):
        return lambda *given: (read.append(note(*given)), function(*given))[1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LoggedMarket, "whole", noted(LoggedMarket.whole, lambda _, part, n: part))
        patch.setattr(slots_run, "repair", noted(repairs.repair, lambda *_: "repair"))
        quiet = Progress(disable=True)
        workshop = Workshop(Models(folder), f"sqlite:///{folder}/no.db", torch.device("cpu"), quiet)
        return slots_run.train_slots(spec, workshop), read


def test_a_wild_bid_is_named_and_costs_nothing(run):
    manifest = run[0].manifest
    assert not manifest.failures
    assert any("900000" in note.replace(",", "") and "wild" in note for note in manifest.notes)
    assert manifest.conditions.high_micros[0] <= 3_000_000
    assert manifest.audit.gains[TUNED].value > -0.01 * manifest.audit.revenue.value
    assert manifest.audit.crowded.revenue.value > manifest.audit.revenue.value > 2


def test_the_spec_can_shorten_the_search_for_regret(run):
    assert run[0].manifest.audit.regret.auctions == 12


def test_bids_of_nothing_cannot_crowd_out_real_ones(run):
    bids = [
        Bid(f"b{at}", {"top": price}) for at, price in enumerate([0] * 8 + [2_900_000, 2_800_000])
    ]
    for result in run[0].run([Request("feed", bids, seed) for seed in range(20)]):
        assert [(award.bidder_id, award.price_micros) for award in result.awards] == [
            ("b8", 2_800_000)
        ]
        assert not result.rejected_bids


def test_nothing_is_decided_once_the_audits_auctions_have_been_read(run):
    read = run[1]
    first = read.index("audit")
    assert read.index("repair") < read.index("tuning") < first
    assert set(read[first:]) == {"audit"}


def test_the_sample_holds_the_audits_auctions_as_dry_runs_without_ids(run):
    lines = zstd.decompress(run[0].files[SAMPLE])
    requests = msgspec.json.Decoder(Request).decode_lines(lines)
    assert b"advertiser" not in lines
    assert all(request.dry_run for request in requests)
    earned = np.mean([result.expected_revenue_micros for result in run[0].run(requests)])
    assert earned / 1e6 == pytest.approx(run[0].manifest.audit.revenue.value, rel=1e-5)


def test_nothing_is_reused_after_a_log_folder_has_grown_or_the_code_has_changed(
    tmp_path, monkeypatch
):
    folder = shutil.copytree(STORED / "auctions", tmp_path / "auctions")
    spec, (file,) = make_spec(values={"log": folder}), folder.iterdir()
    keys = [checkpoint.inputs_key(spec, ""), checkpoint.inputs_key(spec, "")]
    with file.open("a") as log:
        log.write(file.read_text().splitlines(keepends=True)[-1])
    keys.append(checkpoint.inputs_key(spec, ""))
    monkeypatch.setattr(checkpoint, "code_digest", lambda: "changed")
    keys.append(checkpoint.inputs_key(spec, ""))
    assert keys[0] == keys[1]
    assert len(set(keys)) == 3

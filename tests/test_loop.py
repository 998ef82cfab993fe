"""Train, serve, label and retrain, with the real commands and a real server."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from pn_client import Client, label_for
from pn_core.bundles import rollout
from pn_core.bundles.loading import from_files
from pn_core.bundles.models import Models
from tests.support.cache import cached_files
from tests.support.files import bids_of, read
from tests.support.labelling import PN_CLIENT
from tests.support.server import eventually, running_server
from tests.support.trainer import SPEC, pn_trainer

DATA = Path(__file__).parents[2] / "shared/data"
needs_data = pytest.mark.skipif(not DATA.exists(), reason="the public data sets are absent")
LOPSIDED = {"a": {"women": 990_000, "men": 200_000}, "b": {"women": 100_000, "men": 900_000}}


def trained_without_labels():
    """The files and the name of a version."""

    def train():
        with tempfile.TemporaryDirectory() as home:
            Path(home, "spec.toml").write_text(SPEC)
            pn_trainer(home, "train", "spec.toml")
            bundle = Models(Path(home, "models")).open("feed")
        return {**bundle.files, "version": bundle.version.encode()}

    files = cached_files(SPEC, train)
    return files, files.pop("version").decode()


@pytest.fixture
def server(tmp_path):
    models = Models(tmp_path / "models")
    models.publish(first := from_files(*trained_without_labels()))
    rollout.promote(models, "feed", first.version)
    with running_server(tmp_path / "models", f"sqlite:///{tmp_path}/labels.db") as server:
        yield server


def gap(client):
    """The largest difference between a bidder's shares, and whether a score came with it."""
    result = client.run_auction("feed", LOPSIDED)
    gaps = [abs(each.allocation["women"] - each.allocation["men"]) for each in result.bidders]
    return max(gaps), result.preference_met


def test_answers_change_what_is_served(tmp_path, server):
    with Client(server.address) as client:
        assert gap(client) == (1, False)

        def answer(labeller, count, judge):
            questions = client.next_questions("feed", labeller, count=count)
            answers = [label_for(each, labeller, judge(each.a.shares)) for each in questions]
            client.submit_labels("feed", answers)

        answer("pleased", 60, lambda shares: "fair")
        assert "all alike" in pn_trainer(tmp_path, "retrain", "feed", "--promote", fails=True)
        client.delete_labels("feed", labeller_id="pleased")

        for labeller in ("a", "b", "c"):
            answer(
                labeller,
                100,
                lambda x: "fair" if np.ptp([x[::2], x[1::2]], 0).max() < 0.2 else "unfair",
            )
        printed = pn_trainer(tmp_path, "retrain", "feed", "--promote")
        assert "300 stored" in printed
        assert "old: " in printed
        assert eventually(lambda: gap(client)[1])
        assert gap(client)[0] < 0.2

        elsewhere = ["--labels", "sqlite:///empty.db"]
        assert "not deleted" in pn_trainer(tmp_path, "retrain", "feed", *elsewhere, fails=True)
        for labeller in ("a", "b", "c"):
            client.delete_labels("feed", labeller_id=labeller)
        refusal = pn_trainer(tmp_path, "retrain", "feed", "--promote", fails=True)
        assert "drops the current version's preference" in refusal
        assert gap(client)[1]


@needs_data
def test_real_votes_make_the_auction_even(tmp_path, server):
    command = [PN_CLIENT, "import", "feed", DATA / "fairness_votes.csv", "--server", server.address]
    subprocess.run(command, check=True)
    pn_trainer(tmp_path, "retrain", "feed", "--promote")
    preference = Models(tmp_path / "models").manifest("feed").preference
    assert (preference.basis, preference.labels.comparison_votes) == ("bidder", 8144)
    assert preference.labels.held_out_accuracy > 0.785
    with Client(server.address) as client:
        assert eventually(lambda: gap(client)[1])
        assert gap(client)[0] < 0.3


@needs_data
def test_real_bids_are_billed_between_floor_and_bid(tmp_path):
    log, columns = DATA / "ebay_palm.csv", {"auction": "auctionid", "floor": "openbid"}
    values = f'log = "{log}"\ncolumns = {{ auction = "auctionid", floor = "openbid" }}'
    spec = SPEC.replace("uniform = [0.0, 1.0]", values).replace('"women", "men"', '"item"')
    (tmp_path / "spec.toml").write_text(spec.replace("bidders = 2", ""))
    pn_trainer(tmp_path, "train", "spec.toml")
    prices = []
    with (
        running_server(tmp_path / "models", f"sqlite:///{tmp_path}/labels.db") as server,
        Client(server.address) as client,
    ):
        logged = read(log, ["item"], **columns)
        for rows, (floor,) in zip(bids_of(logged), logged.floors_micros, strict=True):
            bids = {bidder: {"item": round(price * 1e6)} for bidder, _, price in rows}
            for award in client.run_auction("feed", bids, floor_micros={"item": int(floor)}).awards:
                assert floor <= award.price_micros <= bids[award.bidder_id]["item"]
                prices.append(award.price_micros)
    assert sum(prices) / 343 > 220e6

import re
import tomllib

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

from pn_common.errors import InvalidInputError
from pn_trainer.commands.inspect import inspect
from pn_trainer.specs.reading import parse_spec, read_spec
from tests.support.files import CASES
from tests.support.labelling import ROOT


def run(*arguments):
    arguments = list(map(str, arguments))
    return CliRunner().invoke(inspect, arguments, catch_exceptions=False, standalone_mode=False)


@pytest.fixture
def export(tmp_path):
    """A ranked log with a key of two columns, prices in euro cents, and columns of every kind."""
    rng = np.random.default_rng(0)
    auction = np.arange(60).repeat(4)
    bidder = np.concatenate([rng.choice(24, 4, replace=False) for _ in range(60)])
    pl.DataFrame(
        {
            "Day": auction // 30,
            "Query": auction % 30,
            "Advertiser": bidder,
            "Offer (EUR cents)": rng.integers(20, 300, 240),
            'Ad "type"': np.array(["job", "car"])[bidder % 2],
            "page": np.array(["home", "search", "cart"])[auction % 3],
            "segment": np.array(["women", "men"])[auction % 2],
            "viewer_gender": np.array(["f", "m"])[auction % 2],
            "status": rng.choice(["won", "lost"], 240),
        }
    ).write_csv(tmp_path / "export.csv")
    columns = ["auction=Day", "auction=Query", "bid=Offer (EUR cents)"]
    return [tmp_path / "export.csv", *(word for each in columns for word in ("--column", each))]


def test_it_shows_what_training_would_read():
    shown = run(CASES / "log-outlier.csv").stdout
    for line in ("Auctions +150", "Bids +760", "Bidders +3", "Prices for 'top' +0.21 to 6.74"):
        assert re.search(line, shown)
    assert re.search("Outliers.*1,250,000 by 'alpha'", shown)
    assert "Skipped 4 rows with no bid" in run(CASES / "log-null-no-bid.csv").stdout


def test_a_ranked_spec_has_what_the_log_shows(export):
    spec = tomllib.loads(run(*export, "--spec").stdout)
    assert spec["auction"] == {
        "positions": {"top": 1.0},
        "attributes": ['Ad "type"'],
        "context": ["page"],
        "segments": ["men", "women"],
        "currency": "EUR",
    }
    assert spec["values"]["columns"] == {"auction": ["Day", "Query"], "bid": "Offer (EUR cents)"}


def test_the_only_column_about_the_audience_is_the_segment(export):
    text = run(*export, "--ignore", "segment", "--spec").stdout
    spec = parse_spec(tomllib.loads(re.sub(r"(?m)^# (?=\[\[|\w+ = )", "", text)))
    assert (spec.values.columns.segment, spec.auction.segments) == ("viewer_gender", ("f", "m"))
    assert [goal.kind for goal in spec.goals] == ["parity"]


def test_a_slots_spec_reads_its_log_as_it_was_shown_and_is_never_overwritten(tmp_path):
    path = tmp_path / "home page.toml"
    shown = run(CASES / "log-outlier.csv", "--spec", path).stdout
    spec = read_spec(path)
    assert (spec.name, spec.auction.slots) == ("home-page", ("top", "side"))
    assert run(path).stdout in shown
    with pytest.raises(InvalidInputError, match="exists already"):
        run(CASES / "log.jsonl", "--spec", path)


def test_the_quietest_of_too_many_slots_are_skipped(tmp_path):
    rows = "".join(f"1,a,unit{slot},1\n" * (1 + (slot == 299)) for slot in range(300))
    (tmp_path / "log.csv").write_text("auction,bidder,slot,bid\n" + rows)
    shown = run(tmp_path / "log.csv", "--spec", tmp_path / "wide.toml").stdout
    assert read_spec(tmp_path / "wide.toml").auction.slots[0] == "unit299"
    assert "rows for slots that the spec does not have" in shown


def test_a_servers_log_needs_a_name_where_it_has_several():
    folder = ROOT / "tests/fixtures/format-1/auctions"
    with pytest.raises(InvalidInputError, match="pick one with --name"):
        run(folder)
    spec = tomllib.loads(run(folder, "--name", "feed", "--spec").stdout)
    assert (spec["name"], spec["auction"]["slots"]) == ("feed", ["women", "men"])

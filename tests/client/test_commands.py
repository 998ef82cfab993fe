import json
import os
import re
import socket
import subprocess
import sys

import pytest

from pn_client.cli import command
from pn_common.errors import InvalidInputError
from preferencenet.v1 import labels_pb2 as pb
from tests.support.labelling import PN_CLIENT, ROOT

BIDS = {"acme": {"women": 900_000, "men": 550_000}, "zenith": {"men": 800_001}}
FLOORS = {"women": 100_000}


@pytest.fixture(scope="module")
def name(site):
    return site.mechanism(promote=True)


@pytest.fixture
def auction(site, name, tmp_path):
    def auction(content, *options):
        (tmp_path / "bids").write_text(content, encoding="utf-8")
        return site.run("auction", name, tmp_path / "bids", "--seed", 7, *options)

    return auction


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("bidder,women,men\nacme,0.9,0.55\nzenith,,0.800001\n", ["--floor", "women=0.1"]),
        ("Bidder;Men;Women\nacme;$0,55;0,9\nzenith;0,800001;\n", ["--floor", "women=0.1"]),
        ("bidder,slot,bid,floor\nacme,women,.9,.1\nacme,Men,.55,\nzenith,men,.800001,\n", []),
        (
            '{"bids": {"acme": {"women": 0.9, "men": "0.55"},'
            ' "zenith": {"women": null, "men": 0.800001}}, "floors": {"women": 0.1}}',
            [],
        ),
        (
            '\ufeff{"bids": [{"bidderId": "acme",'
            ' "priceMicros": {"women": "900000", "men": 5.5e5}},'
            ' {"bidder_id": "zenith", "prices": {"men": 0.800001}}],'
            ' "floor_micros": {"women": 1e5}}',
            [],
        ),
    ],
)
def test_every_form_of_a_bid_file_runs_the_same_auction(site, name, auction, content, options):
    expected = site.client.run_auction(name, BIDS, floor_micros=FLOORS, seed=7)
    printed = json.loads(auction(content, "--json", *options))
    assert [(b["bidder_id"], b["expected_payment_micros"]) for b in printed["bidders"]] == [
        (b.bidder_id, b.expected_payment_micros) for b in expected.bidders
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("bidder,women,mne\nacme,1,1\n", "no column for the slot 'men'"),
        ("bidder,women,men\nacme,1,1\nacme,2,\n", "line 3: 'acme' bids on 'women' twice"),
        ("bidder,slot,bid,floor\na,men,1,1\nb,men,1,2\n", "line 3.*another floor"),
        ("bidder,women,men\nacme,1,1\nTotal,1,1\n", "line 3.*totals"),
        ("bidder,slot,bid\nacme,men,1\nAcme,women,1\n", "look like one bidder"),
        ("bidder,slot,bid\nacme,,1\n", "line 2: a bid needs a bidder and a slot"),
        ('{"bids": {"a": {"men": 1}, "a": {"men": 2}}}', "'a' appears twice"),
        ('{"bids": {}, "floor": {"men": 1}}', "unknown key 'floor'.*'floors'"),
        ('{"bids": {}, "floors": {"men": NaN}}', "floor for 'men' is 'NaN'"),
        ('{"bids": {"a": {"men": 1e999999999}}}', "give an amount"),
        ('{"bids": {"a": {"men": true}}}', "give an amount"),
        ('{"bids": [{"bidder_id": "a", "price_micros": {"men": 0.5}}]}', "integer"),
        ('{"bids": {},}', "not valid JSON.*line 1"),
        pytest.param("[" * 100_000, "not valid JSON", id="deep"),
    ],
)
def test_a_bad_bid_file_names_the_cause(auction, content, cause):
    with pytest.raises(InvalidInputError, match=cause):
        auction(content)


def test_the_table_shows_names_as_text_and_unchecked_regret_as_such(auction):
    printed = auction("bidder,women,men\n[red]a\x1b[2J,0.9,-1\n", "--regret-check", "none")
    assert "Rejected: [red]a\\x1b[2J on men: negative price" in printed
    assert "\x1b" not in printed
    assert "not checked" in printed


def test_a_file_can_hold_many_auctions(auction):
    rows = "".join(f"{number},acme,0.5,0.5\n" for number in range(30))
    lines = auction("auction,bidder,women,men\n" + rows, "--json").splitlines()
    assert [json.loads(line)["request_id"] for line in lines] == list(map(str, range(30)))


def test_the_examples_agree_and_standard_input_is_read(site, name):
    from_csv = site.run("auction", name, ROOT / "examples/bids.csv", "--seed", 1)
    piped = site.run_process(
        "auction", name, "-", "--seed", 1, input=(ROOT / "examples/bids.json").read_text()
    )
    assert (piped.stdout, piped.stderr) == (from_csv, "")
    assert "zenith" in from_csv


def test_an_ascii_terminal_gets_a_table_too(site, name):
    ascii_only = {**os.environ, "PYTHONIOENCODING": "ascii"}
    result = site.run_process(
        "auction", name, "-", input='{"bids": {"Caf\\u00e9": {}}}', env=ascii_only
    )
    assert (result.stderr, "Caf\\xe9" in result.stdout) == ("", True)


def test_mechanisms(site, name):
    assert re.search(rf"{name} .*\n.*regretnet.*\n.*women, men", site.run("mechanisms"))
    assert json.loads(site.run("mechanisms", name, "--json"))["mechanisms"][0]["seats"] == 2


def test_labelling_in_the_terminal_stores_each_answer_as_it_is_given(site):
    name = site.mechanism()
    printed = site.run("label", name, "--labeller", "p1", typed="y\nwhat\ns\nN\n")
    assert re.search(r"women +[AB.]{40} +Advertiser A \S+%, Advertiser B \S+%, unsold", printed)
    site.run("label", name, "--labeller", "p1", "--kind", "comparison", typed="2\nq\n1\n")
    answers = [label.answer for label in site.labels(name)]
    assert answers == [pb.ANSWER_FAIR, pb.ANSWER_UNFAIR, pb.ANSWER_B_FAIRER]


def test_no_server_is_one_clear_error():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        result = subprocess.run(
            [PN_CLIENT, "mechanisms", "--server", address], capture_output=True, text=True
        )
    assert result.returncode == 1
    assert result.stderr.startswith(f"Error: {address} is unavailable")
    assert "Check that pn-server" in result.stderr


def test_every_help_has_an_example_and_loads_nothing_heavy():
    assert all("Example" in each.help for each in [command, *command.commands.values()])
    script = "import sys, pn_client.cli; sys.exit(bool({'grpc', 'rich', 'flask'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0

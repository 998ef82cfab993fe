import json

import pytest
from google.protobuf.json_format import MessageToDict, Parse

from pn_client.files.bid_csv import read_bid_table
from pn_client.files.bid_json import read_bid_json
from pn_common.columns import Choices
from pn_common.errors import InvalidInputError
from pn_core.bundles import rollout
from preferencenet.v1 import auction_pb2 as pb
from tests.support.files import CASES
from tests.support.ranked import make_ranked
from tests.support.server import eventually

FEED = pb.Mechanism(slots=["women", "men"], currency="USD")
SEARCH = pb.Mechanism(
    slots=["top", "second"],
    currency="USD",
    format=pb.FORMAT_RANKED,
    ranked=pb.RankedSettings(attributes=["category"], context=["page"], segments=["women", "men"]),
)
ALPHA = {"alpha": {"women": 900_000, "men": 800_000}}


def table(text, mechanism=FEED, *columns, ignore=(), unit=None):
    return read_bid_table(CASES, text, mechanism, Choices.of_options(columns, ignore, unit))


def prices(request):
    return {bid.bidder_id: dict(bid.price_micros) for bid in request.bids}


@pytest.fixture(scope="module")
def run(site):
    name = site.mechanism(promote=True)

    def run(path, *options):
        printed = site.run("auction", name, path, "--json", *options)
        many = printed.startswith('{"')
        return list(map(json.loads, printed.splitlines() if many else [printed]))

    run.name = name
    return run


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("bids-currency-column.csv", "line 2, column 'currency'.*'BRL'.*USD"),
        ("bids-currency-in-header.csv", "line 1.*'EUR'.*USD"),
    ],
)
def test_another_currency_is_refused(run, name, cause):
    with pytest.raises(InvalidInputError, match=cause):
        run(CASES / name)


@pytest.mark.parametrize("name", ["bids-floor-per-slot-columns.csv", "bids-floor-micros.csv"])
def test_nothing_is_sold_under_its_floor(run, name):
    assert run(CASES / name)[0]["awards"] == []
    (request,), _ = table((CASES / name).read_text())
    assert request.floor_micros == {"women": 2_000_000, "men": 2_000_000}


@pytest.mark.parametrize(
    ("name", "ids", "bidders"),
    [
        ("bids-null.csv", [""], [["alpha", "beta"]]),
        ("bids-prebid-columns.csv", ["q1"], [["alpha"]]),
        ("bids.jsonl", ["1", "2"], [["alpha"], ["beta"]]),
        ("bids-numeric-request-id.json", ["1234567890123456789"], [["alpha"]]),
    ],
)
def test_a_case_runs(run, name, ids, bidders):
    results = run(CASES / name)
    assert [result["request_id"] for result in results] == ids
    assert [[each["bidder_id"] for each in result["bidders"]] for result in results] == bidders


def test_null_is_no_bid():
    (request,), _ = table((CASES / "bids-null.csv").read_text())
    assert prices(request)["alpha"] == {"women": 900_000}
    (request,), _ = read_bid_json(CASES, '{"bids": {"alpha": {"women": 0.9, "men": "N/A"}}}')
    assert prices(request)["alpha"] == {"women": 900_000}


def test_bad_prices_are_listed_and_the_auctions_run(site, run):
    done = site.run_process("auction", run.name, CASES / "bids-nan-among-good.csv", "--json")
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 2)
    assert "line 5, column 'women': 'NaN' is not a price" in done.stderr
    assert "line 5, column 'men': 'inf' is not a price" in done.stderr
    assert "Ignored: none." in done.stderr
    (request,), notes = read_bid_json(CASES, '{"bids": {"a": {"men": NaN, "women": 1}}}')
    assert (prices(request), notes) == (
        {"a": {"women": 10**6}},
        ["Left out a bid of 'a': NaN is not a price."],
    )


def test_a_seed_repeats_a_file_and_gives_each_auction_its_own_draws(run, tmp_path):
    rows = "".join(f"{number},{bidder},0.9,0.9\n" for number in range(20) for bidder in "ab")
    (tmp_path / "bids.csv").write_text("auction,bidder,women,men\n" + rows)
    first, again = (
        [json.dumps(result["awards"]) for result in run(tmp_path / "bids.csv", "--seed", 2**64 - 3)]
        for _ in range(2)
    )
    assert first == again
    assert len(set(first)) > 1


@pytest.mark.parametrize(
    ("text", "columns", "options"),
    [
        ("who,where,offer\nalpha,women,0.9\nalpha,men,0.8", "bidder=who slot=where bid=Offer", {}),
        ("alpha,women,90\nalpha,men,80", "bidder=1 slot=2 bid=3", {"unit": "cents"}),
        ("a,b,c\nalpha,women,.9\nalpha,men,.8", "bidder=1 slot=2 bid=3", {}),
        ("bidder,F,M\nalpha,0.9,0.8", "women=F men=M", {}),
        ("bidder,women_micros,Men (USD)\nalpha,900000,$0.80", "", {}),
        ("bidder,bid_women,Men CPM\nalpha,0.9,0.8", "", {}),
        ("bidder,F (cents),M (cents)\nalpha,90,80", "women=F men=M", {}),
        ("bidder,women,men,old floor\nalpha,0.9,0.8,5", "", {"ignore": ["old floor"]}),
    ],
)
def test_columns_can_be_mapped(text, columns, options):
    (request,), _ = table(text, FEED, *columns.split(), **options)
    assert (prices(request), request.floor_micros) == (ALPHA, {})


@pytest.mark.parametrize(("options", "sold"), [([], False), (["--unit", "units"], True)])
def test_the_command_lines_unit_takes_the_place_of_the_specs(run, tmp_path, options, sold):
    (tmp_path / "spec.toml").write_text('values.columns.unit = "cents"')
    (tmp_path / "bids.csv").write_text("bidder,women,men\na,5,5\n")
    (result,) = run(tmp_path / "bids.csv", "--spec", tmp_path / "spec.toml", "--floor", 1, *options)
    assert any(each["expected_payment_micros"] for each in result["bidders"]) == sold


def test_whole_numbers_beside_micros_are_not_taken_for_units_unasked():
    text = "bidder,women_micros,men_micros,floor\nalpha,900000,800000,500000"
    with pytest.raises(InvalidInputError, match="'floor' may be in micros"):
        table(text)
    (request,), _ = table(text, FEED, unit="micros")
    assert request.floor_micros == {"women": 500_000, "men": 500_000}


def test_a_no_break_space_makes_no_second_bidder_and_an_auctions_id_is_kept():
    text = "auction,bidder,slot,bid\n1\xa0a,A Co,women,1\n1\xa0a,A\xa0Co,men,2"
    (request,), _ = table(text)
    assert (request.request_id, list(prices(request))) == ("1\xa0a", ["A Co"])


def test_a_date_column_may_have_the_time_of_each_bid():
    rows = "1,2026-03-01 10:00:01,a,1,1\n1,2026-03-01 10:00:02,b,1,1"
    assert len(table("auction,date,bidder,women,men\n" + rows)[0]) == 1


def test_a_slots_name_states_no_currency_or_unit():
    (request,), _ = table(
        "bidder,RON,micro\na,1,2", pb.Mechanism(slots=["ron", "micro"], currency="USD")
    )
    assert prices(request) == {"a": {"ron": 1_000_000, "micro": 2_000_000}}


def test_a_slot_named_like_a_filler_word_keeps_its_own_floor():
    mechanism = pb.Mechanism(slots=["in", "us"], currency="USD")
    (request,), _ = table("bidder,in,us,floor_in\na,1,2,0.5", mechanism)
    assert request.floor_micros == {"in": 500_000}


def test_a_key_may_be_several_columns():
    text = "date,auction,bidder,women,men\nMon,1,a,1,1\nTue,1,b,1,1\n"
    with pytest.raises(InvalidInputError, match=r"line 3.*another date"):
        table(text)
    requests, _ = table(text, FEED, "auction=date", "auction=auction")
    assert [request.request_id for request in requests] == ["Mon/1", "Tue/1"]


@pytest.mark.parametrize(
    ("text", "columns", "cause"),
    [
        ("bidder,women,men,soft floor\na,1,1,1", "", "looks like a floor.*--ignore"),
        ("bidder,women (EUR),men\na,1,1", "", "'EUR'.*USD"),
        ("bidder,women,men\na,1,¥150", "", "line 2, column 'men'.*'¥'"),
        ("auction,bidder,women,men\n1.2E+18,a,1,1", "", "rounded"),
        ("auction,bidder,women,men\n-,-,-,-", "", "line 2: its auction is empty"),
        ("bidder,women,men,Devise\na,1,1,EUR", "", "line 2, column 'Devise'.*'EUR'"),
        ("bidder,women,men\na,1,1\nFloor,2,2", "", "line 3: this row looks like floors"),
        (
            "auction,time,bidder,women,men\n1,2026-03-01 10:00,a,1,1\n1,2026-03-02 10:00,b,1,1",
            "",
            "line 2, column 'time'.*over an hour apart",
        ),
        (
            "auction,ts,bidder,women,men\n1,1772359201000,a,1,1\n1,1772459201000,b,1,1",
            "",
            "over an hour apart",
        ),
        ("KeyPart,TimeUsec2,imp_id,bidder,women,men\nk,1,1,a,1,1\nk,1,2,b,1,1", "", "impression"),
        ("auction,bidder,women,men\n1234567890123450000,a,1,1", "", "rounded"),
        ("Currency: EUR\nbidder,women,men\na,1,1", "", "above the header.*'EUR'"),
        ("bidder,women,men\na,1,1", "price=men", "--column has no 'price'"),
        ("bidder,women,men\na,1,1", "floor=least", "no column 'least'"),
    ],
)
def test_a_bad_table_names_the_cause(text, columns, cause):
    with pytest.raises(InvalidInputError, match=cause):
        table(text, FEED, *columns.split())


def test_candidates_are_the_same_from_csv_and_from_json():
    expected = {
        "request_id": "7",
        "candidates": [
            {
                "bidder_id": "a",
                "ad_id": "1",
                "bid_micros": "1200000",
                "quality": 0.03,
                "attributes": {"category": "5"},
            },
            {"bidder_id": "b", "bid_micros": "900000", "floor_micros": "500000"},
        ],
        "bid_floor_micros": "100000",
        "positions": 1,
        "context": {"page": "home"},
        "segment": "women",
    }
    (from_csv,), notes = table(
        "auction,bidder,ad_id,bid,quality,floor,Kind,page,Gender,positions\n"
        "7,a,1,1.20,3%,0.1,5,home,women,1\n7,b,,0.9,,0.5,,home,,\n7,c,,null,1,0.1,,,,\n",
        SEARCH,
        "category=Kind",
    )
    assert "line 3: it has no quality" in notes[1]
    (from_json,), _ = read_bid_json(
        CASES,
        '{"request_id": 7, "floor": 0.1, "positions": 1, "context": {"page": "home"},'
        ' "segment": "women", "candidates": [{"bidder": "a", "ad_id": 1, "bid": 1.2,'
        ' "quality": 0.03, "attributes": {"category": 5}},'
        ' {"bidderId": "b", "bidMicros": 900000, "floor": 0.5}, {"bidder_id": "c", "bid": null}]}',
    )
    for request in (from_csv, from_json):
        assert MessageToDict(request, preserving_proto_field_name=True) == expected


def test_bad_candidates_name_the_cause():
    with pytest.raises(InvalidInputError, match=r"line 3.*another page"):
        table("bidder,bid,page\na,1,home\nb,1,cart\n", SEARCH)
    with pytest.raises(InvalidInputError, match="a candidate is like"):
        read_bid_json(CASES, '{"candidates": [{"bidder_id": "a"}]}')


def test_a_ranked_file_runs_as_the_same_call_would(site, tmp_path):
    bundle = make_ranked("squashed", name="ranked-file")
    site.models.publish(bundle)
    rollout.promote(site.models, bundle.name, bundle.version, force=True)
    eventually(lambda: bundle.name in [each.name for each in site.client.list_mechanisms()])
    (tmp_path / "ads.csv").write_text(
        "bidder,bid,quality,floor\na,2,0.03,9\nb,1.5,0.02,9\nc,1,NaN,9\n"
    )
    options = "--floor 0.4 --segment Women --context page=page1 --positions 1 --explain --seed 3"
    printed = site.run("auction", bundle.name, tmp_path / "ads.csv", "--json", *options.split())
    ads = [("a", 2_000_000, 0.03), ("b", 1_500_000, 0.02), ("c", 1_000_000, float("nan"))]
    expected = site.client.run_auction(
        bundle.name,
        candidates=[{"bidder_id": id_, "bid_micros": bid, "quality": q} for id_, bid, q in ads],
        bid_floor_micros=400_000,
        segment="women",
        context={"page": "page1"},
        positions=1,
        explain=True,
    )
    result = Parse(printed, pb.RunAuctionResponse())
    assert [award.bidder_id for award in result.awards] == ["a"]
    for field in ("awards", "bidders", "rejected_bids", "warnings"):
        assert getattr(result, field) == getattr(expected, field)

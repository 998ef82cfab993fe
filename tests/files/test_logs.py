import bz2
import gzip
import json
import lzma
import shutil
import zipfile
from compression import zstd

import numpy as np
import polars as pl
import pytest

from pn_common.errors import InvalidInputError, NotFoundError
from pn_common.text import OLD_WORKBOOK
from pn_core.auction_log.files import read_entries
from pn_trainer.traffic import log_sources
from pn_trainer.traffic.log_columns import LogColumns
from pn_trainer.traffic.log_reading import log_files
from pn_trainer.traffic.log_survey import survey_log
from tests.support.files import CASES, bids_of, read
from tests.support.labelling import ROOT, SHARED_DATA

LOG = """auction,bidder,slot,bid,floor
7,Café,top,0.75,0.1
8,zeta,side,2.125,
7,Café,side,1250.5,0.2
7,Café,top,0.5,0.1
9,,side,,3
"""
BIDS = [[("Café", 0, 0.75), ("Café", 1, 1250.5)], [("zeta", 1, 2.125)], []]
FLOORS = [[100_000, 200_000], [0, 0], [0, 3_000_000]]
EUROPEAN = LOG.replace(",", ";").replace(".", ",")
ONE_AUCTION = [[("alpha", 0, 1.2), ("beta", 0, 0.9)]]


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="bids.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return saved


@pytest.mark.parametrize(
    ("name", "columns", "expected"),
    [
        *(
            (name, {}, ONE_AUCTION)
            for name in ("log.csv.gz", "log.jsonl", "log.parquet", "log.xlsx")
        ),
        ("log-dollar-and-usd.csv", {}, ONE_AUCTION),
        ("log-other-placements.csv", {}, ONE_AUCTION),
        ("log-micros.csv", {}, [[("alpha", 0, 1.25), ("beta", 0, 0.8)]]),
        ("log-null-no-bid.csv", {}, [[("alpha", 0, 1.2)], [], [("beta", 0, 0.5)]]),
        (
            "log-ids-repeat-daily.csv",
            {"auction": ["date", "auction"]},
            [[("alpha", 0, 1), ("beta", 0, 0.4)], [("alpha", 0, 0.3), ("beta", 0, 2)]],
        ),
        (
            "log-headerless.csv",
            {"slots": ["top"], "auction": 1, "bid": 2, "bidder": 3, "floor": 4},
            [[("u1", 0, 95), ("u2", 0, 115)], [("u1", 0, 40)]],
        ),
    ],
)
def test_a_case_gives_its_right_value(name, columns, expected):
    assert bids_of(read(CASES / name, **columns)) == expected


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("log-currency-column.csv", "line 3, column 'currency'.*'JPY'.*USD"),
        ("log-euro-cells-usd-spec.csv", "line 2, column 'bid'.*'€'.*USD"),
        ("log-ids-rounded.csv", "line 2, column 'auction': a spreadsheet has rounded"),
        ("log-ids-repeat-daily.csv", "line 2: this auction's key spans several dates"),
    ],
)
def test_a_case_is_refused(name, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read(CASES / name)


def test_each_buyer_has_its_own_floor():
    log = read(CASES / "log-per-buyer-floors.csv", ["top"])
    assert log.bid_micros[log.bid_micros >= log.floor_micros].tolist() == [1_200_000, 900_000]
    assert log.floors_micros.tolist() == [[500_000]]


def test_the_notes_count_skipped_rows_and_name_the_columns():
    assert "Skipped 1 row for slots" in read(CASES / "log-other-placements.csv").notes[1]
    assert read(CASES / "log-null-no-bid.csv").notes[1] == "Skipped 4 rows with no bid."
    columns = read(CASES / "log-per-buyer-floors.csv", ["top"]).notes[0]
    assert "'BidPrice' as bid" in columns
    assert columns.endswith("Ignored: 'BidRejectionReason'.")


@pytest.mark.parametrize(
    "content",
    [
        LOG,
        LOG.encode("utf-8-sig"),
        LOG.encode("cp1252"),
        LOG.replace(",", "\t").encode("utf-16"),
        LOG.replace("é", "e\u0301", 1),
        LOG.replace("\n", "\r"),
        LOG.replace("\n", ",\r\n") + ",,,,,\r\n",
        LOG.replace(",", " , "),
        LOG.replace("top", "Top", 1).replace("7,", "7.0,", 1),
        LOG.replace("auction,bidder,slot,bid", "Auction ID,Bidder,SLOT,Bid (USD)"),
        LOG.replace("1250.5", '"$1,250.50"').replace("0.75", "7.5E-01"),
        LOG.replace("1250.5", ' "1,250.50"'),
        LOG.replace("2.125,", "2.125,NaN").replace(",,3", ",N/A,3"),
        'Bids, "final" export\nMade on: Monday\n\n' + LOG,
        "Bids for RON placements\nCurrency: USD\n" + LOG,
        LOG.replace(",", "\x01") + "©2026 The exchange\n",
        LOG.replace(",", "^").replace("2.125^", "2.125^ $-  "),
        f"```csv\n{LOG}```\n",
        LOG + LOG,
        LOG + "(5 rows affected)\n",
        LOG.replace("\n7,", "\n1e+05,"),
        LOG.replace("2.125,", "2.125,--").replace(",,3", ",(not set),3"),
        LOG + '"","","","",""\n',
        LOG.replace("Café", "\x1b[32mCafé\x1b[0m\0", 1),
        EUROPEAN,
        "sep=;\n" + EUROPEAN.replace("1250,5", "1.250,5 $"),
        EUROPEAN.replace("1250,5", "1\u00a0250,5"),
        *(pack(LOG.encode()) for pack in (gzip.compress, bz2.compress, lzma.compress)),
        zstd.compress(LOG.encode("cp1252")),
    ],
    ids=lambda content: str(len(content)),
)
def test_a_log_reads_the_same_however_it_was_saved(saved, content):
    log = read(saved(content))
    assert (bids_of(log), log.floors_micros.tolist()) == (BIDS, FLOORS)


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress])
def test_a_compressed_log_in_several_parts_is_read_whole_or_refused(saved, compress):
    first, rest = LOG.encode().split(b"\n8,", 1)
    parts = compress(first + b"\n") + compress(b"8," + rest)
    assert bids_of(read(saved(parts))) == BIDS
    with pytest.raises(InvalidInputError, match="ended before"):
        read(saved(parts[:-12]))


def test_every_kind_of_file_gives_the_same_log_and_keys(saved, tmp_path):
    expected, table = read(saved(LOG)), pl.read_csv(LOG.encode())
    table.write_parquet(tmp_path / "a.parquet")
    table.write_ndjson(tmp_path / "a.jsonl")
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("export/bids.csv", LOG)
    for path in tmp_path.glob("a.*"):
        log = read(path)
        assert (bids_of(log), log.key.tolist()) == (BIDS, expected.key.tolist())


def changed_workbook(path, old, new, styles=None):
    with zipfile.ZipFile(CASES / "log.xlsx") as book, zipfile.ZipFile(path, "w") as copy:
        parts = {name: book.read(name).replace(old, new) for name in book.namelist()}
        for name, content in (parts | ({"xl/styles.xml": styles} if styles else {})).items():
            copy.writestr(name, content)
    return path


def test_a_stray_cell_far_out_in_a_workbook_is_refused(tmp_path):
    stray = b'<row r="1048576"><c r="XFD1048576"><v>1</v></c></row></sheetData>'
    with pytest.raises(InvalidInputError, match="reaches over 20,000,000 cells"):
        read(changed_workbook(tmp_path / "a", b"</sheetData>", stray))


@pytest.mark.parametrize("form", ["#,##0.00 [$€-407];[RED]-0.00", "&quot;€&quot;0.00", "0 EUR"])
def test_a_number_format_states_the_currency_of_its_own_cell(tmp_path, form):
    styles = (
        f'<styleSheet><numFmts><numFmt numFmtId="164" formatCode="{form}"/></numFmts>'
        '<cellXfs><xf numFmtId="0"/><xf numFmtId="164"/></cellXfs></styleSheet>'
    )
    spend = b'<c r="E3" s="1"><v>7</v></c></row></sheetData>'
    path = changed_workbook(tmp_path / "a", b"</row></sheetData>", spend, styles)
    assert bids_of(read(path)) == ONE_AUCTION
    path = changed_workbook(tmp_path / "a", b'<c r="D3"', b'<c s="1" r="D3"', styles)
    assert survey_log(path, LogColumns()).currency == "EUR"
    assert bids_of(read(path, in_currency="EUR")) == ONE_AUCTION
    with pytest.raises(InvalidInputError, match=r"line 3, column 'bid': it is in .*USD"):
        read(path)


def test_a_list_of_bids_gives_a_row_for_each(saved, tmp_path):
    bids = [{"bidder": "alpha", "cpm": 1.2}, {"bidder": "beta", "cpm": 0.9}]
    records = [{"auction": at, "bids": bids[:count]} for at, count in enumerate([2, 0, 1])]
    pl.DataFrame(records).write_parquet(tmp_path / "a")
    columns = {"bid": "bids.cpm"}
    for path in tmp_path / "a", saved("\n".join(map(json.dumps, records))):
        assert bids_of(read(path, (), **columns)) == [*ONE_AUCTION, [], [("alpha", 0, 1.2)]]
    records[2]["imp"] = [{"bidfloor": 1}, {"bidfloor": 2}]
    with pytest.raises(InvalidInputError, match=r"row 3, column 'imp.bidfloor': '1 \| 2' is not"):
        read(saved(json.dumps(records)), (), floor="imp.bidfloor", **columns)


def test_ids_that_are_too_long_for_a_float_are_refused(tmp_path):
    pl.DataFrame({"auction": 2.0**53 + 2, "bidder": "a", "bid": 1}).write_parquet(tmp_path / "a")
    with pytest.raises(InvalidInputError, match="rounded"):
        read(tmp_path / "a", ())


def test_nested_and_unusual_types(saved, tmp_path):
    rows = [
        {"auction": 2**70, "bidder": "a", "bid": {"price": 210.67}, "other": {"x": [1, 2]}},
        {"auction": 2**70 + 1, "bidder": 7, "bid": {"price": "1"}, "other": 3},
        {"auction": 2**70 + 1, "bidder": "c", "bid": {"price": float("nan")}},
    ]
    pl.DataFrame(
        {"auction": [b"\xff", b"\xfe"], "bidder": ["a", "7"], "price": [210.67, 1.0]},
        schema_overrides={"price": pl.Float32, "bidder": pl.Categorical},
    ).select("auction", "bidder", bid=pl.struct("price")).write_parquet(tmp_path / "a")
    for path in (
        tmp_path / "a",
        saved(json.dumps(rows, indent=1), "b"),
        saved("\n".join(map(json.dumps, rows)), "c"),
    ):
        assert bids_of(read(path, (), bid="bid.price")) == [[("a", 0, 210.67)], [("7", 0, 1)]]


@pytest.mark.parametrize("size", [60, 71, 100])
def test_rows_may_straddle_blocks(saved, monkeypatch, size):
    monkeypatch.setattr(log_sources, "_BLOCK_CHARACTERS", size)
    rows = "".join(
        f'{number},"Two\nlines, too",top,0.5,\n{number},b,top,1,\n' for number in range(10, 20)
    )
    assert bids_of(read(saved(LOG + rows)))[3:] == [[("Two\nlines, too", 0, 0.5), ("b", 0, 1)]] * 10
    with pytest.raises(InvalidInputError, match="line 37, column 'bid'"):
        read(saved(LOG + rows + "30,b,top,oops,\n"))


@pytest.mark.parametrize(
    "name", ["犁杠掇狗", "Годо", "coding: cp1252 é", "ÿ¤§±÷" * 9, "NA", '5" TV']
)
def test_a_name_is_kept_as_it_is(saved, name):
    assert name in read(saved(LOG.replace("Café", name))).bidder.names


@pytest.mark.parametrize(
    ("content", "columns", "price"),
    [
        ("bid\n1,a,1.250\n", {}, 1.25),
        ('bid\n1,a,"1,250"\n1,b,0.5\n', {}, 1250),
        ('bid\n1,a,"1,250"\n1,b,"0,5"\n', {}, 1.25),
        ('bid\n1,a,1.250\n1,b,"0,5"\n', {}, 1250),
        ("Bid (cents)\n1,a,125\n", {}, 1.25),
        ("bidPriceMicrosUsd\n1,a,1250000\n", {}, 1.25),
        ("bid\n1,a,125\n", {"unit": "cents"}, 1.25),
        ("price_micros\n1,a,1250000\n", {"bid": "price_micros"}, 1.25),
        ("bid\n1,a,1.5 usd\n", {}, 1.5),
        ("bid_eur\n1,a,€2\n", {"in_currency": "EUR"}, 2),
        ("bid,currency,originalCurrency\n1,a,2,usd,EUR\n", {}, 2),
        ("bid,currency\n1,a,USD $2,US Dollar\n", {}, 2),
        ("Bid (¢)\n1,a,125\n", {}, 1.25),
        ("Offer (pence)\n1,a,125\n", {"in_currency": "GBP", "bid": "offer"}, 1.25),
        ("bid,scale\n1,a,125,cents\n", {"unit": "cents"}, 1.25),
        ("bid_micros,floor\n1,a,1250000,1\n", {}, 1.25),
        ("bid_cents,floor\n1,a,125,0.50\n", {}, 1.25),
        ("bid,floor_micros\n1,a,2,500000\n", {}, 2),
        ("bid,floor_micros\n1,a,1250000,500000\n", {"unit": "micros"}, 1.25),
        ("bid,floor_cents\n1,a,125,50\n", {"unit": "units"}, 125),
        ("Bid (Rs)\n1,a,Rs 80\n", {"in_currency": "INR"}, 80),
        ("bid,fund\n1,a,2,EUR\n", {"ignore": ["fund"]}, 2),
        ("bid,soft_floor\n1,a,2,5\n", {"ignore": ["Soft floor"]}, 2),
    ],
)
def test_amounts(saved, content, columns, price):
    assert bids_of(read(saved("auction,bidder," + content), ["x"], **columns))[0][0][2] == price


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('auction,bidder,slot,bid\n1,a,top,"1,250"\n', "line 2, column 'bid'.*thousands mark"),
        ("auction;bidder;slot;bid\n1;a;top;1.250\n", "line 2, column 'bid'.*thousands mark"),
        (LOG.replace("0.75", "0,75"), "line 2: it has 6 cells"),
        (LOG + "9,a,side,1", "line 7: it has 4 cells"),
        (LOG.replace("0.75", "#DIV/0!"), "line 2, column 'bid': '#DIV/0!' is not a number"),
        (LOG.replace("0.75", "1e20"), "largest amount"),
        (LOG.replace("0.75", "inf"), "infinite"),
        (LOG.replace("0.75", "-0.75"), "negative"),
        (LOG.replace("0.75", "$1 CAD"), "line 2.*'CAD'"),
        (LOG.replace(",0.2", ",R$0.2"), r"line 4, column 'floor'.*'R\$'"),
        (LOG.replace("floor", "floor_gbp"), "'floor_gbp'.*'gbp'.*USD"),
        (LOG.replace("bid,", "Bid in €,"), "'€'.*USD"),
        (LOG.replace("bid,", "Bid (euros),"), "'euros'.*USD"),
        (
            LOG.replace("7,", "1234567890123450000,")
            .replace("8,", "1234567890123460000,")
            .replace("9,", "1234567890123470000,"),
            "rounded",
        ),
        (
            '{"auction":1,"bidder":"a","slot":"top","bid":1,"imp":[{"bidfloor":2}]}',
            "'imp.bidfloor' looks like a floor",
        ),
        ('{"auction":1,"bidder":"a","slot":"top","bid":1}\n{"auct', "line 2: it is not valid JSON"),
        ("auction,bidder,slot,bid,Währung\n1,a,top,1,EUR\n", "line 2, column 'Währung'.*'EUR'"),
        ("auction,bidder,slot,bid,cur,imp.bidfloorcur\n1,a,top,1,USD,EUR\n", "'EUR'"),
        ("auction,bidder,slot,bid,scale\n1,a,top,1,micros\n", "'scale' looks like the unit"),
        ("Report currency,JPY\n" + LOG, "above the header: it is in 'JPY'"),
        ("All amounts in cents\n" + LOG, "'cents' above the header looks like the unit"),
        ("auction,bidder,slot,bid,hour\n1,a,top,1,9\n1,b,top,1,10", "spans several hours"),
        ("auction,bidder,slot,bid,event_dt_utc\n1,a,top,1,3/4/26\n1,b,top,1,3/5/26", "dates"),
        ("auction,bidder,slot,bid\n1,a,top,1\nTotal: Account,--,--,1", "line 3.*totals"),
        ("auction,bidder,slot,bid,Devise\n1,a,top,1,Euro\n", "'Devise'.*'Euro'"),
        ("auction,bidder,slot,bid,Curr.\n1,a,top,1,tnd\n", "'tnd'"),
        (LOG.replace("bid,", "bid (yuan),"), "'yuan'.*USD"),
        (
            "auction,bidder,slot,bid_micros,floor\n1,a,top,900000,500000\n",
            "'floor' may be in micros",
        ),
        ("auction,bidder,slot,bid,floor_cents\n1,a,top,90,50\n", "'bid' may be in cents"),
        (LOG.replace("bid,", "Bid (Rs),"), "it is in 'Rs'"),
        (OLD_WORKBOOK + bytes(600), "only in an .xlsx workbook"),
        (LOG.replace("bid,", "bid_millicents,"), "it is in millicents"),
        (LOG.replace("floor", "bid_min_micros"), "looks like a floor"),
        (LOG.replace("8,zeta", "undefined,zeta"), "line 3, column 'auction': it is empty"),
        (LOG.replace("bid,", "bid_nanos,"), "it is in nanos"),
        (LOG.replace("bid,", "bid (円),"), "'円'.*USD"),
        (
            "auction,bidder,slot,bid\n12345678901234500,a,top,1\n12345678901234600,a,top,2",
            "rounded",
        ),
        ('// export\n{"auction":1}', "line 1: it is not valid JSON"),
        ("search,seller,slot,bid\n1,a,top,1\n", "no column for 'auction' or 'bidder'"),
        (LOG.replace("floor", "min_ecpm"), "'min_ecpm' looks like a floor"),
        (LOG.replace("floor", "hard_floor"), "'hard_floor' looks like a floor"),
        (LOG.replace("floor", "openbid"), "'openbid' looks like a floor"),
        (
            "auction,bidder,slot,bid,Starting price,open_bidding,opening_bid\n1,a,top,1,2,no,2",
            "'Starting price' and 'opening_bid' look like a floor",
        ),
        (LOG.replace("floor", "Min. CPM"), "looks like a floor"),
        (LOG.replace("zeta", ""), "line 3, column 'bidder'"),
        (LOG.replace("zeta,side", "zeta,"), "line 3, column 'slot'"),
        (LOG.replace("8,zeta", ",zeta"), "line 3, column 'auction'"),
        (LOG.replace("zeta", '"zeta'), "line 3: check its quotes"),
        (LOG.replace("slot", "place"), "no column for 'slot'.*are 'auction', 'bidder', 'place'"),
        (LOG.replace("floor", "bid"), r"columns 4 \('bid'\) and 5 \('bid'\)"),
        ("auction,bidder,slot,bid\n1,a,top,1\n1,Total,top,1\n2,a,top,1", "line 3.*totals"),
        (LOG + "Total,,,1253.875,3.45\n", "line 7.*totals"),
        (LOG.replace("Café", "CAFÉ", 1), "line 4: 'CAFÉ' and 'Café' look like one bidder"),
        (LOG.replace("top", "a").replace("side", "b"), r"only for slots.*\('b', 'a'\)"),
        (LOG.splitlines()[0], "no bids"),
        ("", "is empty"),
        (b"PK\x03\x04\x00", "cannot be read as a table"),
        (gzip.compress(LOG.encode())[:-9], "cannot be read as a table"),
    ],
    ids=lambda each: each[-25:] if isinstance(each, str) else "bytes",
)
def test_a_bad_log_names_the_cause(saved, content, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read(saved(content))


def test_a_column_that_the_spec_names_must_be_there(saved):
    with pytest.raises(InvalidInputError, match="no column 'openbid'"):
        read(saved(LOG), floor="openbid")


def test_a_mapped_amount_goes_with_its_own_currency(saved):
    path = saved("auction,bidder,cpm,currency,originalCpm,originalCurrency\n1,a,1,USD,150,JPY\n")
    with pytest.raises(InvalidInputError, match="'originalCurrency': it is in 'JPY'"):
        read(path, (), bid="originalCpm")


def test_a_floor_for_each_slot(saved):
    log = read(
        saved(
            "auction,bidder,slot,bid,floor_top,Side floor (cents)\n"
            "1,a,top,3,2,50\n1,a,side,3,2,50\n"
        )
    )
    assert log.floors_micros.tolist() == [[2_000_000, 500_000]]


def test_a_folder_and_a_glob_read_every_part(saved, tmp_path):
    head, *rows = LOG.splitlines(keepends=True)
    saved(head + "".join(rows[:2]), "log [1]/1.csv")
    saved(gzip.compress((head + rows[2] + rows[4]).encode()), "log [1]/later/2.csv.gz")
    for other in ("_SUCCESS", "README.md", "~$open.xlsx", "empty.csv"):
        saved("", f"log [1]/{other}")
    for path in (tmp_path / "log [1]", tmp_path / "log [1]/**/*.csv*"):
        assert (bids_of(read(path)), len(log_files(path))) == (BIDS, 3)
    with pytest.raises(NotFoundError, match="no bid log"):
        read(tmp_path / "*.tsv")


def test_ids_that_start_again_in_each_file_are_not_merged(saved, tmp_path):
    for day, bid in ((1, 1.0), (2, 3.0)):
        saved(f"auction,bidder,slot,bid\n1,a,top,{bid}\n", f"days/{day}.csv")
    with pytest.raises(InvalidInputError, match="is in several files"):
        read(tmp_path / "days")
    apart = read(tmp_path / "days", auction=["file", "auction"])
    assert bids_of(apart) == [[("a", 0, 1)], [("a", 0, 3)]]
    assert bids_of(read(tmp_path / "days", ignore=["file"])) == [[("a", 0, 3)]]
    moved = shutil.move(tmp_path / "days", tmp_path / "moved")
    assert read(moved, auction=["file", "auction"]).key.tolist() == apart.key.tolist()


def test_partition_folders_give_columns(tmp_path):
    pl.read_csv(CASES / "log-ids-repeat-daily.csv").write_parquet(tmp_path, partition_by="date")
    assert read(tmp_path, auction=["date", "auction"]).auctions == 2


def test_partition_folders_of_text_without_a_suffix_give_columns_too(saved, tmp_path):
    for day, bidder in ("01", "a"), ("02", "b"):
        saved(f"auction,bidder,bid\n1,{bidder},1\n,,\n", f"dt=2026-03-{day}/0000_part_00")
    with pytest.raises(InvalidInputError, match="spans several dates"):
        read(tmp_path, ())
    assert read(tmp_path, (), auction=["dt", "auction"]).auctions == 2


def test_the_impressions_of_one_request_are_not_merged(saved):
    path = saved("request_id,imp_id,bidder,bid\n1,1,a,1\n1,2,b,1\n")
    with pytest.raises(InvalidInputError, match="spans several impressions"):
        read(path, ())
    assert read(path, (), auction=["request_id", "imp_id"]).auctions == 2


@pytest.mark.parametrize(
    ("later", "earlier", "gap_s"),
    [
        ("2026-03-01T10:00:01.5Z", "2026-03-01T11:00:00+01:00", 1.5),
        ("2026-03-02", "2026-03-01 23:59", 60),
        ("1772359201000", "1772359200000", 1),
        ("3/15/2026 2:00 PM", "3/15/2026 11:00 AM", 3 * 3600),
        ("01/04/2026", "31/03/2026", 86_400),
        ("46096.25", "46095.5", 18 * 3600),
        ("20260302000000", "20260301235959", 1),
        ("20260302000000500", "20260301235959000", 1.5),
        ("2026-03-01-11:00:00", "2026-03-01-10:00:00", 3600),
        ("2026-03-01 10:00:00.25 UTC", "2026-03-01 01:00:00.000 -0800", 3600.25),
        ("2026-03-01 10:00:09.000 Europe/Paris", "2026-03-01 10:00:00.000 Europe/Paris", 9),
        ("02 Mar 2026 00:00:01 GMT", '"March 1, 2026 11:59 pm"', 61),
        ("02.03.2026 12:00", "1-Mar-26", 36 * 3600),
        ("3/15/2026 10:00:00 PST", "3/15/2026 9:00:00 PST", 3600),
    ],
)
def test_auctions_are_in_time_order(saved, later, earlier, gap_s):
    log = read(saved(f"auction,bidder,bid,time\n1,a,1,{later}\n2,b,1,{earlier}\n"), ())
    assert (log.bidder.tolist(), np.diff(log.time_s).tolist()) == (["b", "a"], [gap_s])


def test_a_time_of_day_goes_with_its_date_and_an_unknown_form_is_noted(saved):
    rows = "auction,bidder,bid,date,time\n1,a,1,2026-03-01,11:00:00\n2,b,1,2026-03-01,10:00:00\n"
    assert np.diff(read(saved(rows), ()).time_s).tolist() == [3600]
    log = read(saved("auction,bidder,bid,time\n1,a,1,noon\n"), ())
    assert (log.time_s, log.notes[-1][:35]) == (None, "Times such as 'noon' cannot be read")


def test_a_day_that_may_be_the_month_is_not_guessed(saved):
    log = read(saved("auction,bidder,bid,time\n1,a,1,02/03/2026\n2,b,1,01/04/2026\n"), ())
    assert (log.time_s, log.bidder.tolist()) == (None, ["a", "b"])
    assert "whether the day or the month" in log.notes[-1]


RANKED = """auction,bidder,bid,pCTR,floor,segment,positions,Page,Cat
1,a,2,0.02,0.1,women,2,home,job
2,b,1,3%,0.2,,,search,
1,a,3,0.01,0.5,women,2,home,car
1,c,3,,0.1,women,2,home,car
"""
KEYS = {"attributes": ["category", "bidder"], "context": ["page"]}


def test_a_ranked_log(saved):
    log = read(saved(RANKED), (), keys=KEYS, attributes={"category": "Cat"})
    assert bids_of(log) == [[("a", 0, 2), ("a", 0, 3)], [("b", 0, 1)]]
    assert (log.quality.tolist(), log.positions.tolist()) == ([0.02, 0.01, 0.03], [2, 0])
    assert log.floor_micros.tolist() == [100_000, 500_000, 200_000]
    assert log.floors_micros.tolist() == [[100_000], [200_000]]
    assert log.attributes["category"].tolist() == ["job", "car", ""]
    assert log.attributes["bidder"].tolist() == ["a", "a", "b"]
    assert (log.context["page"].tolist(), log.segment.tolist()) == (
        ["home", "search"],
        ["women", ""],
    )
    assert "Skipped 1 row with no quality." in log.notes
    with pytest.raises(InvalidInputError, match=r"line 2.*differ in 'page'"):
        read(saved(RANKED.replace("home", "cart", 1)), (), keys={"context": ["page"]})


def test_a_long_log_is_sampled_by_whole_auctions_whose_keys_stay_put(tmp_path, monkeypatch):
    monkeypatch.setattr(log_sources, "_BATCH_ROWS", 3000)
    rows = np.random.default_rng(0).permutation(20_000)
    table = pl.DataFrame({"auction": rows // 5, "bidder": rows % 5, "bid": rows // 5})
    table.write_parquet(tmp_path / "log")
    whole, sample = read(tmp_path / "log", ()), read(tmp_path / "log", (), max_rows=3000)
    assert 1500 < len(sample.auction) <= 3000
    assert set(np.bincount(sample.auction)) == {5}
    assert "20,000 rows, so 1 auction in 8 was sampled" in sample.notes[-1]
    assert np.mean(sample.key < 0.2 * 2**64) == pytest.approx(0.2, abs=0.06)
    key_of = dict(zip(whole.bid_micros[::5], whole.key, strict=True))
    assert [key_of[bid] for bid in sample.bid_micros[::5]] == list(sample.key)


def test_one_auction_longer_than_the_limit_is_refused(saved):
    with pytest.raises(InvalidInputError, match="too few auctions to sample"):
        read(saved("auction,bidder,bid\n" + "1,a,1\n" * 50), (), max_rows=10)


def test_the_servers_log_gives_what_was_sent():
    folder = ROOT / "tests/fixtures/format-1/auctions"
    sent = [entry.request for entry in read_entries(folder) if entry.request.mechanism == "feed"]
    slots = ("women", "men")
    log = read(folder, slots)
    assert bids_of(log) == [
        sorted(
            (bid.bidder_id, slots.index(slot), price / 1e6)
            for bid in request.bids
            for slot, price in bid.price_micros.items()
        )
        for request in sent
    ]
    floors = [[request.floor_micros.get(slot, 0) for slot in slots] for request in sent]
    assert log.floors_micros.tolist() == floors
    with pytest.raises(InvalidInputError, match=r"'USD'.*EUR"):
        read(folder, slots, in_currency="EUR")


@pytest.mark.skipif(not SHARED_DATA.exists(), reason="the eBay bids are not distributed")
def test_real_bids():
    log = read(SHARED_DATA / "ebay_palm.csv", ["palm"], floor="openbid")
    assert (log.auctions, np.bincount(log.auction).max()) == (343, 23)

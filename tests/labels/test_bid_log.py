import pytest

from pn_common.errors import InvalidInputError
from pn_trainer.traffic.bid_log import read_bid_log
from pn_trainer.traffic.log_columns import LogColumns
from tests.support.labelling import SHARED_DATA

LOG = """auction,bidder,slot,bid,floor
7,Café,women,0.75,0.1
8,zeta,men,2.125,
7,Café,men,1250.5,0.2
7,Café,women,0.5,0.15
9,,men,,3
"""
AUCTIONS = [
    ({"Café": {"women": 750_000, "men": 1_250_500_000}}, {"women": 150_000, "men": 200_000}),
    ({"zeta": {"men": 2_125_000}}, {}),
    ({}, {"men": 3_000_000}),
]
EUROPEAN = LOG.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, slots=("women", "men"), **columns):
        path = tmp_path / "bids.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_bid_log(path, LogColumns(**columns), slots)

    return read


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
        LOG.replace("women", "Women", 1),
        LOG.replace("auction,bidder,slot,bid", "Auction ID,Bidder,SLOT,Bid (USD)"),
        LOG.replace("1250.5", '"$1,250.50"').replace("0.75", "7.5E-01"),
        'Bids, "final" export\nMade on: Monday\n\n' + LOG,
        f"```csv\n{LOG}```\n",
        LOG + LOG,
        LOG.replace("Café", "\x1b[32mCafé\x1b[0m\0", 1),
        EUROPEAN,
        "sep=;\n" + EUROPEAN.replace("1250,5", "1.250,5 €"),
        EUROPEAN.replace("1250,5", "1\u00a0250,5"),
    ],
)
def test_a_log_reads_the_same_however_it_was_saved(read, content):
    assert read(content) == AUCTIONS


@pytest.mark.parametrize(
    "name",
    ["犁杠掇狗", "Годо", "exampleÑÑÑÑÑÑ", "coding: cp1252 é", "Vulo 👨\u200d🔧 ✅", "ÿ¤§±÷" * 9],
)
def test_short_utf8_is_never_taken_for_another_encoding(read, name):
    assert list(read(LOG.replace("Café", name))[0][0]) == [name]


@pytest.mark.parametrize(
    ("rows", "micros"),
    [
        ("1,a,1.250\n", 1_250_000),
        ('1,a,"1,250"\n1,b,0.5\n', 1_250_000_000),
        ('1,a,"1,250"\n1,b,"0,5"\n', 1_250_000),
        ('1,a,1.250\n1,b,"0,5"\n', 1_250_000_000),
        ("1,a,9223372036854.775807\n", 2**63 - 1),
    ],
)
def test_other_numbers_settle_an_ambiguous_one(read, rows, micros):
    assert read("auction,bidder,bid\n" + rows, ["x"])[0][0]["a"] == {"x": micros}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('auction,bidder,slot,bid\n1,a,men,"1,250"\n', "line 2, column 'bid'.*thousands mark"),
        ("auction;bidder;slot;bid\n1;a;men;1.250\n", "line 2, column 'bid'.*thousands mark"),
        (LOG.replace("0.75", "0,75"), "line 2: it has 6 cells"),
        (LOG + "9,a,men", "line 7: it has 3 cells"),
        (LOG.replace("0.75", "NaN"), "line 2, column 'bid': 'NaN' is not a number"),
        (LOG.replace("0.75", "1e999"), "largest amount"),
        (LOG.replace("0.75", "-0.75"), "negative"),
        (LOG.replace("0.75", "$1").replace("2.125", "€2"), "line 3.*one currency"),
        (LOG.replace("zeta,men", "zeta,man"), "line 3.*'man' is not one of the spec's slots"),
        (LOG.replace("zeta", ""), "line 3, column 'bidder'"),
        (LOG.replace("zeta", '"zeta'), "line 3: check its quotes"),
        (LOG.replace("slot", "place"), "needs a header with.*'slot'.*are 'auction'"),
        (LOG.replace("floor", "bid"), "two columns named 'bid'"),
        (LOG + "Total,,,1253.875,3.45\n", "line 7.*totals"),
        (LOG.replace("Café", "CAFÉ", 1), "auction '7': 'CAFÉ' and 'Café' look like one bidder"),
        (LOG.splitlines()[0], "no bids"),
        ("", "is empty"),
        (b"PK\x03\x04\x00", "save its table as CSV"),
    ],
)
def test_a_bad_log_names_the_cause(read, content, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read(content)


def test_a_floor_column_that_the_spec_names_must_be_there(read):
    with pytest.raises(InvalidInputError, match="'openbid'"):
        read(LOG, floor="openbid")


@pytest.mark.skipif(not SHARED_DATA.exists(), reason="the eBay bids are not distributed")
def test_real_bids():
    columns = LogColumns(auction="auctionid", floor="openbid")
    auctions = read_bid_log(SHARED_DATA / "ebay_palm.csv", columns, ["palm"])
    assert (len(auctions), max(len(bids) for bids, _ in auctions)) == (343, 23)

from datetime import UTC, datetime

import pytest

from pn_common.errors import InvalidInputError, NotFoundError
from pn_core.auction_log.files import Entry, LogFolder, is_auction_log, read_bids, read_entries
from pn_core.records import Award, Bid, BidderResult, Request, Result

FIRST_FORMAT = (
    b'{"auction_log":1,"time":"2027-01-02T08:00:00Z","request":{"mechanism":"feed","bids":'
    b'[{"bidder_id":"acme","price_micros":{"women":5,"men":-1}}],"seed":0,"floor_micros":'
    b'{"women":2}},"result":{"mechanism_version":"v","currency":"USD","bidders":[{"bidder_id":'
    b'"acme","allocation":{"women":1.0},"expected_payment_micros":3.0}],"awards":[{"slot_id":'
    b'"women","bidder_id":"acme","price_micros":3}],"auction_id":"a"}}\n'
)


def entry(seed, mechanism="feed"):
    request = Request(mechanism, [Bid("acme", {"women": 5, "men": -1})], seed, {"women": 2})
    bidders = [BidderResult("acme", {"women": 1.0}, 3.0)]
    result = Result("v", "USD", bidders, [Award("women", "acme", 3)], auction_id="a")
    return Entry(1, datetime(2027, 1, 2, 8, tzinfo=UTC), request, result)


def test_the_first_format_stays_readable(tmp_path):
    (path := tmp_path / "old.jsonl").write_bytes(FIRST_FORMAT)
    assert is_auction_log(path)
    assert list(read_entries(path)) == [entry(0)]


def test_bids_are_read_back_for_one_mechanism(tmp_path):
    assert not is_auction_log(tmp_path)
    LogFolder(tmp_path, 2**20).append([entry(2**64 - 1), entry(1, "other")])
    assert is_auction_log(tmp_path)
    assert list(read_bids(tmp_path, "feed")) == [({"acme": {"women": 5}}, {"women": 2})]


def test_writers_that_share_a_folder_keep_the_newest_entries_within_the_cap(tmp_path):
    cap_bytes = 40_000
    (tmp_path / "notes.txt").write_text("mine")
    writers = [LogFolder(tmp_path, cap_bytes) for _ in range(2)]
    for seed in range(400):
        writers[seed % 2].append([entry(seed)])
        assert sum(path.stat().st_size for path in tmp_path.glob("*.jsonl")) <= cap_bytes
    assert set(range(330, 400)) <= {found.request.seed for found in read_entries(tmp_path)}
    assert (tmp_path / "notes.txt").exists()


def test_a_line_cut_by_a_kill_is_skipped(tmp_path):
    (path := tmp_path / "cut.jsonl").write_bytes(FIRST_FORMAT + FIRST_FORMAT[:100])
    assert len(list(read_entries(path))) == 1


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (b"auction,bidder,bid\n", "line 2: not an auction log"),
        (FIRST_FORMAT.replace(b'"seed":0', b'"seed":-1'), "line 2: .*seed"),
        (FIRST_FORMAT.replace(b":5,", b":" + b"9" * 400 + b","), "line 2: "),
        (b'{"auction_log":2}\n', "upgrade PreferenceNet"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, complaint):
    (path := tmp_path / "bad.jsonl").write_bytes(FIRST_FORMAT + line)
    with pytest.raises(InvalidInputError, match=complaint):
        list(read_entries(path))


def test_a_missing_log_is_named(tmp_path):
    with pytest.raises(NotFoundError, match="--auction-log"):
        list(read_entries(tmp_path))

import os
import shutil
import time
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from pn_common.errors import InvalidInputError, NotFoundError
from pn_core.auction_log.files import (
    Entry,
    Packer,
    is_auction_log,
    log_files,
    read_entries,
)
from pn_core.auction_log.replay import Comparison, replay
from pn_core.auction_log.retention import Retention
from pn_core.auction_log.writing import LogWriter
from pn_core.bundles.models import Models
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


def frame(*seeds):
    return Packer().pack([entry(seed) for seed in seeds])


def seeds_in(path):
    return [found.request.seed for found in read_entries(path)]


def test_the_first_format_stays_readable(tmp_path):
    (path := tmp_path / "old.jsonl").write_bytes(FIRST_FORMAT)
    assert is_auction_log(path)
    assert list(read_entries(path)) == [entry(0)]


def test_the_compressed_format_stays_readable():
    fixtures = Path(__file__).parents[1] / "fixtures"
    entries = list(read_entries(fixtures / "auction-log-2"))
    slots, ranked = entries[:5], entries[5:]
    comparison = Comparison()
    for replayed in replay(slots, Models(fixtures / "format-1/models"), None):
        comparison.add(replayed)
    assert comparison.identical == 5
    assert [each.request.size for each in ranked] == [19, 10, 8, 5, 4]
    for each in ranked:
        assert len(each.request.adjustments_micros) == len(each.request.candidates.qualities)
        assert each.result.goals_met
    assert ranked[-1].result.awards[0].price_micros == 2_110_295
    assert ranked[-1].result.awards[0].parts


def test_entries_are_read_back_as_they_were_written(tmp_path):
    assert not is_auction_log(tmp_path)
    LogWriter(tmp_path).append([Packer().pack([entry(2**64 - 1), entry(1, "other")])])
    assert is_auction_log(tmp_path)
    assert is_auction_log(*log_files(tmp_path))
    assert list(read_entries(tmp_path)) == [entry(2**64 - 1), entry(1, "other")]


def test_a_folder_of_both_formats_reads_in_order(tmp_path):
    (tmp_path / "auctions-20200101T000000.000000-00000000.jsonl").write_bytes(FIRST_FORMAT)
    writer = LogWriter(tmp_path, file_bytes=1000)
    for seed in range(1, 20, 2):
        writer.append([frame(seed), frame(seed + 1)])
    assert seeds_in(tmp_path) == list(range(21))
    assert len(log_files(tmp_path)) > 3


def test_a_kill_at_any_byte_of_a_write_keeps_every_earlier_entry(tmp_path):
    whole, last, path = frame(0, 1) + frame(2), frame(3, 4), tmp_path / "cut.jsonl.zst"
    for size in range(len(last)):
        path.write_bytes(whole + last[:size])
        assert seeds_in(path) in ([0, 1, 2], [0, 1, 2, 3, 4])


def test_an_altered_frame_is_named(tmp_path):
    (path := tmp_path / "bad.jsonl.zst").write_bytes(frame(0)[:-4] + b"oops" + frame(1))
    with pytest.raises(InvalidInputError, match="is damaged"):
        seeds_in(path)


def test_writing_goes_on_after_the_folder_is_removed(tmp_path):
    writer = LogWriter(folder := tmp_path / "log")
    writer.append([frame(0)])
    shutil.rmtree(folder)
    writer.append([frame(1)])
    assert seeds_in(folder) == [1]


def test_the_log_stops_short_of_filling_the_disk(tmp_path, monkeypatch):
    def disk_usage(_):
        used = sum(path.stat().st_size for path in log_files(tmp_path))
        return SimpleNamespace(total=20_000, free=20_000 - used)

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    writer, written = LogWriter(tmp_path), 0
    while disk_usage(tmp_path).free - len(frame(written)) >= 1000:
        writer.append([frame(written)])
        written += 1
    with pytest.raises(OSError, match="--auction-log-days"):
        writer.append([frame(written)])
    assert seeds_in(tmp_path) == list(range(written))


def test_files_are_deleted_only_under_a_retention_and_never_while_open(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    quiet, busy = LogWriter(tmp_path), LogWriter(tmp_path, file_bytes=1)
    quiet.append([frame(0)])
    for seed in range(1, 10):
        busy.append([frame(seed)])
    files = log_files(tmp_path)
    for age_days, path in enumerate(reversed(files)):
        os.utime(path, (0, time.time() - age_days * 86_400))
    assert not list(Retention().enforce(tmp_path))
    assert [each.path for each in Retention(days=6.5).enforce(tmp_path)] == files[1:3]
    three_mb = sum(path.stat().st_size for path in files[-3:]) / 2**20
    assert [each.path for each in Retention(mb=three_mb).enforce(tmp_path)] == files[3:7]
    quiet.append([frame(10)])
    assert seeds_in(tmp_path) == [0, 10, 7, 8, 9]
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
        (b'{"auction_log":3}\n', "upgrade PreferenceNet"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, complaint):
    (path := tmp_path / "bad.jsonl").write_bytes(FIRST_FORMAT + line)
    with pytest.raises(InvalidInputError, match=complaint):
        list(read_entries(path))


def test_a_missing_log_is_named(tmp_path):
    with pytest.raises(NotFoundError, match="--auction-log"):
        list(read_entries(tmp_path))

"""Every answered auction is in the log, and nothing else is."""

import asyncio
import math
import os
import socket
import threading
from contextlib import ExitStack

import pytest

from pn_core.auction_log.files import log_files, read_entries
from pn_core.auction_log.replay import Comparison, replay
from pn_server.engine import log_queue
from pn_server.engine.meter import Meter
from tests.server.calls import (
    batch,
    promote,
    put_in_service,
    refused,
    repeating,
    request,
    wait_for_rollout,
)
from tests.support import large
from tests.support.ranked import make_ranked
from tests.support.server import eventually, running_server
from tests.support.services import program

METRICS = "--metrics", "127.0.0.1:0"


def logged_ids(folder, mechanism=None):
    entries = read_entries(folder) if log_files(folder) else []
    return [e.result.auction_id for e in entries if mechanism in (None, e.request.mechanism)]


def test_every_answered_auction_outlives_a_kill_and_replays(models, labels_url, tmp_path):
    put_in_service(models, make_ranked())
    small = [request(), large.candidates(20)]
    with running_server(models.root, labels_url, "--auction-log", tmp_path / "log") as server:
        stub = server.auctions
        with (
            repeating(lambda: [stub.RunAuction(each) for each in small]) as unary,
            repeating(lambda: list(stub.StreamAuctions(iter(small)))) as streamed,
        ):
            crowded = large.batch_of(large.bids(500), 30)
            calls = [stub.BatchRunAuctions.future(crowded) for _ in range(4)]
            apart = batch(server, [large.bids(4096), large.candidates(4096, attributes=4)])
            answers = [*apart, *(each for call in calls for each in call.result().responses)]
            answers.append(stub.RunAuction(request()))
            server.process.kill()
    answers += [each for got in unary + streamed if isinstance(got, list) for each in got]
    entries = {entry.result.auction_id: entry for entry in read_entries(tmp_path / "log")}
    comparison = Comparison()
    for replayed in replay([entries[answer.auction_id] for answer in answers], models, None):
        comparison.add(replayed)
    assert comparison.identical == len(answers)
    for answer in answers:
        logged = entries[answer.auction_id].result.awards
        assert [each.price_micros for each in logged] == [a.price_micros for a in answer.awards]


def test_neither_a_batch_that_times_out_nor_a_dry_run_is_logged_or_billed(server):
    wait_for_rollout(server, "unpaid", current_version=promote(server.models, "unpaid", bidders=24))
    expired = server.metric("pn_expired_auctions_total")
    slow = large.batch_of(large.bids(24, "unpaid"), 4096)

    def expired_after_arriving():
        """On a busy machine, the deadline may pass before the batch has even arrived."""
        with refused("DEADLINE_EXCEEDED"):  # The first of these are run well within the deadline.
            server.auctions.BatchRunAuctions(slow, timeout=0.5)
        return server.metric("pn_expired_auctions_total") - expired

    assert eventually(expired_after_arriving) % 4096 == 0
    dry, real = (request("unpaid", dry_run=dry_run) for dry_run in (True, False))
    dry_apart = request("unpaid", dry_run=True, regret_check="REGRET_CHECK_THOROUGH")
    dry_apart.mechanism = "net"
    answers = batch(server, [dry, real, dry, dry_apart])
    assert all(answer.bidders for answer in answers)
    assert logged_ids(server.auction_log, "unpaid") == [answers[1].auction_id]
    assert answers[3].auction_id not in logged_ids(server.auction_log, "net")
    revenue = sum(award.price_micros for award in answers[1].awards)
    for name, expected in ("auctions", 1), ("revenue_micros", revenue), ("dry_runs", 2):
        assert server.metric(f"pn_{name}_total", mechanism="unpaid") == expected


def test_idle_connections_cost_no_entry_and_retention_logs_what_it_deletes(
    models, labels_url, tmp_path
):
    (folder := tmp_path / "log").mkdir()
    (old := folder / "auctions-20200101T000000.000000-00000000.jsonl").write_text("\n")
    os.utime(old, (0, 0))
    options = "--auction-log", folder, "--auction-log-days", 30, *METRICS
    few_descriptors = [program("prlimit"), "--nofile=256:256"]
    with (
        running_server(models.root, labels_url, *options, prefix=few_descriptors) as server,
        ExitStack() as stack,
    ):
        assert server.is_serving()
        for address in server.address, server.events("listening")[0]["metrics"]:
            for _ in range(270):
                stack.enter_context(socket.create_connection(tuple(address.split(":"))))
        wait_for_rollout(server, "feed", current_version=promote(models))
        answer = server.auctions.RunAuction(request())
        assert logged_ids(folder) == [answer.auction_id]
        eventually(lambda: server.metric("pn_auction_log_deleted_files_total") == 1)
        (deletion,) = server.events("deleted a file of the auction log")
        assert (deletion["file"], old.exists()) == (str(old), False)


def test_auctions_go_on_while_nothing_can_be_written(models, labels_url, tmp_path):
    # Writes past the limit fail as on a full disk. It leaves room for the server's own log.
    full_disk = [program("prlimit"), "--fsize=4000"]
    options = "--auction-log", tmp_path / "log", *METRICS
    with running_server(models.root, labels_url, *options, prefix=full_disk) as server:
        assert all(response.auction_id for response in batch(server, [request()] * 500))
        assert server.metric("pn_auction_log_dropped_total") == 500
        assert server.events("the auction log is dropping entries")
        assert server.is_serving("AuctionService")
        assert not server.is_serving("LabelService")
        answer = server.auctions.RunAuction(request())
        assert server.metric("pn_auction_log_written_total") == 1
    assert logged_ids(tmp_path / "log") == [answer.auction_id]


class StallingDisk:
    def __init__(self):
        self.working, self.frames = threading.Event(), []

    def append(self, frames):
        self.working.wait()
        self.frames += frames

    def close_if_old(self):
        pass


@pytest.mark.parametrize("deadline_s", [math.inf, 0])
def test_a_stalled_disk_fails_no_call_and_its_cost_is_counted(monkeypatch, caplog, deadline_s):
    monkeypatch.setattr(log_queue, "_BACKLOG_BYTES", 2)
    disk, meter = StallingDisk(), Meter()

    async def write_through_a_stall():
        log = log_queue.LogQueue(disk, meter)

        async def written_when_answered(frame, deadline_s=math.inf):
            answered = asyncio.get_running_loop().create_future()
            log.write([frame], 1, deadline_s, lambda: answered.set_result(frame in disk.frames))
            return await asyncio.wait_for(answered, 30)

        assert not await written_when_answered(b"a", deadline_s)
        for frame in b"b", b"c", b"d", b"e":
            assert not await written_when_answered(frame)
        disk.working.set()
        await log.close(30)
        assert await written_when_answered(b"f")

    asyncio.run(write_through_a_stall())
    assert disk.frames == [b"a", b"b", b"c", b"f"]
    counts = {name.removeprefix("pn_auction_log_"): n for (name, *_), n in meter.take().items()}
    assert counts == {"written": 4, "late": 3, "dropped": 2}
    assert "the disk is slow" in caplog.text
    assert "dropping entries" in caplog.text

"""No request holds up the others, outlasts its deadline or gets an answer without bounds."""

import asyncio
import resource
import time
from collections import Counter
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest

from pn_server.api.wire import read_request, write_result
from pn_server.engine import memory
from pn_server.engine.reader import LOOP_US, Reader
from pn_server.settings import MAX_ANSWER_BYTES
from preferencenet.v1 import auction_pb2 as pb
from tests.server.calls import (
    anonymous,
    batch,
    cpu_s,
    helper_of,
    promote,
    refused,
    request,
    send_one_thorough,
    wait_for_rollout,
)
from tests.support import large
from tests.support.server import eventually, running_server

THOROUGH = {"regret_check": pb.REGRET_CHECK_THOROUGH}


@pytest.fixture(scope="module")
def wide(server):
    """A request for a mechanism whose auctions are costly, and its thorough checks very slow."""
    wait_for_rollout(server, "wide", current_version=promote(server.models, "wide", bidders=24))
    return lambda **fields: large.bids(24, "wide", **fields)


@pytest.mark.parametrize(
    "sent",
    [
        lambda: large.bids(4096, seed=1, request_id="r"),
        lambda: large.unknown_slots(300, 256, id_letter="😀", seed=1),
        lambda: large.candidates(4096, attributes=4, explain=True, seed=1),
    ],
    ids=["bids", "unknown slots", "candidates"],
)
def test_the_helper_process_gives_the_answer_that_the_bundle_gives(server, sent):
    message, expected = sent(), pb.RunAuctionResponse()
    read = read_request(message)
    write_result(expected, read, server.models.open(message.mechanism).run_one(read))
    assert anonymous(server.auctions.RunAuction(message)) == expected
    message.currency = "EUR"
    first, second = batch(server, [message, request()])
    assert "EUR" in first.error.message
    assert first.request_id == message.request_id
    assert second.auction_id


def test_the_longest_answer_of_one_auction_is_within_the_stated_limit(server):
    ask = pb.GetMechanismRequest(mechanism="feed")
    limits = server.auctions.GetMechanism(ask).mechanism.limits
    slots = limits.max_auction_prices // limits.max_bidders
    sent = large.unknown_slots(limits.max_bidders, slots, id_letter="😀")
    assert sent.ByteSize() < limits.max_message_bytes
    assert server.auctions.RunAuction(sent).ByteSize() < limits.max_answer_bytes == MAX_ANSWER_BYTES
    with refused("INVALID_ARGUMENT", "prices"):
        server.auctions.RunAuction(large.unknown_slots(1000, 254))


def test_a_batch_whose_answer_would_be_too_long_is_refused_and_a_stream_is_not(server):
    sent = [large.unknown_slots(1, 256, id_letter="😀")] * 140
    before = server.metric("pn_auctions_total")
    with refused("INVALID_ARGUMENT", "send fewer auctions"):
        batch(server, sent)
    assert server.metric("pn_auctions_total") == before
    sizes = [answer.ByteSize() for answer in server.auctions.StreamAuctions(iter(sent))]
    assert len(sizes) == len(sent)
    assert sum(sizes) > MAX_ANSWER_BYTES


def test_bids_that_are_too_many_for_the_event_loop_are_not_even_read_there():
    def read(sent, slowness=1):
        job = Mock(messages=[sent.SerializeToString()])
        job.routes.get().canary = None
        job.routes.get().current.cost_us.return_value = 0
        auction = Reader(Mock(), Mock(factor=slowness)).read(job, 0, size_us=0)
        return auction.request.size, auction.cost_us > LOOP_US

    assert read(large.bids(4096)) == (0, True)
    assert read(large.bids(800)) == (800, False)
    assert read(large.candidates(4096)) == (4096, False)
    assert read(large.bids(800), slowness=4) == (0, True)
    assert read(large.candidates(500), slowness=8) == (500, False)


def test_small_calls_overtake_a_long_batch_and_a_large_auction(server, wide):
    for costly in wide(), large.bids(4096):
        count = min(4096, 8_000_000 // (costly.ByteSize() + 4))
        slow = server.auctions.BatchRunAuctions.future(large.batch_of(costly, count))
        for _ in range(20):
            assert server.auctions.RunAuction(request()).auction_id
            assert server.auctions.RunAuction(large.candidates(500)).auction_id
        assert slow.cancel()


def test_a_thorough_check_blocks_no_other_and_ends_at_its_deadline(server, wide):
    helper = helper_of(server)
    slow = server.auctions.RunAuction.future(wide(**THOROUGH), timeout=600)
    started_s = cpu_s(helper)
    eventually(lambda: cpu_s(helper) > started_s + 0.1)
    assert send_one_thorough(server).auction_id
    assert slow.cancel()
    with refused("DEADLINE_EXCEEDED"):
        server.auctions.RunAuction(wide(**THOROUGH), timeout=0.1)
    expired_s = cpu_s(helper)
    time.sleep(1)
    assert cpu_s(helper) < expired_s + 0.25  # In CPU time, so a busy machine does not fail it.
    assert helper_of(server) == helper


def test_a_helper_process_that_dies_fails_only_its_own_calls(server, wide):
    helper = helper_of(server)
    slow, started_s = server.auctions.RunAuction.future(wide(**THOROUGH)), cpu_s(helper)
    eventually(lambda: cpu_s(helper) > started_s + 0.05)
    helper.kill()
    assert slow.code().name == "UNAVAILABLE"
    assert helper_of(server) != helper


def test_a_flood_of_the_longest_messages_is_refused_before_it_fills_the_memory(models, labels_url):
    body = pb.RunAuctionRequest(mechanism="feed", currency="x" * 8_000_000).SerializeToString()
    with running_server(models.root, labels_url) as server:
        send = server.channel.unary_unary("/preferencenet.v1.AuctionService/RunAuction")
        (helper := helper_of(server)).suspend()  # Or it might keep up with their arrival.
        calls = [send.future(body) for _ in range(80)]
        eventually(lambda: sum(call.done() for call in calls) > 40)
        helper.resume()
        codes = Counter(call.code().name for call in calls)
        assert codes.keys() == {"INVALID_ARGUMENT", "RESOURCE_EXHAUSTED"}
        with open(f"/proc/{server.process.pid}/status") as status:  # noqa: PTH123
            peak_kb = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
        assert peak_kb < 500 * 1024
        assert server.auctions.RunAuction(large.bids(2000)).auction_id


@pytest.mark.parametrize("workers", [1, 2])
def test_the_longest_messages_need_no_new_pages_of_memory(models, labels_url, workers):
    body = pb.RunAuctionRequest(mechanism="none", currency="x" * 8_000_000).SerializeToString()
    options = "--workers", workers, "--metrics", "127.0.0.1:0"
    with running_server(models.root, labels_url, *options) as server:
        send = server.channel.unary_unary("/preferencenet.v1.AuctionService/RunAuction")
        root = psutil.Process(server.process.pid)

        def faults():
            stats = [Path(f"/proc/{each.pid}/stat") for each in [root, *root.children()]]
            return sum(int(each.read_text().rpartition(")")[2].split()[7]) for each in stats)

        before = faults()
        assert {send.future(body).code().name for _ in range(5)} == {"NOT_FOUND"}
        assert faults() - before < len(body) / resource.getpagesize()


@pytest.mark.parametrize(("ledger_mb", "refusals"), [(0, 8), (400, 0)])
def test_growth_refuses_arriving_messages_unless_it_is_a_ledger(monkeypatch, ledger_mb, refusals):
    process, ledger = Mock(), Mock(return_value=0)
    process.memory_info().rss = 0
    monkeypatch.setattr(memory.psutil, "Process", lambda: process)
    calls = [Mock(has_written=False) for _ in range(10)]
    guard = memory.ArrivalGuard(Mock(reading=calls), ledger)
    process.memory_info().rss, ledger.return_value = 400 * 2**20, ledger_mb * 2**20
    asyncio.run(guard.watch())
    assert sum(call.refuse.called for call in calls) == refusals

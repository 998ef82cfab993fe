"""More calls than a worker can answer."""

import asyncio
import os
from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import grpc
import psutil

from pn_server.api import rpc
from pn_server.api.arrivals import Arrivals
from pn_server.engine.memory import Memory
from pn_server.engine.meter import Meter
from pn_server.engine.slowness import Slowness
from preferencenet.v1 import auction_pb2 as pb
from preferencenet.v1.auction_pb2_grpc import AuctionServiceStub
from tests.server.calls import big_batch, helper_of, refused, request, send_one_thorough
from tests.support.server import eventually, running_server

METRICS = "--metrics", "127.0.0.1:0"


def test_overload_is_refused_and_expired_calls_are_not_computed(models, labels_url):
    with running_server(models.root, labels_url, "--max-wait-ms", 1, *METRICS) as server:
        send = server.auctions.BatchRunAuctions
        codes = Counter(call.code().name for call in [send.future(big_batch()) for _ in range(20)])
        assert codes.keys() == {"OK", "RESOURCE_EXHAUSTED"}
        assert server.metric("pn_auctions_total") == 2000 * codes["OK"]
        assert server.metric("pn_call_errors_total", code="RESOURCE_EXHAUSTED") == 20 - codes["OK"]

        process = psutil.Process(server.process.pid)
        process.suspend()
        with refused("DEADLINE_EXCEEDED"):
            send(big_batch(500), timeout=0.2)
        process.resume()
        assert server.auctions.RunAuction(request()).auction_id
        assert server.metric("pn_auctions_total") == 2000 * codes["OK"] + 1


def test_the_queue_of_thorough_checks_is_bounded(server):
    slow, helper = big_batch(20, regret_check=pb.REGRET_CHECK_THOROUGH), helper_of(server)
    helper.suspend()  # No check can end, so the calls that do end are those without a place.
    try:
        calls = [server.auctions.BatchRunAuctions.future(slow) for _ in range(70)]
        first = eventually(lambda: next((call for call in calls if call.done()), None))
        for call in calls:
            call.cancel()
    finally:
        helper.resume()
    assert first.result().responses[0].error.code == grpc.StatusCode.RESOURCE_EXHAUSTED.value[0]
    eventually(lambda: not send_one_thorough(server).error.code)


def test_a_flood_of_unary_calls_is_answered_or_refused_but_never_cancelled(models, labels_url):
    with running_server(models.root, labels_url, "--max-queue", 10) as server:
        send, process = server.auctions.RunAuction, psutil.Process(server.process.pid)
        assert send(request()).auction_id
        process.suspend()
        calls = [send.future(request()) for _ in range(4000)]
        process.resume()
        assert {call.code().name for call in calls} == {"OK", "RESOURCE_EXHAUSTED"}


def test_a_crowd_of_connections_is_answered_or_refused_and_only_answers_count(models, labels_url):
    options = [("grpc.use_local_subchannel_pool", 1)]
    with (
        running_server(models.root, labels_url, "--max-wait-ms", 5, *METRICS) as server,
        ExitStack() as stack,
    ):
        channels = [grpc.insecure_channel(server.address, options) for _ in range(200)]
        sends = [AuctionServiceStub(stack.enter_context(each)).RunAuction for each in channels]
        assert all(send(request()).auction_id for send in sends)
        process = psutil.Process(server.process.pid)
        process.suspend()
        calls = [send.future(request(), timeout=60) for send in sends * 10]
        process.resume()
        codes = Counter(call.code().name for call in calls)
        assert codes.keys() <= {"OK", "RESOURCE_EXHAUSTED"}
        assert server.metric("pn_auctions_total") == 200 + codes["OK"] > 200


def test_threads_take_turns_only_while_calls_overlap(models, labels_url):
    with running_server(models.root, labels_url) as server:
        send, process = server.auctions.BatchRunAuctions, psutil.Process(server.process.pid)

        def policies(calls):
            pending = [send.future(big_batch()) for _ in range(calls)]
            assert all(call.result().responses for call in pending)
            return {os.sched_getscheduler(thread.id) for thread in process.threads()}

        assert policies(calls=1) == {os.SCHED_OTHER}
        eventually(lambda: os.SCHED_BATCH in policies(calls=3))
        eventually(lambda: policies(calls=0) == {os.SCHED_OTHER})


def test_calls_of_another_method_run_one_to_a_turn_of_the_loop_and_few_may_wait(monkeypatch):
    monkeypatch.setattr(rpc, "_MOST_WAITING", 10)
    turn, ran_in, tasks = 0, [], []

    async def list_mechanisms(request, call):
        ran_in.append(turn)
        return pb.ListMechanismsResponse()

    def send(router):
        call = Mock(path=b"/preferencenet.v1.AuctionService/ListMechanisms", started_s=0)
        call.has_ended, call.peer, call.read = False, "peer", AsyncMock(return_value=b"")
        call.run = lambda work: tasks.append(asyncio.create_task(work))
        router.accept(call)
        return call

    async def flood():
        nonlocal turn
        router = rpc.Router(None, Meter(), Memory(), Arrivals(Memory(), Slowness()))
        service = pb.DESCRIPTOR.services_by_name["AuctionService"]
        router.add(service, SimpleNamespace(ListMechanisms=list_mechanisms))
        calls = [send(router) for _ in range(20)]
        for turn in range(100):
            await asyncio.sleep(0)
            if turn == 5:
                calls.append(send(router))
        return [call.finish.call_args.args[0].name for call in calls]

    assert asyncio.run(flood()) == ["OK"] * 20 + ["RESOURCE_EXHAUSTED"]
    assert len(set(ran_in)) == 20

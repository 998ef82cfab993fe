"""What the clients send. A small server in this process records it."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from pn_client import AsyncClient, CallError, Client, auction_request
from pn_common.errors import InvalidInputError
from preferencenet.v1 import auction_pb2 as pb
from preferencenet.v1 import auction_pb2_grpc

ACME = {"bidder_id": "acme", "bid_micros": 900_000}


class Recorder(auction_pb2_grpc.AuctionServiceServicer):
    def __init__(self):
        self.requests = []

    def RunAuction(self, request, context):
        self.requests.append(request)
        return pb.RunAuctionResponse()

    def StreamAuctions(self, requests, context):
        for request in requests:
            self.requests.append(request)
            if request.request_id == "stop":
                context.abort(grpc.StatusCode.UNAVAILABLE, "stopping")
            yield pb.RunAuctionResponse(seed=request.seed)

    def ReportDelivery(self, request, context):
        self.requests.append(request)
        if len(self.requests) == 1:
            context.abort(grpc.StatusCode.UNAVAILABLE, "not now")
        return pb.ReportDeliveryResponse()


@pytest.fixture
def recorder():
    server, recorder = grpc.server(ThreadPoolExecutor(2)), Recorder()
    auction_pb2_grpc.add_AuctionServiceServicer_to_server(recorder, server)
    recorder.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield recorder
    server.stop(None)


@pytest.fixture(params=["blocking", "asyncio"])
def call(request, recorder):
    """Calls a method of either client, and reads a stream to its end."""

    def blocking(method, *args, **options):
        with Client(recorder.address) as client:
            reply = getattr(client, method)(*args, **options)
            return list(reply) if method == "stream_auctions" else reply

    async def awaited(method, *args, **options):
        async with AsyncClient(recorder.address) as client:
            reply = getattr(client, method)(*args, **options)
            return [item async for item in reply] if method == "stream_auctions" else await reply

    if request.param == "blocking":
        return blocking
    return lambda *args, **options: asyncio.run(awaited(*args, **options))


def test_plain_values_become_a_ranked_request(recorder, call):
    full = {"ad_id": "7", "quality": 0.0, "attributes": {"size": "small"}, "floor_micros": 5}
    options = {
        "bid_floor_micros": 10,
        "positions": 2,
        "context": {"page": "home"},
        "segment": "men",
        "explain": True,
        "dry_run": True,
        "seed": 0,
    }
    candidates = [ACME | full, ACME | {"bid_micros": np.int64(3), "quality": None}]
    call("run_auction", "search", candidates=iter([*candidates, pb.Candidate(**ACME)]), **options)
    expected = [ACME | full, ACME | {"bid_micros": 3}, ACME]
    assert recorder.requests == [
        pb.RunAuctionRequest(mechanism="search", candidates=expected, **options)
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"candidates": [ACME, ACME | {"bid_micros": 0.9}]}, r"\[1\].bid_micros is 0.9.*micros"),
        ({"candidates": [{"bidder_id": "acme"}]}, r"candidates\[0\] has no bid_micros"),
        ({"candidates": [ACME | {"attrs": {}}]}, "nearest known key is 'attributes'"),
        ({"candidates": [ACME | {"attributes": {"size": 3}}]}, "a dict from text to text"),
        ({"candidates": [ACME | {"bidder_id": 7}]}, "bidder_id is 7; it must be text"),
        ({"candidates": [("acme", 5)]}, "must be a dict"),
        ({"candidates": {"acme": 5}}, "a list of dicts"),
        ({"bids": [ACME]}, "as candidates="),
        ({"seed": -1}, r"from 0 to 2\*\*64 - 1"),
    ],
)
def test_a_wrong_value_is_named(options, cause):
    with pytest.raises(InvalidInputError, match=cause):
        auction_request("search", **options)


def test_a_stream_gives_each_request_its_own_seed(recorder, call):
    request = auction_request("search", candidates=[ACME])
    results = call("stream_auctions", [request] * 5)
    assert all(sent.HasField("seed") for sent in recorder.requests)
    assert len({result.seed for result in results}) == 5
    assert not request.HasField("seed")


def test_a_broken_stream_hands_back_what_is_unanswered_with_its_seeds(recorder, call):
    requests = [auction_request("search", request_id=id_) for id_ in ("1", "2", "stop")]
    with pytest.raises(CallError) as caught:
        call("stream_auctions", requests)
    assert caught.value.unanswered == recorder.requests[2:]


def test_an_exception_of_the_callers_iterable_reaches_the_caller(call):
    def requests():
        yield auction_request("search")
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        call("stream_auctions", requests())


def test_a_report_is_retried_under_the_same_id(recorder, call):
    shown = {"bidder_id": "acme", "slot_id": "top", "segment": "men", "count": 3}
    call("report_delivery", "search", [shown])
    first, second = recorder.requests
    assert first == second
    assert first.report_id
    assert list(first.impressions) == [pb.Impressions(**shown)]

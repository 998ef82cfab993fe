"""Which calls start to receive their messages, and when."""

import asyncio
import queue
from collections import Counter
from unittest.mock import Mock

import grpc
import pytest

from pn_server.api import transport
from pn_server.api.arrivals import Arrival, Arrivals
from pn_server.api.auction_service import AuctionService
from pn_server.engine.memory import Memory
from pn_server.engine.slowness import Slowness
from pn_server.errors import UnavailableError
from pn_server.settings import MAX_MESSAGE_BYTES
from preferencenet.v1.auction_pb2_grpc import AuctionServiceStub
from tests.server.calls import request


class Door:
    """Between two awaits no timer can fire, so what has started by then is certain."""

    def __init__(self):
        self.arrivals, self.started, self.refused = Arrivals(Memory(), Slowness()), [], []

    def call(self, peer):
        call = Mock(peer=peer, has_ended=False)
        refuse = lambda call, error: self.refused.append(str(error))  # noqa: E731
        self.arrivals.admit(Arrival((peer, "method"), call, self.started.append, refuse))
        return call

    def arrive(self, call, size):
        self.arrivals.arrived((call.peer, "method"), call, size)


def test_first_messages_come_one_at_a_time_and_a_silent_sender_holds_nobody_for_good():
    async def check():
        door = Door()
        silent, older, newer, again = map(door.call, ["silent", "older", "newer", "newer"])
        assert door.started == [silent]
        while len(door.started) == 1:
            await asyncio.sleep(0)
        assert door.started == [silent, newer]
        door.arrive(newer, 100)
        assert door.started == [silent, newer, again, older]

    asyncio.run(check())


def test_large_messages_wait_or_are_refused_while_small_ones_pass():
    async def check():
        door = Door()
        door.arrive(door.call("large"), MAX_MESSAGE_BYTES)
        door.arrive(door.call("small"), 100)
        door.started.clear()
        large, small = [door.call("large") for _ in range(520)], door.call("small")
        assert door.started == [large[0], small]
        assert door.refused == ["512 large calls are waiting; retry later or elsewhere"] * 7
        large[1].has_ended = True
        while len(door.started) == 2:
            await asyncio.sleep(0)
        assert door.started[2] is large[2]

    asyncio.run(check())


def test_a_stream_behind_silent_ones_is_answered(server):
    outboxes = [queue.Queue() for _ in range(10)]
    with grpc.insecure_channel(server.address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        open_stream = AuctionServiceStub(channel).StreamAuctions
        streams = [open_stream(iter(outbox.get, None), timeout=60) for outbox in outboxes]
        for outbox, stream in zip(outboxes[::-1], streams[::-1], strict=True):
            outbox.put(request())
            outbox.put(None)
            assert [bool(response.auction_id) for response in stream] == [True]


def test_a_connection_is_quiet_until_it_has_five_calls_open_and_is_forgotten_after_its_last():
    open_calls, event = Counter(), Mock()
    calls = [transport.Call(event, {}, open_calls) for _ in range(5)]
    assert not any(call.is_quiet for call in calls)
    for _ in range(2):
        calls[0].finish(grpc.StatusCode.OK)
    assert all(call.is_quiet for call in calls)
    assert open_calls.total() == 4
    for call in calls:
        call.finish(grpc.StatusCode.OK)
    assert not open_calls


def test_a_quiet_connection_passes_a_flood_that_came_first(monkeypatch):
    peers, started = [*["flood"] * 50, "quiet"], []
    core = Mock()
    monkeypatch.setattr(transport, "cygrpc", core)
    monkeypatch.setattr(transport, "monotonic", lambda: 0.0)
    monkeypatch.setattr(transport, "threading", Mock())

    async def check():
        door = transport.Transport([], lambda call: started.append(call.peer))
        door.start(wake=Mock())
        arrived = core.Server().request_call.call_args.args[2]
        events = [Mock(tag=arrived, **{"call.peer.return_value": peer}) for peer in peers]
        nothing = Mock(completion_type=transport._NOTHING)
        core.CompletionQueue().poll.side_effect = [*events, nothing]
        assert door.take_in()
        assert started == ["quiet"]
        door.start_some()
        assert started == ["quiet", *["flood"] * 50]

    asyncio.run(check())


def test_a_stream_that_starts_after_the_server_began_to_stop_is_told_so():
    service = AuctionService(Mock(), Mock())
    service.end_streams()
    with pytest.raises(UnavailableError, match="stopping"):
        asyncio.run(anext(service.StreamAuctions(Mock(), Mock(), Mock())))

"""The order in which a worker takes calls in and runs them, on clocks that the tests move."""

import asyncio
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from pn_server.engine.pacer import Pacer
from pn_server.engine.queues import SLICE_US, Queues
from pn_server.engine.slowness import Slowness
from pn_server.errors import OverloadedError
from pn_server.turns import Turns


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(wall_s=0.0, cpu_s=0.0)
    monkeypatch.setattr("pn_server.engine.pacer.monotonic", lambda: clock.wall_s)
    monkeypatch.setattr("pn_server.engine.queues.process_time", lambda: clock.cpu_s)
    return clock


def admit(queues, *peers, cost_us=100.0, is_patient=False):
    for peer in peers:
        queues.admit(SimpleNamespace(peer=peer, cost_us=cost_us, is_patient=is_patient))


def next_turn(queues):
    """The connection of each call in the queue whose turn it is."""
    queue = queues.next_turn(SLICE_US)
    return [queue.pop().peer for _ in range(len(queue))]


def test_connections_take_turns_and_each_keeps_its_own_order():
    turns = Turns()
    for call in "a1", "a2", "a3", "b1", "b2", "c1":
        turns.add(call[0], call)
    assert [turns.take() for _ in range(turns.waiting)] == ["a1", "b1", "c1", "a2", "b2", "a3"]


@pytest.mark.parametrize("cost_us", [100, 1000, 10_000])
def test_a_backlog_of_any_size_of_call_holds_up_only_its_own_connection(cost_us):
    queues = Queues(wait_us=10**6, most_calls=1000)
    admit(queues, *["flood"] * 100, *"aaa", cost_us=cost_us)
    assert next_turn(queues)[:7].count("a") == 3


def test_lone_calls_get_every_second_turn_however_many_connections_have_a_backlog():
    queues = Queues(wait_us=10**6, most_calls=1000)
    admit(queues, *[*range(100)] * 4)
    for _ in range(200):
        queues.small.pop()
    admit(queues, *"abc")
    assert next_turn(queues)[:6] == ["a", 0, "b", 1, "c", 2]


def test_a_small_call_overtakes_large_ones_but_cannot_starve_them():
    queues = Queues(wait_us=100, most_calls=1000)
    admit(queues, "large", cost_us=10_000)
    turns = []
    for _ in range(2):
        admit(queues, "small")
        turns.append(next_turn(queues))
    assert turns == [["small"], ["large"]]


def test_a_burst_waits_behind_itself_and_a_longer_flood_is_refused():
    queues = Queues(wait_us=10_000, most_calls=1000)
    admit(queues, *["burst"] * 500)
    for _ in range(600):
        admit(queues, "burst")
        queues.small.pop()
    with pytest.raises(OverloadedError, match="full, with 500 small calls"):
        queues.require_place("burst")
    admit(queues, "idle")
    with pytest.raises(OverloadedError):
        queues.require_place("idle")
    assert next_turn(queues) == ["idle", *["burst"] * 500]
    admit(queues, *["burst"] * 1000)
    assert not queues.small.has_place("burst")


def test_more_lone_calls_than_fit_the_wait_are_refused():
    queues = Queues(wait_us=10_000, most_calls=1000)
    admit(queues, *range(100))
    with pytest.raises(OverloadedError):
        admit(queues, "one more")


def test_a_crowd_that_costs_more_than_its_estimates_is_refused_once_the_wait_is_up(clock):
    queues = Queues(wait_us=20_000, most_calls=1000)
    admit(queues, "stream", is_patient=True)
    admit(queues, *range(40))
    clock.wall_s = 1.0  # A pause of the machine.
    assert not list(queues.small.overdue())
    clock.cpu_s = 0.015
    admit(queues, *range(40, 60))
    clock.cpu_s = 0.025
    assert [job.peer for job in queues.small.overdue()] == [*range(40)]
    clock.cpu_s = 1.0
    assert [job.peer for job in queues.small.overdue()] == [*range(40, 44)]
    assert set(next_turn(queues)) == {"stream", *range(44, 60)}


def steps_until_a_slice(clock, queues, turns_behind):
    """What the pacer asks of a transport that is flooded, and at first behind with its events."""
    steps, transport = [], Mock()

    def take_in():
        clock.wall_s += 0.003
        transport.is_behind = len(steps) < turns_behind
        return "slice" not in steps

    transport.take_in = take_in
    transport.start_some = lambda: steps.append("some")
    transport.start_newest = lambda: steps.append("newest")

    async def run():
        Pacer(transport, lambda _: steps.append("slice"), queues).wake()
        while "slice" not in steps:
            await asyncio.sleep(0)

    asyncio.run(run())
    return steps[: steps.index("slice")]


def test_events_are_caught_up_on_before_more_work_but_cannot_stop_it(clock):
    queues = Queues(wait_us=20_000, most_calls=1000)
    assert steps_until_a_slice(clock, queues, 0) == ["some"]
    assert steps_until_a_slice(clock, queues, 5) == [*["newest"] * 5, "some"]
    assert steps_until_a_slice(clock, queues, 1000) == [*["newest"] * 8, "some"]
    admit(queues, "lone")
    assert steps_until_a_slice(clock, queues, 1000) == ["some"]


@pytest.mark.parametrize(("times", "factor"), [(0.5, 1), (1.2, 1), (2.5, 2), (100, 4)])
def test_slowness_starts_at_its_most_and_follows_the_machine(times, factor):
    slowness = Slowness()
    assert slowness.factor == 4
    for _ in range(30):
        slowness.note(1000, 1000 * times)
    assert slowness.factor == pytest.approx(factor, rel=0.01)

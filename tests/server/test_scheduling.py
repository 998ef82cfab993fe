"""The order in which a worker takes calls in and runs them, on clocks that the tests move."""

import asyncio
from itertools import count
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


def new_queues(wait_us, slowness=1):
    return Queues(wait_us, most_calls=1000, machine=Mock(factor=slowness))


def admit(queues, *peers, cost_us=100.0, is_quiet=False):
    jobs = [
        SimpleNamespace(peer=peer, cost_us=cost_us, is_quiet=is_quiet, is_patient=False)
        for peer in peers
    ]
    for job in jobs:
        queues.admit(job)
    return jobs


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
    queues = new_queues(wait_us=10**6)
    admit(queues, *["flood"] * 100, *"aaa", cost_us=cost_us)
    assert next_turn(queues)[:7].count("a") == 3


def test_quiet_connections_go_first_but_cannot_starve_busy_ones():
    queues = new_queues(wait_us=200)
    admit(queues, *range(100))
    turns = []
    for _ in range(3):
        admit(queues, "quiet", is_quiet=True)
        turns.append(next_turn(queues))
    assert turns == [["quiet"], ["quiet"], [*range(100)]]
    assert next_turn(queues) == ["quiet"]


def test_the_first_calls_of_a_flood_lose_their_place_once_it_shows():
    queues = new_queues(wait_us=20_000)
    first, *_ = admit(queues, "flood", "flood", "quiet", is_quiet=True)
    first.is_quiet = False
    queues.move_busy()
    assert queues.quiet.queued_us == 100
    assert [next_turn(queues), next_turn(queues)] == [["quiet"], ["flood", "flood"]]


def test_a_small_call_overtakes_large_ones_but_cannot_starve_them():
    queues = new_queues(wait_us=100)
    admit(queues, "large", cost_us=10_000)
    turns = []
    for _ in range(2):
        admit(queues, "small")
        turns.append(next_turn(queues))
    assert turns == [["small"], ["large"]]


def test_a_burst_waits_behind_itself_and_a_longer_flood_is_refused():
    queues = new_queues(wait_us=10_000)
    admit(queues, *["burst"] * 500)
    for _ in range(600):
        admit(queues, "burst")
        queues.next_turn(SLICE_US).pop()
    with pytest.raises(OverloadedError, match="full, with 500 small calls"):
        queues.require_place(is_quiet=False)
    queues.require_place(is_quiet=True)
    assert next_turn(queues) == ["burst"] * 500
    admit(queues, *["burst"] * 1000)
    with pytest.raises(OverloadedError):
        admit(queues, "burst")


@pytest.mark.parametrize(("slowness", "taken"), [(1, 100), (4, 25), (8, 17)])
def test_no_more_of_a_crowd_is_taken_than_this_machine_can_answer_in_time(slowness, taken):
    queues = new_queues(wait_us=10_000, slowness=slowness)
    admit(queues, *range(taken), is_quiet=True)
    with pytest.raises(OverloadedError):
        admit(queues, "one more", is_quiet=True)


def test_a_crowd_that_costs_more_than_its_estimates_is_refused_once_the_wait_is_up(clock):
    queues = new_queues(wait_us=20_000)
    admit(queues, *range(40), is_quiet=True)
    clock.wall_s = 1.0  # A pause of the machine.
    assert not list(queues.quiet.overdue())
    clock.cpu_s = 0.015
    admit(queues, *range(40, 60), is_quiet=True)
    clock.cpu_s = 0.025
    assert [job.peer for job in queues.quiet.overdue()] == [*range(40)]
    clock.cpu_s = 1.0
    assert [job.peer for job in queues.quiet.overdue()] == [*range(40, 44)]
    assert next_turn(queues) == [*range(44, 60)]


def steps_until_a_slice(clock, queues, turns_behind):
    """What the pacer asks of a transport that is flooded, and at first behind with its events."""
    steps, transport = [], Mock()

    def take_in():
        clock.wall_s += 0.003
        transport.is_behind = len(steps) < turns_behind
        if transport.is_behind:
            steps.append("behind")
        return "slice" not in steps

    transport.take_in = take_in
    transport.start_some = lambda: steps.append("some")

    async def run():
        Pacer(transport, lambda _: steps.append("slice"), queues).wake()
        while "slice" not in steps:
            await asyncio.sleep(0)

    asyncio.run(run())
    return steps[: steps.index("slice")]


def test_events_are_caught_up_on_before_more_work_but_cannot_stop_it(clock):
    queues = new_queues(wait_us=20_000)
    assert steps_until_a_slice(clock, queues, 0) == ["some"]
    assert steps_until_a_slice(clock, queues, 5) == [*["behind"] * 5, "some"]
    assert steps_until_a_slice(clock, queues, 1000) == [*["behind"] * 9, "some", "behind"]
    admit(queues, "quiet", is_quiet=True)
    assert steps_until_a_slice(clock, queues, 0) == []
    assert steps_until_a_slice(clock, queues, 1000) == ["behind"] * 3


@pytest.mark.parametrize(("times", "factor"), [(0.5, 1), (1.2, 1), (2.5, 2), (100, 8)])
def test_slowness_takes_its_first_timing_whole_and_then_follows_the_work(times, factor):
    slowness = Slowness()
    slowness.note(1000, 5000)
    assert slowness.factor == 4
    for _ in range(30):
        slowness.note(1000, 1000 * times)
    assert slowness.factor == pytest.approx(factor, rel=0.01)


def test_a_slow_trial_shortens_the_slices_of_every_queue(monkeypatch):
    monkeypatch.setattr("pn_server.engine.slowness.thread_time", count(step=0.001).__next__)
    machine = Slowness()
    queues = Queues(20_000, 1000, machine)
    admit(queues, "large", cost_us=10_000)
    assert queues.next_turn(SLICE_US).room_us(SLICE_US) == SLICE_US
    asyncio.run(machine.time_trial())
    assert queues.next_turn(SLICE_US).room_us(SLICE_US) == pytest.approx(SLICE_US / 4)

"""What one feature costs or gains: two servers that differ only in it take the load in turns."""

import statistics
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from benchmarks.serving.bench import (
    ON_SERVER_CORE,
    Workload,
    all_good,
    cpu_s,
    report,
    serving,
)
from benchmarks.serving.load import Connection, Run, Traffic
from tests.support import large
from tests.support.bundles import make_bundle
from tests.support.ranked import make_ranked
from tests.support.server import Server, running_server

_STRETCH_S = 0.7
_WITHOUT_RUSH = f"""#!{sys.executable}
from pn_server.cli import main
from pn_server.engine.rush import Rush

Rush.prolong = lambda self: None
main()
"""

Load = Callable[[Connection], Run]


def _workloads() -> tuple[list, dict[str, Workload]]:
    slots, ranked = make_bundle(family="truthful"), make_ranked()
    hundreds = [large.candidates(100, seed=seed) for seed in range(512)]
    for shift, message in enumerate(hundreds):  # Equal requests would compress too well.
        for place, candidate in enumerate(message.candidates):
            candidate.bid_micros += hash((shift, place)) % 100_000
            candidate.quality += hash((place, shift)) % 10**9 / 10**11
    return [slots, ranked], {"2x2": Workload(slots), "100 candidates": Workload(ranked, hundreds)}


def _open(calls: int) -> Load:
    return lambda connection: connection.in_flight(calls, _STRETCH_S, 0.001 if calls == 1 else 0)


def _compare(
    servers: Sequence[Server], traffic: Traffic, load: Load, rounds: int
) -> tuple[list[float], list[float]]:
    """For each server, medians: its CPU for each auction in microseconds, and its p99 in ms."""
    costs_us, p99s_ms = [[], []], [[], []]
    with ExitStack() as stack:
        connections = [stack.enter_context(Connection(one.address, traffic)) for one in servers]
        for turn in range(rounds + 1):
            for side in (0, 1) if turn % 2 else (1, 0):
                before_s = cpu_s(servers[side].process.pid)
                run = all_good(load(connections[side]))
                spent_s = cpu_s(servers[side].process.pid) - before_s
                costs_us[side].append(spent_s / (run.good * traffic.auctions_a_call) * 1e6)
                p99s_ms[side].append(run.ms(99))
    return tuple([statistics.median(own[1:]) for own in both] for both in (costs_us, p99s_ms))


def logging_cost(rounds: int) -> None:
    bundles, workloads = _workloads()
    with (
        tempfile.TemporaryDirectory() as log,
        serving(bundles) as (plain, _),
        serving(bundles, "--auction-log", log) as (logging, _),
    ):
        for name, work in workloads.items():
            for what, traffic, calls in [
                ("a lone call", work.unary(), 1),
                ("unary, 64 in flight", work.unary(), 64),
                ("batches of 256", work.batches(256), 2),
            ]:
                (off_us, on_us), _ = _compare([plain, logging], traffic, _open(calls), rounds)
                added = on_us / off_us - 1
                what = f"{name}, {what}: {off_us:.1f} to {on_us:.1f} µs"
                report(what, f"{added:+.0%}", "a third", added <= 1 / 3)


def rush_gain(rounds: int) -> None:
    """`pn_server.engine.rush` is worth its code only if it gains a fifth in cost or in p99."""
    bundles, workloads = _workloads()
    traffic = workloads["2x2"].unary()
    with tempfile.TemporaryDirectory() as home, serving(bundles) as (rushing, models):
        (program := Path(home, "pn-server")).write_text(_WITHOUT_RUSH)
        program.chmod(0o700)
        labels = f"sqlite:///{home}/labels.db"
        with running_server(models.root, labels, prefix=ON_SERVER_CORE, program=program) as plain:
            with Connection(plain.address, traffic) as connection:
                rate = (run := _open(64)(connection)).good / run.seconds / 2
            loads: dict[str, Load] = {
                "64 in flight": _open(64),
                f"{rate:,.0f} a second": lambda connection: connection.at_rate(rate, _STRETCH_S),
            }
            for name, load in loads.items():
                both = _compare([plain, rushing], traffic, load, rounds)
                for unit, (off, on) in zip(("µs of CPU", "ms at p99"), both, strict=True):
                    what = f"{name}: {off:.1f} to {on:.1f} {unit}"
                    report(what, f"{on / off - 1:+.0%}", "-20% in either", on <= 0.8 * off)

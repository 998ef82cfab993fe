"""Latency at a fixed rate, behaviour under overload, and the speed of replay."""

import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle, product
from pathlib import Path

import grpc

from benchmarks.serving.bench import (
    Workload,
    all_good,
    memory_mb,
    new_version,
    report,
    requests_for,
    saturate,
    serving,
    title,
)
from benchmarks.serving.load import Connection, Run
from pn_core.bundles import rollout as rollouts
from pn_core.bundles.models import Models
from pn_core.formats.slots.bundle import SlotsBundle
from preferencenet.v1 import auction_pb2 as pb
from preferencenet.v1 import auction_pb2_grpc

RELOAD_EVERY_S = 2


@contextmanager
def _meanwhile(chore: Callable[..., Iterator[None]], *arguments: object) -> Iterator[Callable]:
    """Step through a chore in another process, and give a count of its steps."""
    spawn = multiprocessing.get_context("spawn")
    steps = spawn.Value("i", 0)
    process = spawn.Process(target=_step_through, args=(steps, chore, *arguments), daemon=True)
    process.start()
    try:
        while not steps.value and process.is_alive():
            time.sleep(0.01)
        yield lambda: steps.value - 1
        assert process.is_alive(), f"{chore.__name__} failed"
    finally:
        process.kill()


def _step_through(steps, chore: Callable[..., Iterator[None]], *arguments: object) -> None:
    os.nice(19)  # It shares a core with the load generator.
    for _ in chore(*arguments):
        steps.value += 1


def _nothing() -> Iterator[None]:
    yield
    signal.pause()


def _reloads(root: Path, name: str, other_version: str) -> Iterator[None]:
    models = Models(root)
    while True:
        yield
        time.sleep(RELOAD_EVERY_S / 2)
        if models.current(name) == other_version:
            rollouts.rollback(models, name)
        else:
            rollouts.promote(models, name, other_version, force=True)
        time.sleep(RELOAD_EVERY_S / 2 - 0.1)


def _thorough_checks(address: str, body: bytes) -> Iterator[None]:
    stub = auction_pb2_grpc.AuctionServiceStub(grpc.insecure_channel(address))
    request = pb.RunAuctionRequest.FromString(body)
    request.regret_check = pb.REGRET_CHECK_THOROUGH
    while True:
        stub.RunAuction(request)
        yield


def latency(bundles: list[SlotsBundle], rounds: int) -> None:
    """Capacity is measured before each stretch of traffic: a shared machine's speed drifts."""
    for bundle in bundles:
        name, work, other = title(bundle), Workload(bundle), new_version(bundle, bundle.name)
        work.expect(other)
        traffic, lone, capacities = work.unary(), Run(), []
        with serving([bundle]) as (server, models), Connection(server.address, traffic) as client:
            models.publish(other)
            chores = {
                "": (_nothing,),
                "reloads": (_reloads, models.root, bundle.name, other.version),
                "thorough checks": (_thorough_checks, server.address, traffic.bodies[0]),
            }
            runs, done = defaultdict(Run), Counter()
            for _, during in product(range(rounds), chores):
                lone.latencies_s += all_good(client.in_flight(1, 0.3, pause_s=0.002)).latencies_s
                capacities.append(saturate(server.address, server.process.pid, traffic, 64, 0.7)[1])
                with _meanwhile(*chores[during]) as steps:
                    run = all_good(client.at_rate(capacities[-1] / 2, 2 * RELOAD_EVERY_S))
                    runs[during].latencies_s += run.latencies_s
                    done[during] += steps()
        report(f"{name}: a lone call, median", f"{lone.ms(50):.2f} ms", "1 ms", lone.ms(50) < 1)
        spread = f"from {min(capacities):,.0f} to {max(capacities):,.0f}"
        report(f"{name}: capacity, unary", f"{statistics.median(capacities):,.0f}/s", spread)
        for during, run in runs.items():
            what = f"{name}: p99 at half" + (during and f", {done[during]} {during}")
            report(what, f"{run.ms(99):.2f} ms", "5 ms", run.ms(99) < 5)


def _failures(run: Run) -> str:
    return ", ".join(f"{calls:,} {cause}" for cause, calls in run.failures.items()) or "no failures"


def overload(bundles: list[SlotsBundle], seconds: float) -> None:
    for bundle in bundles:
        name, work = title(bundle), Workload(bundle)
        with serving([bundle]) as (server, _):
            ours = server.address, server.process.pid
            _, capacity = saturate(*ours, work.batches(32), 16, seconds / 2)
            report(f"{name}: capacity, batches of 32", f"{32 * capacity:,.0f}/s")
            with Connection(server.address, work.batches(32)) as client:
                run = client.at_rate(3 * capacity, seconds)
            kept = run.good / run.seconds / capacity
            report(f"{name}: good answers at 3 times that", f"{kept:.0%}", "70%", kept > 0.7)
            report(f"{name}: their p99", f"{run.ms(99):.0f} ms", _failures(run))

            _, capacity = saturate(*ours, work.unary(), 64, seconds / 2)
            report(f"{name}: capacity, unary", f"{capacity:,.0f}/s")
            with Connection(server.address, work.unary()) as client:
                client.at_rate(3 * capacity, seconds / 2)
                before_mb, started_s = memory_mb(server), time.perf_counter()
                run = client.at_rate(3 * capacity, seconds)
                all_good(client.in_flight(1, 0.001))
                recovery_s = time.perf_counter() - started_s - seconds
            growth_mb = memory_mb(server) - before_mb
            rate = f"{run.good / run.seconds:,.0f}/s"
            report(f"{name}: good answers at 3 times that", rate, _failures(run))
            flat = abs(growth_mb) < 0.05 * before_mb
            report(f"{name}: memory, from {before_mb:.0f} MB", f"{growth_mb:+.1f} MB", "flat", flat)
            report(f"{name}: recovery", f"{recovery_s:.2f} s", "1 s", recovery_s < 1)


def replay(bundles: list[SlotsBundle], auctions: int) -> None:
    """Serve auctions with floors, missing bids and fresh seeds, then replay the log."""
    with tempfile.TemporaryDirectory() as log, serving(bundles, "--auction-log", log) as pair:
        server, models = pair
        for seed, bundle in zip(range(auctions // 250), cycle(bundles)):
            requests = requests_for(bundle, 250, seed)
            slot, high = bundle.auction.slots[0], bundle.manifest.conditions.high_micros[0]
            for number, request in enumerate(requests):
                request.ClearField("seed")
                request.floor_micros[slot] = high * (number % 5) // 10
                if number % 7 == 0:
                    del request.bids[0].price_micros[slot]
            server.auctions.BatchRunAuctions(pb.BatchRunAuctionsRequest(requests=requests))
        server.process.terminate()
        server.process.wait()
        started_s = time.perf_counter()
        trainer = Path(sys.executable).with_name("pn-trainer")
        ended = subprocess.run(
            [trainer, "replay", log, "--models", models.root], capture_output=True
        )
        took_s = time.perf_counter() - started_s
    summary = ended.stdout.decode().splitlines()[0]
    met = summary.startswith(f"{auctions:,} of {auctions:,} ")
    print(summary)
    report(f"replaying {auctions:,} auctions", f"{took_s:.1f} s", "all the same", met)

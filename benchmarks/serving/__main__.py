"""The commands of the serving benchmarks."""

import subprocess
import sys
import tempfile
from pathlib import Path

import click

from benchmarks.serving import cost, paired, soak, stall, stress
from benchmarks.serving.bench import load_bundles
from pn_common.commands import run
from pn_core.bundles.models import Models
from tests.support.bundles import make_bundle

SPEC = """
name = "{name}"
family = "{family}"
auction = {{ slots = {slots}, bidders = {seats} }}
values = {{ uniform = [0.0, 1.0] }}
preference = {{ rule = "tvf" }}
"""

models_option = click.option(
    "--models", type=click.Path(path_type=Path), required=True, help="Trained bundles."
)
short_option = click.option("--short", is_flag=True, help="A quick, noisier run.")


@click.group()
def benchmarks() -> None:
    """Measure pn-server on core 0, with the load on core 1. Needs Linux, and a quiet machine.

    \b
    Example:
      python -m benchmarks.serving train --models /tmp/bench
      python -m benchmarks.serving cost --models /tmp/bench
    """


@benchmarks.command()
@models_option
def train(models: Path) -> None:
    """Train 2x2, 5x10 and 48x3 of both families, unless they are there.

    A network costs the same to run however well it is trained, so the large ones stay untrained.
    """
    for family in "truthful", "regretnet":
        for seats, slots in (2, 2), (5, 10), (48, 3):
            name, names = f"{family}-{seats}x{slots}", [f"slot-{number}" for number in range(slots)]
            if Models(models).versions(name):
                continue
            if family == "regretnet" and seats > 2:
                Models(models).publish(make_bundle(name=name, bidders=seats, slots=names))
                continue
            with tempfile.TemporaryDirectory() as home:
                spec = SPEC.format(name=name, family=family, slots=names, seats=seats)
                Path(home, "spec.toml").write_text(spec)
                trainer = Path(sys.executable).with_name("pn-trainer")
                command = [trainer, "train", "spec.toml", "--models", models.resolve()]
                subprocess.run(command, cwd=home)


@benchmarks.command("cost")
@models_option
@short_option
@click.option(
    "--mlserver",
    type=click.Path(path_type=Path, resolve_path=True),
    default=Path.home() / ".cache/preferencenet/mlserver",
    show_default=True,
    help="MLServer's own virtual environment. It is created if it is missing.",
)
def cost_command(models: Path, short: bool, mlserver: Path) -> None:
    """Server CPU for each auction, beside an empty echo and a tuned MLServer."""
    cost.measure(load_bundles(models), mlserver, 1 if short else 4)


@benchmarks.command()
@models_option
@short_option
def latency(models: Path, short: bool) -> None:
    """A lone call, and p99 at half of capacity: alone, with reloads, and with thorough checks."""
    stress.latency(load_bundles(models, "2x2"), 1 if short else 4)


@benchmarks.command()
@models_option
@short_option
def overload(models: Path, short: bool) -> None:
    """Three times capacity, as batches of 32 and as unary calls."""
    stress.overload(load_bundles(models, "2x2"), 2 if short else 8)


@benchmarks.command("stall")
@short_option
@click.option("--only", default="", help="A pattern for the names of the floods to run.")
def stall_command(short: bool, only: str) -> None:
    """A small auction's wait, and the worker's memory, beside the largest requests and floods."""
    stall.measure(2.5 if short else 8, only)


@benchmarks.command("soak")
@short_option
@click.option("--rate", default=300, help="The most auctions a second from each of six callers.")
def soak_command(short: bool, rate: int) -> None:
    """Ten minutes of both formats, with goals, the log, rollouts and 20 kills of workers."""
    soak.measure(*((30, 3) if short else (600, 20)), rate)


@benchmarks.command()
@short_option
def logging(short: bool) -> None:
    """What the auction log adds to a call's CPU."""
    paired.logging_cost(3 if short else 9)


@benchmarks.command()
@short_option
def rush(short: bool) -> None:
    """What the worker gains by having gRPC's threads wait for their turn."""
    paired.rush_gain(3 if short else 9)


@benchmarks.command()
@models_option
@short_option
def replay(models: Path, short: bool) -> None:
    """Log 100,000 auctions, and replay them."""
    stress.replay(load_bundles(models, "2x2"), 10_000 if short else 100_000)


if __name__ == "__main__":
    run(benchmarks)

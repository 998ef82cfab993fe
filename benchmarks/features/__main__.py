"""Time each feature through each interface, at a usual size and at ten times that.

Each time is given by the clock, and as the CPU time of the caller and its servers together.
Training of slots auctions is timed by benchmarks.training.speed.
"""

import tempfile
from pathlib import Path

import click

from benchmarks.features.cases import GROUPS
from benchmarks.training import runs


@click.command(help=__doc__)
@runs.only_option
def main(only: str) -> None:
    click.echo("| Feature | Usual size | Time | At ten times | CPU grows by |")
    click.echo("| --- | --- | --- | --- | --- |")
    for group in GROUPS:
        if only in group.__name__:
            with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as ten:
                both = [*group(Path(one), 1)], [*group(Path(ten), 10)]
            for (feature, size, usual), (_, _, large) in zip(*both, strict=True):
                growth = f"{large.cpu_s / usual.cpu_s:.1f}"
                click.echo(f"| {feature} | {size} | {usual} | {large} | {growth} |")


if __name__ == "__main__":
    main()

"""Each command prints a table. Results and trained bundles are kept under results/."""

from pathlib import Path

import click

from benchmarks.delivery import goals, learned, shading
from benchmarks.training.runs import jobs_option, measure, only_option, print_rows

auctions_option = click.option("--auctions", default=120_000, help="In one window.")


@click.group(help=__doc__)
def main() -> None: ...


@main.command("goals", help=goals.__doc__)
@auctions_option
@jobs_option
@only_option
def stated(auctions: int, jobs: int, only: str) -> None:
    print_rows(measure(f"delivery-goals-{auctions}", goals.cases(auctions), jobs, only))


@main.command("learned", help=learned.__doc__)
@click.option("--votes", type=click.Path(exists=True, path_type=Path), help="fairness_votes.csv")
@auctions_option
@jobs_option
@only_option
def from_labels(votes: Path | None, auctions: int, jobs: int, only: str) -> None:
    print_rows(measure(f"delivery-learned-{auctions}", learned.cases(auctions, votes), jobs, only))


@main.command("shading", help=shading.__doc__)
@auctions_option
@jobs_option
@only_option
def shaded(auctions: int, jobs: int, only: str) -> None:
    print_rows(measure(f"delivery-shading-{auctions}", shading.cases(auctions), jobs, only))


if __name__ == "__main__":
    main()

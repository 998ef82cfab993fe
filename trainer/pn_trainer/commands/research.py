"""pn-trainer sweep and reproduce. They import what they need as they run."""

import os
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

import click

from pn_common.commands import option
from pn_common.errors import InvalidInputError
from pn_trainer.commands.options import device_option, labels_option

METHODS = ("truthful", "regretnet", "paper", "paper-explicit")
TABLES = {
    "1": ("Table 1", "the main settings"),
    "2": ("Table 2", "mixtures of rules"),
    "3": ("Table 3", "multipliers on the preference"),
    "4": ("Table 4", "training time"),
    "5": ("Table 5", "larger auctions"),
    "6": ("Table 6", "unequal bidders"),
    "figure-6": ("Figure 6", "noisy labels"),
}
_MOST_DEFAULT_JOBS = 8


def _lab_options(output: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    options = [
        option(
            "--output",
            type=click.Path(file_okay=False, path_type=Path),
            default=output,
            help="The folder for results and bundles. Run again with it to resume.",
        ),
        option(
            "--jobs",
            type=click.IntRange(1, 256),
            default=min(cores or 1, _MOST_DEFAULT_JOBS),
            help="Local processes. Each needs a core and about 1 GB.",
        ),
        option("--cluster", metavar="ADDRESS", help="Run on this Dask scheduler's workers."),
        device_option,
    ]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for each in reversed(options):
            command = each(command)
        return command

    return decorate


def _finish(table: str, errors: list[str], output: Path) -> None:
    click.echo(table)
    if errors:
        raise InvalidInputError(
            f"{len(errors)} of the trials did not finish; the others are saved in {output}, and "
            f"running this again retries only these. The first: {errors[0]}"
        )
    click.echo(f"\nWrote {output / 'results.md'} and {output / 'results.csv'}", err=True)


@click.command()
@click.argument(
    "specs", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@option("--seeds", metavar="N,N,...", default="", help="In place of each spec's seed.")
@option("--budgets", metavar="X,X,...", default="", help="In place of each spec's regret_budget.")
@labels_option
@_lab_options("./sweep")
def sweep(specs: tuple[Path, ...], seeds: str, budgets: str, labels: str, **lab: Any) -> None:
    """Train each spec with each seed and regret budget, and plot revenue against regret and PCA.

    Nothing is promoted. The bundles are kept in OUTPUT/models.

    \b
    Example:
      pn-trainer sweep examples/feed-regretnet.toml --seeds 0,1 --budgets 0.001,0.003,0.01
    """
    from pn_trainer.specs.common import Seed
    from pn_trainer.specs.reading import read_slots_spec
    from pn_trainer.specs.slots import RegretBudget

    numbers: list[int] = _listed("--seeds", seeds, Seed)
    amounts: list[Decimal] = _listed("--budgets", budgets, RegretBudget)
    read = [read_slots_spec(path) for path in specs]

    from pn_trainer.research.sweep import sweep
    from pn_trainer.research.trials import Lab

    _finish(*sweep(Lab(labels_url=labels, **lab), read, numbers, amounts), lab["output"])


def _listed(flag: str, text: str, kind: Any) -> list[Any]:
    from pydantic import TypeAdapter, ValidationError

    try:
        return list(TypeAdapter(list[kind]).validate_python(text.replace(",", " ").split()))
    except ValidationError as error:
        problem = error.errors()[0]
        raise InvalidInputError(
            f'{flag} has "{problem["input"]}": {problem["msg"]}. Separate values by commas, and '
            "write decimals with a point"
        ) from None


@click.command()
@option("--table", "tables", multiple=True, type=click.Choice(TABLES, False), help="Default: all.")
@option("--row", "rows", multiple=True, help="Rows whose name has this in it; * is a wildcard.")
@option(
    "--method",
    "methods",
    multiple=True,
    type=click.Choice(METHODS, False),
    default=METHODS[:2],
    help="Our two families, or the paper's recipe, which takes half an hour or more for a row.",
)
@option(
    "--effort",
    type=click.FloatRange(0, 100, min_open=True),
    default=1.0,
    help="Multiplies the training steps. The tables mark such rows.",
)
@click.option("--list", "only_list", is_flag=True, help="Name the rows, and run nothing.")
@_lab_options("./reproduction")
def reproduce(
    tables: tuple[str, ...],
    rows: tuple[str, ...],
    methods: tuple[str, ...],
    effort: float,
    only_list: bool,
    **lab: Any,
) -> None:
    """Run the experiments of the PreferenceNet paper, and write ours beside its figures.

    --table, --row and --method may each be given several times.

    \b
    Example:
      pn-trainer reproduce --table 1 --row 2x2-additive-tvf
    """
    from pn_trainer.research.published import select

    chosen = select(tables, rows)
    if only_list:
        click.echo("\n".join(f"--table {each.table} --row {each.row}" for each in chosen))
        return

    from pn_trainer.research.reproduce import reproduce
    from pn_trainer.research.trials import Lab

    _finish(*reproduce(Lab(labels_url="", **lab), chosen, methods, effort), lab["output"])

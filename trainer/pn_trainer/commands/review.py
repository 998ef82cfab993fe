"""pn-trainer evaluate and report: looking at a stored version."""

import json
from pathlib import Path

import click

from pn_common.commands import option
from pn_trainer.commands.options import latest, models_option, open_models, version_option


@click.command()
@click.argument("name")
@models_option
@version_option
@option("--json", "as_json", is_flag=True, help="Print JSON.")
@option(
    "--auctions", type=click.IntRange(100, 10**7), default=200_000, help="How many to audit on."
)
@option(
    "--searched",
    type=click.IntRange(2, 10**5),
    help="Slots: auctions to search for regret; 2,000, or 500 above 20 bids an auction.",
)
@option("--seed", type=click.IntRange(0, 2**63 - 1), help="Repeat an audit; the default is fresh.")
def evaluate(
    name: str,
    models: Path,
    version: str | None,
    as_json: bool,
    auctions: int,
    searched: int | None,
    seed: int | None,
) -> None:
    """Audit a bundle on fresh auctions, or on the held-out ones of its bid log.

    \b
    Example:
      pn-trainer evaluate feed --json
    """
    store = open_models(models)
    bundle = store.open(name, latest(store, name, version))

    from pn_trainer.pipeline import training
    from pn_trainer.report import summary
    from pn_trainer.report.progress import progress_bars

    with progress_bars() as bars:
        task = bars.add_task("Auditing", total=1)
        audit = training.audit(
            bundle, auctions, searched, seed, lambda part: bars.advance(task, part)
        )
    if as_json:
        about = {"mechanism": name, "version": bundle.version, "currency": bundle.currency}
        click.echo(json.dumps(about | audit.model_dump(), indent=2))
    else:
        summary.print_columns(
            {bundle.version: summary.figures(bundle.manifest.model_copy(update={"audit": audit}))}
        )


@click.command()
@click.argument("name")
@models_option
@version_option
@option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The page to write; by default NAME-report.html.",
)
def report(name: str, models: Path, version: str | None, output: Path | None) -> None:
    """Write one self-contained HTML page about a bundle.

    \b
    Example:
      pn-trainer report feed --output feed.html
    """
    store = open_models(models)
    bundle = store.open(name, latest(store, name, version))

    from pn_trainer.report.page import render

    output = output or Path(f"{name}-report.html")
    output.write_text(render(bundle, store), encoding="utf-8")
    click.echo(f"Wrote {output}")

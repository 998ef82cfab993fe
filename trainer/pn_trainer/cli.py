"""pn-trainer. Each command imports what it needs as it runs, so that --help is quick."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pn_common import commands
from pn_common.commands import option
from pn_common.errors import InvalidInputError
from pn_trainer.commands.options import device_option, labels_option, models_option, open_models
from pn_trainer.commands.replay import replay
from pn_trainer.commands.research import reproduce, sweep
from pn_trainer.commands.rollout import canary, list_versions, promote, rollback, shadow

if TYPE_CHECKING:
    from pn_core.bundles.models import Models
    from pn_core.spec import Spec

version_option = option("--version", help='A version other than the current one, or "newest".')


@click.group(
    commands=[list_versions, promote, rollback, canary, shadow, replay, reproduce, sweep],
    context_settings=commands.HELP,
)
@click.version_option(package_name="preferencenet")
def cli() -> None:
    """Train, audit and roll out auction mechanisms.

    \b
    Example:
      pn-trainer train examples/feed.toml
    """


def main() -> None:
    commands.run(cli, extra="trainer")


def _latest(models: "Models", name: str, version: str | None = None) -> str:
    """The version asked for, or the current one, or where none was promoted the newest."""
    return models.resolve(name, version or models.current(name) or "newest")


@cli.command()
@click.argument("spec", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@models_option
@labels_option
@device_option
def train(spec: Path, models: Path, labels: str, device: str) -> None:
    """Train a mechanism, and make it current if it passes its gates.

    An interrupted run resumes from its last checkpoint.

    \b
    Example:
      pn-trainer train examples/feed.toml --models ./models
    """
    from pn_core.spec import read_spec

    _train(read_spec(spec), open_models(models), labels, device, old=None, promote=True)


@cli.command()
@click.argument("name")
@models_option
@labels_option
@device_option
@option("--promote", is_flag=True, help="Make the new version current if it passes its gates.")
@option(
    "--sources",
    type=click.Choice(["store", "rule", "both"], case_sensitive=False),
    help="What to learn from, where the spec has a rule and the store has labels.",
)
def retrain(
    name: str, models: Path, labels: str, device: str, promote: bool, sources: str | None
) -> None:
    """Train a mechanism's spec again on today's labels, and print old beside new.

    \b
    Example:
      pn-trainer retrain feed --promote
    """
    from pydantic import ValidationError

    from pn_core.spec import Spec, describe

    store = open_models(models)
    old = _latest(store, name)
    table = store.manifest(name, old).spec.model_dump()
    if sources:
        table["preference"]["sources"] = ["rule", "store"] if sources == "both" else [sources]
    try:
        spec = Spec.model_validate(table)
    except ValidationError as error:
        raise InvalidInputError(f"--sources {sources} does not fit: {describe(error)}") from None
    _train(spec, store, labels, device, old=old, promote=promote)


def _train(
    spec: "Spec", models: "Models", labels: str, device: str, *, old: str | None, promote: bool
) -> None:
    from pn_trainer.pipeline import training
    from pn_trainer.report import summary

    with summary.progress_bars() as bars:
        bundle = training.train(spec, models, labels, training.choose_device(device), bars)
    manifests = {bundle.version: bundle.manifest}
    if old:
        manifests = {
            f"old: {old}": models.manifest(spec.name, old),
            "new: " + bundle.version: bundle.manifest,
        }
    summary.print_columns(
        {
            title: summary.figures(each) | summary.label_figures(each)
            for title, each in manifests.items()
        }
    )
    if promote or bundle.manifest.failures:
        models.promote(spec.name, bundle.version)
        click.echo(f"{spec.name} {bundle.version} is now current.")
    else:
        click.echo(
            f"It passes its gates. To serve it: pn-trainer promote {spec.name} {bundle.version}"
        )


@cli.command()
@click.argument("name")
@models_option
@version_option
@option("--json", "as_json", is_flag=True, help="Print JSON.")
@option("--auctions", type=click.IntRange(100, 10**7), default=200_000, help="For revenue and PCA.")
@option(
    "--searched",
    type=click.IntRange(2, 10**5),
    help="Auctions to search for regret: 2,000, or 500 above 20 bids an auction.",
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
    bundle = store.open(name, _latest(store, name, version))

    from pn_trainer.evaluation.audit import audit_afresh
    from pn_trainer.report import summary

    with summary.progress_bars() as bars:
        task = bars.add_task("Auditing", total=1)
        audit = audit_afresh(
            bundle, auctions, searched, seed, lambda part: bars.advance(task, part)
        )
    if as_json:
        about = {"mechanism": name, "version": bundle.version, "currency": bundle.auction.currency}
        click.echo(json.dumps(about | audit.model_dump(), indent=2))
    else:
        summary.print_columns({bundle.version: summary.figures(bundle.manifest, audit)})


@cli.command()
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
    bundle = store.open(name, _latest(store, name, version))

    from pn_trainer.report import render

    output = output or Path(f"{name}-report.html")
    output.write_text(render(bundle), encoding="utf-8")
    click.echo(f"Wrote {output}")

"""pn-trainer train and retrain. Each imports what it needs as it runs, so that --help is quick."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from pn_common.commands import option
from pn_common.errors import InvalidInputError
from pn_common.garbage import collector_paused
from pn_trainer.commands.options import (
    device_option,
    labels_option,
    latest,
    models_option,
    open_models,
    revenue_loss_option,
)

if TYPE_CHECKING:
    from pn_core.bundles.bundle import Bundle
    from pn_core.bundles.models import Models
    from pn_trainer.specs.common import Spec


@click.command()
@click.argument("spec", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@models_option
@labels_option
@device_option
@option("--promote/--no-promote", default=True, help="Make it current if it passes its gates.")
def train(spec: Path, models: Path, labels: str, device: str, promote: bool) -> None:
    """Train a mechanism, and make it current if it passes its gates.

    An interrupted run resumes from its last checkpoint.

    \b
    Example:
      pn-trainer train examples/feed.toml --models ./models
    """
    from pn_trainer.specs.reading import read_spec

    store = open_models(models)
    _finish(store, _train(read_spec(spec), store, labels, device, old=None), promote)


@click.command()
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
@revenue_loss_option
def retrain(
    name: str,
    models: Path,
    labels: str,
    device: str,
    promote: bool,
    sources: str | None,
    max_revenue_loss: float | None,
) -> None:
    """Train a mechanism's spec again on today's labels, and print old beside new.

    \b
    Example:
      pn-trainer retrain feed --promote
    """
    from pydantic import ValidationError

    from pn_core.settings import complaints
    from pn_trainer.specs.reading import parse_spec

    store = open_models(models)
    old = latest(store, name)
    table = store.manifest(name, old).spec
    if sources:
        table["preference"]["sources"] = ["rule", "store"] if sources == "both" else [sources]
    try:
        spec = parse_spec(table)
    except ValidationError as error:
        raise InvalidInputError(f"--sources {sources} does not fit: {complaints(error)}") from None
    _finish(store, _train(spec, store, labels, device, old=old), promote, max_revenue_loss)


def _train(spec: Spec, models: Models, labels: str, device: str, *, old: str | None) -> Bundle:
    with collector_paused():
        from pn_trainer.pipeline import training
        from pn_trainer.pipeline.devices import choose_device
        from pn_trainer.pipeline.workshop import Workshop
        from pn_trainer.report import summary
        from pn_trainer.report.progress import progress_bars

    with progress_bars() as bars:
        bundle = training.train(spec, Workshop(models, labels, choose_device(device), bars))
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
    for note in bundle.manifest.notes:
        click.echo(note)
    return bundle


def _finish(
    models: Models, bundle: Bundle, promote: bool, max_revenue_loss: float | None = None
) -> None:
    """Promote a new version if asked to. Either way, fail if its gates would not allow that."""
    from pn_core.bundles import rollout
    from pn_core.bundles.promotion import objections

    name, version = bundle.name, bundle.version
    if promote:
        rollout.promote(models, name, version, max_revenue_loss=max_revenue_loss)
        click.echo(f"{name} {version} is now current.")
    elif causes := objections(models, bundle, max_revenue_loss):
        raise rollout.refusal(bundle, causes)
    else:
        click.echo(f"It passes its gates. To serve it: pn-trainer promote {name} {version}")

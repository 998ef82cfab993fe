"""The options that several pn-trainer commands share."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from pn_common.commands import option

if TYPE_CHECKING:
    from pn_core.bundles.models import Models

models_option = option(
    "--models",
    type=click.Path(file_okay=False, path_type=Path),
    default="./models",
    help="The folder of trained mechanisms.",
)
labels_option = option(
    "--labels", metavar="URL", default="sqlite:///labels.db", help="The label store to learn from."
)
device_option = option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda"], case_sensitive=False),
    default="auto",
    help="Where to train; auto takes a GPU if there is one.",
)
revenue_loss_option = option(
    "--max-revenue-loss",
    type=click.FloatRange(0, 1),
    help="How far below the current version's revenue it may be, as a fraction. By default, "
    "what its spec says, or 0.1.",
)
version_option = option("--version", help='A version other than the current one, or "newest".')


def latest(models: Models, name: str, version: str | None = None) -> str:
    """The version asked for, or the current one, or where none was promoted the newest."""
    return models.resolve(name, version or models.current(name) or "newest")


def open_models(folder: Path) -> Models:
    """Imports late, so that --help is quick."""
    from pn_core.bundles.models import Models

    return Models(folder)

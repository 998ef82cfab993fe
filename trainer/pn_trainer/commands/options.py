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


def open_models(folder: Path) -> "Models":
    """Imports late, so that --help is quick."""
    from pn_core.bundles.models import Models

    return Models(folder)

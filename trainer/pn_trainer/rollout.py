"""pn-trainer canary and shadow: trying a version on live traffic before promoting it."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from pn_common.commands import option
from pn_trainer.options import models_option

if TYPE_CHECKING:
    from pn_core.models import Models


@click.command()
@click.argument("name")
@click.argument("version", required=False)
@models_option
@option(
    "--share",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.05,
    help="Its share of the auctions, as a fraction.",
)
@option("--force", is_flag=True, help="Serve it even if it failed its gates.")
@click.option("--stop", is_flag=True, help="Give all traffic back to the current version.")
def canary(
    name: str, version: str | None, models: Path, share: float, force: bool, stop: bool
) -> None:
    """Give a version a share of a mechanism's auctions.

    Auctions are split by seed, so a retry reaches the same version on every replica. The split
    ends with --stop, or with the next promotion or rollback.

    \b
    Examples:
      pn-trainer canary feed 20270102-083000.000-3fa9c1d27b40 --share 0.1
      pn-trainer canary feed --stop
    """
    store, version = _chosen(models, name, version, stop)
    store.split(name, version, share, force=force)
    if stop:
        click.echo(f"The current version of {name} answers all of its auctions.")
    else:
        click.echo(f"{version} answers {share * 100:g}% of the auctions of {name}.")


@click.command()
@click.argument("name")
@click.argument("version", required=False)
@models_option
@click.option("--stop", is_flag=True, help="Stop the shadow.")
def shadow(name: str, version: str | None, models: Path, stop: bool) -> None:
    """Run a version on a mechanism's auctions, for its metrics only.

    Callers never see its results. The server's metrics show them with role="shadow".

    \b
    Examples:
      pn-trainer shadow feed newest
      pn-trainer shadow feed --stop
    """
    store, version = _chosen(models, name, version, stop)
    store.shadow(name, version)
    if stop:
        click.echo(f"{name} has no shadow.")
    else:
        click.echo(f'{version} runs in shadow; compare role="shadow" in pn-server --metrics.')


def _chosen(
    models: Path, name: str, version: str | None, stop: bool
) -> tuple["Models", str | None]:
    from pn_core.models import Models

    if bool(version) == stop:
        raise click.UsageError('give a VERSION from pn-trainer list, "newest" or --stop')
    store = Models(models)
    return store, store.resolve(name, version) if version else None

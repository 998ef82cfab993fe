"""pn-trainer list, promote, rollback, canary and shadow: which versions take traffic."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from pn_common.commands import option
from pn_common.errors import BrokenBundleError, NotFoundError
from pn_trainer.commands.options import models_option, open_models, revenue_loss_option
from pn_trainer.report.numbers import amount

if TYPE_CHECKING:
    from pn_core.bundles.models import Models


@click.command("list")
@click.argument("name", required=False)
@models_option
def list_versions(name: str | None, models: Path) -> None:
    """List every version of every mechanism, or of one.

    \b
    Example:
      pn-trainer list feed
    """
    from rich.table import Table
    from rich.text import Text

    from pn_trainer.report.summary import print_table

    store = open_models(models)
    if name and not store.versions(name):
        raise NotFoundError(f'no mechanism "{name}" in {models}; see pn-trainer list')
    if not store.names():
        click.echo(f"There are no mechanisms in {models}. Train one: pn-trainer train SPEC.toml")
        return
    table = Table(box=None, pad_edge=False)
    for title in ("mechanism", "version", "family", "revenue", "regret", "state"):
        table.add_column(title, no_wrap=title == "version", overflow="fold")
    causes = []
    for mechanism in [name] if name else store.names():
        for version in store.versions(mechanism):
            cells, cause = _state(store, mechanism, version)
            table.add_row(*map(Text, [mechanism, version, *cells]))
            causes += [f"{mechanism} {version} {cause}"] if cause else []
    print_table(table)
    for cause in causes:
        click.echo(cause)


def _state(models: Models, name: str, version: str) -> tuple[list[str], str]:
    """A version's family, revenue, regret and part in the rollout; and what is wrong with it."""
    rollout = models.rollout(name)
    roles = {
        "current": version in rollout.history[-1:],
        f"canary ({rollout.canary_share:.0%})": version == rollout.canary,
        "shadow": version == rollout.shadow,
    }
    states = [role for role, holds in roles.items() if holds]
    try:
        manifest = models.open(name, version).manifest
    except BrokenBundleError as error:
        return ["", "", "", ", ".join([*states, "broken"])], f"is broken: {error}"
    failures = "; ".join(failure.split(" (")[0] for failure in manifest.failures)
    states += ["failed"] if failures else []
    money = ["", ""]
    if audit := manifest.audit:
        earns = audit.revenue.value * (1 - audit.steering_cost)
        money = [amount(earns), amount(audit.mean_regret, 2)]
    return [manifest.family, *money, ", ".join(states)], failures and f"failed: {failures}"


@click.command()
@click.argument("name")
@click.argument("version")
@models_option
@option("--force", is_flag=True, help="Promote it even if it failed its gates.")
@revenue_loss_option
def promote(
    name: str, version: str, models: Path, force: bool, max_revenue_loss: float | None
) -> None:
    """Make a version current. A running server picks it up by itself.

    \b
    Examples:
      pn-trainer promote feed newest
      pn-trainer promote feed 20270102-083000.000-3fa9c1d27b40
    """
    from pn_core.bundles import rollout as rollouts

    store = open_models(models)
    version = store.resolve(name, version)
    rollouts.promote(store, name, version, force=force, max_revenue_loss=max_revenue_loss)
    click.echo(f"{name} {version} is now current.")


@click.command()
@click.argument("name")
@models_option
def rollback(name: str, models: Path) -> None:
    """Return to the version that was current before this one, and end any canary.

    An earlier version that is gone or broken is passed over. With none to return to, it only ends
    the canary.

    \b
    Example:
      pn-trainer rollback feed
    """
    from pn_core.bundles import rollout as rollouts

    done = rollouts.rollback(open_models(models), name)
    for cause in done.skipped:
        click.echo(f"Passed over: {cause}")
    if done.ended_canary:
        click.echo(f"The canary {done.ended_canary} is ended.")
    click.echo(f"{name} {done.current} {'is current again' if done.changed else 'stays current'}.")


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
    from pn_core.bundles import rollout as rollouts

    store, version = _chosen(models, name, version, stop)
    rollouts.set_canary(store, name, version, share, force=force)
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
    from pn_core.bundles import rollout as rollouts

    store, version = _chosen(models, name, version, stop)
    rollouts.set_shadow(store, name, version)
    if stop:
        click.echo(f"{name} has no shadow.")
    else:
        click.echo(f'{version} runs in shadow; compare role="shadow" in pn-server --metrics.')


def _chosen(models: Path, name: str, version: str | None, stop: bool) -> tuple[Models, str | None]:
    if bool(version) == stop:
        raise click.UsageError('give a VERSION from pn-trainer list, "newest" or --stop')
    store = open_models(models)
    return store, store.resolve(name, version) if version else None

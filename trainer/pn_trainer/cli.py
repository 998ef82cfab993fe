"""pn-trainer. Each command imports what it needs as it runs, so that --help is quick."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pn_common import commands
from pn_common.commands import option
from pn_common.errors import BrokenBundleError, InvalidInputError, NotFoundError
from pn_trainer.experiments.commands import reproduce, sweep
from pn_trainer.options import device_option, labels_option, models_option
from pn_trainer.replay import replay
from pn_trainer.rollout import canary, shadow

if TYPE_CHECKING:
    from pn_core.models import Models
    from pn_core.spec import Spec

version_option = option("--version", help='A version other than the current one, or "newest".')


@click.group(commands=[canary, shadow, replay, reproduce, sweep], context_settings=commands.HELP)
@click.version_option(package_name="preferencenet")
def cli() -> None:
    """Train, audit and roll out auction mechanisms.

    \b
    Example:
      pn-trainer train examples/feed.toml
    """


def main() -> None:
    commands.run(cli, extra="trainer")


def _open(folder: Path) -> "Models":
    from pn_core.models import Models

    return Models(folder)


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

    _train(read_spec(spec), _open(models), labels, device, old=None, promote=True)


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

    store = _open(models)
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
    from pn_trainer import summary, training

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
    store = _open(models)
    bundle = store.open(name, _latest(store, name, version))

    from pn_trainer import summary
    from pn_trainer.audit import audit_afresh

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


@cli.command("list")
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

    from pn_trainer.summary import print_table

    store = _open(models)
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


def _state(models: "Models", name: str, version: str) -> tuple[list[str], str]:
    """A version's family, revenue, regret and part in the rollout; and what is wrong with it."""
    rollout = models.rollout(name)
    roles = {
        "current": version in rollout.history[-1:],
        f"canary ({rollout.candidate_share:.0%})": version == rollout.candidate,
        "shadow": version == rollout.shadow,
    }
    states = [role for role, holds in roles.items() if holds]
    try:
        manifest = models.open(name, version).manifest
    except BrokenBundleError as error:
        return ["", "", "", ", ".join([*states, "broken"])], f"is broken: {error}"
    failures = "; ".join(failure.split(" (")[0] for failure in manifest.failures)
    states += ["failed"] if failures else []
    audit = manifest.audit
    money = [f"{audit.revenue.value:,.4f}", f"{audit.regret.mean.value:.2g}"] if audit else ["", ""]
    return [manifest.spec.family, *money, ", ".join(states)], failures and f"failed: {failures}"


@cli.command()
@click.argument("name")
@click.argument("version")
@models_option
@option("--force", is_flag=True, help="Promote it even if it failed its gates.")
def promote(name: str, version: str, models: Path, force: bool) -> None:
    """Make a version current. A running server picks it up by itself.

    \b
    Examples:
      pn-trainer promote feed newest
      pn-trainer promote feed 20270102-083000.000-3fa9c1d27b40
    """
    store = _open(models)
    version = store.resolve(name, version)
    store.promote(name, version, force=force)
    click.echo(f"{name} {version} is now current.")


@cli.command()
@click.argument("name")
@models_option
def rollback(name: str, models: Path) -> None:
    """Return to the version that was current before this one.

    \b
    Example:
      pn-trainer rollback feed
    """
    click.echo(f"{name} {_open(models).rollback(name)} is current again.")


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
    store = _open(models)
    bundle = store.open(name, _latest(store, name, version))

    from pn_trainer.report import render

    output = output or Path(f"{name}-report.html")
    output.write_text(render(bundle), encoding="utf-8")
    click.echo(f"Wrote {output}")

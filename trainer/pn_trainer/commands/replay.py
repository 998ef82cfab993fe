"""pn-trainer replay: reproducing logged auctions, and explaining a charge."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pn_common.commands import option
from pn_common.errors import NotFoundError, PreferenceNetError
from pn_common.money import in_units
from pn_trainer.commands.options import models_option, open_models

if TYPE_CHECKING:
    from pn_core.auction_log.replay import Comparison, Replayed, Totals


@click.command()
@click.argument("log", type=click.Path(path_type=Path))
@models_option
@option("--mechanism", metavar="NAME", help="Only this mechanism's auctions.")
@option("--version", metavar="VERSION", help="Show what this version would have done.")
@click.option("--auction", metavar="ID", help="Explain one auction, by auction_id or request_id.")
@option("--json", "as_json", is_flag=True, help="Print JSON.")
def replay(
    log: Path,
    models: Path,
    mechanism: str | None,
    version: str | None,
    auction: str | None,
    as_json: bool,
) -> None:
    """Run the auctions of an auction log again.

    LOG is the folder given to pn-server --auction-log, or one of its files. Each auction runs on
    the version that served it, and the command fails unless every one has the same winners, and
    prices within a micro. With --version it reports the differences instead. Its revenue counts a
    price for a click by the chance of that click.

    \b
    Examples:
      pn-trainer replay auctions/
      pn-trainer replay auctions/ --auction 6f1c0a52e4b7d9038a1e5c7b2d4f6a80
      pn-trainer replay auctions/ --version 20270102-083000.000-3fa9c1d27b40
    """
    import msgspec

    from pn_core.auction_log import replay as core
    from pn_core.auction_log.files import read_entries

    folder = open_models(models)
    if version:
        owners = (name for name in folder.names() if version in folder.versions(name))
        if not (mechanism := mechanism or next(owners, None)):
            raise NotFoundError(
                f"no version {version} in {models}; see pn-trainer list, or give --mechanism "
                'with "newest"'
            )
        version = folder.resolve(mechanism, version)
        folder.manifest(mechanism, version)
    entries = (
        entry
        for entry in read_entries(log)
        if mechanism in (None, entry.request.mechanism)
        and auction in (None, entry.result.auction_id, entry.request.request_id)
    )
    comparison, explained = core.Comparison(), []
    for replayed in core.replay(entries, folder, version):
        comparison.add(replayed)
        if auction is not None:
            explained.append(replayed)
    if not comparison.auctions:
        raise NotFoundError(
            f"{log} has no such auction; check --auction and --mechanism, and whether the log has "
            "rotated since"
        )
    if as_json:
        report = msgspec.to_builtins(comparison)
        if explained:
            report["entries"] = [
                {"logged": entry, "replayed": None if isinstance(new, Exception) else new}
                for entry, new, _ in explained
            ]
        click.echo(msgspec.json.format(msgspec.json.encode(report)))
    else:
        click.echo("\n".join([*_explanations(explained), *_summary(comparison)]))
    if not version and (missed := comparison.auctions - comparison.identical):
        raise PreferenceNetError(f"{missed:,} of {comparison.auctions:,} were not reproduced")


def _explanations(explained: Iterable[Replayed]) -> Iterable[str]:
    from msgspec.structs import replace

    for entry, answer, bundle in explained:
        request, logged = entry.request, entry.result
        yield f"Auction {logged.auction_id!r} at {entry.time:%Y-%m-%d %H:%M:%S} UTC"
        yield f"  request {request.request_id!r} to {request.mechanism!r}, seed {request.seed}"
        yield f"Logged, by version {logged.mechanism_version!r}, in {logged.currency!r}"
        yield from (
            f"  {award.bidder_id!r} paid {in_units(award.price_micros)} for {award.slot_id!r}"
            for award in logged.awards
        )
        if bundle and not isinstance(answer, Exception):
            yield f"Replayed, by version {bundle.version!r}"
            explained_request = replace(request, explain=True, dry_run=True)
            lines = bundle.explain(request, bundle.run_one(explained_request))
            yield from (f"  {line}" for line in lines)
        yield ""


def _summary(comparison: Comparison) -> Iterable[str]:
    yield (
        f"{comparison.identical:,} of {comparison.auctions:,} auctions have the same winners, and "
        "prices within a micro."
    )
    if comparison.differing_ids:
        yield (
            f"{comparison.other_winners:,} have other winners and {comparison.other_prices:,} "
            f"other prices. For one of them: --auction {comparison.differing_ids[0]!r}"
        )
    if comparison.not_run:
        yield f"{comparison.not_run:,} could not be run:"
        yield from (f"  {cause}" for cause in comparison.not_run_causes)
    # A replay has no ledger, so it cannot say whether delivery goals were met.
    scored = bool(comparison.logged.scored and comparison.replayed.scored)
    yield f"Logged:   {_totals(comparison.logged, scored)}"
    yield f"Replayed: {_totals(comparison.replayed, scored)}"


def _totals(totals: Totals, scored: bool) -> str:
    parts = [f"{totals.awards:,} awards"]
    parts += [f"revenue {in_units(each)} {code}" for code, each in totals.revenue_micros.items()]
    if scored:
        parts.append(f"preference met in {totals.preference_met / totals.scored:.1%}")
    return "; ".join(parts)

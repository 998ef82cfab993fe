"""pn-trainer replay: reproducing logged auctions, and explaining a charge."""

from __future__ import annotations

from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pn_common.commands import option
from pn_common.errors import NotFoundError, PreferenceNetError
from pn_common.money import MICROS_PER_UNIT
from pn_trainer.commands.options import models_option, open_models

if TYPE_CHECKING:
    from pn_core.auction_log.replay import Comparison, Replayed, Sales
    from pn_core.records import Prices, Request, Result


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
    prices within a micro. With --version it reports the differences instead.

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
        comparison.add(*replayed)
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
                for entry, new in explained
            ]
        click.echo(msgspec.json.format(msgspec.json.encode(report)))
    else:
        click.echo("\n".join([*_explanations(explained), *_summary(comparison)]))
    if not version and (missed := comparison.auctions - comparison.identical):
        raise PreferenceNetError(f"{missed:,} of {comparison.auctions:,} were not reproduced")


def _money(micros: float) -> str:
    return f"{Decimal(micros) / MICROS_PER_UNIT:,.6f}"


def _prices(prices: Prices) -> str:
    return (
        ", ".join(f"{slot!r} {_money(price)}" for slot, price in sorted(prices.items())) or "none"
    )


def _explanations(explained: Iterable[Replayed]) -> Iterable[str]:
    for entry, answer in explained:
        request = entry.request
        yield f"Auction {entry.result.auction_id!r} at {entry.time:%Y-%m-%d %H:%M:%S} UTC"
        yield f"  request {request.request_id!r} to {request.mechanism!r}, seed {request.seed}"
        yield f"  floors: {_prices(request.floor_micros)}"
        for bid in request.bids:
            yield f"  {bid.bidder_id!r} bid: {_prices(bid.price_micros)}"
        logged = list(_outcome(request, entry.result))
        yield "Logged, " + "\n".join(logged)
        if not isinstance(answer, Exception):
            replayed = list(_outcome(request, answer))
            yield "Replayed, " + ("the same" if replayed == logged else "\n".join(replayed))
        yield ""


def _outcome(request: Request, result: Result) -> Iterable[str]:
    yield f"by version {result.mechanism_version!r}, in {result.currency!r}"
    for rejected in result.rejected_bids:
        yield f"  dropped {rejected.bidder_id!r} on {rejected.slot_id!r}: {rejected.reason}"
    for bidder in result.bidders:
        shares = ", ".join(f"{slot!r} {share:.2%}" for slot, share in bidder.allocation.items())
        payment = _money(bidder.expected_payment_micros)
        yield f"  {bidder.bidder_id!r} had shares {shares}; expected payment {payment}"
    bids = {bid.bidder_id: bid.price_micros for bid in request.bids}
    for award in result.awards:
        floor = request.floor_micros.get(award.slot_id, 0)
        bid = bids.get(award.bidder_id, {}).get(award.slot_id, 0)
        fraction = (award.price_micros - floor) / max(bid - floor, 1)
        yield (
            f"  {award.bidder_id!r} won {award.slot_id!r} at {_money(award.price_micros)}: the "
            f"floor, plus {fraction:.2%} of the way to its bid of {_money(bid)}"
        )
    if not result.awards:
        yield "  nothing was awarded"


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
    yield f"Logged:   {_sales(comparison.logged)}"
    yield f"Replayed: {_sales(comparison.replayed)}"


def _sales(sales: Sales) -> str:
    parts = [f"{sales.awards:,} awards"]
    parts += [f"{_money(micros)} {code}" for code, micros in sales.revenue_micros.items()]
    if sales.scored:
        parts.append(f"preference met in {sales.preference_met / sales.scored:.1%}")
    return "; ".join(parts)

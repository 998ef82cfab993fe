"""Results and questions as they are printed. Names and ids are shown as text, never as markup."""

import sys
from collections.abc import Sequence
from decimal import Decimal

import click
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pn_client.picture import Picture, percent
from pn_common.money import MICROS_PER_UNIT
from preferencenet.v1 import auction_pb2 as pb

_COLOURS = ("blue", "dark_orange", "green", "magenta", "cyan", "red")
_BAR_CELLS = 40


def printable(text: str) -> str:
    """Text with its control characters spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def money(micros: float) -> str:
    """Exact to the micro, with at least two decimals."""
    units, fraction = f"{Decimal(round(micros)) / MICROS_PER_UNIT:.6f}".split(".")
    return f"{units}.{fraction.rstrip('0').ljust(2, '0')}"


def _print(*lines: Text | Table | str) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000  # A file or pipe gets whole lines.
    for line in lines:
        console.print(line)


def _table(*rows: Sequence[str], words: int) -> list[str]:
    """A header and rows. The first `words` columns are set left, and the numbers after them right.

    Rich takes a millisecond for each table, and a file can hold many thousands of auctions.
    """
    columns = []
    for index, column in enumerate(zip(*rows, strict=True)):
        cells = [*map(printable, column)]
        width = max(map(cell_len, cells))
        align = str.ljust if index < words else str.rjust
        columns.append([align(cell, width + len(cell) - cell_len(cell)) for cell in cells])
    header, *lines = map("   ".join, zip(*columns, strict=True))
    return [click.style(header, bold=True), "-" * cell_len(header), *lines, ""]


def print_auction(
    result: pb.RunAuctionResponse, mechanism: pb.Mechanism, deliver_slot: str
) -> None:
    request = f"request {result.request_id}, " if result.request_id else ""
    title = f"{mechanism.name} {result.mechanism_version} ({request}seed {result.seed})"
    lines, slots = [click.style(printable(title), bold=True), ""], mechanism.slots[:]
    sales = {award.slot_id: (award.bidder_id, money(award.price_micros)) for award in result.awards}
    lines += _table(
        ["Slot", "Awarded to", f"Price ({result.currency})"],
        *(
            [slot, *sales.get(slot, ("(unsold)", ""))]
            for slot in ([deliver_slot] if deliver_slot else slots)
        ),
        words=2,
    )
    if result.bidders:
        rows = (
            [
                bidder.bidder_id,
                *(percent(bidder.allocation.get(slot, 0)) for slot in slots),
                money(bidder.expected_payment_micros),
                _regret(bidder),
            ]
            for bidder in result.bidders
        )
        lines += _table(["Bidder", *slots, "Expected payment", "Regret"], *rows, words=1)
    if result.HasField("preference_score"):
        met = "met" if result.preference_met else "not met"
        lines.append(f"Preference: {met} (score {result.preference_score:.2f})")
    for bid in result.rejected_bids:
        reason = pb.RejectionReason.Name(bid.reason).removeprefix("REJECTION_REASON_")
        line = f"Rejected: {bid.bidder_id} on {bid.slot_id}: {reason.lower().replace('_', ' ')}"
        lines.append(click.style(printable(line), "red"))
    for warning in result.warnings:
        bidder = f"{warning.bidder_id}: " if warning.bidder_id else ""
        lines.append(click.style(printable(f"Warning: {bidder}{warning.message}"), "yellow"))
    click.echo("\n".join(lines), sys.stdout)


def _regret(bidder: pb.BidderResult) -> str:
    if not bidder.HasField("regret_micros"):
        return "not checked"
    proven = bidder.regret_kind == pb.REGRET_KIND_PROVEN
    return f"{money(bidder.regret_micros)} ({'proven' if proven else 'lower bound'})"


def print_mechanisms(mechanisms: Sequence[pb.Mechanism]) -> None:
    if not mechanisms:
        _print("The server has no mechanism yet. Train one with: pn-trainer train SPEC.toml")
    for index, mechanism in enumerate(mechanisms):
        facts = Table.grid(padding=(0, 2))
        facts.add_column(style="dim")
        facts.add_column(overflow="fold")
        for name, value in _facts(mechanism).items():
            if value:
                facts.add_row(f"  {name}", plain(value))
        _print(*[""] * bool(index), plain(f"{mechanism.name} {mechanism.version}", "bold"), facts)


def _facts(mechanism: pb.Mechanism) -> dict[str, str]:
    audit, rollout = mechanism.audit, mechanism.rollout
    demand = "unit" if mechanism.demand == pb.DEMAND_UNIT else "additive"
    facts = {
        "Family": f"{mechanism.family}, {demand} demand, {mechanism.currency}",
        "Slots": ", ".join(mechanism.slots),
        "Supply": ", ".join(map(percent, mechanism.supply)),
        "Bidders": ", ".join(mechanism.bidder_ids) or f"any, with {mechanism.seats} seats",
        "Preference": mechanism.preference.rests_on or "none; trained for revenue alone",
        "Candidate": rollout.candidate_version
        and f"{rollout.candidate_version}, on {percent(rollout.candidate_share)} of auctions",
        "Shadow": rollout.shadow_version,
        "Failed gates": "; ".join(mechanism.failed_gates),
    }
    if mechanism.HasField("audit"):
        facts["Revenue"] = f"{money(audit.revenue_micros)} an auction, {audit.share_sold:.1%} sold"
        facts["Regret"] = f"{money(audit.mean_regret_micros)} an auction (lower bound)"
        if audit.HasField("scorer_pca"):
            facts["PCA"] = f"{audit.scorer_pca:.1%} by the scorer's own verdict"
    return facts


def print_picture(picture: Picture, title: str) -> None:
    grid = Table.grid(padding=(0, 2))
    for _ in range(3):
        grid.add_column(overflow="fold")
    for bar in picture.bars:
        drawn, numbers = Text(), []
        for part in bar.parts:
            who, share = part.advertiser, part.share
            colour = _COLOURS[who.seat % len(_COLOURS)]
            width = round(min(part.start + (share or 0), 1) * _BAR_CELLS) - len(drawn)
            drawn.append((who.letter * width)[:width], f"reverse {colour}")
            amount = "no bid" if share is None else percent(share)
            numbers.append(plain(f"{who.name} {amount}", colour))
        drawn.append("." * (_BAR_CELLS - len(drawn)), "dim")
        grid.add_row(
            plain(bar.slot),
            drawn,
            Text(", ").join([*numbers, Text(f"unsold {percent(bar.unsold)}")]),
        )
    _print("", plain(title, "bold"), grid)
    if picture.absent:
        _print(plain(f"Did not bid at all: {', '.join(who.name for who in picture.absent)}"))

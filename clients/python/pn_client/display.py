"""Results and questions as they are printed. Names and ids are shown as text, never as markup."""

from collections.abc import Iterable, Sequence
from decimal import Decimal

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pn_client.picture import Picture, percent
from pn_common.money import MICROS_PER_UNIT
from preferencenet.v1 import auction_pb2 as pb

_COLOURS = ("blue", "dark_orange", "green", "magenta", "cyan", "red")
_BAR_CELLS = 40


def plain(text: str, style: str = "") -> Text:
    """Text with its control characters spelled out."""
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text), style)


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


def _table(header: Sequence[str], rows: Iterable[Sequence[str]], *, words: int) -> Table:
    """The first `words` columns are set left, and the numbers after them right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(plain(name), justify="left" if index < words else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    return table


def print_auction(
    result: pb.RunAuctionResponse, mechanism: pb.Mechanism, deliver_slot: str
) -> None:
    request = f"request {result.request_id}, " if result.request_id else ""
    _print(
        plain(f"{mechanism.name} {result.mechanism_version} ({request}seed {result.seed})", "bold"),
        "",
    )
    awards = {award.slot_id: award for award in result.awards}
    rows = [
        [slot, awards[slot].bidder_id, money(awards[slot].price_micros)]
        if slot in awards
        else [slot, "(unsold)", ""]
        for slot in ([deliver_slot] if deliver_slot else mechanism.slots)
    ]
    _print(_table(["Slot", "Awarded to", f"Price ({result.currency})"], rows, words=2), "")
    if result.bidders:
        rows = [
            [
                bidder.bidder_id,
                *(percent(bidder.allocation.get(slot, 0)) for slot in mechanism.slots),
                money(bidder.expected_payment_micros),
                _regret(bidder),
            ]
            for bidder in result.bidders
        ]
        _print(
            _table(["Bidder", *mechanism.slots, "Expected payment", "Regret"], rows, words=1), ""
        )
    if result.HasField("preference_score"):
        met = "met" if result.preference_met else "not met"
        _print(f"Preference: {met} (score {result.preference_score:.2f})")
    for bid in result.rejected_bids:
        reason = pb.RejectionReason.Name(bid.reason).removeprefix("REJECTION_REASON_")
        _print(
            plain(
                f"Rejected: {bid.bidder_id} on {bid.slot_id}: {reason.lower().replace('_', ' ')}",
                "red",
            )
        )
    for warning in result.warnings:
        bidder = f"{warning.bidder_id}: " if warning.bidder_id else ""
        _print(plain(f"Warning: {bidder}{warning.message}", "yellow"))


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

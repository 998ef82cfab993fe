"""Results and questions as they are printed. Names and ids are shown as text, never as markup."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from pn_client.commands.results import result_lines
from pn_client.commands.terminal import echo, money, printable
from pn_client.picture import Picture, percent
from preferencenet.v1 import auction_pb2 as pb

_COLOURS = ("blue", "dark_orange", "green", "magenta", "cyan", "red")
_BAR_CELLS = 40


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def _print(*lines: Text | Table | str) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000  # A file or pipe gets whole lines.
    for line in lines:
        console.print(line)


def print_auction(
    result: pb.RunAuctionResponse, mechanism: pb.Mechanism, deliver_slot: str = ""
) -> None:
    echo(result_lines(result, mechanism, deliver_slot))


def print_mechanisms(mechanisms: Sequence[pb.Mechanism]) -> None:
    if not mechanisms:
        _print("The server has no mechanism yet. Train one with: pn-trainer train SPEC.toml")
    for index, mechanism in enumerate(mechanisms):
        facts = Table.grid(padding=(0, 2))
        facts.add_column(style="dim")
        facts.add_column(overflow="fold")
        for name, value in _facts(mechanism).items():
            if value:
                facts.add_row(plain(f"  {name}"), plain(value))
        _print(*[""] * bool(index), plain(f"{mechanism.name} {mechanism.version}", "bold"), facts)


def _facts(mechanism: pb.Mechanism) -> dict[str, str]:
    audit, rollout = mechanism.audit, mechanism.rollout
    ranked = mechanism.format == pb.FORMAT_RANKED
    facts = (_ranked_facts if ranked else _slots_facts)(mechanism) | {
        "Canary": rollout.candidate_version
        and f"{rollout.candidate_version}, on {percent(rollout.candidate_share)} of auctions",
        "Shadow": rollout.shadow_version,
        "Failed gates": "; ".join(mechanism.failed_gates),
    }
    if mechanism.HasField("audit"):
        facts["Revenue"] = f"{money(audit.revenue_micros)} an auction, {audit.share_sold:.1%} sold"
        for name, revenue in sorted(audit.baseline_revenue_micros.items()):
            facts[f"Baseline: {name}"] = f"{money(revenue)} an auction, on the same bids"
        bound = "" if ranked else " (lower bound)"
        facts["Regret"] = f"{money(audit.mean_regret_micros)} an auction{bound}"
        if audit.HasField("scorer_pca"):
            facts["Fair (PCA)"] = f"in {audit.scorer_pca:.1%} of auctions, by the learned scorer"
    return facts


def _slots_facts(mechanism: pb.Mechanism) -> dict[str, str]:
    demand = "unit" if mechanism.demand == pb.DEMAND_UNIT else "additive"
    count = (
        "any number" if mechanism.any_number_of_bidders else f"any, with {mechanism.seats} seats"
    )
    return {
        "Family": f"{mechanism.family}, {demand} demand, {mechanism.currency}",
        "Slots": ", ".join(mechanism.slots),
        "Supply": ", ".join(map(percent, mechanism.supply)),
        "Bidders": ", ".join(mechanism.bidder_ids) or count,
        "Preference": mechanism.preference.rests_on or "none; trained for revenue alone",
    }


def _ranked_facts(mechanism: pb.Mechanism) -> dict[str, str]:
    ranked = mechanism.ranked
    positions = zip(mechanism.slots, ranked.weights, strict=True)
    return {
        "Family": f"ranked, {ranked.pricing} pricing, {mechanism.currency}",
        "Positions": ", ".join(f"{name} (weight {weight:g})" for name, weight in positions),
        "Attributes": ", ".join(ranked.attributes),
        "Context": ", ".join(ranked.context),
        "Segments": ", ".join(ranked.segments),
        "Goals": ", ".join(ranked.goals) or "none; trained for revenue alone",
        "Preference": mechanism.preference.rests_on,
    }


def print_picture(picture: Picture, title: str) -> None:
    grid = Table.grid(padding=(0, 2))
    for _ in range(3):
        grid.add_column(overflow="fold")
    for bar in picture.bars:
        drawn, numbers = Text(), []
        for part in bar.parts:
            series, share = part.series, part.share
            colour = _COLOURS[series.index % len(_COLOURS)]
            width = round(min(part.start + (share or 0), 1) * _BAR_CELLS) - len(drawn)
            drawn.append((series.letter * width)[:width], f"reverse {colour}")
            amount = "no bid" if share is None else percent(share)
            numbers.append(plain(f"{series.name} {amount}", colour))
        drawn.append("." * (_BAR_CELLS - len(drawn)), "dim")
        if bar.rest:
            numbers.append(plain(f"{picture.rest_name} {percent(bar.rest)}"))
        grid.add_row(plain(bar.name), drawn, Text(", ").join(numbers))
    _print("", plain(title, "bold"), grid)
    if picture.absent:
        _print(plain(f"Did not bid at all: {', '.join(picture.absent)}"))

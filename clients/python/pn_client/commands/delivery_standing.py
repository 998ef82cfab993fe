"""pn-client delivery."""

from collections.abc import Iterator, Mapping

from pn_client import Client
from pn_client.commands.terminal import (
    counted,
    echo,
    enum_words,
    print_json,
    printable,
    styled,
    table,
)
from preferencenet.v1 import auction_pb2 as pb

_COLOURS = {pb.GOAL_STATE_ON_TRACK: "green", pb.GOAL_STATE_OFF_TRACK: "red"}
_STALE_SECONDS = 60
_TIME_UNITS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}


def show(client: Client, name: str, limit: int, as_json: bool) -> None:
    delivery = client.get_delivery(name, limit=limit)
    if as_json:
        print_json(delivery, indent=2)
    else:
        mechanism = client.get_mechanism(name, mechanism_version=delivery.mechanism_version)
        echo(standing_lines(delivery, mechanism))


def standing_lines(delivery: pb.GetDeliveryResponse, mechanism: pb.Mechanism) -> Iterator[str]:
    window = _duration(delivery.window_seconds)
    title = f"{mechanism.name} {delivery.mechanism_version}: delivery over a window of {window}"
    yield styled(title, bold=True)
    yield "Exposure counts each showing of an ad by the weight of its position."
    if delivery.age_seconds > _STALE_SECONDS:
        age = f"{delivery.age_seconds:,.0f} s"
        yield styled(f"Warning: the server last reached the delivery store {age} ago.", "yellow")
    yield ""
    segments = list(mechanism.ranked.segments)
    rows = [
        [segment, f"{delivery.audience.get(segment, 0):.1%}", f"{exposure:,.1f}", share]
        for segment, share in zip(segments, _shares(delivery.exposure, segments), strict=True)
        for exposure in [delivery.exposure.get(segment, 0)]
    ]
    if unknown := delivery.exposure.get(""):
        rows.append(["(unknown)", "", f"{unknown:,.1f}", ""])
    if rows:
        header = ["Segment", "Share of audience", "Exposure", "Share of exposure"]
        yield from table(header, *rows, words=1)
    if not delivery.goals:
        yield "This mechanism has no delivery goals."
    for goal in delivery.goals:
        by_attribute = goal.kind == "learned" and mechanism.ranked.label_rows
        yield from _goal(goal, segments, by_attribute or "bidder")


def _goal(goal: pb.GoalStanding, segments: list[str], row_name: str) -> Iterator[str]:
    state = enum_words(pb.GoalState, goal.state)
    yield styled(f"{goal.name}: {state}", _COLOURS.get(goal.state), bold=True)
    yield printable(f"  Goal: {goal.target}")
    yield printable(f"  Now:  {goal.summary}")
    yield ""
    if not goal.furthest:
        return
    scored = any(row.HasField("score") for row in goal.furthest)
    header = [f"Furthest ({row_name})", "State", "Exposure", *segments, "Gap (points)"]
    rows = (
        [
            row.bidder_id,
            enum_words(pb.GoalState, row.state),
            f"{sum(row.exposure.values()):,.1f}",
            *_shares(row.exposure, segments),
            f"{100 * row.gap:.1f}",
            *[f"{row.score:.2f}" if row.HasField("score") else ""] * scored,
        ]
        for row in goal.furthest
    )
    for line in table([*header, *["Score"] * scored], *rows, words=2):
        yield line and f"  {line}"


def _shares(exposure: Mapping[str, float], segments: list[str]) -> list[str]:
    """Each segment's share of the exposure whose segment is known."""
    amounts = [exposure.get(segment, 0) for segment in segments]
    return [f"{amount / sum(amounts):.1%}" if any(amounts) else "-" for amount in amounts]


def _duration(seconds: int) -> str:
    unit, length = next(item for item in _TIME_UNITS.items() if seconds % item[1] == 0)
    return counted(seconds // length, unit)

"""pn-client auction and pn-client mechanisms."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from pn_client import Client
from pn_client._requests import auction_request
from pn_client.commands.display import print_auction, print_mechanisms
from pn_client.commands.terminal import print_json, printable
from pn_client.files.bid_csv import read_bid_table
from pn_client.files.bid_json import micros_of, read_bid_json
from pn_common.columns import Choices
from pn_common.errors import InvalidInputError
from pn_common.garbage import collector_paused
from pn_common.names import Names
from pn_common.text import read_text
from preferencenet.v1 import auction_pb2 as pb


def run_file(
    client: Client,
    name: str,
    file: str,
    *,
    floors: Sequence[str],
    context: Sequence[str],
    seed: int | None,
    choices: Choices,
    as_json: bool,
    **overrides: Any,
) -> None:
    """Options on the command line take the place of what the file says."""
    path = Path("/dev/stdin" if file == "-" else file)
    if not path.exists():
        raise click.UsageError(
            f"there is no file {file}; give the mechanism's NAME, then a FILE of bids"
        )
    if not all("=" in pair for pair in context):
        raise click.UsageError("give --context as KEY=VALUE, such as page=home")
    text = read_text(path)
    describe = functools.cache(
        lambda name, version: client.get_mechanism(name, mechanism_version=version)
    )
    default_name = functools.cache(lambda: name or _only_mechanism(client))
    given = auction_request(name, **{key: value for key, value in overrides.items() if value})
    given.context.update(dict(pair.split("=", 1) for pair in context))
    if path.suffix.lower() in (".json", ".jsonl") or text.lstrip()[:1] in ("{", "["):
        if choices != Choices.of_options((), ()):
            raise click.UsageError("--column, --ignore and --unit are for tables, not for JSON")
        requests, notes = read_bid_json(path, text)
    else:
        mechanism = describe(default_name(), given.mechanism_version)
        with collector_paused():
            requests, notes = read_bid_table(path, text, mechanism, choices)
    for note in notes:
        click.echo(printable(note), err=True)
    for number, request in enumerate(requests):
        request.MergeFrom(given)
        request.mechanism = request.mechanism or default_name()
        if overrides["positions"] is not None:
            request.positions = overrides["positions"]
        if seed is not None:
            # Draws are hashes of the seed, so those of neighbouring seeds are independent.
            request.seed = (seed + number) % 2**64
        if request.segment:
            segments = describe(request.mechanism, request.mechanism_version).ranked.segments
            request.segment = Names(segments).find(request.segment) or request.segment
        for floor in floors:
            _set_floor(request, floor, describe(request.mechanism, request.mechanism_version))

    failed = 0
    for number, (request, result) in enumerate(zip(requests, _run(client, requests), strict=True)):
        failed += result.HasField("error")
        if as_json:
            print_json(result, indent=2 if len(requests) == 1 else None)
            continue
        click.echo("\n" * bool(number), nl=False)
        if result.HasField("error"):
            click.echo(
                printable(f"Auction {result.request_id or number + 1}: {result.error.message}")
            )
        else:
            mechanism = describe(request.mechanism, result.mechanism_version)
            print_auction(result, mechanism, request.deliver_slot)
    if failed:
        raise InvalidInputError(f"{failed} of {len(requests)} auctions failed")


def _set_floor(request: pb.RunAuctionRequest, floor: str, mechanism: pb.Mechanism) -> None:
    slot, _, price = floor.rpartition("=")
    micros = micros_of(price, "--floor")
    if mechanism.format != pb.FORMAT_RANKED:
        request.floor_micros.update(dict.fromkeys([slot] if slot else mechanism.slots, micros))
    elif slot:
        raise click.UsageError("a ranked auction has one floor for all positions: --floor PRICE")
    else:
        request.bid_floor_micros = micros


def _run(client: Client, requests: list[pb.RunAuctionRequest]) -> Iterator[pb.RunAuctionResponse]:
    if len(requests) == 1:
        return iter([client.run_request(requests[0])])
    # A stream takes a file of any length, at the pace that the server can answer.
    return client.stream_auctions(requests)


def _only_mechanism(client: Client) -> str:
    names = [mechanism.name for mechanism in client.list_mechanisms()]
    if not names:
        raise InvalidInputError("the server has no mechanism yet; run pn-trainer train SPEC.toml")
    if len(names) > 1:
        raise click.UsageError(f"say which mechanism, before the file: {', '.join(names)}")
    return names[0]


def describe(client: Client, name: str | None, as_json: bool) -> None:
    mechanisms = [client.get_mechanism(name)] if name else client.list_mechanisms()
    if as_json:
        print_json(pb.ListMechanismsResponse(mechanisms=mechanisms), indent=2)
    else:
        print_mechanisms(mechanisms)

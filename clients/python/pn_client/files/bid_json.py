"""Auctions from a JSON file of bids. The formats are in docs/files.md."""

import json
from collections import Counter
from contextlib import suppress
from decimal import Decimal, DecimalException
from pathlib import Path
from typing import Any

from google.protobuf import json_format

from pn_common.errors import InvalidInputError, nearest
from pn_common.money import MAX_AMOUNT, to_micros
from pn_common.numerals import NOT_FINITE, is_missing
from pn_common.text import fold, json_records, quote
from preferencenet.v1.auction_pb2 import RunAuctionRequest

_FIELDS = RunAuctionRequest.DESCRIPTOR.fields_by_name
_AS_TEXT = dict.fromkeys(["parse_int", "parse_float", "parse_constant"], str)
"""As text, a number keeps every digit, and protobuf takes it for an id or for a number alike."""


def read_bid_json(path: Path, text: str) -> tuple[list[RunAuctionRequest], list[str]]:
    """The auctions, and notes for the user. A file has one, a list of them, or one on each line.

    Each is a RunAuctionRequest, in which `prices`, `floors`, `bid` and `floor` take units.
    """
    notes: list[str] = []
    if not text.strip():
        raise InvalidInputError(f"{path} is empty")
    try:
        auctions = json_records(text, object_pairs_hook=_distinct_keys, **_AS_TEXT)
        return [_request(auction, notes) for auction in auctions], notes
    except (InvalidInputError, json_format.ParseError) as error:
        raise InvalidInputError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"{path} is not valid JSON: {error}") from None


def micros_of(amount: object, what: str) -> int:
    """An amount in units of the currency, given as a number or as its digits."""
    with suppress(DecimalException):
        if abs(units := Decimal(str(amount))) <= MAX_AMOUNT:
            return to_micros(units)
    raise InvalidInputError(f"{what} is {quote(str(amount))}; give an amount such as 1.25")


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InvalidInputError(f"the key {quote(key)} appears twice in one object")
    return mapping


def _request(given: Any, notes: list[str]) -> RunAuctionRequest:
    match given:
        case {"candidates": [*candidates]} if not given.get("bids"):
            units = {"floor": "bid_floor_micros", "bid_floor": "bid_floor_micros"}
            given["candidates"] = [ad for each in candidates if (ad := _candidate(each, notes))]
        case {"bids": dict() | list() as bids}:
            units = {"floors": "floor_micros"}
            if isinstance(bids, dict):
                bids = [{"bidder_id": bidder, "prices": prices} for bidder, prices in bids.items()]
            given["bids"] = [_bid(bid, notes) for bid in bids]
        case _:
            raise InvalidInputError(
                'an auction is like {"bids": {"acme": {"women": 0.8}}}, or for a ranked mechanism '
                '{"candidates": [{"bidder_id": "acme", "bid": 0.8}]}'
            )
    for key in given.keys() - {*_FIELDS, *(field.json_name for field in _FIELDS.values()), *units}:
        hint = nearest(key[:60], [*_FIELDS, *units])
        raise InvalidInputError(f"unknown key {quote(key)}; the nearest known one is {hint!r}")
    return json_format.Parse(json.dumps(_for_wire(given, units)), RunAuctionRequest())


def _bid(given: Any, notes: list[str]) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise InvalidInputError('a bid is like {"bidder_id": "acme", "prices": {"women": 0.8}}')
    if isinstance(prices := given.get("prices"), dict):
        given["prices"] = {slot: bid for slot, bid in prices.items() if _is_bid(bid, given, notes)}
    return _for_wire(given, {"prices": "price_micros"})


def _candidate(given: Any, notes: list[str]) -> dict[str, Any] | None:
    if not isinstance(given, dict) or not (
        keys := given.keys() & {"bid", "bid_micros", "bidMicros"}
    ):
        raise InvalidInputError('a candidate is like {"bidder_id": "acme", "bid": 0.8}')
    if "bidder" in given:
        given["bidder_id"] = given.pop("bidder")
    if not all(_is_bid(given[key], given, notes) for key in keys):
        return None
    return _for_wire(given, {"bid": "bid_micros", "floor": "floor_micros"})


def _is_bid(price: Any, owner: dict[str, Any], notes: list[str]) -> bool:
    """One price that is NaN or infinite should not lose the whole file."""
    if spoiled := NOT_FINITE.fullmatch(str(price)):
        bidder = quote(str(owner.get("bidder_id", "")))
        notes.append(f"Left out a bid of {bidder}: {price} is not a price.")
    return not (spoiled or is_missing(str(price)))


def _for_wire(given: dict[str, Any], units: dict[str, str]) -> dict[str, Any]:
    """Without nulls, and with amounts in micros under the keys that `units` gives."""
    fields = {key: _plain_map(value) for key, value in given.items() if value is not None}
    for key in [key for key in units if key in fields]:
        amounts = fields.pop(key)
        if fold(units[key]) in map(fold, fields):
            raise InvalidInputError(f"give {key} or {units[key]}, not both")
        if key not in ("prices", "floors"):
            fields[units[key]] = micros_of(amounts, f"the {key}")
        elif isinstance(amounts, dict):
            fields[units[key]] = {
                slot: micros_of(amount, f"the {key[:-1]} for {quote(slot)}")
                for slot, amount in amounts.items()
            }
        else:
            raise InvalidInputError(f'{key} are by slot, like {{"women": 0.8, "men": 0.6}}')
    return fields


def _plain_map(value: Any) -> Any:
    """A map without its nulls. An attribute may be true or false, which is text on the wire."""
    if not isinstance(value, dict):
        return value
    kept = {key: each for key, each in value.items() if each is not None}
    return {key: json.dumps(each) if isinstance(each, bool) else each for key, each in kept.items()}

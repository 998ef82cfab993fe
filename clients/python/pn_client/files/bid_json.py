"""Auctions from a JSON file of bids. The formats are in docs/client.md."""

import json
from contextlib import suppress
from decimal import Decimal, DecimalException
from pathlib import Path
from typing import Any

from google.protobuf import json_format

from pn_common.errors import InvalidInputError, nearest
from pn_common.money import MAX_AMOUNT, to_micros
from pn_common.tables import fold, quote
from preferencenet.v1.auction_pb2 import RunAuctionRequest

_FIELDS = {
    name: field.name
    for field in RunAuctionRequest.DESCRIPTOR.fields
    for name in (field.name, field.json_name)
}


def read_bid_json(path: Path, text: str) -> list[RunAuctionRequest]:
    """A RunAuctionRequest or a list of them. `prices` and `floors` take units, not micros."""
    try:
        given = json.loads(text, parse_float=Decimal, object_pairs_hook=_distinct_keys)
        return [_request(auction) for auction in (given if isinstance(given, list) else [given])]
    except (InvalidInputError, json_format.ParseError) as error:
        raise InvalidInputError(f"{path}: {error}") from None
    except (ValueError, RecursionError, DecimalException) as error:
        raise InvalidInputError(f"{path} is not valid JSON: {error}") from None


def micros_of(amount: object, what: str) -> int:
    """An amount in units of the currency, given as a number or as its digits."""
    with suppress(DecimalException):
        if abs(units := Decimal(str(amount))) <= MAX_AMOUNT:
            return to_micros(units)
    raise InvalidInputError(f"{what} is {quote(str(amount))}; give an amount such as 1.25")


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise InvalidInputError(f"the key {quote(key)} appears twice in one object")
        mapping[key] = value
    return mapping


def _request(given: Any) -> RunAuctionRequest:
    if not isinstance(given, dict) or not isinstance(given.get("bids"), dict | list):
        raise InvalidInputError('an auction is like {"bids": {"acme": {"women": 0.8}}}')
    for key in given.keys() - {*_FIELDS, "floors"}:
        hint = nearest(key[:60], [*_FIELDS.values(), "floors"])
        raise InvalidInputError(f"unknown key {quote(key)}; the nearest known one is {hint!r}")
    fields = _in_micros(given, "floors", "floor_micros", "the floor")
    bids = given["bids"]
    if isinstance(bids, dict):
        bids = [{"bidder_id": bidder, "prices": prices} for bidder, prices in bids.items()]
    if not all(isinstance(bid, dict) for bid in bids):
        raise InvalidInputError('a bid is like {"bidder_id": "acme", "prices": {"women": 0.8}}')
    fields["bids"] = [_in_micros(bid, "prices", "price_micros", "the price") for bid in bids]
    # The library takes floats, not decimals, and refuses any that is not a whole number of micros.
    return json_format.Parse(json.dumps(fields, default=float), RunAuctionRequest())


def _in_micros(given: dict[str, Any], units_key: str, micros_key: str, what: str) -> dict[str, Any]:
    fields = dict(given)
    amounts = fields.pop(units_key, None)
    if amounts is None:
        return fields
    if any(fold(key) == fold(micros_key) for key in fields):
        raise InvalidInputError(f"give {units_key} or {micros_key}, not both")
    if not isinstance(amounts, dict):
        raise InvalidInputError(f'{units_key} are by slot, like {{"women": 0.8, "men": 0.6}}')
    fields[micros_key] = {
        slot: micros_of(amount, f"{what} for {quote(slot)}")
        for slot, amount in amounts.items()
        if amount is not None
    }
    return fields

"""Auctions from a JSON file of bids. The formats are in docs/files.md."""

import json
import re
from collections.abc import Iterator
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
_GAP = re.compile(r"\s*")
_UNITS_OF_RANKED = {"floor": "bid_floor_micros", "bid_floor": "bid_floor_micros"}
_UNITS_OF_CANDIDATE = {"bid": "bid_micros", "floor": "floor_micros"}
_IDS = {"requestid", "bidderid", "adid", "segment", "deliverslot"}


def read_bid_json(path: Path, text: str) -> tuple[list[RunAuctionRequest], list[str]]:
    """The auctions, and notes for the user. A file has one, a list of them, or one on each line.

    Each is a RunAuctionRequest, in which `prices`, `floors`, `bid` and `floor` take units.
    """
    notes: list[str] = []
    try:
        return [_request(auction, notes) for auction in _auctions(text)], notes
    except (InvalidInputError, json_format.ParseError) as error:
        raise InvalidInputError(f"{path}: {error}") from None
    except (ValueError, RecursionError, DecimalException) as error:
        raise InvalidInputError(f"{path} is not valid JSON: {error}") from None


def _auctions(text: str) -> Iterator[Any]:
    decoder = json.JSONDecoder(parse_float=Decimal, object_pairs_hook=_distinct_keys)
    end, last = 0, len(text.rstrip())
    while not end or end < last:
        gap = _GAP.match(text, end)
        given, end = decoder.raw_decode(text, gap.end() if gap else end)
        yield from given if isinstance(given, list) else [given]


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


def _request(given: Any, notes: list[str]) -> RunAuctionRequest:
    match given:
        case {"candidates": [*candidates]} if not given.get("bids"):
            units = _UNITS_OF_RANKED
            ads = [_candidate(candidate, notes) for candidate in candidates]
            fields = given | {"candidates": list(filter(None, ads))}
        case {"bids": dict() | list() as bids}:
            units = {"floors": "floor_micros"}
            if isinstance(bids, dict):
                bids = [{"bidder_id": bidder, "prices": prices} for bidder, prices in bids.items()]
            fields = given | {"bids": [_bid(bid, notes) for bid in bids]}
        case _:
            raise InvalidInputError(
                'an auction is like {"bids": {"acme": {"women": 0.8}}}, or for a ranked mechanism '
                '{"candidates": [{"bidder_id": "acme", "bid": 0.8}]}'
            )
    for key in given.keys() - {*_FIELDS, *units}:
        hint = nearest(key[:60], [*_FIELDS.values(), *units])
        raise InvalidInputError(f"unknown key {quote(key)}; the nearest known one is {hint!r}")
    # The library takes floats, not decimals, and refuses any that is not a whole number of micros.
    return json_format.Parse(
        json.dumps(_for_wire(fields, units), default=float), RunAuctionRequest()
    )


def _bid(given: Any, notes: list[str]) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise InvalidInputError('a bid is like {"bidder_id": "acme", "prices": {"women": 0.8}}')
    if isinstance(prices := given.get("prices"), dict):
        kept = {slot: price for slot, price in prices.items() if _is_bid(price, given, notes)}
        given = given | {"prices": kept}
    return _for_wire(given, {"prices": "price_micros"})


def _candidate(given: Any, notes: list[str]) -> dict[str, Any] | None:
    if not isinstance(given, dict) or given.keys().isdisjoint(["bid", "bid_micros", "bidMicros"]):
        raise InvalidInputError('a candidate is like {"bidder_id": "acme", "bid": 0.8}')
    if not all(
        _is_bid(bid, given, notes)
        for key, bid in given.items()
        if fold(key) in ("bid", "bidmicros")
    ):
        return None
    fields = {"bidder_id" if key == "bidder" else key: value for key, value in given.items()}
    if isinstance(quality := fields.get("quality"), float):
        fields["quality"] = json.dumps(quality)  # NaN or Infinity, which the server will list.
    return _for_wire(fields, _UNITS_OF_CANDIDATE)


def _is_bid(price: Any, owner: dict[str, Any], notes: list[str]) -> bool:
    """Only NaN and Infinity are read as floats. One of them should not lose the whole file."""
    if isinstance(price, float):
        bidder = quote(str(owner.get("bidder_id", owner.get("bidder", ""))))
        notes.append(f"Left out a bid of {bidder}: {json.dumps(price)} is not a price.")
    return not (price is None or isinstance(price, float))


def _for_wire(given: dict[str, Any], units: dict[str, str]) -> dict[str, Any]:
    """With amounts in micros under the keys that `units` gives, and with numeric ids as text."""
    fields = {key: value for key, value in given.items() if key not in units}
    for key, value in fields.items():
        if key in ("attributes", "context") and isinstance(value, dict):
            fields[key] = {name: _as_text(text) for name, text in value.items() if text is not None}
        elif fold(key) in _IDS:
            fields[key] = _as_text(value)
    for key, micros_key in units.items():
        if (amounts := given.get(key)) is None:
            continue
        if fold(micros_key) in map(fold, fields):
            raise InvalidInputError(f"give {key} or {micros_key}, not both")
        if key not in ("prices", "floors"):
            fields[micros_key] = micros_of(amounts, f"the {key}")
        elif isinstance(amounts, dict):
            fields[micros_key] = {
                slot: micros_of(amount, f"the {key[:-1]} for {quote(slot)}")
                for slot, amount in amounts.items()
                if amount is not None
            }
        else:
            raise InvalidInputError(f'{key} are by slot, like {{"women": 0.8, "men": 0.6}}')
    return fields


def _as_text(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, int) else value

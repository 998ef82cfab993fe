"""The server's own auction log, as batches like those of any other log."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import polars as pl

from pn_core.auction_log.files import Entry, is_auction_log, read_entries
from pn_trainer.traffic.log_columns import LogColumns, Wanted
from pn_trainer.traffic.log_sources import Batch

_BATCH_ROWS = 100_000
_NUMBERS = ("time", "bid_micros", "floor_micros", "quality", "positions")
_Row = dict[str, object]


def served_files(path: Path, files: list[Path]) -> list[Path]:
    """The parts of a server's log among a path's files. A whole folder is read as one."""
    served = list(filter(is_auction_log, files))
    return [path] if served and is_auction_log(path) else served


def served_batches(paths: list[Path], mechanism: str, wanted: Wanted) -> Iterator[Batch]:
    """Bids that lost to a floor or for want of a seat are values like any other, and are kept."""
    attributes = {name: f"attribute {name}" for name in wanted.attributes}
    context = {name: f"context {name}" for name in wanted.context}
    text = ["auction", "bidder", "slot", "segment", "currency"]
    text += [*attributes.values(), *context.values()]
    schema = dict.fromkeys(text, pl.String()) | dict.fromkeys(_NUMBERS, pl.Float64())
    named = LogColumns.model_validate({"attributes": attributes, "context": context})
    columns = replace(wanted, columns=named).understand(list(schema))
    for path in paths:
        rows = (
            row | {"line": number}
            for number, entry in enumerate(read_entries(path), start=1)
            if entry.request.mechanism == mechanism
            for row in _rows(entry, ranked=not wanted.slots)
        )
        while some := list(islice(rows, _BATCH_ROWS)):
            frame = pl.from_dicts(some, schema={**schema, "line": pl.UInt32()}, strict=False)
            by_place = frame.rename({name: str(place) for place, name in enumerate(schema)})
            yield Batch(str(path), columns, by_place.lazy(), numbered_by="auction")


def _rows(entry: Entry, *, ranked: bool) -> Iterator[_Row]:
    """A row without a bidder stands for the auction itself, and holds a floor for everybody."""
    request, result = entry.request, entry.result
    if request.size and ranked != (request.candidates is not None):
        return
    key: _Row = {"auction": f"{result.auction_id} {entry.time.timestamp()} {request.seed}"}
    yield key | {
        "time": entry.time.timestamp(),
        "currency": result.currency,
        "segment": request.segment,
        "positions": request.positions,
        "floor_micros": max(request.bid_floor_micros, 0),
        **{f"context {name}": value for name, value in request.context.items()},
    }
    for slot, floor in request.floor_micros.items():
        yield key | {"slot": slot, "floor_micros": max(floor, 0)}
    for bid in request.bids:
        bidder = key | {"bidder": bid.bidder_id, "floor_micros": 0}
        for slot, price in bid.price_micros.items():
            if price >= 0 and slot:
                yield bidder | {"slot": slot, "bid_micros": price}
    if ads := request.candidates:
        for at, price in enumerate(ads.bid_micros):
            quality = ads.qualities[at] if ads.qualities else 1.0
            if price >= 0 and quality is not None and quality >= 0:
                yield key | {
                    "bidder": ads.bidder_ids[at],
                    "bid_micros": price,
                    "quality": quality,
                    "floor_micros": max(ads.floor_micros[at], 0) if ads.floor_micros else 0,
                    **{f"attribute {name}": values[at] for name, values in ads.attributes.items()},
                }

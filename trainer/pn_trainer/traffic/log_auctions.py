"""Groups a log's rows into auctions."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pn_common.bid_columns import TELL_AUCTIONS_APART
from pn_common.errors import InvalidInputError
from pn_common.text import quote
from pn_trainer.traffic.log_checks import KEY_HINT, place_of, varies
from pn_trainer.traffic.log_columns import Wanted
from pn_trainer.traffic.log_table import BidLog, Coded

_HAS_BID, _HAS_BIDDER = pl.col("bid").is_not_null(), pl.col("bidder").is_not_null()


def to_log(
    rows: pl.DataFrame, wanted: Wanted, time_doubt: str, notes: list[str], files: list[Path]
) -> BidLog:
    """Takes each column out of `rows` as it is used, so that only one is ever held twice."""
    width = max(len(wanted.slots), 1)
    auctions = _in_time_order(_auctions(rows, wanted, width), time_doubt, notes)
    is_bid = _bid_rows(rows, notes)
    for name in {"source", "line", "time", "positions", "segment", *TELL_AUCTIONS_APART} & {
        *rows.columns
    }:
        rows.drop_in_place(name)

    def take(role: str) -> pl.Series:
        return rows.drop_in_place(role).filter(is_bid)

    numbers = pl.int_range(auctions.height, dtype=pl.Int32, eager=True)
    auction = take("key").replace_strict(auctions["key"], numbers).to_numpy()
    bidder, slot = _coded(take("bidder")), take("slot").to_numpy()
    seat = auction
    if wanted.slots:
        seat = (auction.astype(np.int64) * len(bidder.names) + bidder.codes) * width + slot
    order = np.argsort(seat, kind="stable").astype(np.int32)
    starts = np.flatnonzero((np.diff(seat[order], prepend=-1) != 0) | (not wanted.slots))
    why = "for repeating a bidder's slot in an auction; the highest counts"
    note_skipped(notes, len(order) - len(starts), why)
    del seat
    kept = order[starts]

    def highest(role: str, default: float) -> NDArray[Any]:
        amounts = take(role).fill_null(default).to_numpy()[order]
        return np.asarray(np.maximum.reduceat(amounts, starts))

    bidder = Coded(bidder.codes[kept], bidder.names)
    return BidLog(
        auction=auction[kept],
        bidder=bidder,
        slot=slot[kept],
        bid_micros=highest("bid", 0),
        quality=highest("quality", 1),
        floor_micros=highest("floor", 0),
        attributes={
            name: bidder if name == "bidder" else _coded(take(f"attribute {name}").gather(kept))
            for name in wanted.attributes
        },
        floors_micros=auctions.select("^floor .*$").to_numpy(order="c", writable=True),
        context={name: _coded(auctions[f"context {name}"]) for name in wanted.context},
        segment=_coded(auctions["segment"]),
        time_s=auctions["time"].to_numpy(writable=True) if "time" in auctions else None,
        positions=auctions["positions"].to_numpy(writable=True),
        key=auctions["key"].to_numpy(writable=True),
        notes=notes,
        files=files,
    )


def note_skipped(notes: list[str], count: int, why: str) -> None:
    if count:
        notes.append(f"Skipped {count:,} row{'s' * (count != 1)} {why}.")


def _auctions(rows: pl.DataFrame, wanted: Wanted, width: int) -> pl.DataFrame:
    """One row for each auction, in the log's order."""
    shared = [*(f"context {name}" for name in wanted.context), "segment"]
    auctions = (
        rows.lazy()
        .group_by("key", maintain_order=True)
        .agg(
            pl.first("source", "line"),
            pl.min("time"),
            pl.max("positions").fill_null(0).clip(0, 2**31 - 1).cast(pl.Int32),
            pl.col(shared).first(ignore_nulls=True),
            *(varies(role).alias(f"varying {role}") for role in shared),
            *(_common_floor(slot).alias(f"floor {slot}") for slot in range(width)),
        )
        .collect()
    )
    for role in shared:
        if len(mixed := auctions.filter(f"varying {role}")):
            raise InvalidInputError(
                f"{place_of(mixed)}: the rows of this auction differ in "
                f"{quote(role.removeprefix('context '))}, of which an auction has one. If they "
                f"are separate auctions, add that column to the key ({KEY_HINT})"
            )
    return auctions


def _common_floor(index: int) -> pl.Expr:
    """The lowest of the bidders' own floors, or the floor on a row that has no bidder."""
    floor, slot = pl.col("floor"), pl.col("slot")
    own = _HAS_BIDDER & (slot == index) & (_HAS_BID | floor.is_not_null())
    for_all = ~_HAS_BIDDER & ((slot == index) | (slot < 0))
    lowest, highest = (
        pl.when(own).then(floor.fill_null(0)).min(),
        pl.when(for_all).then(floor).max(),
    )
    return pl.max_horizontal(lowest, highest, 0.0)


def _in_time_order(auctions: pl.DataFrame, doubt: str, notes: list[str]) -> pl.DataFrame:
    """Without `time`, unless every auction has a sure one."""
    missing = auctions["time"].null_count()
    if not (missing or doubt):
        return auctions.sort("time", maintain_order=True)
    if doubt or missing < auctions.height:
        cause = doubt or f"{missing:,} of the auctions have no time that can be read"
        notes.append(f"{cause}, so the auctions keep the log's own order.")
    return auctions.drop("time")


def _bid_rows(rows: pl.DataFrame, notes: list[str]) -> pl.Series:
    has_bid = rows["bid"].is_not_null()
    if rows["floor"].count() and (blank := (has_bid & rows["floor"].is_null()).sum()):
        notes.append(f"Bids with an empty floor, taken to have none: {blank:,}.")
    note_skipped(notes, int((~has_bid & rows["bidder"].is_not_null()).sum()), "with no bid")
    if not rows["quality"].count():
        return has_bid
    note_skipped(notes, int((has_bid & rows["quality"].is_null()).sum()), "with no quality")
    return has_bid & rows["quality"].is_not_null()


def _coded(column: pl.Series) -> Coded:
    """The names are sorted, so that the order of the rows does not matter."""
    column = column.fill_null("")
    names = sorted(column.unique())
    return Coded(column.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int32), names)

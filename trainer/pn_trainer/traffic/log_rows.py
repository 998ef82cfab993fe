"""Gathers a log's batches as one compact table, and samples by auction when it grows too long."""

from collections import Counter

import polars as pl

from pn_common.bid_columns import TELL_AUCTIONS_APART
from pn_common.errors import InvalidInputError
from pn_common.names import Names, read_bidder, read_name
from pn_common.times import CLOCK
from pn_trainer.traffic.log_cells import Cells
from pn_trainer.traffic.log_columns import Wanted
from pn_trainer.traffic.log_sources import Batch

_NAMED = ("segment", "attribute ", "context ")
_ODD_MULTIPLIER = pl.lit(0x9E3779B97F4A7C15, pl.UInt64)
"""Scrambles a key, so that the sample is independent of any split made by the key itself."""
_OPTIONAL = {
    **dict.fromkeys(["floor", "quality", "positions", "time"], pl.Float64),
    "segment": pl.Categorical,
}


class LogRows:
    def __init__(self, wanted: Wanted, max_rows: int) -> None:
        self.other_slots: Counter[str] = Counter()
        self.rows_read = self.rows_kept = 0
        self.share_kept = 1.0
        self.time_doubt = ""
        """Why the times cannot put the auctions in order."""
        self._wanted, self._max_rows = wanted, max_rows
        self._parts: list[pl.DataFrame] = []
        self._cells: Cells | None = None

    def take(self) -> pl.DataFrame:
        """A column for each role, and `key`, `source` and `line`. What is missing is null."""
        rows, self._parts, self._cells = pl.concat(self._parts, how="diagonal"), [], None
        absent = {role: pl.lit(None, kind) for role, kind in _OPTIONAL.items() if role not in rows}
        return rows.with_columns(**absent)

    def add(self, batch: Batch) -> None:
        if self._cells is None or self._cells.batch.source != batch.source:
            self._cells = Cells(batch)
        cells, used = self._cells, list(map(str, batch.columns.used))
        rows = batch.rows.select("line", *used).collect()
        cells.batch = batch
        filled = (_filled(rows[each]) for each in used if each not in batch.constants)
        cells.rows = rows.filter(pl.any_horizontal(filled))
        self.rows_read += cells.rows.height
        cells.rows = self._sampled(cells.rows.with_columns(key=self._keys(cells)))
        self._keep_own_slots(cells)
        for place in batch.columns.of("currency"):
            cells.read(cells.text(place), batch.columns.check_currency, pl.Null)
        found = self._bids(cells) | self._details(cells)
        source = pl.lit(batch.numbered, pl.Categorical)
        part = cells.rows.select("key", "line", "slot", source=source, **found)
        # Unless each part is one chunk, Polars copies the whole table to align its columns.
        self._parts.append(part.rechunk())
        self.rows_kept += cells.rows.height
        while self.rows_kept > self._max_rows:
            self._thin()

    def _keys(self, cells: Cells) -> pl.Series:
        parts = []
        for place in cells.batch.columns.of("auction"):
            parts.append(pl.lit(ids := cells.ids(place)))
            cells.refuse(ids.is_null(), place, "it is empty; give every row its auction")
        key = pl.concat_str(parts, separator="\0").hash()
        return cells.rows.with_columns(key=key)["key"]

    def _keep_own_slots(self, cells: Cells) -> None:
        """Adds `slot`: an index into the spec's slots, or -1 where the row names none."""
        slots, place = self._wanted.slots, cells.batch.columns.get("slot")
        if not slots or place is None:
            cells.rows = cells.rows.with_columns(slot=pl.lit(0, pl.Int32))
            return
        typed, names = cells.ids(place), Names(slots)
        index_of = {name: index for index, name in enumerate(slots)}
        index = cells.read(typed, lambda name: index_of.get(names.find(name) or ""), pl.Int32)
        other = typed.is_not_null() & index.is_null()
        self.other_slots.update(dict(typed.filter(other).value_counts().iter_rows()))
        cells.rows = cells.rows.with_columns(slot=index.fill_null(-1)).filter(~other)

    def _bids(self, cells: Cells) -> dict[str, pl.Series]:
        columns, slots = cells.batch.columns, cells.rows["slot"]
        bids = cells.micros("bid")
        bidders = cells.read(cells.ids(columns["bidder"]), read_bidder, pl.Categorical)
        for role, lacking in (("bidder", bidders.is_null()), ("slot", slots < 0)):
            if role in columns:
                cause = f"it is empty; give every bid its {role}"
                cells.refuse(bids.is_not_null() & lacking, columns[role], cause)
        floors = [cells.micros("floor")] if "floor" in columns else []
        for index, slot in enumerate(self._wanted.slots):
            if (role := f"floor of {slot}") in columns:
                floors.append(cells.micros(role).set(slots != index, None))
        found = {"bid": bids, "bidder": bidders}
        return found | {"floor": pl.DataFrame(floors).max_horizontal()} if floors else found

    def _details(self, cells: Cells) -> dict[str, pl.Series]:
        columns, found = cells.batch.columns, {}
        for role in columns.places:
            if role.startswith(_NAMED):
                found[role] = cells.read(cells.text(columns[role]), read_name, pl.Categorical)
            elif role in ("quality", "positions"):
                found[role] = cells.numbers(columns[role])
            elif role in TELL_AUCTIONS_APART:
                # Only whether two rows differ matters, and a hash takes less room than an id.
                text = cells.text(columns[role]).str.replace(CLOCK, "")
                found[role] = (text.hash() % 2**32).cast(pl.UInt32).set(text.is_null(), None)
        # Beside a month, a date column has only the day's number.
        if places := columns.of("time", *["date"] * ("month" not in columns)):
            found["time"] = cells.times_s(places[0], places[-1])
            self.time_doubt = self.time_doubt or cells.time_doubt
            if self._wanted.columns.time is not None:
                unread = found["time"].is_null() & cells.text(places[0]).is_not_null()
                cells.refuse(unread, places[0], "it is not a time like 2026-03-31T14:00:00Z")
        return found

    def _sampled(self, rows: pl.DataFrame) -> pl.DataFrame:
        if self.share_kept == 1:
            return rows
        return rows.filter(pl.col("key") * _ODD_MULTIPLIER < int(self.share_kept * 2**64))

    def _thin(self) -> None:
        self.share_kept /= 2
        for index, part in enumerate(self._parts):
            self._parts[index] = self._sampled(part)
        self.rows_kept = sum(map(len, self._parts))
        if not self.rows_kept:
            raise InvalidInputError(
                f"the log has over {self._max_rows:,} rows in too few auctions to sample; check "
                "which columns make up its key"
            )


def _filled(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars() != "" if cells.dtype == pl.String else cells.is_not_null()

"""Gathers a log's batches as compact columns, and samples by auction when there are too many."""

import os
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from pn_common.errors import InvalidInputError
from pn_common.names import Names
from pn_common.tables import quote
from pn_trainer.traffic.log_cells import Cells
from pn_trainer.traffic.log_columns import Wanted
from pn_trainer.traffic.log_sources import Batch

_NAMED = ("segment", "date", "attribute ", "context ")
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""Scrambles a key, so that the sample is independent of any split made by the key itself."""


class LogRows:
    """One array for each role that the log has, and `key`, `source` and `line`.

    Text is held as codes into `names[role]`, in which 0 is a missing value. A missing number is
    NaN, and a missing slot -1.
    """

    def __init__(self, wanted: Wanted, files: list[Path], max_rows: int) -> None:
        self.wanted = wanted
        self.names: dict[str, dict[str, int]] = defaultdict(lambda: {"": 0})
        self.sources: dict[str, int] = {}
        self.other_slots: Counter[str] = Counter()
        self.rows_read = 0
        self.share_kept = 1.0
        self.times_unsure = False
        self._max_rows = max_rows
        self._folder = os.path.commonpath([file.parent for file in files])
        self._slots = Names(wanted.slots)
        # A bytearray grows in place, where joining arrays would need twice their memory.
        self._arrays: dict[str, tuple[bytearray, np.dtype[Any]]] = {}
        self._count = 0
        self._cells: Cells | None = None

    def __len__(self) -> int:
        return self._count

    def __contains__(self, role: str) -> bool:
        return role in self._arrays

    def __getitem__(self, role: str) -> NDArray[Any]:
        return np.frombuffer(*self._arrays[role])

    def pop(self, role: str) -> NDArray[Any]:
        return np.frombuffer(*self._arrays.pop(role))

    def add(self, batch: Batch) -> None:
        if self._cells is None or self._cells.batch.source != batch.source:
            self._cells = Cells(batch)
        cells, places = self._cells, batch.columns.places
        used = [str(place) for place in batch.columns.used]
        cells.batch, cells.rows = batch, batch.rows.select("line", *used).collect()
        cells.rows = cells.rows.filter(
            pl.any_horizontal(_filled(cells.rows[each]) for each in used)
        )
        self.rows_read += cells.rows.height
        cells.rows = cells.rows.with_columns(key=self._keys(cells))
        if self.share_kept < 1:
            cells.rows = cells.rows.filter(self._sampled(cells.rows["key"].to_numpy()))
        self._keep_own_slots(cells)
        if cells.rows.is_empty():
            return
        for place in places["currency"]:
            cells.check_currency(place)
        source = self.sources.setdefault(batch.source, len(self.sources))
        found = {name: cells.rows[name] for name in ("key", "line", "slot") if name in cells.rows}
        found["source"] = pl.repeat(source, cells.rows.height, dtype=pl.Int32, eager=True)
        self._append(found | self._bids(cells) | self._details(cells))
        self.times_unsure |= cells.times_unsure
        while self._count > self._max_rows:
            self._thin()

    def _keys(self, cells: Cells) -> pl.Series:
        columns = cells.batch.columns
        parts = {}
        for place in columns.places["auction"]:
            ids = parts[str(place)] = cells.ids(place)
            cells.refuse(ids.is_null(), place, "it is empty; give every row its auction")
        if self.wanted.keyed_by_file(columns.header):
            # Without the log's own folder, so that moving the log changes no key.
            name = cells.batch.source.removeprefix(self._folder)
            parts["file"] = pl.repeat(name, cells.rows.height, eager=True)
        return pl.DataFrame(parts).select(pl.concat_str(pl.all(), separator="\0").hash())[:, 0]

    def _keep_own_slots(self, cells: Cells) -> None:
        if not self.wanted.slots or (place := cells.batch.columns.find("slot")) is None:
            return
        typed = cells.ids(place)
        index: dict[str | None, int] = {None: -1}
        for name, count in typed.drop_nulls().value_counts(name="rows").iter_rows():
            if slot := self._slots.find(name):
                index[name] = self.wanted.slots.index(slot)
            else:
                self.other_slots[name] += count
        slots = typed.replace_strict(index, default=None, return_dtype=pl.Int32)
        cells.rows = cells.rows.with_columns(slot=slots).drop_nulls("slot")

    def _bids(self, cells: Cells) -> dict[str, pl.Series]:
        columns = cells.batch.columns
        bid_at, bidder_at = columns.require("bid"), columns.require("bidder")
        bids, bidders = cells.micros(bid_at), cells.ids(bidder_at)
        cause = "it is empty; give every bid its "
        cells.refuse(bids.is_not_null() & bidders.is_null(), bidder_at, cause + "bidder")
        found = {"bid": bids, "bidder": self._coded("bidder", bidders)}
        slots = cells.rows.get_column("slot", default=pl.zeros(len(bids), pl.Int32, eager=True))
        if (place := columns.find("slot")) is not None:
            cells.refuse(bids.is_not_null() & (slots < 0), place, cause + "slot")
        floors = [] if (place := columns.find("floor")) is None else [cells.micros(place)]
        for slot, place in columns.slot_floors.items():
            floors.append(cells.micros(place).set(slots != self.wanted.slots.index(slot), None))
        if floors:
            found["floor"] = pl.DataFrame(floors).max_horizontal()
        return found

    def _details(self, cells: Cells) -> dict[str, pl.Series]:
        places = {role: at[0] for role, at in cells.batch.columns.places.items() if at}
        found = {
            role: self._coded(role, cells.text(place))
            for role, place in places.items()
            if role.startswith(_NAMED)
        }
        for role in places.keys() & {"quality", "positions"}:
            found[role] = cells.numbers(places[role])
        for place in [places[role] for role in ("time", "date") if role in places]:
            times_s = cells.times_s(place)
            if self.wanted.columns.time is not None:
                unread = times_s.is_null() & cells.text(place).is_not_null()
                cells.refuse(unread, place, "it is not a time like 2026-03-31T14:00:00Z")
            if times_s.count():
                return found | {"time": times_s}
        return found

    def _coded(self, role: str, text: pl.Series) -> pl.Series:
        names = self.names[role]
        codes = {
            name: names.setdefault(unicodedata.normalize("NFC", name), len(names))
            for name in text.drop_nulls().unique(maintain_order=True)
        }
        return text.replace_strict(codes, default=0, return_dtype=pl.Int32).cast(pl.Int32)

    def _append(self, found: dict[str, pl.Series]) -> None:
        arrays = {role: column.to_numpy() for role, column in found.items()}
        for role, array in arrays.items():
            if role not in self._arrays:
                self._arrays[role] = bytearray(_missing(self._count, array.dtype).data), array.dtype
        added = len(arrays["key"])
        for role, (content, dtype) in self._arrays.items():
            content += (arrays[role] if role in arrays else _missing(added, dtype)).tobytes()
        self._count += added

    def _sampled(self, keys: NDArray[np.uint64]) -> NDArray[np.bool_]:
        return keys * _ODD_MULTIPLIER < np.uint64(self.share_kept * 2**64)

    def _thin(self) -> None:
        self.share_kept /= 2
        kept = self._sampled(self["key"])
        for role, (_, dtype) in self._arrays.items():
            self._arrays[role] = bytearray(self[role][kept].data), dtype
        self._count = int(kept.sum())
        if not self._count:
            raise InvalidInputError(
                f"the log has over {self._max_rows:,} rows in too few auctions to sample; check "
                "which columns make up its key"
            )

    def skipped_slots(self) -> str:
        names = [quote(name) for name, _ in sorted(self.other_slots.items(), key=_most_first)[:5]]
        more = ", ..." * (len(self.other_slots) > len(names))
        return f"slots that the spec does not have ({', '.join(names)}{more})"


def _filled(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars() != "" if cells.dtype == pl.String else cells.is_not_null()


def _most_first(counted: tuple[str, int]) -> tuple[int, str]:
    return -counted[1], counted[0]


def _missing(count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.full(count, np.nan if dtype.kind == "f" else 0, dtype)

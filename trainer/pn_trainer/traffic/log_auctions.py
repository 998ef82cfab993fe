"""Groups a log's rows into auctions, and refuses a key that merges separate ones."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pn_common.errors import InvalidInputError
from pn_common.names import spelled_twice, spelling
from pn_common.tables import quote
from pn_trainer.traffic.log_columns import FILE
from pn_trainer.traffic.log_rows import LogRows
from pn_trainer.traffic.log_table import BidLog, Coded

_KEY_HINT = 'columns = { auction = ["A", "B"] }, or --column auction=A --column auction=B'
_LONGEST_AUCTION_S = 3600
_STRAY_SHARE = 0.01
"""Of auctions: a few do run over midnight, or over the end of a file."""


class Auctions:
    """Takes each column out of `rows` as it is used, so that only one is ever held twice."""

    def __init__(self, rows: LogRows, notes: list[str]) -> None:
        self._rows, self._notes = rows, notes
        self._width = max(len(rows.wanted.slots), 1)
        keys = rows.pop("key")
        # Rows in the order of their keys, and where each auction starts in that order.
        self._order = np.argsort(keys, kind="stable").astype(np.int32)
        keys = keys[self._order]
        self._starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])
        self._keys = keys[self._starts]
        self._sizes = np.diff(self._starts, append=len(keys))

    def check(self) -> None:
        """Refuse what a person's export may have got wrong, and the server's own log cannot."""
        rows = self._rows
        for role, allowed in (("date", 0), ("time", _LONGEST_AUCTION_S)):
            if role in rows:
                low, high = self._extremes(rows[role])
                cause = "spans several dates" if role == "date" else "spans several dates or hours"
                self._refuse_merged(high - low > allowed, cause, f"the {role} column")
        if len(rows.sources) > 1 and FILE not in rows.wanted.columns.ignore:
            self._refuse_merged(self._rebid_in_another_file(), "is in several files", f'"{FILE}"')
        self._refuse_spellings()

    def to_log(self, files: list[Path]) -> BidLog:
        rows, wanted = self._rows, self._rows.wanted
        time_s = self._times()
        first_rows = self._order[self._starts]
        by_time = np.argsort(first_rows) if time_s is None else np.lexsort((first_rows, time_s))
        context = {name: self._shared(f"context {name}", by_time) for name in wanted.context}
        segment = self._shared("segment", by_time)
        positions = np.zeros(len(by_time), np.int32)
        if "positions" in rows:
            most = np.nan_to_num(self._extremes(rows.pop("positions"))[1])
            positions = most.clip(0, 2**31 - 1).astype(np.int32)[by_time]
        for role in ("line", "source", "date"):
            if role in rows:
                rows.pop(role)

        auction = self._auction_of_rows(np.argsort(by_time))
        del self._order
        slot = rows.pop("slot") if "slot" in rows else np.zeros(len(rows), np.int32)
        floors_micros = self._common_floors(auction, slot)
        kept = self._kept_rows(auction, slot)
        auction, slot = auction[kept], slot[kept]
        bidder = self._sorted_names("bidder", rows.pop("bidder")[kept])
        attributes = {
            name: bidder
            if name == "bidder"
            else self._sorted_names(f"attribute {name}", rows.pop(f"attribute {name}")[kept])
            for name in wanted.attributes
        }
        return BidLog(
            auction=auction,
            bidder=bidder,
            slot=slot,
            bid_micros=rows.pop("bid")[kept],
            quality=rows.pop("quality")[kept] if "quality" in rows else np.ones(len(kept)),
            floor_micros=rows.pop("floor")[kept] if "floor" in rows else np.zeros(len(kept)),
            attributes=attributes,
            floors_micros=floors_micros,
            context=context,
            segment=segment,
            time_s=None if time_s is None else time_s[by_time],
            positions=positions,
            key=self._keys[by_time],
            notes=self._notes,
            files=files,
        )

    def _auction_of_rows(self, numbers: NDArray[Any]) -> NDArray[np.int32]:
        """Each row's auction, given a number for each auction in the order of the keys."""
        auction = np.empty(len(self._rows), np.int32)
        auction[self._order] = np.repeat(numbers.astype(np.int32), self._sizes)
        return auction

    def _extremes(self, column: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each auction's lowest and highest value, of those that are not missing."""
        column = column[self._order]
        high = np.fmax.reduceat(column, self._starts)
        if column.dtype.kind != "f":
            column = np.where(column, column, np.repeat(high, self._sizes))
        return np.fmin.reduceat(column, self._starts), high

    def _place(self, row: int) -> str:
        source = list(self._rows.sources)[self._rows["source"][row]]
        return f"{source}, line {self._rows['line'][row]}"

    def _first_place(self, auctions: NDArray[np.bool_]) -> str:
        return self._place(self._order[self._starts[auctions]].min())

    def _refuse_merged(self, merged: NDArray[np.bool_], cause: str, column: str) -> None:
        if merged.mean() > _STRAY_SHARE:
            raise InvalidInputError(
                f"{self._first_place(merged)}: this auction's key {cause}, as do "
                f"{merged.sum():,} of the {len(merged):,} keys. If ids are reused, add {column} "
                f"to the key ({_KEY_HINT}). If these really are single auctions, ignore it"
            )

    def _rebid_in_another_file(self) -> NDArray[np.bool_]:
        """The auctions in which one bidder has two different bids for a slot, in two files."""
        rows = self._rows
        merged: NDArray[np.bool_] = np.not_equal(*self._extremes(rows["source"] + 1))
        at = self._order[np.repeat(merged, self._sizes)]
        auction = np.repeat(np.flatnonzero(merged), self._sizes[merged])
        seat = rows["bidder"][at].astype(np.int64) * (self._width + 1)
        seat += rows["slot"][at] if "slot" in rows else 0
        order = np.lexsort([seat, auction])
        at, auction, seat = at[order], auction[order], seat[order]
        again = (np.diff(auction) == 0) & (np.diff(seat) == 0) & (np.diff(rows["source"][at]) != 0)
        merged[:] = False
        merged[auction[1:][again & (abs(np.diff(rows["bid"][at])) > 0)]] = True
        return merged

    def _refuse_spellings(self) -> None:
        names = list(self._rows.names["bidder"])
        alike = defaultdict(list)
        for code, name in enumerate(names):
            alike[spelling(name)].append(code)
        suspects = [code for codes in alike.values() if len(codes) > 1 for code in codes]
        if not suspects:
            return
        bidder = self._rows["bidder"]
        at = np.flatnonzero(np.isin(bidder, suspects))
        word = np.zeros(len(names), np.int32)
        for number, codes in enumerate(alike.values()):
            word[codes] = number
        auction = self._auction_of_rows(np.arange(len(self._keys)))
        at = at[np.lexsort([word[bidder[at]], auction[at]])]
        same = (np.diff(auction[at]) == 0) & (np.diff(word[bidder[at]]) == 0)
        for pair in np.flatnonzero(same & (np.diff(bidder[at]) != 0))[:1]:
            cause = spelled_twice(names[code] for code in bidder[at[pair : pair + 2]])
            raise InvalidInputError(f"{self._place(at[pair + 1])}: {cause}")
        first, second = (quote(names[code]) for code in suspects[:2])
        self._notes.append(f"Bidders such as {first} and {second} count as different ones.")

    def _times(self) -> NDArray[np.float64] | None:
        if "time" not in self._rows:
            return None
        time_s: NDArray[np.float64] = self._extremes(self._rows.pop("time"))[0]
        if self._rows.times_unsure:
            cause = "No date shows whether the day or the month comes first"
        elif missing := np.isnan(time_s).sum():
            cause = f"{missing:,} of the auctions have no time that can be read"
        else:
            return time_s
        self._notes.append(f"{cause}, so the auctions keep the log's own order.")
        return None

    def _shared(self, role: str, by_time: NDArray[Any]) -> Coded:
        """A column that has one value for each auction."""
        if role not in self._rows:
            return Coded(np.zeros(len(by_time), np.int32), [""])
        low, high = self._extremes(self._rows.pop(role))
        if (mixed := low != high).any():
            raise InvalidInputError(
                f"{self._first_place(mixed)}: the rows of this auction differ in "
                f"{quote(role.removeprefix('context '))}, of which an auction has one. If they "
                f"are separate auctions, add that column to the key ({_KEY_HINT})"
            )
        return self._sorted_names(role, high[by_time])

    def _sorted_names(self, role: str, codes: NDArray[Any]) -> Coded:
        """Only the names in use, and sorted, so that the order of the rows does not matter."""
        names = list(self._rows.names[role])
        in_use = np.zeros(len(names), bool)
        in_use[codes] = True
        used = sorted(np.flatnonzero(in_use).tolist(), key=names.__getitem__)
        recoded = np.zeros(len(names), np.int32)
        recoded[used] = np.arange(len(used))
        return Coded(recoded[codes], [names[code] for code in used])

    def _common_floors(self, auction: NDArray[Any], slot: NDArray[Any]) -> NDArray[np.float64]:
        """The lowest of the bidders' own floors, or the floor on a row that has no bidder."""
        shape = len(self._keys), self._width
        if "floor" not in self._rows:
            return np.zeros(shape)
        floor, for_all = self._rows["floor"], self._rows["bidder"] == 0
        if (blank := np.isnan(floor) & ~np.isnan(self._rows["bid"])).any():
            self._notes.append(f"Bids with an empty floor, taken to have none: {blank.sum():,}.")
        own = ~for_all & (slot >= 0) & (blank | ~np.isnan(floor))
        np.nan_to_num(floor, copy=False)
        floors = np.full(shape, np.inf)
        np.minimum.at(floors, (auction[own], slot[own]), floor[own])
        floors[np.isinf(floors)] = 0
        for index in range(self._width):
            at = for_all & ((slot == index) | (slot < 0))
            np.maximum.at(floors[:, index], auction[at], floor[at])
        return floors

    def _kept_rows(self, auction: NDArray[Any], slot: NDArray[Any]) -> NDArray[np.int32]:
        """The rows that are bids, grouped by auction. With slots, a bidder's highest counts."""
        rows = self._rows
        skipped = np.isnan(rows["bid"])
        self._count(skipped & (rows["bidder"] > 0), "with no bid")
        if "quality" in rows:
            if (unknown := np.isnan(rows["quality"])).all():
                rows.pop("quality")
            else:
                self._count(unknown & ~skipped, "with no quality")
                skipped |= unknown
        kept: NDArray[np.int32] = np.flatnonzero(~skipped).astype(np.int32)
        if not rows.wanted.slots:
            return kept[np.argsort(auction[kept], kind="stable")]
        seat = auction[kept].astype(np.int64) * len(rows.names["bidder"]) + rows["bidder"][kept]
        seat = seat * self._width + slot[kept]
        order = np.argsort(seat, kind="stable")
        kept, seat = kept[order], seat[order]
        repeated: NDArray[np.bool_] = np.r_[False, seat[1:] == seat[:-1]][: len(kept)]
        if repeated.any():
            self._count(repeated, "for repeating a bidder's slot in an auction; the highest counts")
            starts = np.flatnonzero(~repeated)
            for role in ("bid", "floor") if "floor" in rows else ("bid",):
                rows[role][kept[starts]] = np.maximum.reduceat(rows[role][kept], starts)
        return kept[~repeated]

    def _count(self, skipped: NDArray[np.bool_], why: str) -> None:
        if count := int(skipped.sum()):
            self._notes.append(f"Skipped {count:,} row{'s' * (count != 1)} {why}.")

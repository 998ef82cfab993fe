"""The allocations in a label file's rows: fractions or percentages, of slots or of bidders."""

from collections import Counter
from contextlib import suppress
from functools import cached_property, lru_cache

from pn_client.files.label_columns import NO_BID, SHARE_HEADER, ShareColumns
from pn_client.files.label_headers import LabelColumns
from pn_client.label_grid import LabelGrid
from pn_common.errors import InvalidInputError
from pn_common.labels import NOT_ELIGIBLE, misfit, split_cells
from pn_common.layout import Layout
from pn_common.numerals import PLAIN
from pn_common.tables import SAMPLE_ROWS, Row, Table
from pn_common.text import fold, quote
from preferencenet.v1 import labels_pb2 as pb

_BASES = {"slot": pb.BASIS_SLOT, "bidder": pb.BASIS_BIDDER}
_WHOLE = 1 + 1e-6


class ShareReader:
    def __init__(self, table: Table[LabelColumns], grid: LabelGrid, basis: str | None) -> None:
        self._table, self._seats, self._given_basis = table, grid.seats, basis or grid.basis
        self._has_layouts = "layout" in table.columns
        layout, names = grid.layout, table.columns.shares
        if self._has_layouts:
            # Positions only: each row says what they stand for.
            first = [m[2] for m in map(SHARE_HEADER.fullmatch, names) if m and m[1] in "aA"]
            count = sum(name[:2] in ("1_", "1 ") for name in first)
            layout = Layout(tuple(str(slot + 1) for slot in range(count)))
        self._columns = columns = ShareColumns.by_name(names, layout)
        if not columns.a:
            raise InvalidInputError("it has no columns like a_<bidder>_<slot>")
        self.places = [place for row in columns.a + columns.b for place in row]
        self._numerals = table.numerals(self.places)
        self._number = lru_cache(2**14)(self._parse)
        self._narrowed = lru_cache(64)(lambda cell: columns.narrowed(Layout.from_json(cell)))

    def read(self, row: Row, label: pb.Label) -> dict[int, float]:
        """Fill in an answered label's allocations, and give the share in each place of its row."""
        comparison = label.answer in (pb.ANSWER_A_FAIRER, pb.ANSWER_B_FAIRER)
        basis = row.read("basis", self._basis) or self._given_basis or self._file_basis
        layout, a, b = self._sides(row)
        if not a or (comparison and not b):
            raise row.error(f"the answer needs {'b' if a else 'a'}_ shares, and the row has none")
        if b and not comparison:
            raise row.error("the answer is fair or unfair, but the row has b_ shares too")
        for side, found in (("a", a), ("b", b))[: 1 + comparison]:
            shares, eligible = split_cells(list(found.values()))
            if why := misfit(shares, len(layout.slots), basis == "bidder"):
                raise row.error(f"in allocation {side}, {why} (the basis is {basis})")
            bidders = len(shares) // len(layout.slots)
            if bidders > self._seats and not self._has_layouts:
                raise row.error(f"it has {bidders} bidders; the mechanism has {self._seats} seats")
            allocation = getattr(label, side)
            allocation.MergeFrom(_without_shares(layout, bidders, basis))
            allocation.shares.extend(shares)
            if eligible:
                allocation.eligible.extend(eligible)
        return a | b

    def _sides(self, row: Row) -> tuple[Layout, dict[int, float], dict[int, float]]:
        columns = row.read("layout", self._narrowed) or self._columns
        named = bool(columns.layout.bidder_ids)
        b = self._fractions(row, columns.b, named) if columns.b else {}
        return columns.layout, self._fractions(row, columns.a, named), b

    def _fractions(self, row: Row, grid: list[list[int]], named: bool) -> dict[int, float]:
        """The fraction in each place. A bidder with only empty cells took no part."""
        cells = row.cells
        places = [at for own in grid if cells[own[0]] or any(row[at] for at in own) for at in own]
        shares = self._numbers(row, places)
        if self._in_percent and (bare := _bare(row, shares)):
            if max(bare.values()) <= 1:
                cause = "it looks like fractions, and other rows like percentages; add % signs"
                raise row.error(cause)
            shares |= {place: round(number / 100, 15) for place, number in bare.items()}
        for place, share in shares.items():
            if share > _WHOLE:
                cause = f"{quote(row[place])} is more than 100%; write shares like 0.6 or 60%"
                raise row.error(cause, place)
        if shares and named:
            return {at: shares.get(at, NOT_ELIGIBLE) for own in grid for at in own}
        return shares

    def _numbers(self, row: Row, places: list[int]) -> dict[int, float]:
        # Most cells are plain, and are quicker to read than to look up.
        cells, is_plain = row.cells, PLAIN.fullmatch
        return {
            at: float(cells[at]) if is_plain(cells[at]) else row.read(at, self._number) or 0.0
            for at in places
        }

    def _parse(self, cell: str) -> float:
        if not cell:
            raise InvalidInputError(
                f'it is empty; write 0 for no share, or "{NO_BID}" if the bidder did not bid'
            )
        if not cell[0].isdigit() and fold(cell) == fold(NO_BID):
            return NOT_ELIGIBLE
        number, unit = self._numerals.parse(cell)
        if number < 0 or unit not in ("", "%"):
            raise InvalidInputError(f"{quote(cell)} is not a share, like 0.6 or 60%")
        return abs(float(number.scaleb(-2) if unit else number))

    @cached_property
    def _in_percent(self) -> bool:
        """Whether numbers without a % sign are percentages: in most rows, one is above 1."""
        above_one: Counter[bool] = Counter()
        for row in self._table.sample():
            with suppress(InvalidInputError):
                if bare := _bare(row, self._numbers(row, [at for at in self.places if row[at]])):
                    above_one[max(bare.values()) > _WHOLE] += 1
        return above_one[True] > above_one[False]

    def _basis(self, cell: str) -> str:
        basis = cell and fold(cell).removeprefix("basis")
        if cell and basis not in _BASES:
            raise InvalidInputError(f"{quote(cell)} is not slot or bidder")
        if cell and self._given_basis not in (None, basis):
            raise InvalidInputError(
                f"it says {basis}, but --basis says otherwise, or the mechanism does"
            )
        return basis

    @cached_property
    def _file_basis(self) -> str:
        """The basis that more of the rows without one of their own fit."""
        misfits: Counter[str] = Counter()
        first_error = None
        for count, row in enumerate(self._table.rows()):
            if count >= SAMPLE_ROWS and misfits["slot"] != misfits["bidder"]:
                break
            try:
                layout, *sides = self._sides(row)
                for found in () if row["basis"] else sides:
                    shares, slots = split_cells(list(found.values()))[0], len(layout.slots)
                    misfits.update(b for b in _BASES if misfit(shares, slots, b == "bidder"))
            except InvalidInputError as error:
                first_error = first_error or error
        if not misfits:
            raise first_error or InvalidInputError(
                f"{self._table.path} fits both bases. Pass --basis slot if the numbers are shares "
                "of each slot, or --basis bidder if they are shares of each bidder's impressions"
            )
        return min(_BASES, key=misfits.__getitem__)


def _bare(row: Row, numbers: dict[int, float]) -> dict[int, float]:
    """Those that are above 0 and lack a % sign."""
    return {at: each for at, each in numbers.items() if each > 0 and "%" not in row.cells[at]}


@lru_cache(256)
def _without_shares(layout: Layout, bidders: int, basis: str) -> pb.Allocation:
    return pb.Allocation(
        bidders=bidders, slots=layout.slots, bidder_ids=layout.bidder_ids, basis=_BASES[basis]
    )

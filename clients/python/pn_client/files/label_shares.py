"""The allocations in a label file's rows: fractions or percentages, of slots or of bidders."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import islice

from pn_client.files.label_columns import NO_BID, SHARE_HEADER, ShareColumns
from pn_client.files.label_headers import LabelColumns
from pn_client.label_grid import LabelGrid
from pn_common.errors import InvalidInputError
from pn_common.labels import NOT_ELIGIBLE, misfit, split_cells
from pn_common.layout import Layout
from pn_common.numerals import Numerals, is_plain
from pn_common.tables import Table, fold, quote
from preferencenet.v1 import labels_pb2 as pb

Rows = Callable[[], Iterator[tuple[int, list[str]]]]
_SAMPLE_ROWS = 1000
"""How many rows decide what a file means, so that one mistyped row cannot."""
_BASES = {"slot": False, "bidder": True, "basisslot": False, "basisbidder": True}
_BASIS_NAMES = ("slot", "bidder")


class ShareReader:
    def __init__(
        self, table: Table[LabelColumns], rows: Rows, grid: LabelGrid, basis: str | None
    ) -> None:
        self._table, self._rows = table, rows
        self._seats = grid.seats
        basis = basis or grid.basis
        self._given_basis = None if basis is None else _BASES[basis]
        self._basis_at, self._layout_at = table.columns.find("basis"), table.columns.find("layout")
        layout, names = grid.layout, table.columns.shares
        if self._layout_at is not None:
            # Positions only: each row says what they stand for.
            first = [m[2] for m in map(SHARE_HEADER.fullmatch, names) if m and m[1] in "aA"]
            count = sum(name[:2] in ("1_", "1 ") for name in first)
            layout = Layout(tuple(str(slot + 1) for slot in range(count)))
        try:
            self._columns = ShareColumns.by_name(names, layout)
        except InvalidInputError as error:
            raise InvalidInputError(f"{table.path}: {error}") from None
        if not self._columns.a:
            raise InvalidInputError(f"{table.path} has no columns like a_<bidder>_<slot>")
        self._narrowed = lru_cache(64)(lambda text: self._columns.narrowed(Layout.from_json(text)))
        self.places = [place for row in self._columns.a + self._columns.b for place in row]
        self._numerals = Numerals(table, self.places)

    def read(self, line: int, cells: list[str], label: pb.Label) -> dict[int, float]:
        """Fill in an answered label's allocations, and give the share in each place of its row."""
        comparison = label.answer in (pb.ANSWER_A_FAIRER, pb.ANSWER_B_FAIRER)
        share_at: dict[int, float] = {}
        columns = self._columns_of(line, cells)
        bidder_basis = self._basis_of(line, cells)
        for side, grid in (("a", columns.a), ("b", columns.b)):
            found = self._shares(line, cells, grid, columns.layout)
            share_at |= found
            shares = list(found.values())
            if bool(shares) != (side == "a" or comparison):
                raise self._table.error(
                    line,
                    "the answer is fair or unfair, but the row has b_ shares to compare with"
                    if shares
                    else f"the answer needs {side}_ shares, and the row has none",
                )
            if not shares:
                continue
            slots = columns.layout.slots
            shares, eligible = split_cells(shares)
            if cause := misfit(shares, len(slots), bidder_basis):
                basis = f"the basis is {_BASIS_NAMES[bidder_basis]}"
                raise self._table.error(line, f"in allocation {side}, {cause} ({basis})")
            bidders = len(shares) // len(slots)
            if bidders > self._seats and self._layout_at is None:
                cause = f"it has {bidders} bidders, and the mechanism has {self._seats} seats"
                raise self._table.error(line, cause)
            allocation = label.a if side == "a" else label.b
            allocation.bidders = bidders
            allocation.shares.extend(shares)
            allocation.slots.extend(slots)
            allocation.basis = pb.BASIS_BIDDER if bidder_basis else pb.BASIS_SLOT
            if eligible:
                allocation.eligible.extend(eligible)
            if columns.layout.bidder_ids:
                allocation.bidder_ids.extend(columns.layout.bidder_ids)
        return share_at

    def _columns_of(self, line: int, cells: list[str]) -> ShareColumns:
        if self._layout_at is None:
            return self._columns
        try:
            return self._narrowed(cells[self._layout_at])
        except InvalidInputError as error:
            raise self._table.error(line, error, self._layout_at) from None

    def _shares(
        self, line: int, cells: list[str], grid: Sequence[list[int]], layout: Layout
    ) -> dict[int, float]:
        """The fraction in each place, row by row. A bidder with only empty cells took no part."""
        rows = [row for row in grid if cells[row[0]] or any(cells[place] for place in row)]
        if not rows:
            return {}
        places = [place for row in rows for place in row]
        shares, bare = self._numbers(line, cells, places)
        if bare and self._in_percent:
            if max(shares[index] for index in bare) <= 1:
                raise self._table.error(
                    line, "it looks like fractions, and other rows like percentages; add % signs"
                )
            for index in bare:
                shares[index] = round(shares[index] / 100, 15)
        if max(shares) > 1 + 1e-6:
            place = places[shares.index(max(shares))]
            cause = f"{quote(cells[place])} is more than 100%; write shares like 0.6 or 60%"
            raise self._table.error(line, cause, place)
        share_at = dict(zip(places, shares, strict=True))
        if layout.bidder_ids and len(rows) < len(grid):
            return {place: share_at.get(place, NOT_ELIGIBLE) for row in grid for place in row}
        return share_at

    def _numbers(
        self, line: int, cells: list[str], places: list[int]
    ) -> tuple[list[float], list[int]]:
        """The cells as numbers, and which of them are above 0 and lack a % sign."""
        numbers: list[float] = []
        bare = []
        for place in places:
            cell = cells[place]
            if is_plain(cell):
                number, unit = float(cell), ""
            elif cell[-1:] == "%" and is_plain(cell[:-1]):
                number, unit = float(cell[:-1] + "e-2"), "%"
            else:
                number, unit = self._unusual_number(line, cells, place)
            if number > 0 and not unit:
                bare.append(len(numbers))
            numbers.append(number)
        return numbers, bare

    def _unusual_number(self, line: int, cells: list[str], place: int) -> tuple[float, str]:
        cell = cells[place]
        if cell == NO_BID or fold(cell) == fold(NO_BID):
            return NOT_ELIGIBLE, ""
        if not cell:
            cause = f'it is empty; write 0 for no share, or "{NO_BID}" if the bidder did not bid'
            raise self._table.error(line, cause, place)
        number, unit = self._numerals.read(line, cells, place)
        if number < 0 or unit not in ("", "%"):
            raise self._table.error(line, f"{quote(cell)} is not a share, like 0.6 or 60%", place)
        return abs(float(number.scaleb(-2) if unit else number)), unit

    @cached_property
    def _in_percent(self) -> bool:
        """Whether numbers without a % sign are percentages: in most rows, one is above 1."""
        above_one: Counter[bool] = Counter()
        for line, cells in islice(self._rows(), _SAMPLE_ROWS):
            with suppress(InvalidInputError):
                numbers, bare = self._numbers(line, cells, [p for p in self.places if cells[p]])
                if bare:
                    above_one[max(numbers[index] for index in bare) > 1 + 1e-6] += 1
        return above_one[True] > above_one[False]

    def _basis_of(self, line: int, cells: list[str]) -> bool:
        """Whether the row's shares are of each bidder's impressions."""
        if self._basis_at is None or not (cell := cells[self._basis_at]):
            return self._file_basis if self._given_basis is None else self._given_basis
        basis = _BASES.get(cell if cell in _BASES else fold(cell))
        if basis is None:
            raise self._table.error(line, f"{quote(cell)} is not slot or bidder", self._basis_at)
        if self._given_basis not in (None, basis):
            cause = (
                f"it says {_BASIS_NAMES[basis]}, but --basis says otherwise, or the mechanism does"
            )
            raise self._table.error(line, cause, self._basis_at)
        return basis

    @cached_property
    def _file_basis(self) -> bool:
        """The basis that more of the rows without one of their own fit."""
        misfits: Counter[bool] = Counter()
        first_error = None
        for count, (line, cells) in enumerate(self._rows()):
            if count >= _SAMPLE_ROWS and misfits[True] != misfits[False]:
                break
            if self._basis_at is not None and cells[self._basis_at]:
                continue
            try:
                columns = self._columns_of(line, cells)
                for grid in (columns.a, columns.b):
                    found = self._shares(line, cells, grid, columns.layout)
                    shares, _ = split_cells(list(found.values()))
                    slots = len(columns.layout.slots)
                    misfits.update(b for b in (False, True) if misfit(shares, slots, b))
            except InvalidInputError as error:
                first_error = first_error or error
        if not misfits:
            raise first_error or InvalidInputError(
                f"{self._table.path} fits both bases. Pass --basis slot if the numbers are shares "
                "of each slot, or --basis bidder if they are shares of each bidder's impressions"
            )
        return misfits[True] < misfits[False]

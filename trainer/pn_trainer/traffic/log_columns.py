"""The `[values.columns]` table of a spec: which column of a bid log holds what."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, StrictInt, StrictStr

from pn_common.bid_columns import BidColumns
from pn_common.columns import Choices, Column
from pn_common.currencies import Unit
from pn_common.text import explained, fold
from pn_core.settings import AnyCase, Section

FILE = "file"
"""Stands for the file that a row is in, where a key or `ignore` names it."""
_AD_MANAGER_KEY = ("KeyPart", "TimeUsec2")
_HINT = (
    "map each with --column ROLE=HEADER, and set one aside with --ignore HEADER; in a spec, as in "
    'columns = { bid = "CPM", ignore = ["notes"] } under [values]'
)
_Column = StrictStr | Annotated[StrictInt, Field(ge=1)]


class LogColumns(Section):
    """Each is a header, or a position from 1. One that is left out goes by its usual names."""

    auction: _Column | Annotated[tuple[_Column, ...], Field(min_length=1)] = "auction"
    """Several columns where only together they tell auctions apart."""
    bidder: _Column = "bidder"
    bid: _Column = "bid"
    slot: _Column | None = None
    floor: _Column | None = None
    currency: _Column | None = None
    quality: _Column | None = None
    segment: _Column | None = None
    positions: _Column | None = None
    time: _Column | None = None
    attributes: dict[str, _Column] = Field(default_factory=dict)
    context: dict[str, _Column] = Field(default_factory=dict)
    unit: Annotated[Unit, AnyCase] = "units"
    """Of the money columns whose header states none."""
    ignore: tuple[_Column, ...] = ()

    def given(self) -> dict[str, tuple[Column, ...]]:
        """The columns of each role that does not go by its usual names."""
        roles = self.model_dump(exclude={"attributes", "context", "unit", "ignore"})
        return {
            role: column if isinstance(column, tuple) else (column,)
            for role, column in roles.items()
            if column not in (None, role)
        }

    @property
    def by_position(self) -> bool:
        given = self.given()
        needed = [given.get(role, (role,)) for role in ("auction", "bidder", "bid")]
        return all(isinstance(each, int) or each == FILE for columns in needed for each in columns)


@dataclass(frozen=True)
class Wanted:
    """What a spec reads from its log. No slots means a ranked auction."""

    columns: LogColumns
    currency: str
    slots: Sequence[str] = ()
    attributes: Sequence[str] = ()
    context: Sequence[str] = ()
    surveying: bool = False
    """The slots and the currency are yet to be found, so money cannot be checked."""

    def understand(self, header: Sequence[str]) -> BidColumns:
        """The columns of a header. Attributes have the roles `attribute NAME`, `context NAME`."""
        with explained(hint=_HINT):
            return self._columns(header)

    def keyed_by_file(self, header: Sequence[str]) -> bool:
        return FILE in self.columns.given().get("auction", ()) and FILE not in header

    def _columns(self, header: Sequence[str]) -> BidColumns:
        named, given = self.columns, self.columns.given()
        if self.keyed_by_file(header):
            given["auction"] = tuple(column for column in given["auction"] if column != FILE)
        if {*map(fold, _AD_MANAGER_KEY)} <= {*map(fold, header)}:
            given = {"auction": _AD_MANAGER_KEY, "time": _AD_MANAGER_KEY[1:]} | given
        for name in self.attributes:
            if name != "bidder":
                given[f"attribute {name}"] = (named.attributes.get(name, name),)
        given |= {f"context {name}": (named.context.get(name, name),) for name in self.context}
        found = BidColumns(header, Choices(given, named.ignore, named.unit), self.currency)
        found.require("auction", "bidder", "bid", *["slot"] * (len(self.slots) > 1))
        for role in [
            *(["slot"] if self.slots else ["quality", "segment", "positions"]),
            "time",
            "date",
        ]:
            found.find(role)
        if self.surveying:
            found.find("slot")
            found.find("floor")
            found.find_currencies()
            return found
        found.settle_money(self.slots)
        found.require(*(role for role, column in named if column == role))
        return found

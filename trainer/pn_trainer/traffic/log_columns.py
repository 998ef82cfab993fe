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
    unit: Annotated[Unit, AnyCase] | None = None
    """Of the money columns whose header states none. Units of the currency, if left out."""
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
    """What a spec reads from its log. No slots means ranked, and no currency a first look."""

    columns: LogColumns
    currency: str
    slots: Sequence[str] = ()
    attributes: Sequence[str] = ()
    context: Sequence[str] = ()
    from_path: Sequence[str] = ()
    """The columns that the path of the file in hand gives. They follow its own."""

    def understand(self, header: Sequence[str]) -> BidColumns:
        """The columns of a header. Attributes have the roles `attribute NAME`, `context NAME`."""
        named, given = self.columns, self.columns.given()
        for name in self.attributes:
            if name != "bidder":
                given[f"attribute {name}"] = (named.attributes.get(name, name),)
        given |= {f"context {name}": (named.context.get(name, name),) for name in self.context}
        header = [
            *header,
            *(name for name in self.from_path if fold(name) not in map(fold, header)),
        ]
        with explained(hint=_HINT):
            found = BidColumns(header, Choices(given, named.ignore, named.unit), self.currency)
            found.require("auction", "bidder", "bid", *["slot"] * (len(self.slots) > 1))
            # At a first look, a slot column is what shows the format.
            roles = ["slot"] * bool(self.slots or not self.currency)
            found.settle(roles + ["quality", "segment", "positions"] * (not self.slots), self.slots)
            found.require(*(role for role, column in named if column == role))
        return found

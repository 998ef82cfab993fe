"""What a slots auction sells, and to whom."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pn_core.labels.grid import MAX_CELLS, MAX_SEATS, MAX_SLOTS
from pn_core.settings import AnyCase, Chance, Currency, Id, Section, distinct, require

Demand = Annotated[Literal["additive", "unit"], AnyCase]


class SlotsAuction(Section):
    """The `[auction]` table."""

    slots: Annotated[tuple[Id, ...], Field(min_length=1, max_length=MAX_SLOTS)]
    bidders: Annotated[int, Field(strict=True)] | tuple[Id, ...]
    demand: Demand = "additive"
    currency: Currency = "USD"
    supply: tuple[Chance, ...] | None = None

    @property
    def bidder_ids(self) -> tuple[str, ...] | None:
        """The bidder of each seat, or None where bidders are interchangeable."""
        return None if isinstance(self.bidders, int) else self.bidders

    @property
    def seats(self) -> int:
        return self.bidders if isinstance(self.bidders, int) else len(self.bidders)

    @property
    def cells(self) -> int:
        """Seats times slots."""
        return self.seats * len(self.slots)

    @property
    def slot_weights(self) -> tuple[float, ...]:
        """What each slot's value and payment count for."""
        return self.supply or (1.0,) * len(self.slots)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        require(1 <= self.seats <= MAX_SEATS, f"bidders must number from 1 to {MAX_SEATS}")
        require(self.cells <= MAX_CELLS, f"bidders times slots must be at most {MAX_CELLS}")
        require(distinct(self.slots), "slots has the same name twice")
        require(distinct(self.bidder_ids or ()), "bidders has the same id twice")
        if self.supply is not None:
            require(self.demand == "additive", 'supply needs demand = "additive"')
            require(len(self.supply) == len(self.slots), "supply needs one share for each slot")
            require(abs(sum(self.supply) - 1) <= 0.011, "supply must sum to 1")
        return self

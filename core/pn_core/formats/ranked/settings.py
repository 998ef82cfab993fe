"""What a ranked auction sells, and what its requests say."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pn_core.records import BIDDER, MAX_ATTRIBUTES
from pn_core.settings import AnyCase, Currency, Id, Section, distinct, require

MAX_POSITIONS = 32
MAX_SEGMENTS = 32

Keys = Annotated[tuple[Id, ...], Field(max_length=MAX_ATTRIBUTES)]
Weight = Annotated[float, Field(gt=0, le=1000)]


class RankedAuction(Section):
    """The `[auction]` table."""

    positions: Annotated[dict[Id, Weight], Field(min_length=1, max_length=MAX_POSITIONS)]
    """Each position's share of attention, from the best down."""
    attributes: Keys = ()
    context: Keys = ()
    segments: Annotated[tuple[Id, ...], Field(max_length=MAX_SEGMENTS)] = ()
    pricing: Annotated[Literal["truthful", "next"], AnyCase] = "truthful"
    currency: Currency = "USD"

    @property
    def weights(self) -> list[float]:
        return list(self.positions.values())

    @property
    def keys(self) -> tuple[str, ...]:
        """All that a reserve may depend on: the attributes, then the context."""
        return self.attributes + self.context

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        require(distinct(tuple(self.positions)), "positions has the same name twice")
        require(
            all(better >= worse for better, worse in pairwise(self.positions.values())),
            "positions must go from the best down, so no weight may exceed the one before it",
        )
        require(distinct(self.keys), "attributes and context have the same key twice")
        require(distinct(self.segments), "segments has the same name twice")
        require(
            "segment" not in map(str.casefold, self.keys),
            "reserves never depend on the viewer's segment: remove it from attributes and context, "
            "and list its values under segments",
        )
        require(BIDDER not in self.context, f'"{BIDDER}" belongs under attributes, not context')
        return self

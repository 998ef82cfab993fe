"""The spec of a ranked auction."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pn_core.delivery.goals import DeliverySettings, Goal, check_goals
from pn_core.formats.ranked.settings import RankedAuction
from pn_core.records import MAX_BIDDERS
from pn_core.settings import AnyCase, require
from pn_trainer.specs.common import Spec, ValuesSpec

_Count = Annotated[int, Field(ge=1, le=MAX_BIDDERS)]


class RankedValues(ValuesSpec):
    candidates: tuple[_Count, _Count] | None = None
    """The fewest and the most candidates in a simulated auction."""

    @model_validator(mode="after")
    def _counted(self) -> Self:
        if self.log:
            require(not self.candidates, "a log says itself who bids: remove candidates")
        else:
            require(self.candidates, "say how many ads compete, as in candidates = [5, 80]")
        fewest, most = self.candidates or (1, 1)
        require(fewest <= most, "candidates must be [fewest, most], fewest first")
        require(len(self.ranges) <= 1, "uniform must be one range, [low, high]")
        return self


class RankedSpec(Spec):
    family: Annotated[Literal["ranked"], AnyCase] = "ranked"
    auction: RankedAuction
    values: RankedValues
    delivery: DeliverySettings = DeliverySettings()
    goals: tuple[Goal, ...] = ()

    @model_validator(mode="after")
    def _goals_fit(self) -> Self:
        check_goals(self.goals, self.auction.attributes, self.auction.segments)
        require(
            not self.preference.rule or any(goal.kind == "learned" for goal in self.goals),
            'in a ranked auction, preference.rule needs a goal with kind = "learned"',
        )
        require(
            not self.preference.explicit,
            "a ranked auction has no preference.explicit: state a parity or share goal instead",
        )
        return self

"""The spec of a slots auction."""

from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from pn_core.formats.slots.settings import SlotsAuction
from pn_core.settings import AnyCase, Chance, Share, lowered, require
from pn_trainer.families.truthful import settings as truthful
from pn_trainer.specs.common import Spec, TrainingSpec, ValuesSpec

PAPER_LABELS = 80_000
DEFAULT_SEATS = 4
"""With a log. A table of this many bidders is one that people can still judge."""

RegretBudget = Annotated[Decimal, Field(gt=0)]
Family = Annotated[Literal["truthful", "regretnet"], AnyCase]
Recipe = Annotated[Literal["fast", "paper"], AnyCase]
_FAMILY_CHECKS = {"truthful": truthful.check}


class SlotsValues(ValuesSpec):
    presence: Chance = 1.0
    bid_rate: Chance = 1.0

    @model_validator(mode="after")
    def _simulated_only(self) -> Self:
        require(
            not self.log or self.presence == self.bid_rate == 1,
            "a log says itself who bids: remove presence and bid_rate",
        )
        return self


class SlotsTraining(TrainingSpec):
    regret_budget: RegretBudget | None = None
    searched: Annotated[int, Field(ge=4)] | None = None
    """How many auctions the audit searches for regret, in place of its usual number."""
    min_pca: Share = 0.99
    recipe: Recipe = "fast"
    preference_multipliers: bool = False
    """The variant of the paper's recipe in its appendix C."""


class SlotsSpec(Spec):
    family: Family = "truthful"
    auction: SlotsAuction
    values: SlotsValues
    training: SlotsTraining = SlotsTraining()

    @model_validator(mode="before")
    @classmethod
    def _papers_labels(cls, given: Any) -> Any:
        match given:
            case {"training": {"recipe": recipe}, "preference": dict()} if (
                lowered(recipe) == "paper"
            ):
                return given | {"preference": {"labels": PAPER_LABELS} | given["preference"]}
        return given

    @model_validator(mode="before")
    @classmethod
    def _seats_for_a_log(cls, given: Any) -> Any:
        match given:
            case {"values": {"log": log}, "auction": dict()} if log:
                return given | {"auction": {"bidders": DEFAULT_SEATS} | given["auction"]}
        return given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if check := _FAMILY_CHECKS.get(self.family):
            check(self.auction)
        if self.training.recipe == "paper":
            require(self.family == "regretnet", 'recipe = "paper" needs family = "regretnet"')
            require(
                self.preference.rule and "store" not in (self.preference.sources or ()),
                'recipe = "paper" learns from a simulated rule alone: set preference.rule',
            )
        else:
            require(
                not self.training.preference_multipliers,
                'training.preference_multipliers needs recipe = "paper"',
            )
        ranges = len(self.values.ranges)
        require(
            ranges <= 1 or ranges == len(self.auction.bidder_ids or ()),
            f"values.uniform has {ranges} ranges, so auction.bidders must list {ranges} ids",
        )
        return self

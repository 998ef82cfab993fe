"""The parts of a spec that every format has."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from pn_core.bundles.manifest import DEFAULT_MAX_REVENUE_LOSS
from pn_core.settings import NAME_PATTERN, AnyCase, Section, Share, require
from pn_trainer.traffic.log_columns import LogColumns

Money = Annotated[Decimal, Field(ge=0, le=10**12)]
Range = tuple[Money, Money]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
RuleName = Annotated[Literal["tvf", "entropy", "quota"], AnyCase]


class Lognormal(Section):
    """Values whose logarithm is normal with mean `mu` and standard deviation `sigma`."""

    mu: Annotated[float, Field(ge=-10, le=20)]
    sigma: Annotated[float, Field(gt=0, le=3)]


class ValuesSpec(Section):
    """The `[values]` table."""

    uniform: Range | tuple[Range, ...] | None = None
    lognormal: Lognormal | None = None
    log: Path | None = None
    columns: LogColumns = LogColumns()
    floors: Range | None = None
    """Each floor is drawn uniformly from this range, anew for each auction."""

    @property
    def ranges(self) -> tuple[Range, ...]:
        """The uniform range that all bidders share, or one for each named bidder."""
        given: Any = self.uniform or ()
        return (given,) if given and isinstance(given[0], Decimal) else tuple(given)

    @field_validator("lognormal", mode="before")
    @classmethod
    def _pair(cls, given: Any) -> Any:
        if isinstance(given, list):
            require(len(given) == 2, "give [mu, sigma]")
            return {"mu": given[0], "sigma": given[1]}
        return given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        sources = [self.uniform, self.lognormal, self.log]
        require(sum(map(bool, sources)) == 1, "give exactly one of uniform, lognormal and log")
        require(
            all(low < high for low, high in self.ranges), "uniform must be [low, high], low first"
        )
        require(
            self.floors is None or self.floors[0] <= self.floors[1],
            "floors must be [low, high], low first",
        )
        says_nothing = self.columns in (LogColumns(), LogColumns(unit="units"))
        require(self.log or says_nothing, "columns needs log")
        require(not (self.log and self.floors), "a log has floors of its own: remove floors")
        return self


class PreferenceSpec(Section):
    """The `[preference]` table."""

    rule: RuleName | dict[RuleName, Annotated[float, Field(gt=0)]] | None = None
    labels: Annotated[int, Field(ge=50, le=100_000)] = 5000
    noise: Annotated[Literal["none", "probit"], AnyCase] = "none"
    band: tuple[float, float] | None = None
    """Simulated labellers pass the rule's scores inside this range, not past its threshold."""
    explicit: bool = False
    sources: tuple[Annotated[Literal["rule", "store"], AnyCase], ...] | None = None
    strictness: Annotated[float, Field(gt=0, lt=1)] = 0.75

    @property
    def mixture(self) -> dict[str, float]:
        """The share of simulated labellers that follows each rule."""
        weights = {self.rule: 1.0} if isinstance(self.rule, str) else self.rule or {}
        return {rule: weight / sum(weights.values()) for rule, weight in weights.items()}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        require(self.rule or not self.explicit, "explicit needs a rule")
        require(self.rule or self.noise == "none", "noise needs a rule")
        require(self.sources != (), 'sources must name "rule", "store" or both')
        require(self.rule or "rule" not in (self.sources or ()), 'sources has "rule": set rule')
        require(
            not self.explicit or "store" not in (self.sources or ()),
            'explicit uses no labels: remove "store" from sources',
        )
        if self.band is not None:
            require(len(self.mixture) == 1, "band needs exactly one rule")
            require(self.band[0] < self.band[1], "band must be [low, high], low first")
        return self


class TrainingSpec(Section):
    """The `[training]` table: the gates, and how long to train."""

    min_sold: Share = 0.1
    max_revenue_loss: Share = DEFAULT_MAX_REVENUE_LOSS
    """How far below the current version's revenue a new one may be, as a share of it."""
    effort: Annotated[float, Field(gt=0, le=100)] = 1.0
    """Multiplies the number of training steps."""


class Spec(Section):
    """A whole spec file. Money is in units of the currency."""

    name: str
    seed: Seed = 0
    values: ValuesSpec
    preference: PreferenceSpec = PreferenceSpec()
    training: TrainingSpec = TrainingSpec()

    @field_validator("name")
    @classmethod
    def _folder_name(cls, name: str) -> str:
        require(
            NAME_PATTERN.fullmatch(name),
            'use up to 64 letters, digits, "_", "." and "-", starting with a letter or digit',
        )
        return name

"""The spec file: what to auction, what bidders are worth, and what to train for."""

import operator
import re
import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from pn_common.errors import InvalidInputError, nearest
from pn_common.tables import read_text

MAX_SEATS = 128
MAX_SLOTS = 32
MAX_CELLS = 1024
"""Seats times slots."""
MAX_MATCHED = 12
"""The most winners in a truthful unit-demand auction, whose graph grows as their square."""
PAPER_LABELS = 80_000
NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
"""Mechanism and version names: each is one folder name inside the models folder."""


def _lower(word: Any) -> Any:
    return word.strip().lower() if isinstance(word, str) else word


_AnyCase = BeforeValidator(_lower)
Money = Annotated[Decimal, Field(ge=0, le=10**12)]
Range = tuple[Money, Money]
Chance = Annotated[float, Field(gt=0, le=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
RegretBudget = Annotated[Decimal, Field(gt=0)]
Id = Annotated[str, Field(min_length=1, max_length=128)]
Demand = Annotated[Literal["additive", "unit"], _AnyCase]
Family = Annotated[Literal["truthful", "regretnet"], _AnyCase]
Recipe = Annotated[Literal["fast", "paper"], _AnyCase]
RuleName = Annotated[Literal["tvf", "entropy", "quota"], _AnyCase]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                hint = nearest(key, cls.model_fields)
                raise ValueError(f'unknown key "{key}"; the nearest known one is "{hint}"')
        return given


def _require(holds: object, complaint: str) -> None:
    if not holds:
        raise ValueError(complaint)


def _distinct(names: tuple[str, ...]) -> bool:
    return len({name.casefold() for name in names}) == len(names)


class AuctionSpec(_Section):
    """The `[auction]` table."""

    slots: Annotated[tuple[Id, ...], Field(min_length=1, max_length=MAX_SLOTS)]
    bidders: Annotated[int, Field(strict=True)] | tuple[Id, ...]
    demand: Demand = "additive"
    currency: str = "USD"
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
        """The most bids in one auction."""
        return self.seats * len(self.slots)

    @property
    def slot_weights(self) -> tuple[float, ...]:
        """What each slot's value and payment count for."""
        return self.supply or (1.0,) * len(self.slots)

    @field_validator("currency")
    @classmethod
    def _currency_code(cls, code: str) -> str:
        _require(re.fullmatch("[A-Za-z]{3}", code), 'give a three-letter code, such as "USD"')
        return code.upper()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _require(1 <= self.seats <= MAX_SEATS, f"bidders must number from 1 to {MAX_SEATS}")
        _require(self.cells <= MAX_CELLS, f"bidders times slots must be at most {MAX_CELLS}")
        _require(_distinct(self.slots), "slots has the same name twice")
        _require(_distinct(self.bidder_ids or ()), "bidders has the same id twice")
        if self.supply is not None:
            _require(self.demand == "additive", 'supply needs demand = "additive"')
            _require(len(self.supply) == len(self.slots), "supply needs one share for each slot")
            _require(abs(sum(self.supply) - 1) <= 0.011, "supply must sum to 1")
        return self


class LogColumns(_Section):
    """The headers of a CSV bid log. Unnamed, `slot` and `floor` are read if the log has them."""

    auction: str = "auction"
    bidder: str = "bidder"
    bid: str = "bid"
    slot: str | None = None
    floor: str | None = None


class Lognormal(_Section):
    """Values whose logarithm is normal with mean `mu` and standard deviation `sigma`."""

    mu: Annotated[float, Field(ge=-10, le=20)]
    sigma: Annotated[float, Field(gt=0, le=3)]


class ValuesSpec(_Section):
    """The `[values]` table."""

    uniform: Range | tuple[Range, ...] | None = None
    lognormal: Lognormal | None = None
    log: Path | None = None
    columns: LogColumns = LogColumns()
    presence: Chance = 1.0
    bid_rate: Chance = 1.0
    floors: Range | None = None
    """Each slot's floor is drawn uniformly from this range, anew for each auction."""

    @property
    def ranges(self) -> tuple[Range, ...]:
        """The uniform range that all bidders share, or one for each named bidder."""
        given: Any = self.uniform or ()
        return (given,) if given and isinstance(given[0], Decimal) else tuple(given)

    @field_validator("lognormal", mode="before")
    @classmethod
    def _pair(cls, given: Any) -> Any:
        if isinstance(given, list):
            _require(len(given) == 2, "give [mu, sigma]")
            return {"mu": given[0], "sigma": given[1]}
        return given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        sources = [self.uniform, self.lognormal, self.log]
        _require(sum(map(bool, sources)) == 1, "give exactly one of uniform, lognormal and log")
        _require(
            all(low < high for low, high in self.ranges), "uniform must be [low, high], low first"
        )
        _require(
            self.floors is None or self.floors[0] <= self.floors[1],
            "floors must be [low, high], low first",
        )
        _require(self.log or self.columns == LogColumns(), "columns needs log")
        _require(
            not self.log or (self.presence, self.bid_rate, self.floors) == (1, 1, None),
            "a log says itself who bids and at what floors: remove presence, bid_rate and floors",
        )
        return self


class PreferenceSpec(_Section):
    """The `[preference]` table."""

    rule: RuleName | dict[RuleName, Annotated[float, Field(gt=0)]] | None = None
    labels: Annotated[int, Field(ge=50, le=100_000)] = 5000
    noise: Annotated[Literal["none", "probit"], _AnyCase] = "none"
    band: tuple[float, float] | None = None
    """Simulated labellers pass the rule's scores inside this range, not past its threshold."""
    explicit: bool = False
    sources: tuple[Annotated[Literal["rule", "store"], _AnyCase], ...] | None = None
    strictness: Annotated[float, Field(gt=0, lt=1)] = 0.75

    @property
    def mixture(self) -> dict[str, float]:
        """The share of simulated labellers that follows each rule."""
        weights = {self.rule: 1.0} if isinstance(self.rule, str) else self.rule or {}
        return {rule: weight / sum(weights.values()) for rule, weight in weights.items()}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _require(self.rule or not self.explicit, "explicit needs a rule")
        _require(self.rule or self.noise == "none", "noise needs a rule")
        _require(self.sources != (), 'sources must name "rule", "store" or both')
        _require(self.rule or "rule" not in (self.sources or ()), 'sources has "rule": set rule')
        _require(
            not self.explicit or "store" not in (self.sources or ()),
            'explicit uses no labels: remove "store" from sources',
        )
        if self.band is not None:
            _require(len(self.mixture) == 1, "band needs exactly one rule")
            _require(self.band[0] < self.band[1], "band must be [low, high], low first")
        return self


class TrainingSpec(_Section):
    """The `[training]` table: the gates, and how long to train."""

    regret_budget: RegretBudget | None = None
    min_pca: Share = 0.99
    min_sold: Share = 0.1
    effort: Annotated[float, Field(gt=0, le=100)] = 1.0
    """Multiplies the number of training steps."""
    # Left out of a manifest at their defaults, so that a 0.1 server can load it.
    recipe: Recipe = Field("fast", exclude_if=lambda recipe: recipe == "fast")
    preference_multipliers: bool = Field(False, exclude_if=operator.not_)
    """The variant of the paper's recipe in its appendix C."""


class Spec(_Section):
    """A whole spec file. Money is in units of the currency."""

    name: str
    family: Family = "truthful"
    seed: Seed = 0
    auction: AuctionSpec
    values: ValuesSpec
    preference: PreferenceSpec = PreferenceSpec()
    training: TrainingSpec = TrainingSpec()

    @model_validator(mode="before")
    @classmethod
    def _papers_labels(cls, given: Any) -> Any:
        match given:
            case {"training": {"recipe": recipe}, "preference": dict()} if (
                _lower(recipe) == "paper"
            ):
                return given | {"preference": {"labels": PAPER_LABELS} | given["preference"]}
        return given

    @field_validator("name")
    @classmethod
    def _folder_name(cls, name: str) -> str:
        _require(
            NAME_PATTERN.fullmatch(name),
            'use up to 64 letters, digits, "_", "." and "-", starting with a letter or digit',
        )
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        auction = self.auction
        _require(
            (self.family, auction.demand) != ("truthful", "unit")
            or min(auction.seats, len(auction.slots)) <= MAX_MATCHED,
            f"under unit demand the truthful family needs at most {MAX_MATCHED} bidders or at most "
            f'{MAX_MATCHED} slots; use fewer, or family = "regretnet"',
        )
        if self.training.recipe == "paper":
            _require(self.family == "regretnet", 'recipe = "paper" needs family = "regretnet"')
            _require(
                self.preference.rule and "store" not in (self.preference.sources or ()),
                'recipe = "paper" learns from a simulated rule alone: set preference.rule',
            )
        else:
            _require(
                not self.training.preference_multipliers,
                'training.preference_multipliers needs recipe = "paper"',
            )
        ranges = len(self.values.ranges)
        _require(
            ranges <= 1 or ranges == len(self.auction.bidder_ids or ()),
            f"values.uniform has {ranges} ranges, so auction.bidders must list {ranges} ids",
        )
        return self


def _decimal(text: str) -> Decimal:
    """Turning 1e99999999 into a whole number would take hours."""
    number = Decimal(text)
    _require(abs(number.adjusted()) < 100, f"the number {text[:30]} is out of range")
    return number


def read_spec(path: Path) -> Spec:
    """Read a TOML spec. A relative `values.log` is relative to the spec's folder."""
    try:
        table = tomllib.loads(read_text(path), parse_float=_decimal)
        spec = Spec.model_validate(table)
    except ValidationError as error:
        raise InvalidInputError(f"{path}: {describe(error)}") from None
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise InvalidInputError(f"{path} is not valid TOML: {error}") from None
    if spec.values.log is None:
        return spec
    log = (path.parent / spec.values.log.expanduser()).resolve()
    return spec.model_copy(update={"values": spec.values.model_copy(update={"log": log})})


def describe(error: ValidationError) -> str:
    """Pydantic's complaints as `table.key: cause`, without the names of Python types."""
    causes: dict[str, dict[str, None]] = {}
    for problem in error.errors():
        keys = [
            key
            for key in problem["loc"]
            if isinstance(key, str) and key.isidentifier() and key != "int"
        ]
        cause = problem["msg"].removeprefix("Value error, ").replace("valid tuple", "list")
        causes.setdefault(".".join(keys), {})[cause] = None
    return "; ".join(
        (f"{key}: " if key else "") + ", or ".join(cause) for key, cause in causes.items()
    )

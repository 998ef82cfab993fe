"""What the manifest of a ranked auction adds."""

from functools import cached_property

from pn_core.bundles.manifest import Audit, Estimate, Manifest, Record
from pn_core.delivery.plan import DeliveryAudit, DeliveryPlan
from pn_core.formats.ranked.settings import RankedAuction

POOL = 0
"""The code of a value that is rare, missing or unknown."""


class Vocabulary(Record):
    """The values of one attribute or context key, as the numbers that the graphs take."""

    codes: dict[str, int]
    """By value. A value too rare to stand alone has `POOL`."""

    @property
    def size(self) -> int:
        return 1 + max(self.codes.values(), default=POOL)

    def code_of(self, value: str, unknown: int = POOL) -> int:
        """Letter case and spaces around a value make no difference."""
        return self._folded.get(fold_value(value), unknown)

    @cached_property
    def _folded(self) -> dict[str, int]:
        return {fold_value(value): code for value, code in self.codes.items()}


def fold_value(value: str) -> str:
    return value.strip().casefold()


class Sales(Record):
    """What one way of running the auctions gave, on average for each auction."""

    revenue: float
    welfare: float
    """What the awards were worth to their winners, taking bids as values."""
    share_sold: float
    """Of the positions on offer."""


class Breakdown(Record):
    """The part of the audit's sales that went to one value of an attribute or context key."""

    key: str
    value: str
    auctions: int
    """How many had a candidate with this value. The averages are over these."""
    reserve: float
    """The median reserve of those candidates."""
    sales: Sales
    baselines: dict[str, Sales]


class RankedAudit(Audit):
    welfare: Estimate
    regret: Estimate
    """Exact, and summed over the candidates of an auction."""
    baseline_sales: dict[str, Sales]
    breakdown: tuple[Breakdown, ...]
    if_bids_fall: dict[int, Estimate]
    """Revenue, by the percentage taken off every bid."""
    baselines_if_bids_fall: dict[int, dict[str, float]]
    delivery: DeliveryAudit | None = None
    """The figures above are without the goals' adjustments. This says what those change."""

    @property
    def mean_regret(self) -> float:
        return self.regret.value

    @property
    def steering_cost(self) -> float:
        return self.delivery.revenue_cost if self.delivery else 0.0


class RankedManifest(Manifest):
    format: str = "ranked"
    family: str = "ranked"
    auction: RankedAuction
    vocabularies: dict[str, Vocabulary]
    """By attribute or context key."""
    low_micros: int
    high_micros: int
    """The lowest and highest bid in training."""
    method: str = ""
    """Which of the contending ways to rank was chosen, in words."""
    delivery: DeliveryPlan | None = None
    audit: RankedAudit | None = None

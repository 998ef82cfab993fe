"""What a manifest holds about delivery: the goals, how to steer to them, and their audit."""

from enum import StrEnum, auto

from pn_core.bundles.manifest import Record
from pn_core.delivery.goals import DeliverySettings, Goal, LearnedGoal


class GoalState(StrEnum):
    ON_TRACK = auto()
    OFF_TRACK = auto()
    TOO_EARLY = auto()
    OUT_OF_REACH = auto()


class Tuning(Record):
    """How hard to steer. `control.py` says how these are used."""

    unit_micros: float
    """The unit of a push: the mean score of a winner, weighted by exposure."""
    gain: float
    """The push at a goal's limit, for a member that has needed none so far."""
    width: float
    """Steering starts this far inside a limit, divided by the square root of the exposure."""


class Region(Record):
    """The tables that a learned goal steers into: `normals @ table <= limits`, row by row.

    A table is flattened, and each normal is scaled so that a distance is a difference of shares.
    """

    normals: tuple[tuple[float, ...], ...]
    limits: tuple[float, ...]
    room: float
    """How far the region's centre is from its nearest face."""


class DeliveryPlan(Record):
    """All that the server needs to count and to steer."""

    settings: DeliverySettings
    goals: tuple[Goal, ...]
    segments: tuple[str, ...]
    weights: dict[str, float]
    """Of each position."""
    tuning: Tuning
    rows: tuple[str, ...] = ()
    """For a goal learned per attribute: the values that are the rows of its tables."""
    region: Region | None = None
    """None until the learned goal has labels. It is then counted, but not steered or judged."""

    @property
    def learned(self) -> LearnedGoal | None:
        return next((goal for goal in self.goals if isinstance(goal, LearnedGoal)), None)


class BidderDelivery(Record):
    """One bidder in the audit's window, with the goals and without. It is not named."""

    exposure: float
    gap: float
    state: GoalState
    unsteered_exposure: float
    unsteered_gap: float


class GoalAudit(Record):
    name: str
    kind: str
    target: str
    state: GoalState
    standing: float
    """For a share goal, the share of all exposure; otherwise of the judged bidders that meet it."""
    unsteered_standing: float
    summary: str
    revenue_cost: float
    """The share of revenue that steering to this goal alone gives up."""
    welfare_cost: float
    tolerance: float | None = None
    """For parity: the band that `bidders` should be within."""
    bidders: tuple[BidderDelivery, ...] = ()
    """A sample of the judged bidders."""
    vcg_standing: float | None = None
    """The standing under plain VCG, in the same window."""


class DeliveryAudit(Record):
    """One simulated window, steered to all the goals at once."""

    auctions: int
    revenue: float
    """For each auction, in units of the currency."""
    revenue_cost: float
    """The share of the unsteered revenue that the goals give up."""
    welfare_cost: float
    share_sold: float
    goals: tuple[GoalAudit, ...]

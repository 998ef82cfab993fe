"""How a goal stands, for GetDelivery, the metrics and the audit."""

from dataclasses import dataclass, field

from pn_core.delivery.plan import GoalState


@dataclass(frozen=True)
class MemberStanding:
    """One bidder, or one value of an attribute."""

    name: str
    exposure: list[float]
    """In each segment, and then in none that is known."""
    gap: float
    state: GoalState
    score: float | None = None


@dataclass(frozen=True)
class GoalStanding:
    state: GoalState
    standing: float
    """For a share goal, the share of all exposure; otherwise of the judged that meet the goal."""
    summary: str
    judged: int = 0
    off_track: int = 0
    out_of_reach: int = 0
    furthest: list[MemberStanding] = field(default_factory=list)

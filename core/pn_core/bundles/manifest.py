"""`manifest.json`: what a bundle is, what it was trained on and how it did in its audit.

This is the part that every format has. Keys that a release does not know are passed over.
"""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

FORMAT_VERSION = 2
DEFAULT_MAX_REVENUE_LOSS = 0.1


class Record(BaseModel):
    # A figure that is NaN fails a gate, and the bundle must still open to say so.
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")


class LabelUse(Record):
    """The answers that a scorer learned from. It names nobody."""

    stored: int = 0
    simulated: int = 0
    verdict_votes: int = 0
    comparison_votes: int = 0
    labellers: int = 0
    careless_labellers: int = 0
    left_out: dict[str, int] = {}
    """Stored labels that were not used, by reason."""
    digest: str = ""
    agreement: float | None = None
    """The chance that two answers to one question are the same."""
    held_out_accuracy: float | None = None


class PreferenceInfo(Record):
    """What `preference_score` means for this bundle. A score of 0.5 or more passes."""

    basis: Literal["slot", "bidder"]
    pass_mark: str
    """What the pass mark rests on, in words."""
    labels: LabelUse


class Estimate(Record):
    """A figure from a sample, with its standard error."""

    value: float
    error: float


class Audit(Record):
    """Measurements of the exported graphs on auctions that training never saw.

    Money is in units of the currency for each auction; shares are from 0 to 1.
    """

    auctions: int
    revenue: Estimate
    share_sold: Estimate
    baselines: dict[str, Estimate]
    """Revenue of simple auctions on the same bids, by name."""
    gains: dict[str, Estimate] = {}
    """Revenue less each baseline's. It is taken auction by auction, so its error is small."""

    @property
    def mean_regret(self) -> float:
        raise NotImplementedError

    @property
    def steering_cost(self) -> float:
        """The share of `revenue` that steering to delivery goals gives up."""
        return 0.0


class Manifest(Record):
    format_version: int = FORMAT_VERSION
    format: str
    name: str
    family: str
    created_at: datetime
    spec: dict[str, Any]
    """The spec that it was trained from. Only the trainer reads it."""
    preference: PreferenceInfo | None = None
    audit: Audit | None = None
    failures: tuple[str, ...] = ()
    """The gates that its audit failed, in words."""
    notes: tuple[str, ...] = ()
    """What else whoever rolls it out should know, such as the outliers in its log."""
    max_revenue_loss: float = DEFAULT_MAX_REVENUE_LOSS
    """How far below the current version's revenue it may be and still replace it."""
    checksums: dict[str, str] = {}
    """SHA-256 of every other file."""

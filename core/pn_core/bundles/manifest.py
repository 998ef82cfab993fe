"""`manifest.json`: what a bundle is, what it was trained on and how it did in its audit."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict

from pn_core.spec import Spec

FORMAT_VERSION = 1


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Conditions(_Record):
    """What training saw. An auction outside these gets a warning."""

    low_micros: tuple[int, ...]
    """For each seat, the lowest and highest bid of the trained range."""
    high_micros: tuple[int, ...]
    max_floor_micros: int
    empty_seats: bool
    missing_bids: bool
    """Whether a seated bidder could lack a valid bid on some slot."""


class LabelUse(_Record):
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


class PreferenceInfo(_Record):
    """What `preference_score` means for this bundle. A score of 0.5 or more passes."""

    basis: Literal["slot", "bidder"]
    pass_mark: str
    """What the pass mark rests on, in words."""
    labels: LabelUse


class Estimate(_Record):
    """A figure from a sample, with its standard error."""

    value: float
    error: float


class RegretAudit(_Record):
    """Regret for each auction, summed over bidders, as found by search: a lower bound."""

    auctions: int
    mean: Estimate
    p99: Estimate
    worst: float
    under_floor: Estimate
    """The part of the mean that belongs to bidders with a value under a floor."""
    in_range: Estimate | None = None
    """Where measured: the mean if bids stay in the trained range and none is withdrawn."""
    best_response_revenue: Estimate
    """Revenue on these auctions when every bidder makes the best bid found for it."""
    truthful_revenue: Estimate
    """Revenue on the same auctions when every bidder bids its values."""


class Audit(_Record):
    """Measurements of the exported graphs on auctions that training never saw.

    Money is in units of the currency for each auction; shares are from 0 to 1.
    """

    auctions: int
    revenue: Estimate
    share_sold: Estimate
    scorer_pca: Estimate | None
    rule_pca: Estimate | None
    """By the simulated labellers' own rule: reported, never a gate."""
    regret: RegretAudit
    baselines: dict[str, Estimate]
    """Revenue of simple auctions on the same bids, by name."""


class Manifest(_Record):
    format_version: int = FORMAT_VERSION
    created_at: datetime
    spec: Spec
    strategyproof: bool
    """Whether a bidder that clears all its floors provably has no regret."""
    conditions: Conditions
    preference: PreferenceInfo | None = None
    audit: Audit | None = None
    failures: tuple[str, ...] = ()
    """The gates that it failed, in words. Only `promote --force` makes such a bundle current."""
    checksums: dict[str, str] = {}
    """SHA-256 of every other file."""

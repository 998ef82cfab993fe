"""An auction's request and result. The wire API and the auction log both mirror these."""

from collections.abc import Sequence
from enum import StrEnum, auto
from typing import Annotated

from msgspec import Meta, Struct

from pn_common.errors import PreferenceNetError
from pn_common.money import MAX_MICROS

MAX_BIDDERS = 4096
MAX_PRICES = 256
"""In one bid."""
MAX_AUCTION_PRICES = 2**17
"""In all of an auction's bids: enough for the most bidders on the most slots."""
MAX_LISTED = 4096
"""Rejected prices in one answer, and warnings."""
MAX_ID_LENGTH = 256
MAX_ATTRIBUTES = 32
"""Distinct keys among the attributes of one auction's candidates, and keys in its context."""
BIDDER = "bidder"
"""Named like an attribute, it stands for the bidder's id."""
PASS_MARK = 0.5
"""The lowest preference score that passes."""

Micros = Annotated[int, Meta(ge=-MAX_MICROS - 1, le=MAX_MICROS)]
Prices = dict[str, Micros]
"""Micros by slot."""


class RegretCheck(StrEnum):
    NONE = auto()
    FAST = auto()
    THOROUGH = auto()


class RejectionReason(StrEnum):
    NEGATIVE_PRICE = auto()
    UNKNOWN_SLOT = auto()
    UNDER_FLOOR = auto()
    UNKNOWN_BIDDER = auto()
    NO_SEAT = auto()
    BAD_QUALITY = auto()
    DUPLICATE_BIDDER = auto()


class LossReason(StrEnum):
    REJECTED = auto()
    OUTBID = auto()
    UNDER_RESERVE = auto()
    MISSING_PRICE = auto()
    NOT_DRAWN = auto()
    ZERO_QUALITY = auto()
    UNDER_FLOOR = auto()
    DELIVERY_GOAL = auto()


class PriceCause(StrEnum):
    RIVAL = auto()
    RESERVE = auto()
    FLOOR = auto()


class WarningCode(StrEnum):
    BID_OUT_OF_RANGE = auto()
    FLOOR_OUT_OF_RANGE = auto()
    EMPTY_SEATS = auto()
    MISSING_BIDS = auto()
    BIDDERS_DROPPED = auto()
    UNSOLD_FOR_MISSING_PRICE = auto()
    UNKNOWN_VALUE = auto()
    LIST_SHORTENED = auto()


class _Record(Struct, gc=False, omit_defaults=True):
    """Records hold no cycles, so the garbage collector need not track them."""


class Bid(_Record):
    bidder_id: str
    price_micros: Prices


class Candidates(_Record):
    """The ads of a ranked auction, as columns: hundreds of small records would cost too much.

    A column that is empty, other than the first two, has its default for every candidate.
    """

    bidder_ids: list[str]
    bid_micros: list[Micros]
    qualities: list[float | None] = []
    """JSON writes one that is not finite as None."""
    attributes: dict[str, list[str]] = {}
    """The value is "" where a candidate has none."""
    ad_ids: list[str] = []
    floor_micros: list[Micros] = []

    def values(self, key: str) -> list[str]:
        """Each candidate's value of an attribute, or of BIDDER."""
        if key == BIDDER:
            return self.bidder_ids
        return self.attributes.get(key) or [""] * len(self.bidder_ids)


class Request(_Record):
    mechanism: str
    bids: list[Bid]
    seed: Annotated[int, Meta(ge=0)]
    floor_micros: Prices = {}
    currency: str = ""
    regret_check: RegretCheck = RegretCheck.FAST
    deliver_slot: str = ""
    request_id: str = ""
    dry_run: bool = False
    candidates: Candidates | None = None
    bid_floor_micros: Micros = 0
    positions: int = 0
    context: dict[str, str] = {}
    segment: str = ""
    explain: bool = False
    adjustments_micros: Sequence[int] = []
    """What the delivery goals add to each candidate's score. The server sets it, as an `array`."""

    @property
    def size(self) -> int:
        """How many bids or candidates it has."""
        return len(self.candidates.bidder_ids if self.candidates else self.bids)


class BidderResult(_Record):
    bidder_id: str
    allocation: dict[str, float]
    expected_payment_micros: float
    regret_micros: float | None = None
    """None when not checked."""
    regret_proven: bool = False
    better_bid_micros: Prices | None = None
    loss_reason: LossReason | None = None
    least_winning_bid_micros: int | None = None
    ad_id: str = ""


class PricePart(_Record):
    """What a winner pays for the attention that one position adds over the next one down."""

    position: str
    amount_micros: int
    threshold_micros: int
    share: float
    cause: PriceCause
    rival_id: str = ""


class Award(_Record):
    slot_id: str
    bidder_id: str
    price_micros: int
    ad_id: str = ""
    parts: list[PricePart] = []
    adjustment_micros: int = 0


class RejectedBid(_Record, order=True):
    bidder_id: str
    slot_id: str
    reason: RejectionReason
    ad_id: str = ""


class AuctionWarning(_Record):
    code: WarningCode
    message: str
    bidder_id: str = ""


class Result(_Record):
    mechanism_version: str
    currency: str
    bidders: list[BidderResult]
    """In the request's order. A ranked auction without `explain` lists only its winners."""
    awards: list[Award]
    rejected_bids: list[RejectedBid] = []
    warnings: list[AuctionWarning] = []
    preference_score: float | None = None
    auction_id: str = ""
    """Given by the server."""
    goals_met: bool | None = None
    """Whether the delivery goals that cover the winners are on track, by the server's ledger."""
    winning_places: list[int] = []
    """For each award of a ranked auction: its candidate's place in the request."""

    @property
    def preference_met(self) -> bool | None:
        if self.goals_met is not None or self.preference_score is None:
            return self.goals_met
        return self.preference_score >= PASS_MARK

    @property
    def expected_revenue_micros(self) -> float:
        return sum([bidder.expected_payment_micros for bidder in self.bidders])


ResultOrError = Result | PreferenceNetError

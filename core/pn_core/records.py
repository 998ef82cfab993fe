"""An auction's request and result. The wire API and the auction log both mirror these."""

from enum import StrEnum, auto
from typing import Annotated

from msgspec import Meta, Struct

from pn_common.money import MAX_MICROS

MAX_BIDDERS = 4096
MAX_PRICES = 256
"""In one bid."""
MAX_ID_LENGTH = 256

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


class WarningCode(StrEnum):
    BID_OUT_OF_RANGE = auto()
    FLOOR_OUT_OF_RANGE = auto()
    EMPTY_SEATS = auto()
    MISSING_BIDS = auto()


class _Record(Struct, gc=False, omit_defaults=True):
    """Records hold no cycles, so the garbage collector need not track them."""


class Bid(_Record):
    bidder_id: str
    price_micros: Prices


class Request(_Record):
    mechanism: str
    bids: list[Bid]
    seed: Annotated[int, Meta(ge=0)]
    floor_micros: Prices = {}
    currency: str = ""
    regret_check: RegretCheck = RegretCheck.FAST
    deliver_slot: str = ""
    request_id: str = ""


class BidderResult(_Record):
    bidder_id: str
    allocation: dict[str, float]
    expected_payment_micros: float
    regret_micros: float | None = None
    """None when not checked."""
    regret_proven: bool = False
    better_bid_micros: Prices | None = None


class Award(_Record):
    slot_id: str
    bidder_id: str
    price_micros: int


class RejectedBid(_Record, order=True):
    bidder_id: str
    slot_id: str
    reason: RejectionReason


class AuctionWarning(_Record):
    code: WarningCode
    message: str
    bidder_id: str = ""


class Result(_Record):
    mechanism_version: str
    currency: str
    bidders: list[BidderResult]
    """In the request's order."""
    awards: list[Award]
    rejected_bids: list[RejectedBid] = []
    warnings: list[AuctionWarning] = []
    preference_score: float | None = None
    auction_id: str = ""
    """Given by the server. All else follows from the bundle and the request."""

"""Request messages from plain Python values."""

import reprlib
import secrets
import uuid
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, Literal, Required, TypedDict, Unpack

from pn_client._messages import build
from pn_common.errors import InvalidInputError, nearest
from preferencenet.v1 import auction_pb2, labels_pb2

SlotPrices = Mapping[str, Mapping[str, int]]
"""Each bidder's price for each slot that it bids on, in micros."""
Kind = Literal["verdict", "comparison"]
Said = Literal["fair", "unfair", "a_fairer", "b_fairer"]


class Candidate(TypedDict, total=False):
    """One bidder's ad in a ranked auction."""

    bidder_id: Required[str]
    bid_micros: Required[int]
    """The most that the bidder pays for one event, usually a click."""
    quality: float | None
    """The chance of that event in a position of weight 1. The default is 1."""
    attributes: Mapping[str, str]
    ad_id: str
    floor_micros: int


class Impressions(TypedDict, total=False):
    """Showings of one bidder's ad in one position to one segment."""

    bidder_id: Required[str]
    slot_id: Required[str]
    """The position."""
    segment: str
    attributes: Mapping[str, str]
    count: int
    """The default is 1."""


class AuctionOptions(TypedDict, total=False):
    """The fields of `RunAuctionRequest`, which describes each."""

    request_id: str
    currency: str
    seed: int | None
    regret_check: Literal["none", "fast", "thorough"]
    mechanism_version: str
    dry_run: bool
    # For the slots format.
    floor_micros: Mapping[str, int]
    deliver_slot: str
    # For the ranked format.
    candidates: Iterable[Candidate | auction_pb2.Candidate]
    bid_floor_micros: int
    positions: int
    context: Mapping[str, str]
    segment: str | None
    explain: bool


def auction_request(
    mechanism: str, bids: SlotPrices | None = None, **options: Unpack[AuctionOptions]
) -> auction_pb2.RunAuctionRequest:
    """One auction, for a batch or a stream."""
    if unknown := options.keys() - AuctionOptions.__optional_keys__:
        option = min(unknown)
        hint = nearest(option, AuctionOptions.__optional_keys__)
        raise InvalidInputError(f"unknown option {option!r}; the nearest known one is {hint!r}")
    fields: dict[str, Any] = dict(options)
    if check := options.get("regret_check"):
        fields["regret_check"] = _member(auction_pb2.RegretCheck, "regret_check", check)
    if bids is not None:
        if not isinstance(bids, Mapping):
            raise InvalidInputError(
                "bids are {bidder_id: {slot: price}}; give a ranked auction's list as candidates="
            )
        fields["bids"] = [{"bidder_id": id_, "price_micros": own} for id_, own in bids.items()]
    if "candidates" in fields:
        fields["candidates"] = _listed("candidates", fields["candidates"], Candidate)
    return build(auction_pb2.RunAuctionRequest, mechanism=mechanism, **fields)


def delivery_report(
    mechanism: str, impressions: Iterable[Impressions | auction_pb2.Impressions], report_id: str
) -> auction_pb2.ReportDeliveryRequest:
    return build(
        auction_pb2.ReportDeliveryRequest,
        mechanism=mechanism,
        report_id=report_id,
        impressions=_listed("impressions", impressions, Impressions),
    )


def _listed(name: str, items: Any, kind: Any) -> list[Any]:
    """The items, each of which has the keys that `kind` requires.

    Protobuf would read a missing bid as a bid of 0.
    """
    if isinstance(items, Mapping | str) or not isinstance(items, Iterable):
        keys = " and ".join(sorted(kind.__required_keys__))
        raise InvalidInputError(f"{name} must be a list of dicts, each with {keys}")
    listed = list(items)
    for key in sorted(kind.__required_keys__):
        for index, item in enumerate(listed):
            if isinstance(item, dict) and item.get(key) is None:
                raise InvalidInputError(f"{name}[{index}] has no {key}: {reprlib.repr(item)}")
    return listed


def _member(enum: Any, argument: str, word: str) -> Any:
    """The value of a protobuf enum whose name ends in this word."""
    members = _members(enum)
    if word.lower() not in members:
        raise InvalidInputError(f"{argument} is {word!r}; give one of {', '.join([*members][1:])}")
    return members[word.lower()]


@cache
def _members(enum: Any) -> dict[str, int]:
    prefix = enum.Name(0).removesuffix("UNSPECIFIED")
    return {name.removeprefix(prefix).lower(): value for name, value in enum.items()}


def new_seed() -> int:
    return secrets.randbits(64)


def seeded(request: auction_pb2.RunAuctionRequest) -> auction_pb2.RunAuctionRequest:
    """The request with a seed, so that a retry gets the same result. The original is unchanged."""
    if request.HasField("seed"):
        return request
    copy = auction_pb2.RunAuctionRequest(seed=new_seed())
    copy.MergeFrom(request)
    return copy


def questions_request(
    mechanism: str, labeller_id: str, count: int, kind: Kind
) -> labels_pb2.NextQuestionsRequest:
    return labels_pb2.NextQuestionsRequest(
        mechanism=mechanism,
        labeller_id=labeller_id,
        count=count,
        kind=_member(labels_pb2.QuestionKind, "kind", kind),
    )


def label_for(question: labels_pb2.Question, labeller_id: str, answer: Said) -> labels_pb2.Label:
    """A labeller's answer. Its id comes from the two, so sending it again is harmless."""
    return labels_pb2.Label(
        id=str(uuid.uuid5(uuid.NAMESPACE_OID, f"{question.id} {labeller_id or uuid.uuid4()}")),
        labeller_id=labeller_id,
        question_id=question.id,
        a=question.a,
        b=question.b if question.HasField("b") else None,
        answer=_member(labels_pb2.Answer, "answer", answer),
    )


def submission(
    mechanism: str, labels: Iterable[labels_pb2.Label], withdraw_keys: Iterable[str]
) -> labels_pb2.SubmitLabelsRequest:
    request = labels_pb2.SubmitLabelsRequest(
        mechanism=mechanism, labels=labels, withdraw_keys=withdraw_keys
    )
    for label in request.labels:
        label.id = label.id or str(uuid.uuid4())
    return request


def deletion(
    mechanism: str, labeller_id: str, ids: Iterable[str]
) -> labels_pb2.DeleteLabelsRequest:
    # Taken letter by letter, "12" would erase the labels "1" and "2".
    listed = [ids] if isinstance(ids, str) and ids else ids
    return labels_pb2.DeleteLabelsRequest(mechanism=mechanism, labeller_id=labeller_id, ids=listed)

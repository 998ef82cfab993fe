"""Request messages from plain Python values."""

import secrets
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal, TypedDict, Unpack

from pn_client._connection import CallError
from pn_common.errors import InvalidInputError, nearest
from preferencenet.v1 import auction_pb2, labels_pb2

Bids = Mapping[str, Mapping[str, int]]
"""Each bidder's price for each slot that it bids on, in micros."""
Kind = Literal["verdict", "comparison"]
Said = Literal["fair", "unfair", "a_fairer", "b_fairer"]

_IMPORT_MESSAGE_BYTES = 2**19


class AuctionOptions(TypedDict, total=False):
    floor_micros: Mapping[str, int]
    request_id: str
    currency: str
    seed: int | None
    regret_check: Literal["none", "fast", "thorough"]
    deliver_slot: str
    mechanism_version: str
    """Pins a version."""


def auction_request(
    mechanism: str, bids: Bids, **options: Unpack[AuctionOptions]
) -> auction_pb2.RunAuctionRequest:
    """One auction, for a batch or a stream."""
    if unknown := options.keys() - AuctionOptions.__optional_keys__:
        option = min(unknown)
        hint = nearest(option, AuctionOptions.__optional_keys__)
        raise InvalidInputError(f"unknown option {option!r}; the nearest known one is {hint!r}")
    fields: dict[str, Any] = dict(options)
    if check := options.get("regret_check"):
        fields["regret_check"] = _member(auction_pb2.RegretCheck, "regret_check", check)
    try:
        prices = [auction_pb2.Bid(bidder_id=id_, price_micros=own) for id_, own in bids.items()]
        return auction_pb2.RunAuctionRequest(mechanism=mechanism, bids=prices, **fields)
    except (AttributeError, TypeError, ValueError) as error:
        raise InvalidInputError(
            "bids are {bidder_id: {slot: price}}, with prices and floors in whole micros ($1.50 is "
            f"1_500_000), and a seed is from 0 to 2**64 - 1: {error}"
        ) from None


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


def seeded(request: auction_pb2.RunAuctionRequest) -> auction_pb2.RunAuctionRequest:
    """The request with a seed, so that a retry gets the same result. The original is unchanged."""
    if request.HasField("seed"):
        return request
    copy = auction_pb2.RunAuctionRequest(seed=secrets.randbits(64))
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
    mechanism: str, labels: Iterable[labels_pb2.Label]
) -> labels_pb2.SubmitLabelsRequest:
    request = labels_pb2.SubmitLabelsRequest(mechanism=mechanism, labels=labels)
    for label in request.labels:
        label.id = label.id or str(uuid.uuid4())
    return request


def deletion(
    mechanism: str, labeller_id: str, ids: Iterable[str]
) -> labels_pb2.DeleteLabelsRequest:
    # Taken letter by letter, "12" would erase the labels "1" and "2".
    listed = [ids] if isinstance(ids, str) and ids else ids
    return labels_pb2.DeleteLabelsRequest(mechanism=mechanism, labeller_id=labeller_id, ids=listed)


@contextmanager
def import_stream(
    mechanism: str, labels: Iterable[labels_pb2.Label]
) -> Iterator[Iterator[labels_pb2.ImportLabelsRequest]]:
    """The messages of an import. If `labels` raises, so does this, and nothing is stored."""
    failures: list[Exception] = []

    def messages() -> Iterator[labels_pb2.ImportLabelsRequest]:
        message, size = labels_pb2.ImportLabelsRequest(mechanism=mechanism), 0
        try:
            for label in labels:
                message.labels.append(label)
                size += label.ByteSize()
                if size > _IMPORT_MESSAGE_BYTES:
                    message.more = True
                    yield message
                    message, size = labels_pb2.ImportLabelsRequest(mechanism=mechanism), 0
        except Exception as failure:  # gRPC would log it and report UNKNOWN in its place.
            failures.append(failure)
            message = labels_pb2.ImportLabelsRequest(mechanism=mechanism, more=True)
        yield message

    try:
        yield messages()
    except CallError:
        if failures:
            raise failures[0] from None
        raise

"""Request messages from plain Python values."""

import secrets
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, TypedDict, Unpack

from pn_client._connection import CallError
from pn_common.errors import InvalidInputError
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
    fields: dict[str, Any] = dict(options)
    if "regret_check" in fields:
        fields["regret_check"] = f"REGRET_CHECK_{fields['regret_check'].upper()}"
    try:
        prices = [auction_pb2.Bid(bidder_id=id_, price_micros=own) for id_, own in bids.items()]
        return auction_pb2.RunAuctionRequest(mechanism=mechanism, bids=prices, **fields)
    except (TypeError, ValueError) as error:
        raise InvalidInputError(
            f"ids and slots must be strings, and prices whole micros ($1.50 is 1_500_000): {error}"
        ) from None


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
        kind=labels_pb2.QuestionKind.Value(f"QUESTION_KIND_{kind.upper()}"),
    )


def label_for(question: labels_pb2.Question, labeller_id: str, answer: Said) -> labels_pb2.Label:
    """A labeller's answer. Its id comes from the two, so sending it again is harmless."""
    return labels_pb2.Label(
        id=str(uuid.uuid5(uuid.NAMESPACE_OID, f"{question.id} {labeller_id or uuid.uuid4()}")),
        labeller_id=labeller_id,
        question_id=question.id,
        a=question.a,
        b=question.b if question.HasField("b") else None,
        answer=labels_pb2.Answer.Value(f"ANSWER_{answer.upper()}"),
    )


def submission(
    mechanism: str, labels: Iterable[labels_pb2.Label]
) -> labels_pb2.SubmitLabelsRequest:
    request = labels_pb2.SubmitLabelsRequest(mechanism=mechanism, labels=labels)
    for label in request.labels:
        label.id = label.id or str(uuid.uuid4())
    return request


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

"""What each method of the two clients sends, and what it takes from the reply.

Nothing here waits for the network. `Client` makes blocking methods of these functions, and
`AsyncClient` makes coroutines of them.
"""

import uuid
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Unpack

from pn_client import _requests, _streams
from pn_client._connection import Connection
from pn_client._requests import AuctionOptions, Impressions, Kind, SlotPrices
from preferencenet.v1 import auction_pb2, labels_pb2
from preferencenet.v1.auction_pb2 import RunAuctionRequest, RunAuctionResponse
from preferencenet.v1.labels_pb2 import Allocation, Label, Question


@dataclass(slots=True)
class PreparedCall[Value]:
    """A call with one reply, ready to be made."""

    rpc: Callable[..., Any]
    request: Any
    timeout_s: float | None
    """None waits without limit."""
    read: Callable[[Any], Value] = lambda reply: reply
    guard: AbstractContextManager[object] = nullcontext()  # noqa: RUF009
    """Entered around the call, to put another error in place of its own."""


def run_auction(
    client: Connection,
    mechanism: str,
    bids: SlotPrices | None = None,
    *,
    timeout_s: float | None = None,
    **options: Unpack[AuctionOptions],
) -> PreparedCall[RunAuctionResponse]:
    """Run one auction, on `bids` for a slots mechanism or on `candidates` for a ranked one."""
    if options.get("seed") is None:
        options["seed"] = _requests.new_seed()  # Adding it later would copy the whole request.
    request = _requests.auction_request(mechanism, bids, **options)
    return run_request(client, request, timeout_s=timeout_s)


def run_request(
    client: Connection, request: RunAuctionRequest, *, timeout_s: float | None = None
) -> PreparedCall[RunAuctionResponse]:
    """Run one auction from its message."""
    return PreparedCall(
        client._auctions.RunAuction, _requests.seeded(request), client._deadline(timeout_s)
    )


def batch_run_auctions(
    client: Connection, requests: Iterable[RunAuctionRequest], *, timeout_s: float | None = None
) -> PreparedCall[list[RunAuctionResponse]]:
    """One response for each request, in order. One that failed has `error` set."""
    return PreparedCall(
        client._auctions.BatchRunAuctions,
        auction_pb2.BatchRunAuctionsRequest(requests=map(_requests.seeded, requests)),
        client._deadline(timeout_s),
        lambda reply: list(reply.responses),
    )


def list_mechanisms(
    client: Connection, *, timeout_s: float | None = None
) -> PreparedCall[list[auction_pb2.Mechanism]]:
    """The current version of every mechanism."""
    return PreparedCall(
        client._auctions.ListMechanisms,
        auction_pb2.ListMechanismsRequest(),
        client._deadline(timeout_s),
        lambda reply: list(reply.mechanisms),
    )


def get_mechanism(
    client: Connection,
    mechanism: str,
    *,
    mechanism_version: str = "",
    newest: bool = False,
    timeout_s: float | None = None,
) -> PreparedCall[auction_pb2.Mechanism]:
    """The current version, a given one, or the newest, which questions come from."""
    return PreparedCall(
        client._auctions.GetMechanism,
        auction_pb2.GetMechanismRequest(
            mechanism=mechanism, mechanism_version=mechanism_version, newest=newest
        ),
        client._deadline(timeout_s),
        lambda reply: reply.mechanism,
    )


def get_delivery(
    client: Connection, mechanism: str, *, limit: int = 10, timeout_s: float | None = None
) -> PreparedCall[auction_pb2.GetDeliveryResponse]:
    """How each delivery goal stands, with the `limit` bidders that are furthest from it."""
    request = auction_pb2.GetDeliveryRequest(mechanism=mechanism, limit=limit)
    return PreparedCall(client._auctions.GetDelivery, request, client._deadline(timeout_s))


def report_delivery(
    client: Connection,
    mechanism: str,
    impressions: Iterable[Impressions | auction_pb2.Impressions],
    *,
    report_id: str = "",
    timeout_s: float | None = None,
) -> PreparedCall[auction_pb2.ReportDeliveryResponse]:
    """Count ads that were shown. A report whose `report_id` was counted before adds nothing.

    Without an id it gets a random one, which makes the client's own retries safe but not yours.
    """
    request = _requests.delivery_report(mechanism, impressions, report_id or str(uuid.uuid4()))
    return PreparedCall(client._auctions.ReportDelivery, request, client._deadline(timeout_s))


def next_questions(
    client: Connection,
    mechanism: str,
    labeller_id: str,
    *,
    count: int = 10,
    kind: Kind = "verdict",
    timeout_s: float | None = None,
) -> PreparedCall[list[Question]]:
    """The questions that this labeller's answers would teach the most about."""
    return PreparedCall(
        client._labels.NextQuestions,
        _requests.questions_request(mechanism, labeller_id, count, kind),
        client._deadline(timeout_s),
        lambda reply: list(reply.questions),
    )


def submit_labels(
    client: Connection,
    mechanism: str,
    labels: Iterable[Label],
    *,
    withdraw_keys: Iterable[str] = (),
    timeout_s: float | None = None,
) -> PreparedCall[labels_pb2.SubmitLabelsResponse]:
    """Store all of the labels or none. For more than a few thousand, use `import_labels`.

    Each of `withdraw_keys` first erases the label whose id is `withdrawable_id(key)`.
    """
    request = _requests.submission(mechanism, labels, withdraw_keys)
    return PreparedCall(client._labels.SubmitLabels, request, client._deadline(timeout_s))


def import_labels(
    client: Connection,
    mechanism: str,
    labels: Iterable[Label],
    *,
    untrained: bool = False,
    timeout_s: float | None = None,
) -> PreparedCall[labels_pb2.ImportLabelsResponse]:
    """Stream labels into one transaction. It has no deadline unless given one.

    With `untrained`, the mechanism need not exist yet, and every allocation must name its slots.
    """
    stream = _streams.LabelImport(mechanism, labels, untrained)
    return PreparedCall(client._labels.ImportLabels, stream.messages(), timeout_s, guard=stream)


def label_page(
    client: Connection, mechanism: str, labeller_id: str, page_token: str, timeout_s: float | None
) -> PreparedCall[tuple[Iterable[Label], str | None]]:
    """One page of labels, and the token of the next page if there is one."""
    return PreparedCall(
        client._labels.ListLabels,
        labels_pb2.ListLabelsRequest(
            mechanism=mechanism, labeller_id=labeller_id, page_token=page_token
        ),
        client._deadline(timeout_s),
        lambda page: (page.labels, page.next_page_token or None),
    )


def delete_labels(
    client: Connection,
    mechanism: str,
    *,
    labeller_id: str = "",
    ids: Iterable[str] = (),
    timeout_s: float | None = None,
) -> PreparedCall[int]:
    """Erase the labels that match every filter given, and say how many there were."""
    return PreparedCall(
        client._labels.DeleteLabels,
        _requests.deletion(mechanism, labeller_id, ids),
        client._deadline(timeout_s),
        lambda reply: reply.deleted,
    )


def score_allocations(
    client: Connection,
    mechanism: str,
    allocations: Iterable[Allocation],
    *,
    mechanism_version: str = "",
    timeout_s: float | None = None,
) -> PreparedCall[list[float]]:
    """Scores from 0 to 1. From 0.5 up, an allocation meets the preference."""
    return PreparedCall(
        client._labels.ScoreAllocations,
        labels_pb2.ScoreAllocationsRequest(
            mechanism=mechanism, allocations=allocations, mechanism_version=mechanism_version
        ),
        client._deadline(timeout_s),
        lambda reply: list(reply.scores),
    )

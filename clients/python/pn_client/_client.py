"""The blocking client."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Concatenate, Self

import grpc

from pn_client import _calls
from pn_client._calls import PreparedCall
from pn_client._connection import Connection
from pn_client._streams import AuctionStream
from preferencenet.v1.auction_pb2 import RunAuctionRequest, RunAuctionResponse
from preferencenet.v1.labels_pb2 import Label


def _blocking[**P, Value](
    prepare: Callable[Concatenate[Connection, P], PreparedCall[Value]],
) -> Callable[Concatenate[Connection, P], Value]:
    @functools.wraps(prepare, assigned=("__name__", "__doc__"))
    def method(client: Connection, /, *args: P.args, **kwargs: P.kwargs) -> Value:
        call = prepare(client, *args, **kwargs)
        with call.guard, client._calling(call.timeout_s) as options:
            return call.read(call.rpc(call.request, **options))

    return method


class Client(Connection):
    """Safe to share between threads. A call that fails raises CallError."""

    _grpc = grpc

    run_auction = _blocking(_calls.run_auction)
    run_request = _blocking(_calls.run_request)
    batch_run_auctions = _blocking(_calls.batch_run_auctions)
    list_mechanisms = _blocking(_calls.list_mechanisms)
    get_mechanism = _blocking(_calls.get_mechanism)
    get_delivery = _blocking(_calls.get_delivery)
    report_delivery = _blocking(_calls.report_delivery)
    next_questions = _blocking(_calls.next_questions)
    submit_labels = _blocking(_calls.submit_labels)
    import_labels = _blocking(_calls.import_labels)
    delete_labels = _blocking(_calls.delete_labels)
    score_allocations = _blocking(_calls.score_allocations)
    _label_page = _blocking(_calls.label_page)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for channel in self._channels:
            channel.close()

    def stream_auctions(
        self, requests: Iterable[RunAuctionRequest], *, timeout_s: float | None = None
    ) -> Iterator[RunAuctionResponse]:
        """Like a batch, but answered as it goes. It has no deadline unless given one.

        If the stream breaks, `CallError.unanswered` holds the requests to send again.
        """
        stream = AuctionStream()
        with stream, self._calling(timeout_s) as options:
            for response in self._auctions.StreamAuctions(stream.messages(requests), **options):
                stream.answered()
                yield response

    def list_labels(
        self, mechanism: str, *, labeller_id: str = "", timeout_s: float | None = None
    ) -> Iterator[Label]:
        """Every label, oldest first. The deadline is for each page."""
        token: str | None = ""
        while token is not None:
            labels, token = self._label_page(mechanism, labeller_id, token, timeout_s)
            yield from labels

"""The blocking client."""

from collections.abc import Iterable, Iterator
from typing import Self, Unpack

import grpc

from pn_client import _requests
from pn_client._connection import Connection
from pn_client._requests import AuctionOptions, Bids, Kind
from preferencenet.v1 import auction_pb2, labels_pb2
from preferencenet.v1.auction_pb2 import RunAuctionRequest, RunAuctionResponse
from preferencenet.v1.auction_pb2_grpc import AuctionServiceStub
from preferencenet.v1.labels_pb2 import Allocation, Label, Question
from preferencenet.v1.labels_pb2_grpc import LabelServiceStub


class Client(Connection[grpc.Channel, AuctionServiceStub, LabelServiceStub]):
    """Safe to share between threads. A call that fails raises CallError."""

    _grpc = grpc

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for channel in self._channels:
            channel.close()

    def run_auction(
        self,
        mechanism: str,
        bids: Bids,
        *,
        timeout_s: float | None = None,
        **options: Unpack[AuctionOptions],
    ) -> RunAuctionResponse:
        """Run one auction on `{bidder_id: {slot: price_micros}}`."""
        request = _requests.auction_request(mechanism, bids, **options)
        return self.run_request(request, timeout_s=timeout_s)

    def run_request(
        self, request: RunAuctionRequest, *, timeout_s: float | None = None
    ) -> RunAuctionResponse:
        """Run one auction from its message."""
        with self._call(timeout_s) as call:
            return next(self._auction_stubs).RunAuction(_requests.seeded(request), **call)

    def batch_run_auctions(
        self, requests: Iterable[RunAuctionRequest], *, timeout_s: float | None = None
    ) -> list[RunAuctionResponse]:
        """One response for each request, in order. One that failed has `error` set."""
        batch = auction_pb2.BatchRunAuctionsRequest(requests=map(_requests.seeded, requests))
        with self._call(timeout_s) as call:
            return list(next(self._auction_stubs).BatchRunAuctions(batch, **call).responses)

    def stream_auctions(
        self, requests: Iterable[RunAuctionRequest], *, timeout_s: float | None = None
    ) -> Iterator[RunAuctionResponse]:
        """Like a batch, but answered as it goes. It has no deadline unless given one."""
        with self._call(timeout_s, stream=True) as call:
            yield from next(self._auction_stubs).StreamAuctions(iter(requests), **call)

    def list_mechanisms(self, *, timeout_s: float | None = None) -> list[auction_pb2.Mechanism]:
        request = auction_pb2.ListMechanismsRequest()
        with self._call(timeout_s) as call:
            return list(next(self._auction_stubs).ListMechanisms(request, **call).mechanisms)

    def get_mechanism(
        self,
        mechanism: str,
        *,
        mechanism_version: str = "",
        newest: bool = False,
        timeout_s: float | None = None,
    ) -> auction_pb2.Mechanism:
        """The current version, a given one, or the newest, which questions come from."""
        request = auction_pb2.GetMechanismRequest(
            mechanism=mechanism, mechanism_version=mechanism_version, newest=newest
        )
        with self._call(timeout_s) as call:
            return next(self._auction_stubs).GetMechanism(request, **call).mechanism

    def next_questions(
        self,
        mechanism: str,
        labeller_id: str,
        *,
        count: int = 10,
        kind: Kind = "verdict",
        timeout_s: float | None = None,
    ) -> list[Question]:
        request = _requests.questions_request(mechanism, labeller_id, count, kind)
        with self._call(timeout_s) as call:
            return list(next(self._label_stubs).NextQuestions(request, **call).questions)

    def submit_labels(
        self, mechanism: str, labels: Iterable[Label], *, timeout_s: float | None = None
    ) -> labels_pb2.SubmitLabelsResponse:
        """Store all of the labels or none. For more than a few thousand, use `import_labels`."""
        request = _requests.submission(mechanism, labels)
        with self._call(timeout_s) as call:
            return next(self._label_stubs).SubmitLabels(request, **call)

    def import_labels(
        self, mechanism: str, labels: Iterable[Label], *, timeout_s: float | None = None
    ) -> labels_pb2.ImportLabelsResponse:
        """Stream labels into one transaction. It has no deadline unless given one."""
        stream = _requests.import_stream(mechanism, labels)
        with stream as messages, self._call(timeout_s, stream=True) as call:
            return next(self._label_stubs).ImportLabels(messages, **call)

    def list_labels(
        self, mechanism: str, *, labeller_id: str = "", timeout_s: float | None = None
    ) -> Iterator[Label]:
        """Every label, oldest first. The deadline is for each page."""
        request = labels_pb2.ListLabelsRequest(mechanism=mechanism, labeller_id=labeller_id)
        while True:
            with self._call(timeout_s) as call:
                page = next(self._label_stubs).ListLabels(request, **call)
            yield from page.labels
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def delete_labels(
        self,
        mechanism: str,
        *,
        labeller_id: str = "",
        ids: Iterable[str] = (),
        timeout_s: float | None = None,
    ) -> int:
        """Erase the labels that match every filter given, and say how many there were."""
        request = _requests.deletion(mechanism, labeller_id, ids)
        with self._call(timeout_s) as call:
            return next(self._label_stubs).DeleteLabels(request, **call).deleted

    def score_allocations(
        self,
        mechanism: str,
        allocations: Iterable[Allocation],
        *,
        mechanism_version: str = "",
        timeout_s: float | None = None,
    ) -> list[float]:
        """Scores from 0 to 1. From 0.5 up, an allocation meets the preference."""
        request = labels_pb2.ScoreAllocationsRequest(
            mechanism=mechanism, allocations=allocations, mechanism_version=mechanism_version
        )
        with self._call(timeout_s) as call:
            return list(next(self._label_stubs).ScoreAllocations(request, **call).scores)

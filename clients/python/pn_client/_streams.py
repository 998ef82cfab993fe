"""The sending side of the two calls that stream their requests."""

from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from pn_client._connection import CallError
from pn_client._requests import seeded
from preferencenet.v1.auction_pb2 import RunAuctionRequest
from preferencenet.v1.labels_pb2 import ImportLabelsRequest, Label

_IMPORT_MESSAGE_BYTES = 2**19


class _Sender:
    """Entered around a call, so that an exception of the caller's iterable reaches the caller.

    gRPC reads the iterable on a thread or task of its own. It would log the exception there, and
    report UNKNOWN or CANCELLED in its place.
    """

    _failure: Exception | None = None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Exception as failure:
            self._failure = failure

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._failure is not None and (error is None or isinstance(error, CallError)):
            raise self._failure from None


class AuctionStream(_Sender):
    """Gives each request a seed, and keeps it until it is answered."""

    def __init__(self) -> None:
        self._unanswered: deque[RunAuctionRequest] = deque()

    def messages(self, requests: Iterable[RunAuctionRequest]) -> Iterator[RunAuctionRequest]:
        with self._reading():
            yield from map(self._send, requests)

    async def messages_async(
        self, requests: AsyncIterable[RunAuctionRequest]
    ) -> AsyncIterator[RunAuctionRequest]:
        with self._reading():
            async for request in requests:
                yield self._send(request)

    def _send(self, request: RunAuctionRequest) -> RunAuctionRequest:
        request = seeded(request)
        self._unanswered.append(request)
        return request

    def answered(self) -> None:
        self._unanswered.popleft()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, CallError):
            error.unanswered = list(self._unanswered)
        super().__exit__(_, error, __)


class LabelImport(_Sender):
    """Packs labels into messages. If `labels` raises, nothing is stored."""

    def __init__(self, mechanism: str, labels: Iterable[Label], untrained: bool) -> None:
        self._new_message = partial(ImportLabelsRequest, mechanism=mechanism, untrained=untrained)
        self._labels = labels

    def messages(self) -> Iterator[ImportLabelsRequest]:
        message, size = self._new_message(), 0
        with self._reading():
            for label in self._labels:
                message.labels.append(label)
                size += label.ByteSize()
                if size > _IMPORT_MESSAGE_BYTES:
                    message.more = True
                    yield message
                    message, size = self._new_message(), 0
        if self._failure is not None:
            # The server refuses a stream whose last message promises another.
            message = self._new_message(more=True)
        yield message

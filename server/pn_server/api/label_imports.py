"""One ImportLabels call, from its first message until it is stored."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from weakref import finalize

from pn_common.errors import InvalidInputError, NotFoundError
from pn_common.text import quote
from pn_core.labels.grid import Grid
from pn_core.labels.store import LabelStore
from pn_core.settings import NAME_PATTERN
from pn_server.api.framing import parse
from pn_server.api.label_messages import Intake
from pn_server.engine.registry import Registry
from pn_server.errors import UnavailableError
from preferencenet.v1 import labels_pb2 as pb

_MAX_LABELS = 2_000_000
_MAX_BYTES = 2 * 2**30


class ReceivedImport:
    """It is received whole before its transaction starts, so a slow sender locks nobody out."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        with _needing_room():
            self._spool = tempfile.TemporaryFile()  # noqa: SIM115 (It goes when this object does.)
        finalize(self, self._spool.close)
        self._sizes: list[int] = []
        self._mechanism: str | None = None
        self._grid: Grid | None = None
        self._count, self._more = 0, True

    def add(self, message: bytes) -> None:
        request = parse(pb.ImportLabelsRequest, message)
        if self._mechanism is None:
            self._mechanism, self._grid = request.mechanism, self._grid_for(request)
        if request.mechanism not in ("", self._mechanism):
            raise InvalidInputError("one import is for one mechanism; nothing was stored")
        self._count, self._more = self._count + len(request.labels), request.more
        if self._count > _MAX_LABELS or self._spool.tell() > _MAX_BYTES:
            raise InvalidInputError(
                f"one import takes up to {_MAX_LABELS:,} labels and 2 GiB; split it"
            )
        if request.labels:
            with _needing_room():
                self._sizes.append(self._spool.write(message))
                self._spool.flush()

    def store(self, store: LabelStore) -> pb.ImportLabelsResponse:
        if self._mechanism is None or self._more:
            raise InvalidInputError("the stream ended before its last message; nothing was stored")
        intake = Intake(self._grid, is_import=True)
        added = store.add(self._mechanism, map(intake.labels, self._batches()))
        return pb.ImportLabelsResponse(**added._asdict(), unmatched=intake.unmatched)

    def _grid_for(self, request: pb.ImportLabelsRequest) -> Grid | None:
        try:
            return self._registry.newest(request.mechanism).grid
        except NotFoundError:
            if not request.untrained:
                raise
        if not NAME_PATTERN.fullmatch(request.mechanism):
            raise InvalidInputError(f"no spec can have the name {quote(request.mechanism)}")
        return None

    def _batches(self) -> Iterator[Sequence[pb.Label]]:
        self._spool.seek(0)
        for size in self._sizes:
            yield pb.ImportLabelsRequest.FromString(self._spool.read(size)).labels


@contextmanager
def _needing_room() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(f"the server has no room for the import: {error.strerror}") from None

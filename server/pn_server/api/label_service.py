"""LabelService. Its work runs on threads of its own, so a slow database never holds up auctions."""

import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import closing
from typing import IO
from weakref import WeakKeyDictionary

from pn_common.errors import InvalidInputError, NotFoundError, PreferenceNetError
from pn_common.labels import MAX_QUESTIONS, withdrawable_id
from pn_common.text import quote
from pn_core.bundles.bundle import Bundle
from pn_core.labels.grid import Grid
from pn_core.labels.questions import Questions, choose
from pn_core.labels.records import clean_id
from pn_core.labels.store import LabelStore
from pn_core.settings import NAME_PATTERN
from pn_server.api.label_messages import Intake, allocation_message, label_message
from pn_server.api.transport import Call
from pn_server.engine.registry import Registry
from pn_server.engine.threads import Threads
from pn_server.errors import UnavailableError
from preferencenet.v1 import labels_pb2 as pb

_MAX_PER_CALL = 10_000
"""Allocations to score, or labels to delete or withdraw."""
_MAX_IMPORT_LABELS = 2_000_000
_MAX_IMPORT_BYTES = 2 * 2**30
_MAX_PAGE = 5000
_PAGE_BYTES = 3_000_000
_SCORED_AT_ONCE = 500


class LabelService:
    def __init__(self, store: LabelStore, registry: Registry) -> None:
        self._store = store
        self._registry = registry
        # Apart, because writers wait for each other: a long import must not stop an export.
        self._readers, self._writers = Threads("read labels"), Threads("write labels")
        self._questions: WeakKeyDictionary[Bundle, Questions] = WeakKeyDictionary()

    async def NextQuestions(
        self, request: pb.NextQuestionsRequest, _: Call
    ) -> pb.NextQuestionsResponse:
        return await self._writers.run(self._next_questions, request)

    async def SubmitLabels(
        self, request: pb.SubmitLabelsRequest, _: Call
    ) -> pb.SubmitLabelsResponse:
        return await self._writers.run(self._submit, request)

    async def ImportLabels(
        self, requests: AsyncIterator[pb.ImportLabelsRequest], call: Call
    ) -> pb.ImportLabelsResponse:
        # Received whole before the transaction starts, so that a slow sender locks nobody out.
        try:
            with tempfile.TemporaryFile() as spool:
                mechanism, grid, sizes = await self._receive(requests, spool)
                # gRPC ends a cancelled stream as it does a finished one, but then sending fails.
                await call.send_initial_metadata()
                intake = Intake(grid, is_import=True)
                batches = map(intake.labels, _replay(spool, sizes))
                added = await self._writers.run(self._store.add, mechanism, batches)
        except OSError as error:
            raise UnavailableError(
                f"the server has no room for the import: {error.strerror}"
            ) from None
        return pb.ImportLabelsResponse(**added._asdict(), unmatched=intake.unmatched)

    async def ListLabels(self, request: pb.ListLabelsRequest, _: Call) -> pb.ListLabelsResponse:
        return await self._readers.run(self._list, request)

    async def DeleteLabels(
        self, request: pb.DeleteLabelsRequest, _: Call
    ) -> pb.DeleteLabelsResponse:
        return await self._writers.run(self._delete, request)

    async def ScoreAllocations(
        self, request: pb.ScoreAllocationsRequest, _: Call
    ) -> pb.ScoreAllocationsResponse:
        return await self._readers.run(self._score, request)

    def _next_questions(self, request: pb.NextQuestionsRequest) -> pb.NextQuestionsResponse:
        _require_at_most("count", request.count, MAX_QUESTIONS)
        if request.kind not in pb.QuestionKind.values():
            raise InvalidInputError("kind must be QUESTION_KIND_VERDICT or _COMPARISON")
        kind = request.kind or pb.QUESTION_KIND_VERDICT
        bundle = self._registry.newest(request.mechanism)
        if bundle not in self._questions:
            self._questions[bundle] = Questions.of(bundle)
        pool = self._questions[bundle]
        rows_of = pool.verdicts if kind == pb.QUESTION_KIND_VERDICT else pool.comparisons
        ids, labeller_id = list(rows_of), clean_id("labeller_id", request.labeller_id)
        with self._store.asking(request.mechanism, labeller_id, ids) as asked:
            asked.chosen = choose(ids, asked, request.count or 10)
        response = pb.NextQuestionsResponse()
        for id_ in asked.chosen:
            a, *b = (
                allocation_message(pool.cells[row].ravel().tolist(), pool.layout, pool.bidder_basis)
                for row in rows_of[id_]
            )
            response.questions.add(id=id_, kind=kind, a=a, b=b[0] if b else None)
        return response

    async def _receive(
        self, requests: AsyncIterator[pb.ImportLabelsRequest], spool: IO[bytes]
    ) -> tuple[str, Grid | None, list[int]]:
        """Write a stream's messages to `spool`. Gives their mechanism, its grid and their sizes."""
        mechanism, grid, count, more = None, None, 0, True
        sizes = []
        async for request in requests:
            if mechanism is None:
                mechanism = request.mechanism
                grid = await self._readers.run(self._grid_for_import, request)
            if request.mechanism not in ("", mechanism):
                raise InvalidInputError("one import is for one mechanism; nothing was stored")
            count, more = count + len(request.labels), request.more
            if count > _MAX_IMPORT_LABELS or spool.tell() > _MAX_IMPORT_BYTES:
                raise InvalidInputError(
                    f"one import takes up to {_MAX_IMPORT_LABELS:,} labels and 2 GiB; split it"
                )
            if request.labels:
                sizes.append(await self._readers.run(_write, spool, request))
        if mechanism is None or more:
            raise InvalidInputError("the stream ended before its last message; nothing was stored")
        return mechanism, grid, sizes

    def _grid_for_import(self, request: pb.ImportLabelsRequest) -> Grid | None:
        try:
            return self._registry.newest(request.mechanism).grid
        except NotFoundError:
            if not request.untrained:
                raise
        if not NAME_PATTERN.fullmatch(request.mechanism):
            raise InvalidInputError(f"no spec can have the name {quote(request.mechanism)}")
        return None

    def _submit(self, request: pb.SubmitLabelsRequest) -> pb.SubmitLabelsResponse:
        _require_at_most("the number of withdraw_keys", len(request.withdraw_keys), _MAX_PER_CALL)
        intake = Intake(self._registry.newest(request.mechanism).grid)
        withdrawn = list(map(withdrawable_id, request.withdraw_keys))
        added = self._store.submit(request.mechanism, intake.labels(request.labels), withdrawn)
        return pb.SubmitLabelsResponse(**added._asdict(), unmatched=intake.unmatched)

    def _list(self, request: pb.ListLabelsRequest) -> pb.ListLabelsResponse:
        if request.page_size < 0:
            raise InvalidInputError("page_size cannot be negative")
        token = request.page_token or "0"
        if not (token.isascii() and token.isdigit() and len(token) < 19):
            raise InvalidInputError("page_token must be the next_page_token of the page before")
        mechanism, size = (
            clean_id("mechanism", request.mechanism),
            min(request.page_size or 1000, _MAX_PAGE),
        )
        labeller_id = clean_id("labeller_id", request.labeller_id)
        response, page_bytes = pb.ListLabelsResponse(), 0
        stored = self._store.scan(
            mechanism, labeller_id=labeller_id, after=int(token), limit=size + 1
        )
        with closing(stored):
            for position, label in stored:
                if len(response.labels) == size or page_bytes > _PAGE_BYTES:
                    response.next_page_token = token
                    break
                message, token = label_message(label), str(position)
                response.labels.append(message)
                page_bytes += message.ByteSize()
        if not response.labels:
            self._require_known(mechanism)
        return response

    def _delete(self, request: pb.DeleteLabelsRequest) -> pb.DeleteLabelsResponse:
        _require_at_most("the number of ids", len(request.ids), _MAX_PER_CALL)
        mechanism = clean_id("mechanism", request.mechanism)
        deleted = self._store.delete(
            mechanism,
            labeller_id=clean_id("labeller_id", request.labeller_id),
            ids=[clean_id("id", id_) for id_ in request.ids],
        )
        if not deleted:
            self._require_known(mechanism)
        return pb.DeleteLabelsResponse(deleted=deleted)

    def _require_known(self, mechanism: str) -> None:
        """Tell a mistyped name from one that has a bundle or labels."""
        if not list(self._store.scan(mechanism, limit=1)):
            self._registry.newest(mechanism)

    def _score(self, request: pb.ScoreAllocationsRequest) -> pb.ScoreAllocationsResponse:
        _require_at_most("the number of allocations", len(request.allocations), _MAX_PER_CALL)
        name, version = request.mechanism, request.mechanism_version
        bundle = self._registry.stored(name, version) if version else self._registry.current(name)
        preference = bundle.manifest.preference
        if preference is None:
            raise PreferenceNetError(
                f"{name} {bundle.version} was trained for revenue alone, so it has no scorer; "
                f"collect labels and run pn-trainer retrain {name} --promote"
            )
        if preference.basis == "slot" and any(
            a.basis == pb.BASIS_BIDDER for a in request.allocations
        ):
            raise InvalidInputError(
                f"the scorer of {name} needs shares of each slot; shares of each bidder's "
                "impressions (BASIS_BIDDER) have lost their size"
            )
        matched = Intake(bundle.grid).allocations(request.allocations)
        response = pb.ScoreAllocationsResponse(mechanism_version=bundle.version)
        for start in range(0, len(matched.shares), _SCORED_AT_ONCE):
            part = slice(start, start + _SCORED_AT_ONCE)
            scores = bundle.score(matched.shares[part], matched.eligible[part])
            assert scores is not None
            response.scores.extend(scores.tolist())
        return response


def _require_at_most(what: str, number: int, most: int) -> None:
    if not 0 <= number <= most:
        raise InvalidInputError(f"{what} is {number}; it must be from 0 to {most:,}")


def _write(spool: IO[bytes], request: pb.ImportLabelsRequest) -> int:
    return spool.write(request.SerializeToString())


def _replay(spool: IO[bytes], sizes: list[int]) -> Iterator[Sequence[pb.Label]]:
    spool.seek(0)
    for size in sizes:
        yield pb.ImportLabelsRequest.FromString(spool.read(size)).labels

"""The unary methods of LabelService, which run in the store process."""

from contextlib import closing
from weakref import WeakKeyDictionary

from pn_common.errors import InvalidInputError, PreferenceNetError
from pn_common.labels import MAX_QUESTIONS, withdrawable_id
from pn_core.bundles.bundle import Bundle
from pn_core.labels.questions import Questions, choose
from pn_core.labels.records import clean_id
from pn_core.labels.store import LabelStore
from pn_server.api.label_messages import Intake, allocation_message, label_message
from pn_server.engine.registry import Registry
from preferencenet.v1 import labels_pb2 as pb

_MAX_PER_CALL = 10_000
"""Allocations to score, or labels to delete or withdraw."""
_MAX_PAGE = 5000
_PAGE_BYTES = 3_000_000
_SCORED_AT_ONCE = 500


class LabelAnswers:
    def __init__(self, store: LabelStore, registry: Registry) -> None:
        self._store = store
        self._registry = registry
        self._questions: WeakKeyDictionary[Bundle, Questions] = WeakKeyDictionary()

    def NextQuestions(self, request: pb.NextQuestionsRequest) -> pb.NextQuestionsResponse:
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

    def SubmitLabels(self, request: pb.SubmitLabelsRequest) -> pb.SubmitLabelsResponse:
        _require_at_most("the number of withdraw_keys", len(request.withdraw_keys), _MAX_PER_CALL)
        intake = Intake(self._registry.newest(request.mechanism).grid)
        withdrawn = list(map(withdrawable_id, request.withdraw_keys))
        added = self._store.submit(request.mechanism, intake.labels(request.labels), withdrawn)
        return pb.SubmitLabelsResponse(**added._asdict(), unmatched=intake.unmatched)

    def ListLabels(self, request: pb.ListLabelsRequest) -> pb.ListLabelsResponse:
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

    def DeleteLabels(self, request: pb.DeleteLabelsRequest) -> pb.DeleteLabelsResponse:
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

    def ScoreAllocations(self, request: pb.ScoreAllocationsRequest) -> pb.ScoreAllocationsResponse:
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

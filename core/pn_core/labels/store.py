"""The label store: what people have answered, and what they were just asked."""

import json
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from pn_common.errors import InvalidInputError
from pn_common.text import quote
from pn_core.database import Database, StoreUnavailableError, fingerprint
from pn_core.labels.handouts import note_handout, recent_handouts
from pn_core.labels.health import StoreHealth
from pn_core.labels.records import Label
from pn_core.labels.schema import LABEL_STORE, deletions, handouts, labels

__all__ = ["Added", "Asked", "IdTakenError", "LabelStore", "StoreUnavailableError"]

ENOUGH_ANSWERS = 3
"""Answers to one question are counted up to this many, which bounds the cost of counting."""
MAX_LABELLER_BYTES = 8 * 2**20
"""What one labeller can submit for one mechanism: some 20,000 answers on small tables."""
_ROW_BYTES = 200
"""Roughly what a label takes beside its text and shares, indexes included."""
_LABEL = [labels.c[field] for field in Label._fields]


class IdTakenError(InvalidInputError):
    """A label's id is that of a different label."""


class Added(NamedTuple):
    stored: int
    duplicates: int


@dataclass
class Asked:
    """Where some questions stand, for one labeller."""

    people: Counter[str]
    """How many have answered each or were just handed it."""
    answered: set[str]
    """By this labeller."""
    handed: set[str]
    """To this labeller, lately."""
    chosen: Sequence[str] = ()
    """Set by the caller: the questions that it hands out now."""


class LabelStore:
    """Safe to share between threads and processes. It first connects when it is first used.

    With `create=False` it never makes a file or table, and raises NotFoundError without them.
    """

    def __init__(self, url: str, *, create: bool) -> None:
        self._database = Database(url, LABEL_STORE, create=create)
        self.health = StoreHealth(self._database)

    def ping(self) -> bool:
        """Whether the store can be read and written. Each new reason why not is logged."""
        return self.health.check()

    def close(self) -> None:
        self._database.close()

    def add(self, mechanism: str, batches: Iterable[Sequence[Label]]) -> Added:
        """Store every batch, or nothing if iterating or storing one raises."""
        stored = sent = 0
        with self._writing(f"labels of {mechanism}") as connection:
            for batch in batches:
                stored += len(self._insert(connection, mechanism, batch))
                sent += len(batch)
        return Added(stored, sent - stored)

    def submit(self, mechanism: str, batch: Sequence[Label], withdrawn: Sequence[str]) -> Added:
        """Erase the `withdrawn` ids, and store a batch if each of its labellers has room."""
        with self._writing(f"labels of {mechanism}") as connection:
            if withdrawn:
                self._erase(connection, mechanism, labels.c.id.in_(withdrawn))
            new = self._insert(connection, mechanism, batch)
            for labeller_id in {label.labeller_id for label in new} - {""}:
                _check_room(connection, mechanism, labeller_id)
        return Added(len(new), len(batch) - len(new))

    def scan(
        self, mechanism: str, *, labeller_id: str = "", after: int = 0, limit: int | None = None
    ) -> Generator[tuple[int, Label]]:
        """Labels past the position `after`, oldest first, each with its position."""
        query = (
            sa.select(labels.c.position, *_LABEL)
            .where(labels.c.mechanism == mechanism, labels.c.position > after)
            .order_by(labels.c.position)
            .limit(limit)
            .execution_options(yield_per=1000)
        )
        if labeller_id:
            query = query.where(labels.c.labeller_id == labeller_id)
        with self._database.transaction() as connection, connection.execute(query) as rows:
            for row in rows:
                yield row[0], Label._make(row[1:])

    def delete(self, mechanism: str, *, labeller_id: str = "", ids: Sequence[str] = ()) -> int:
        """Erase the labels that match every filter given, and say how many there were."""
        if not labeller_id and not ids:
            raise InvalidInputError("say which labels to delete: give labeller_id or ids")
        filters = [labels.c.labeller_id == labeller_id] if labeller_id else []
        filters += [labels.c.id.in_(ids)] if ids else []
        with self._writing(f"labels of {mechanism}") as connection:
            erased = self._erase(connection, mechanism, *filters)
            if labeller_id:
                connection.execute(
                    handouts.delete().filter_by(mechanism=mechanism, labeller_id=labeller_id)
                )
        self._database.erase_traces()
        return erased

    def deleted(self, mechanism: str) -> list[int]:
        """The fingerprints of the labels that were deleted on purpose."""
        query = sa.select(deletions.c.fingerprint).filter_by(mechanism=mechanism)
        with self._database.transaction() as connection:
            return list(connection.scalars(query))

    @contextmanager
    def asking(self, mechanism: str, labeller_id: str, ids: Sequence[str]) -> Iterator[Asked]:
        """Where these questions stand. Nobody else chooses until the choice made here is noted."""
        with self._database.transaction() as connection:
            answers = connection.execute(self._count_answers(mechanism, labeller_id, ids)).all()
        with self._writing("handouts") as connection:
            people, handed = recent_handouts(connection, mechanism, labeller_id)
            people |= Counter({id_: count for id_, count, _ in answers})
            asked = Asked(people, {id_ for id_, _, own in answers if own and labeller_id}, handed)
            yield asked
            if asked.chosen:
                note_handout(connection, mechanism, labeller_id, asked.chosen)

    @contextmanager
    def _writing(self, lock: str) -> Iterator[sa.Connection]:
        with self.health.writing(), self._database.transaction(lock=lock) as connection:
            yield connection

    def _insert(
        self, connection: sa.Connection, mechanism: str, batch: Sequence[Label]
    ) -> list[Label]:
        if new := self._new(connection, mechanism, batch):
            rows = [{"mechanism": mechanism, **label._asdict()} for label in new]
            connection.execute(labels.insert(), rows)
        return new

    def _erase(
        self, connection: sa.Connection, mechanism: str, *filters: sa.ColumnElement[bool]
    ) -> int:
        erase = labels.delete().where(labels.c.mechanism == mechanism, *filters)
        erased = [
            {"mechanism": mechanism, "fingerprint": fingerprint(id_)}
            for id_ in connection.scalars(erase.returning(labels.c.id))
        ]
        if erased:
            dialect = sqlite if self._database.is_sqlite else postgresql
            connection.execute(dialect.insert(deletions).on_conflict_do_nothing(), erased)
        return len(erased)

    def _listed(self, ids: Sequence[str]) -> sa.TableValuedAlias:
        """Ids as a table with one column, `value`, at the cost of one parameter."""
        if self._database.is_sqlite:
            return sa.func.json_each(json.dumps(ids)).table_valued("value")
        listed = sa.cast(sa.literal(json.dumps(ids)), sa.JSON)
        return sa.func.json_array_elements_text(listed).table_valued("value")

    def _count_answers(
        self, mechanism: str, labeller_id: str, ids: Sequence[str]
    ) -> sa.Select[str, int, bool]:
        # A few index probes for each question, however many labels there are. Asking for the
        # index's order keeps PostgreSQL from scanning the table for an early match.
        question = self._listed(ids)
        labellers = (
            sa.select(labels.c.labeller_id)
            .where(_belongs_to(mechanism), labels.c.question_id == question.c.value)
            .order_by(labels.c.labeller_id)
            .correlate(question)
        )
        count = sa.select(sa.func.count()).select_from(labellers.limit(ENOUGH_ANSWERS).subquery())
        nearest = labellers.where(labels.c.labeller_id >= labeller_id).limit(1).scalar_subquery()
        return sa.select(question.c.value, count.scalar_subquery(), nearest == labeller_id)

    def _new(
        self, connection: sa.Connection, mechanism: str, batch: Sequence[Label]
    ) -> list[Label]:
        """The labels whose ids are new. The rest must repeat what their ids already stand for."""
        ids = sa.select(self._listed([label.id for label in batch]).c.value)
        query = sa.select(*_LABEL).where(_belongs_to(mechanism), labels.c.id.in_(ids))
        known = {row.id: Label._make(row) for row in connection.execute(query)}
        new = []
        for label in batch:
            if label.id not in known:
                known[label.id] = label
                new.append(label)
            elif not label.says_the_same(known[label.id]):
                raise IdTakenError(
                    f"the id {quote(label.id)} already belongs to another label, so nothing was "
                    "stored; give each label its own id, or delete the earlier one first"
                )
        return new


def _belongs_to(mechanism: str) -> sa.ColumnElement[bool]:
    """As a subquery. If PostgreSQL sees a name that its statistics lack, as during a mechanism's
    first import, it expects no rows and reads them all again for every id."""
    return labels.c.mechanism == sa.select(sa.literal(mechanism, sa.Text)).scalar_subquery()


def _check_room(connection: sa.Connection, mechanism: str, labeller_id: str) -> None:
    sized = ("id", "labeller_id", "question_id", "layout", "a", "b", "free_text")
    size = sum((sa.func.length(labels.c[name]) for name in sized), sa.literal(_ROW_BYTES))
    query = sa.select(sa.func.sum(size)).where(
        _belongs_to(mechanism), labels.c.labeller_id == labeller_id
    )
    if connection.execute(query).scalar_one() > MAX_LABELLER_BYTES:
        raise InvalidInputError(
            f"the labels of {quote(labeller_id)} would pass {MAX_LABELLER_BYTES >> 20} MiB, the "
            "limit for one labeller, so nothing was stored; an import has no such limit"
        )

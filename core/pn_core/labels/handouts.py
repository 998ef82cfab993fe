"""Which questions were handed out lately, so that people get different ones."""

from collections import Counter
from collections.abc import Sequence

import sqlalchemy as sa

from pn_core.labels.records import now_us
from pn_core.labels.schema import handouts

_HANDOUT_LIFE_US = 30 * 60 * 10**6
_REMEMBERED_HANDOUTS = 1000
_REMEMBERED_QUESTIONS = 40_000


def recent_handouts(
    connection: sa.Connection, mechanism: str, labeller_id: str
) -> tuple[Counter[str], set[str]]:
    """How often each question was handed out lately, and which went to this labeller."""
    query = (
        sa.select(handouts.c.labeller_id, handouts.c.question_ids)
        .filter_by(mechanism=mechanism)
        .where(handouts.c.created_at_us > now_us() - _HANDOUT_LIFE_US)
        .order_by(handouts.c.position.desc())
    )
    everybody: list[str] = []
    own: set[str] = set()
    with connection.execute(query) as rows:
        for receiver, question_ids in rows:
            ids = question_ids.split()
            everybody += ids
            if labeller_id and receiver == labeller_id:
                own.update(ids)
            if len(everybody) > _REMEMBERED_QUESTIONS:
                break
    return Counter(everybody), own


def note_handout(
    connection: sa.Connection, mechanism: str, labeller_id: str, ids: Sequence[str]
) -> None:
    note = handouts.insert().values(
        mechanism=mechanism,
        labeller_id=labeller_id,
        created_at_us=now_us(),
        question_ids=" ".join(ids),
    )
    position = connection.execute(note.returning(handouts.c.position)).scalar_one()
    connection.execute(
        handouts.delete().where(
            (handouts.c.position <= position - _REMEMBERED_HANDOUTS)
            | (handouts.c.created_at_us <= now_us() - _HANDOUT_LIFE_US)
        )
    )

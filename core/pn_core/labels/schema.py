"""The label store's tables as the newest migration leaves them."""

import sqlalchemy as sa

from pn_core.database import StoreKind

LABEL_STORE = StoreKind(
    title="label store",
    option="labels",
    version_table="label_store_version",
    migrations="pn_core.labels:migrations",
    revision="0002",
    oldest_readable="0001",
    lock_wait_s=120,  # Longer than the largest import takes.
)

metadata = sa.MetaData()
_Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

labels = sa.Table(
    "labels",
    metadata,
    sa.Column("position", _Serial, primary_key=True),
    sa.Column("mechanism", sa.Text, nullable=False),
    sa.Column("id", sa.Text, nullable=False),
    sa.Column("labeller_id", sa.Text, nullable=False),
    sa.Column("question_id", sa.Text, nullable=False),
    sa.Column("created_at_us", sa.BigInteger, nullable=False),
    sa.Column("layout", sa.Text, nullable=False),
    sa.Column("bidder_basis", sa.Boolean, nullable=False),
    sa.Column("a", sa.LargeBinary, nullable=False),
    sa.Column("b", sa.LargeBinary, nullable=False),
    sa.Column("answer", sa.SmallInteger, nullable=False),
    sa.Column("votes", sa.Integer, nullable=False),
    sa.Column("opposing_votes", sa.Integer, nullable=False),
    sa.Column("attention_check", sa.SmallInteger, nullable=False),
    sa.Column("free_text", sa.Text, nullable=False),
    sa.Index("labels_by_id", "mechanism", "id", unique=True),
    sa.Index("labels_by_question", "mechanism", "question_id", "labeller_id"),
    sa.Index("labels_by_labeller", "mechanism", "labeller_id", "position"),
    sa.Index("labels_in_order", "mechanism", "position"),
)

deletions = sa.Table(
    "deletions",
    metadata,
    sa.Column("mechanism", sa.Text, primary_key=True),
    sa.Column("fingerprint", sa.BigInteger, primary_key=True, autoincrement=False),
)
"""All that remains of a deleted label."""

handouts = sa.Table(
    "handouts",
    metadata,
    sa.Column("position", _Serial, primary_key=True),
    sa.Column("mechanism", sa.Text, nullable=False),
    sa.Column("labeller_id", sa.Text, nullable=False),
    sa.Column("created_at_us", sa.BigInteger, nullable=False),
    sa.Column("question_ids", sa.Text, nullable=False),
)
"""Recent replies of NextQuestions, so that replicas give people different questions."""

"""Create the labels, deletions and handouts tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.create_table(
        "labels",
        sa.Column("position", serial, primary_key=True),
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
        sa.Index("labels_in_order", "mechanism", "position"),
    )
    op.create_table(
        "deletions",
        sa.Column("mechanism", sa.Text, primary_key=True),
        sa.Column("fingerprint", sa.BigInteger, primary_key=True, autoincrement=False),
    )
    op.create_table(
        "handouts",
        sa.Column("position", serial, primary_key=True),
        sa.Column("mechanism", sa.Text, nullable=False),
        sa.Column("labeller_id", sa.Text, nullable=False),
        sa.Column("created_at_us", sa.BigInteger, nullable=False),
        sa.Column("question_ids", sa.Text, nullable=False),
    )

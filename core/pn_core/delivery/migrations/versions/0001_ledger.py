"""Create the ledger's heads, entries and receipts."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "delivery_heads",
        sa.Column("mechanism", sa.Text, primary_key=True),
        sa.Column("revision", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "delivery_entries",
        sa.Column("mechanism", sa.Text, primary_key=True),
        sa.Column("revision", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("source", sa.BigInteger),
        sa.Column("written_at", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.Column("pages", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "delivery_receipts",
        sa.Column("mechanism", sa.Text, primary_key=True),
        sa.Column("source", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("sequence", sa.BigInteger, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.Index("delivery_receipts_by_expiry", "expires_at"),
    )

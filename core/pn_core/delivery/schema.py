"""The tables of the ledger's store as the newest migration leaves them. Times are in seconds."""

import sqlalchemy as sa

REVISION = "0001"
"""The newest migration in `migrations/versions`."""

metadata = sa.MetaData()

heads = sa.Table(
    "delivery_heads",
    metadata,
    sa.Column("mechanism", sa.Text, primary_key=True),
    sa.Column("revision", sa.BigInteger, nullable=False),
)
"""The number of each mechanism's last entry."""

entries = sa.Table(
    "delivery_entries",
    metadata,
    sa.Column("mechanism", sa.Text, primary_key=True),
    sa.Column("revision", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("source", sa.BigInteger),
    sa.Column("written_at", sa.Double, nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
    sa.Column("pages", sa.LargeBinary, nullable=False),
)
"""Counts of one period. An entry without a source is the sum of others, and has the last one's
revision."""

receipts = sa.Table(
    "delivery_receipts",
    metadata,
    sa.Column("mechanism", sa.Text, primary_key=True),
    sa.Column("source", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("sequence", sa.BigInteger, nullable=False),
    sa.Column("expires_at", sa.Double, nullable=False),
    sa.Index("delivery_receipts_by_expiry", "expires_at"),
)
"""The last write of each worker, and each report, so that a retry adds nothing."""

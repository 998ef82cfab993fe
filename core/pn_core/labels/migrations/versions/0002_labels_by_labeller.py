"""Index labels by labeller, so that each submission can check how much its labeller has stored."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_index("labels_by_labeller", "labels", ["mechanism", "labeller_id", "position"])

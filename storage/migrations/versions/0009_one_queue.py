"""Whether the job queue has each run, and whether a wrong delivery has been pointed out."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    # No waiting run counts as enqueued, so each gets a job of this release.
    for table, name in (("runs", "enqueued"), ("deliveries", "removal_requested")):
        op.add_column(table, sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    op.drop_index("ix_runs_in_order", "runs")
    op.create_index("ix_runs_to_enqueue", "runs", ["state", "enqueued", "priority", "id"])

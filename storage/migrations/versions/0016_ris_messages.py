"""HL7 messages to the RIS."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    texts = ("peer", "state", "error", "control_id", "event", "reason", "accession", "study_date")
    op.create_table(
        "ris_messages",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("study_uid", sa.Text(), sa.ForeignKey("studies.uid"), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in texts),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("faults", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("due", sa.DateTime(), nullable=False),
        sa.Column("failing_since", sa.DateTime()),
        sa.Column("overdue", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("sent", sa.DateTime()),
        sa.Column("note", sa.Text(), nullable=False, server_default=""),
        sa.Column("queued", sa.DateTime(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("identity", sa.JSON(), nullable=False),
        sa.Column("urgent", sa.Boolean(), nullable=False),
        sa.Column("summary", sa.JSON(), nullable=False),
        sa.Column("transmitted", sa.Boolean(), nullable=False),
    )
    for column in ("study_uid", "state"):
        op.create_index(f"ix_ris_messages_{column}", "ris_messages", [column])

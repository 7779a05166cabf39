"""Rejection notes, received and sent, and merged patient IDs."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    for table in ("studies", "deliveries"):
        op.add_column(
            table, sa.Column("rejected", sa.Boolean(), nullable=False, server_default=sa.false())
        )
    op.add_column("runs", sa.Column("rejection", sa.Text()))
    op.add_column("result_objects", sa.Column("rejects", sa.JSON()))
    op.create_table(
        "rejection_notes",
        sa.Column("study_uid", sa.Text(), sa.ForeignKey("studies.uid"), primary_key=True),
        sa.Column("name", sa.Text(), primary_key=True),
    )
    op.create_table(
        "patient_merges",
        sa.Column("old_id", sa.Text(), primary_key=True),
        sa.Column("kept_id", sa.Text(), nullable=False, index=True),
        sa.Column("old", sa.JSON(), nullable=False),
        sa.Column("kept", sa.JSON(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
    )

"""The results of candidate models."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "shadow_results",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("study_uid", sa.Text(), sa.ForeignKey("studies.uid"), nullable=False, index=True),
        sa.Column("run_id", sa.Integer(), sa.ForeignKey("runs.id"), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("triage", sa.JSON(none_as_null=True)),
        sa.Column("at", sa.DateTime(), nullable=False),
        sa.UniqueConstraint("run_id", "model", "version", "role", name="uq_shadow_results_run_id"),
    )

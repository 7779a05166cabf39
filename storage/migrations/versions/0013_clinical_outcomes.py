"""Pathology and follow-up."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.create_table(
        "clinical_outcomes",
        sa.Column("study_uid", sa.Text(), sa.ForeignKey("studies.uid"), primary_key=True),
        sa.Column("lesion", sa.Text(), primary_key=True),
        sa.Column("basis", sa.Text(), primary_key=True),
        sa.Column("diagnosis", sa.Text(), nullable=False),
        sa.Column("grade", sa.Text()),
        sa.Column("size_mm", sa.Double()),
        sa.Column("patient_id", sa.Text(), nullable=False),
        sa.Column("imported", sa.DateTime(), nullable=False),
    )

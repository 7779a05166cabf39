"""The pseudonyms and splits of exported studies."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.create_table(
        "exported_studies",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("study_uid", sa.Text(), sa.ForeignKey("studies.uid"), nullable=False, index=True),
        sa.Column("patient_id", sa.Text(), nullable=False),
        sa.Column("pseudonym", sa.Text(), nullable=False),
        sa.Column("split", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=False),
    )

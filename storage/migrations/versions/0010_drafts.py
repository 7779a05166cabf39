"""Readers' drafts, and which readings release 0.1.0 recorded."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    legacy = sa.Column("legacy", sa.Boolean, nullable=False, server_default=sa.false())
    op.add_column("readings", legacy)
    op.execute(sa.table("readings", sa.column("legacy", sa.Boolean)).update().values(legacy=True))
    op.create_table(
        "drafts",
        sa.Column("study_uid", sa.Text(), sa.ForeignKey("cases.study_uid"), primary_key=True),
        sa.Column("reader_key", sa.Text(), primary_key=True),
        sa.Column("form", sa.JSON(), nullable=False),
    )

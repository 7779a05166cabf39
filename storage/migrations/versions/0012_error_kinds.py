"""The kind of each error."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("events", sa.Column("kind", sa.Text, nullable=False, server_default="other"))

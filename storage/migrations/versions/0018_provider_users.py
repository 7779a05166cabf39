"""Who a user is at an OpenID Connect provider."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.add_column("users", sa.Column("issuer", sa.Text()))
    op.add_column("users", sa.Column("subject", sa.Text()))
    op.create_index("ix_users_provider", "users", ["issuer", "subject"], unique=True)

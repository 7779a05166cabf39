"""What each version rests on, moved studies, further senders, repeated deliveries, and resets."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    for name in ("header_hash", "images_hash"):
        op.add_column("runs", sa.Column(name, sa.Text(), nullable=False, server_default=""))
    op.add_column("runs", sa.Column("identity", sa.JSON()))
    op.add_column("runs", _flag("misidentified"))
    op.add_column("studies", sa.Column("moved_to", sa.Text()))
    op.create_index("ix_studies_moved_to", "studies", ["moved_to"])
    op.create_index("ix_images_uid", "images", ["uid"])
    op.create_table(
        "senders",
        sa.Column("study_uid", sa.Text(), sa.ForeignKey("studies.uid"), primary_key=True),
        sa.Column("ae_title", sa.Text(), primary_key=True),
    )
    for table in ("users", "readings"):
        op.add_column(table, sa.Column("reset_by", sa.Text()))
        op.add_column(table, sa.Column("reset_at", sa.DateTime()))

    # SQLite drops a constraint by copying the table, which a view of it would prevent.
    # PostgreSQL keeps the view, and with it what was granted on it.
    log, view = op.get_bind(), None
    if log.dialect.name == "sqlite":
        view = log.scalar(sa.text("SELECT sql FROM sqlite_master WHERE name = 'v_deliveries'"))
        op.execute("DROP VIEW v_deliveries")
    with op.batch_alter_table("deliveries") as deliveries:
        deliveries.drop_constraint("uq_deliveries_object_id", type_="unique")
        deliveries.add_column(_flag("overdue"))
    op.create_index("ix_deliveries_object_id", "deliveries", ["object_id"])
    if view:
        op.execute(view)


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())

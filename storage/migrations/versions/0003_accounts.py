"""Accounts, the audit trail and the views."""

import sqlalchemy as sa
from alembic import op

from storage.folding import folded_name

revision = "0003"
down_revision = "0002"

# See docs/administrator/api.md. A migration that rebuilds a table must drop and remake its views.
VIEWS = {
    "v_studies": """
        SELECT s.uid AS study_uid, s.patient_id, s.patient_name, s.accession, s.study_date,
            s.description, s.sender, s.images, s.status, s.reason, s.first_received,
            s.last_received,
            (SELECT max(version) FROM runs WHERE study_uid = s.uid) AS version
        FROM studies s""",
    "v_results": """
        SELECT r.study_uid, r.version, r.queued, r.finished, o.pipeline, o.status, o.reason,
            o.details
        FROM runs r JOIN outcomes o ON o.run_id = r.id""",
    "v_decisions": """
        SELECT r.study_uid, r.version, d.pipeline, d.series_uid, d.stack, d.chosen, d.reason
        FROM runs r JOIN decisions d ON d.run_id = r.id""",
    "v_deliveries": """
        SELECT r.study_uid, r.version, o.kind, o.instance_uid, d.peer, d.state, d.attempts,
            d.sent, d.error
        FROM runs r JOIN result_objects o ON o.run_id = r.id
        JOIN deliveries d ON d.object_id = o.id""",
    "v_cases": """
        SELECT study_uid, version, state, lane, urgent, opened, closed, outcome, ai_model,
            ai_class, final_class, ai_agreed, readings_needed, readings_used, readings_saved
        FROM cases""",
    "v_readings": """
        SELECT r.study_uid, r.number, r.version, r.at, r.reader, r.role, r.verdicts, r.comment
        FROM readings r JOIN cases c ON c.study_uid = r.study_uid
        WHERE c.state = 'closed'""",
    "v_audit": "SELECT at, user_name, address, action, outcome, study_uid, detail FROM audit",
}


def upgrade() -> None:
    op.create_table(
        "users",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("full_name", sa.Text(), nullable=False),
        sa.Column("roles", sa.JSON(), nullable=False),
        sa.Column("password_hash", sa.Text()),
        sa.Column("disabled", sa.Boolean(), nullable=False),
        sa.Column("created", sa.DateTime(), nullable=False),
        sa.Column("last_signed_in", sa.DateTime()),
        sa.UniqueConstraint("name", name="uq_users_name"),
    )
    op.create_table(
        "credentials",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Integer(), sa.ForeignKey("users.id"), index=True),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("last_used", sa.DateTime(), nullable=False),
        sa.Column("expires", sa.DateTime(), nullable=False),
        sa.UniqueConstraint("digest", name="uq_credentials_digest"),
    )
    op.create_table(
        "audit",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("at", sa.DateTime(), nullable=False, index=True),
        sa.Column("user_name", sa.Text(), nullable=False, index=True),
        sa.Column("address", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("study_uid", sa.Text(), index=True),
        sa.Column("detail", sa.Text(), nullable=False),
    )
    op.add_column("studies", sa.Column("search_name", sa.Text(), nullable=False, server_default=""))
    log = op.get_bind()
    for uid, name in log.execute(sa.text("SELECT uid, patient_name FROM studies")).all():
        fill = sa.text("UPDATE studies SET search_name = :name WHERE uid = :uid")
        log.execute(fill, {"name": folded_name(name), "uid": uid})
    op.create_index(
        "ix_studies_search",
        "studies",
        ["last_received", "uid", "search_name", "patient_id", "accession", "sender", "status"],
    )
    op.create_index("ix_outcomes_search", "outcomes", ["pipeline", "status", "run_id"])
    op.create_index("ix_runs_turnaround", "runs", ["version", "finished", "queued"])
    for name, query in VIEWS.items():
        # PostgreSQL would let a view of one table be written to, but not a view of a subquery.
        op.execute(f"CREATE VIEW {name} AS SELECT * FROM ({query}) AS listed")

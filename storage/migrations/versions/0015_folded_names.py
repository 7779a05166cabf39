"""Names are searched without apostrophes, and with letters such as ø and ł as plain ones."""

import sqlalchemy as sa
from alembic import op

from storage.folding import folded_name

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    log = op.get_bind()
    stored = log.execute(sa.text("SELECT uid, patient_name, search_name FROM studies")).all()
    changed = [
        {"uid": uid, "name": new} for uid, name, old in stored if (new := folded_name(name)) != old
    ]
    if changed:
        log.execute(sa.text("UPDATE studies SET search_name = :name WHERE uid = :uid"), changed)

"""Run by Alembic, on the connection that `Database.upgrade` hands over."""

from alembic import context

from storage.tables.core import Base

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    render_as_batch=True,
)
with context.begin_transaction():
    context.run_migrations()

"""Alembic runs this, inside the transaction that `SqlArchive` has begun."""

from alembic import context

context.configure(context.config.attributes["connection"], version_table="workup_schema")
context.run_migrations()

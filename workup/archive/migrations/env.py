"""Alembic runs this, inside the transaction that `migrate` is given."""

from alembic import context

from workup.archive.migrations import VERSION_TABLE

context.configure(context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()

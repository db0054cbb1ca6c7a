"""Jobs and work-ups are listed by their release."""

from alembic import op
from sqlalchemy import Column, Text, column

revision = "2_releases"
down_revision = "2"


def upgrade() -> None:
    pinned = column("release").is_not(None)
    for table in ("workup_jobs", "workup_workups"):
        op.add_column(table, Column("release", Text))
        for columns in (["release", "seq"], ["owner", "release", "seq"]):
            name = f"{table}_by_{'_'.join(columns)}"
            op.create_index(name, table, columns, sqlite_where=pinned, postgresql_where=pinned)

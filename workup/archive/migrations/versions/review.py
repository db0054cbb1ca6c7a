"""Work-ups that wait for a reviewer are listed, and so are the jobs that one has accepted."""

from alembic import op
from sqlalchemy import Column, Text, column

revision = "2_review"
down_revision = "2_releases"


def upgrade() -> None:
    listed = column("review").is_not(None)
    for table in ("workup_jobs", "workup_workups"):
        op.add_column(table, Column("review", Text))
        op.create_index(
            f"{table}_by_review_seq", table, ["review", "seq"], sqlite_where=listed, postgresql_where=listed
        )

"""The tables of format 2."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, LargeBinary, Text

revision = "2"
down_revision = None

# Only this type makes a column SQLite's own row number.
_NUMBER = BigInteger().with_variant(Integer, "sqlite")
_FILTERS = {
    "jobs": [(), ("status",), ("stage",), ("stage", "status"), ("group",)],
    "workups": [(), ("status",), ("group",)],
}


def upgrade() -> None:
    for name, own in (("jobs", ("stage", "copies")), ("workups", ())):
        op.create_table(
            f"workup_{name}",
            Column("id", Text, primary_key=True),
            Column("seq", BigInteger, nullable=False),
            Column("group", Text),
            *(Column(each, Text, nullable=False) for each in ("owner", "status", *own, "record")),
        )
        for columns in ([*scope, *facets, "seq"] for facets in _FILTERS[name] for scope in ((), ("owner",))):
            op.create_index(f"workup_{name}_by_{'_'.join(columns)}", f"workup_{name}", columns)
    op.create_table(
        "workup_texts",
        Column("id", Text, primary_key=True),
        Column("expires", BigInteger, index=True),
        Column("encrypted", LargeBinary, nullable=False),
    )
    op.create_table(
        "workup_job_keys",
        Column("id", Text, primary_key=True),
        Column("key", Text, nullable=False),
        sqlite_with_rowid=False,
    )
    if op.get_bind().dialect.name == "postgresql":
        # The planner's statistics would keep a sample of the keys.
        op.execute("ALTER TABLE workup_job_keys ALTER COLUMN key SET STATISTICS 0")
    for name in ("ledger", "access"):
        op.create_table(
            f"workup_{name}",
            Column("seq", _NUMBER, primary_key=True, autoincrement=False),
            Column("line", Text, nullable=False),
        )
    op.create_table(
        "workup_reads",
        Column("job_id", Text, primary_key=True),
        Column("seq", BigInteger, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table("workup_facts", Column("name", Text, primary_key=True), Column("value", Text, nullable=False))

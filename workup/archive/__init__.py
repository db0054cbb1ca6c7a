"""The archive: ended jobs, work-ups, the ledger and the access record, in SQLite or PostgreSQL."""

from .archive import SqlArchive, archive_url
from .writing import Writer, read_facts, rows_of

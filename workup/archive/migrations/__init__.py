"""Makes the archive's tables, or brings them up to date. A change of them is a new file in `versions/`."""

import threading
from pathlib import Path

from sqlalchemy import Connection, inspect

LATEST = "2_review"
VERSION_TABLE = "workup_schema"
# Alembic keeps its state in a module.
_TURN = threading.Lock()


def migrate(connection: Connection) -> bool:
    """Within the caller's transaction. False if a later release has made them."""
    is_made = inspect(connection).has_table(VERSION_TABLE)
    if is_made and connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar() == LATEST:
        return True
    # It adds 8 MB to a process, and is seldom needed.
    from alembic import command, config, util

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    try:
        with _TURN:
            command.upgrade(settings, LATEST)
    except util.CommandError:
        return False
    return True

"""The start-up steps of every process that uses the database."""

from contextlib import suppress

from redis.exceptions import OutOfMemoryError

from workup.broker.connection import DATABASE_KEY, Broker
from workup.db import Database, DatabaseUnavailable
from workup.errors import SetupError
from workup.maintenance import importer
from workup.system import Settings


def connect(settings: Settings) -> tuple[Database, Broker]:
    """Creates the database and Redis clients, which connect on first use. Nothing is checked yet."""
    broker = Broker(settings)
    return Database(settings, broker.notify), broker


def prepare(db: Database, broker: Broker) -> None:
    """Creates the tables and the first key, and imports earlier formats. Raises `SetupError`."""
    try:
        with broker.as_setup_errors():
            broker.redis.ping()
            database_id = db.create_tables()
            require_same_database(db, broker, database_id)
            _require_no_restore(db)
            importer.import_old_data(db, broker)
            _require_keys(db)
            # A full Redis must not prevent start-up. Recovery sets this key once Redis has free memory.
            with suppress(OutOfMemoryError):
                broker.redis.set(DATABASE_KEY, database_id, nx=True)
            require_same_database(db, broker, database_id)
    except DatabaseUnavailable as error:
        raise SetupError(error.message) from None


def is_prepared(db: Database) -> bool:
    """Whether Workup has ever started on this database. Raises `SetupError` if it could not start on it now."""
    if not db.has_tables():
        return False
    # With the tables there, this only checks their format.
    db.create_tables()
    _require_no_restore(db)
    with db.read() as tx:
        return bool(tx.setting("text_keys"))


def require_same_database(db: Database, broker: Broker, database_id: str) -> None:
    if broker.redis.get(DATABASE_KEY) not in (None, database_id.encode()):
        raise SetupError(
            f"This Redis holds the jobs of another database, not {db.name}. Give every process the same "
            f"WORKUP_DATABASE_URL or WORKUP_DATA_DIR. If that database was lost, delete the key {DATABASE_KEY}."
        )


def _require_no_restore(db: Database) -> None:
    with db.read() as tx:
        if tx.setting("restoring"):
            raise SetupError(f"A restore into {db.name} did not finish. Run `workup restore` again.")


def _require_keys(db: Database) -> None:
    with db.write() as tx:
        if not (in_use := tx.setting("text_keys")):
            tx.set_setting("text_keys", in_use := [db.keyring.newest_or_generate()])
    for key_id in in_use:
        db.keyring.key(key_id)

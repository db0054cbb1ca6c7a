"""Commands for stored data: `workup backup`, `restore` and `rotate-key`."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workup.cli.commands.options import check_output_file
from workup.cli.terminal import print_result, print_status
from workup.errors import SetupError, pluralize

if TYPE_CHECKING:
    from workup.db import Database
    from workup.maintenance.restore import RestoreReport
    from workup.system import Settings

app = typer.Typer()


@app.command()
def backup(file: Annotated[Path, typer.Argument(help="The file to write. Only your account can read it.")]) -> None:
    """Write all stored data to one file.

    Workup may be running. The file does not include the text key or the ledger key, so keep copies of those separately.
    """
    from workup.maintenance import backup, journal

    check_output_file(file)
    with _database() as db:
        manifest = backup.write_and_log(db, file)
    settings = db.settings
    ledger_key = settings.ledger_key_file or settings.data_dir / "ledger.key"
    print_result(f"Wrote the backup to {file}. Ledger entries: {manifest.ledger.count:,}.")
    print_result("It holds no key. Keep these as well, and apart from it:")
    print_result(f"- the text key, {db.keyring.source}, without which its text cannot be read")
    print_result(f"- the ledger key, {'WORKUP_LEDGER_KEY' if settings.ledger_key else ledger_key}")
    print_result("- your settings, stage file and adapters, which a replay needs")
    journals = f"{journal.path(settings)} and {journal.REVOCATIONS}"
    print_result(f"- a later ledger export, or later copies of {journals}, for the erasures and revocations made since")


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A file from `workup backup`.")],
    ledger: Annotated[
        list[Path] | None,
        typer.Option(
            help="A ledger export made after the backup. The erasures, rejections and revocations in it are applied "
            "again. Repeat it for several exports."
        ),
    ] = None,
) -> None:
    """Restore a backup. Stop Workup first.

    Erasures, rejections and key revocations made since the backup are applied again, as far as they are known.
    Everything else that happened since then is undone.
    """
    from workup.cli.stack.launch import lock_data_folder
    from workup.cli.stack.supervisor import run_private_redis
    from workup.maintenance import restore, startup

    settings = _settings()
    with ExitStack() as stack:
        if not settings.redis_url:
            stack.enter_context(lock_data_folder(settings))
            stack.enter_context(run_private_redis(settings, print_status))
        db, broker = startup.connect(settings)
        with closing(db):
            _report(restore.restore(db, broker, file, ledger or ()))


@app.command()
def rotate_key() -> None:
    """Replace the key that encrypts stored text.

    Workup may be running. Keep the earlier keys for as long as you keep backups that were made with them.
    """
    from workup.db import DatabaseUnavailable
    from workup.maintenance import rotation, scrub

    with _database() as db:
        new = rotation.rotate(db)
        # If this fails, the API scrubs the old key's data later.
        with suppress(DatabaseUnavailable):
            scrub.scrub(db)
    print_result(f"All stored text is under the new key {new}, which is the last in {db.keyring.source}.")
    print_result("Keep a copy of it. The keys before it are needed only to restore earlier backups.")


def _report(done: "RestoreReport") -> None:
    made = f"{done.manifest.time:%Y-%m-%d %H:%M:%S} UTC"
    print_result(f"Restored the backup of {made}. Ledger entries: {done.manifest.ledger.count:,}.")
    erased, rejected = pluralize(done.erased_again, "job"), pluralize(done.rejected_again, "work-up")
    print_result(f"Erased again: {erased}. Rejected again: {rejected}.")
    if done.revoked_again:
        print_result(f"Revoked again: {pluralize(done.revoked_again, 'key')}.")
    if done.later_entries:
        print_result(
            f"Ledger entries that the backup lacks: {done.later_entries:,}. The jobs, amendments, signatures, "
            "new keys and release changes among them are undone."
        )
    if not done.knows_all_decisions:
        print_result(
            f"Warning: the ledger since {made} is not all here, so Workup cannot know of every erasure, rejection and "
            "revocation made since then. Repeat any that you know of, or restore again with --ledger and a later "
            "export."
        )
    if done.replaced:
        print_result(f"What was stored before is in {done.replaced}. Delete it when you no longer need it.")
    if done.heads_set_aside:
        print_result(f"Later signed heads are in {done.heads_set_aside[0].parent}. Keep them for your auditor.")


def _settings() -> "Settings":
    from workup.db.location import require_persistent_database
    from workup.system import load_settings
    from workup.system.logs import configure_logging

    settings = load_settings()
    configure_logging("text", "warning")
    require_persistent_database(settings)
    return settings


@contextmanager
def _database() -> Iterator["Database"]:
    """Opens the database without connecting to Redis."""
    from workup.db import Database
    from workup.maintenance import startup

    with closing(Database(_settings())) as db:
        if not startup.is_prepared(db):
            raise SetupError(
                f"This version of Workup has stored nothing in {db.name}. Check WORKUP_DATABASE_URL and "
                "WORKUP_DATA_DIR. An earlier version's data is imported when Workup first starts."
            )
        yield db

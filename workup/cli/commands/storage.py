"""Commands for stored data: backup, restore and key rotation. See docs/guides/storage.md."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workup.cli.commands.options import check_target
from workup.cli.terminal import counted, show, tell
from workup.errors import SetupError

if TYPE_CHECKING:
    from workup.maintenance import Keeper

app = typer.Typer()


@app.command()
def backup(file: Annotated[Path, typer.Argument(help="Where to write it. Only you may read it.")]) -> None:
    """Write every job, the ledger and the access record to one file. Workup may be running."""
    check_target(file)
    with _store() as db:
        from workup.maintenance import backup

        manifest = backup.take(db, file)
    show(f"Wrote the backup to {file}. Ledger entries: {manifest.ledger.count:,}.")
    if not manifest.key_ids:
        show("Its patient text is in the clear, since this store has no text key.")
    show("It holds no key. Keep these as well, and apart from it:")
    if manifest.key_ids:
        show(f"- the text key, {db.keyring.path}, without which its text cannot be read")
    show(f"- the ledger's key, {db.settings.ledger_key_file or db.settings.data_dir / 'ledger.key'}, if there is one")
    show("- your settings, stage file and adapters, which a replay needs")
    show(f"- a later copy of {db.settings.data_dir / 'erasures.log'}, or a later ledger export, for erasures since")


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A file from `workup backup`.")],
    ledger: Annotated[
        list[Path] | None, typer.Option(help="A later ledger export, whose erasures are applied.")
    ] = None,
) -> None:
    """Put a backup in place of the stored data, and apply the erasures made since. Stop Workup first."""
    with _store(alone=True) as db:
        from workup.cli.stack.supervisor import note_text_key
        from workup.maintenance import restore

        done = restore.restore(db, file, ledger or ())
        if not db.settings.redis_url:
            note_text_key(db)
    made = f"{done.manifest.time:%Y-%m-%d %H:%M:%S} UTC"
    show(f"Restored the backup of {made}. Ledger entries: {done.manifest.ledger.count:,}.")
    show(f"Erased again: {counted(done.erased_again, 'job')}.")
    if not done.knows_all_erasures:
        show(
            f"Warning: the ledger since {made} did not survive whole, so Workup cannot know of every erasure made "
            "since then. Erase again any that you know of, or restore again with --ledger and a later export."
        )
    if done.replaced:
        show(f"What was stored before is in {done.replaced}. Delete it when you no longer need it.")
    if done.heads_set_aside:
        show(f"Later signed heads are in {done.heads_set_aside[0].parent}. Keep them for your auditor.")


@app.command()
def rotate_key() -> None:
    """Make a new text key, and encrypt all stored text under it. Workup may be running."""
    with _store() as db:
        from workup.maintenance import rotation

        new = rotation.rotate(db)
    show(f"All stored text is under the new key {new}, which is the last line of {db.keyring.path}.")
    show("Copy that file to where you keep it. Its earlier lines are needed only by earlier backups.")


@contextmanager
def _store(alone: bool = False) -> Iterator["Keeper"]:
    """With no `REDIS_URL` and no server running, the private Redis runs meanwhile."""
    from workup.cli.stack import commands
    from workup.cli.stack.launch import FolderInUse, holding_folder
    from workup.cli.stack.supervisor import own_redis
    from workup.system import load_settings
    from workup.system.logs import configure_logging

    commands.require("api")
    from workup.maintenance import Keeper

    settings = load_settings()
    configure_logging("text", "warning")
    if not (alone or settings.redis_url or settings.private_redis_folder.exists()):
        raise SetupError(f"Nothing is stored in {settings.data_dir}. Set WORKUP_DATA_DIR, or REDIS_URL.")
    with ExitStack() as stack:
        if not settings.redis_url:
            with suppress(*() if alone else (FolderInUse,)):
                stack.enter_context(holding_folder(settings))
                stack.enter_context(own_redis(settings, tell))
        db = Keeper(settings)
        with db.explaining():
            yield db

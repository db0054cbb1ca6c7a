"""What `workup doctor` checks. The device, model and adapters are checked by the worker's package, in a process."""

import json
import subprocess
from collections.abc import Iterator

import redis

from workup.cli.stack import commands
from workup.cli.stack.private_redis import redis_server
from workup.errors import SetupError
from workup.stages import EXAMPLE_MODEL, load_lineup
from workup.store import Database, room, workers
from workup.store.cipher import Keyring
from workup.system import Settings, load_settings
from workup.types import Finding

_DURABLE = {
    "appendonly": ("yes", "accepted jobs and the ledger are lost when it stops"),
    "appendfsync": ("always", "a power cut loses jobs that were accepted just before it"),
    "maxmemory-policy": ("noeviction", "it drops jobs and their text when its memory is full"),
}


def examine() -> Iterator[Finding]:
    try:
        settings = load_settings()
    except SetupError as error:
        yield Finding("error", "settings", error.message)
        return
    for subject, check in (("redis", _redis), ("storage", _storage), ("stages", _stages_and_model)):
        try:
            yield from check(settings)
        except SetupError as error:
            yield Finding("error", subject, error.message)


def _redis(settings: Settings) -> Iterator[Finding]:
    if not settings.redis_url:
        program = redis_server(settings, lambda _: None)
        yield Finding("ok", "redis", f"With no REDIS_URL, `workup serve` runs {program} in {settings.data_dir}.")
        return
    db = Database(settings).check()
    yield Finding("ok", "redis", f"It answers. Workers that are up: {len(workers.live(db))}.")
    for name, (wanted, harm) in _DURABLE.items():
        try:
            found = db.redis.config_get(name).get(name)
        except redis.ResponseError:
            found = None
        if found is None:
            yield Finding("warning", "redis", f"It does not show its {name}. Unless that is {wanted}, {harm}.")
        elif found != wanted:
            yield Finding("warning", "redis", f"Its {name} is {found}, so {harm}. Set `{name} {wanted}`.")
    if not settings.ledger_key_file:
        yield Finding("warning", "ledger", "With no WORKUP_LEDGER_KEY_FILE, `workup api` would not sign the head.")


def _storage(settings: Settings) -> Iterator[Finding]:
    """It changes nothing: only the API's start makes a key or an archive."""
    keyring = Keyring(settings)
    if not settings.redis_url:
        keyring.load()
        archive = "WORKUP_DATABASE_URL" if settings.database_url else settings.archive_file
        yield Finding("ok", "storage", f"`workup serve` archives to {archive}, and encrypts with {keyring.path}.")
        if settings.data_dir.absolute() in keyring.path.absolute().parents:
            yield Finding("ok", "storage", "To keep the key apart from the data, move it and set WORKUP_TEXT_KEY_FILE.")
        return
    try:
        db = Database(settings).check()
    except SetupError:
        # Told already.
        return
    if db.setup.key:
        yield Finding("ok", "storage", f"Text is encrypted under the key {db.setup.key} of {keyring.path}.")
    elif settings.text_key_file:
        yield Finding("warning", "storage", "Patient text is in the clear until the API next starts with this key.")
    else:
        yield Finding("warning", "storage", "Patient text is stored in the clear. Set WORKUP_TEXT_KEY_FILE.")
    if refusal := room.refusal(db):
        yield Finding("error", "storage", refusal.message)
    if settings.database_url:
        yield from _archive(db)
    elif not db.setup.archive:
        yield Finding("warning", "storage", "Every record stays in Redis's memory. Set WORKUP_DATABASE_URL.")


def _archive(db: Database) -> Iterator[Finding]:
    commands.require("api")
    from workup.archive import SqlArchive, archive_url

    if url := archive_url(db.settings):
        archive = SqlArchive(db, url)
        with db.explaining():
            if db.setup.archive:
                archive.require_this_stores()
            remains = archive.remains()
        yield Finding("ok", "storage", f"The archive {archive.name} answers.")
        yield from (Finding("warning", "storage", f"After an erasure: {each}") for each in remains)


def _stages_and_model(settings: Settings) -> Iterator[Finding]:
    lineup = load_lineup(settings)
    yield Finding("ok", "stages", f"The chain is {' → '.join(lineup.chain)}.")
    if lineup.example:
        yield Finding("warning", "model", f"None is set, so {EXAMPLE_MODEL} would run. Set BASE_MODEL_ID.")
    if not lineup.takes_cases:
        yield Finding("warning", "stages", "With no stage file, jobs run but work-ups are refused. Set WORKUP_STAGES.")
    for stage in (stage for stage in lineup.stages if not lineup.serves(stage)):
        yield Finding("warning", "stages", f"{stage} has no adapter, so it is refused. Set {stage.upper()}_ADAPTER_ID.")
    try:
        command = commands.module("workup_worker.checks.doctor", "worker")
    except SetupError as error:
        yield Finding("warning", "model", f"Not checked. {error}")
        return
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as checkup:
        yield from (Finding(*json.loads(line)) for line in checkup.stdout or () if line.startswith('["'))
    if checkup.returncode:
        yield Finding("error", "model", f"Loading it ended with status {checkup.returncode}. Is memory short?")

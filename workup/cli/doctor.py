"""The checks of `workup doctor`. They create no table, key or folder.

The worker's package checks the device, the model and the adapters, in a subprocess.
"""

import json
import subprocess
from collections.abc import Iterator
from contextlib import closing, suppress

import redis

from workup.audit import keyfile
from workup.broker import Broker, RedisError
from workup.cli.stack import commands
from workup.cli.stack.private_redis import find_redis_server
from workup.db import Database, location
from workup.errors import SetupError, WorkupError
from workup.jobs import workers
from workup.maintenance import rotation, startup
from workup.maintenance.capacity import Capacity
from workup.stages import EXAMPLE_MODEL, load_stage_config
from workup.system import Settings, load_settings, read_text
from workup.types import Diagnostic

_REDIS_OPTIONS = {
    "appendonly": ("yes", "a restart of Redis loses the chords and the tasks of your own canvases"),
    "maxmemory-policy": ("noeviction", "a full Redis drops messages and the results of canvases"),
}


def run_checks() -> Iterator[Diagnostic]:
    try:
        settings = load_settings()
    except SetupError as error:
        yield Diagnostic("error", "settings", error.message)
        return
    checks = {
        "redis": _check_redis,
        "storage": _check_storage,
        "ledger": _check_ledger_key,
        "stages": _check_stages_and_model,
    }
    for subject, check in checks.items():
        try:
            yield from check(settings)
        except WorkupError as error:
            yield Diagnostic("error", subject, error.message)


def _check_redis(settings: Settings) -> Iterator[Diagnostic]:
    if not settings.redis_url:
        program = find_redis_server(settings, lambda _: None)
        yield Diagnostic("ok", "redis", f"With no REDIS_URL, `workup serve` runs {program} in {settings.data_dir}.")
        return
    with (broker := Broker(settings)).as_setup_errors():
        broker.redis.ping()
        yield Diagnostic("ok", "redis", "It answers.")
        for name, (wanted, consequence) in _REDIS_OPTIONS.items():
            try:
                found = broker.redis.config_get(name).get(name)
            except redis.ResponseError:
                found = None
            if found is None:
                yield Diagnostic(
                    "warning", "redis", f"It does not show its {name}. Unless that is {wanted}, {consequence}."
                )
            elif found != wanted:
                yield Diagnostic("warning", "redis", f"Its {name} is {found}, so {consequence}. Set `{name} {wanted}`.")


def _check_storage(settings: Settings) -> Iterator[Diagnostic]:
    location.require_persistent_database(settings)
    with closing(Database(settings)) as db:
        database_id, in_use = "", []
        if startup.is_prepared(db):
            with db.read() as tx:
                database_id, in_use = tx.setting("id"), tx.setting("text_keys")
                count, is_rotating = len(workers.live(tx)), rotation.is_unfinished(tx)
            yield Diagnostic("ok", "storage", f"The database {db.name} answers. Workers that are up: {count}.")
            if is_rotating:
                yield Diagnostic(
                    "warning", "storage", "A key rotation is unfinished. Keep the earlier key until it ends."
                )
        else:
            yield Diagnostic("ok", "storage", f"The first start will set up the database {db.name}.")
        yield _check_text_key(db, in_use)
        broker = Broker(settings) if settings.redis_url else None
        if broker:
            # If Redis is unavailable, the Redis check has already reported it.
            with suppress(RedisError):
                startup.require_same_database(db, broker, database_id)
        if refusal := Capacity(db, broker).refusal():
            yield Diagnostic("error", "storage", refusal.message)
        if not db.is_sqlite:
            with db.connection() as connection:
                yield from (
                    Diagnostic("warning", "storage", f"After an erasure: {each}") for each in connection.remains()
                )


def _check_text_key(db: Database, in_use: list[str]) -> Diagnostic:
    keyring = db.keyring
    try:
        for key_id in in_use:
            keyring.key(key_id)
        if not (held := keyring.load()):
            if not location.key_file(db.settings, "text", db.settings.text_key_file)[1]:
                raise location.missing_key_error("text", keyring.path)
            return Diagnostic("ok", "storage", f"The first start will generate the text key {keyring.path}.")
    except SetupError as error:
        return Diagnostic("error", "storage", error.message)
    message = f"Text is encrypted under the key {(in_use or held)[-1]} of {keyring.source}."
    if db.is_sqlite and keyring.is_file and db.settings.data_dir.absolute() in keyring.path.absolute().parents:
        message += " To keep the key apart from the data, move it and set WORKUP_TEXT_KEY_FILE."
    return Diagnostic("ok", "storage", message)


def _check_ledger_key(settings: Settings) -> Iterator[Diagnostic]:
    if settings.ledger_key:
        keyfile.parse_private_key(settings.ledger_key.get_secret_value(), "WORKUP_LEDGER_KEY")
        yield Diagnostic("ok", "ledger", "The API signs with WORKUP_LEDGER_KEY.")
        return
    path, may_generate = location.key_file(settings, "ledger", settings.ledger_key_file)
    if path.exists():
        keyfile.parse_private_key(read_text(path), str(path))
        yield Diagnostic("ok", "ledger", f"The API signs with {path}.")
    elif may_generate:
        yield Diagnostic("ok", "ledger", f"The API's first start will generate the ledger key {path}.")
    else:
        cause = location.missing_key_error("ledger", path).message
        yield Diagnostic("warning", "ledger", f"A worker can run here, but the API cannot. {cause}")


def _check_stages_and_model(settings: Settings) -> Iterator[Diagnostic]:
    stage_config = load_stage_config(settings)
    yield Diagnostic("ok", "stages", f"The chain is {' → '.join(stage_config.chain)}.")
    if stage_config.example:
        yield Diagnostic("warning", "model", f"None is set, so {EXAMPLE_MODEL} would run. Set BASE_MODEL_ID.")
    if not stage_config.takes_cases:
        yield Diagnostic(
            "warning", "stages", "With no stage file, jobs run but work-ups are refused. Set WORKUP_STAGES."
        )
    for stage in (stage for stage in stage_config.stages if not stage_config.serves(stage)):
        yield Diagnostic(
            "warning", "stages", f"{stage} has no adapter, so it is refused. Set {stage.upper()}_ADAPTER_ID."
        )
    try:
        command = commands.python_module("workup_worker.checks.doctor", "worker")
    except SetupError as error:
        yield Diagnostic("warning", "model", f"Not checked. {error}")
        return
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield from (Diagnostic(*json.loads(line)) for line in process.stdout or () if line.startswith('["'))
    if process.returncode:
        yield Diagnostic(
            "error", "model", f"Loading it ended with status {process.returncode}. It may have run out of memory."
        )

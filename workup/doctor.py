"""What `workup doctor` checks. The device, model and adapters are checked by the worker's package, in a process."""

import subprocess
from collections.abc import Iterator
from typing import Literal

import redis
from pydantic import BaseModel

from workup.errors import SetupError
from workup.settings import Settings, load_settings
from workup.stack import commands
from workup.stack.private_redis import redis_server
from workup.stages import EXAMPLE_MODEL, load_lineup
from workup.store import workers
from workup.store.database import Database

_DURABLE = {
    "appendonly": ("yes", "accepted jobs and the ledger are lost when it stops"),
    "appendfsync": ("always", "a power cut loses jobs that were accepted just before it"),
    "maxmemory-policy": ("noeviction", "it drops jobs and their text when its memory is full"),
}


class Finding(BaseModel):
    level: Literal["ok", "warning", "error"]
    subject: str
    message: str


def ok(subject: str, message: str) -> Finding:
    return Finding(level="ok", subject=subject, message=message)


def warning(subject: str, message: str) -> Finding:
    return Finding(level="warning", subject=subject, message=message)


def failure(subject: str, error: SetupError) -> Finding:
    return Finding(level="error", subject=subject, message=error.message)


def examine() -> Iterator[Finding]:
    try:
        settings = load_settings()
    except SetupError as error:
        yield failure("settings", error)
        return
    for subject, check in (("redis", _redis), ("stages", _stages_and_model)):
        try:
            yield from check(settings)
        except SetupError as error:
            yield failure(subject, error)


def _redis(settings: Settings) -> Iterator[Finding]:
    if not settings.redis_url:
        program = redis_server(settings, lambda _: None)
        yield ok("redis", f"With no REDIS_URL, `workup serve` runs {program} in {settings.data_dir}.")
        return
    db = Database(settings).check()
    yield ok("redis", f"It answers. Workers that are up: {len(workers.live(db))}.")
    for name, (wanted, harm) in _DURABLE.items():
        try:
            found = db.redis.config_get(name).get(name)
        except redis.ResponseError:
            found = None
        if found is None:
            yield warning("redis", f"It does not show its {name}. Unless that is {wanted}, {harm}.")
        elif found != wanted:
            yield warning("redis", f"Its {name} is {found}, so {harm}. Set `{name} {wanted}`.")
    if not settings.ledger_key_file:
        yield warning("ledger", "WORKUP_LEDGER_KEY_FILE is not set, so `workup api` here would not sign the head.")


def _stages_and_model(settings: Settings) -> Iterator[Finding]:
    lineup = load_lineup(settings)
    yield ok("stages", f"The chain is {' → '.join(lineup.chain)}.")
    if lineup.example:
        yield warning("model", f"None is set, so {EXAMPLE_MODEL} would run as a demonstration. Set BASE_MODEL_ID.")
    if not lineup.takes_cases:
        yield warning("stages", "With no stage file, jobs run but work-ups are refused. Set WORKUP_STAGES.")
    for stage in (stage for stage in lineup.stages if not lineup.serves(stage)):
        yield warning("stages", f"{stage} has no adapter, so its jobs are refused. Set {stage.upper()}_ADAPTER_ID.")
    try:
        command = commands.module("workup_worker.checks.doctor", "worker")
    except SetupError as error:
        yield warning("model", f"Not checked. {error}")
        return
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as checkup:
        yield from (Finding.model_validate_json(line) for line in checkup.stdout or () if line.startswith("{"))
    if checkup.returncode:
        yield failure("model", SetupError(f"Loading it ended with status {checkup.returncode}. Is memory short?"))

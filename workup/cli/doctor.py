"""What `workup doctor` checks. The device, model and adapters are checked by the worker's package, in a process."""

import json
import subprocess
from collections.abc import Iterator

import redis

from workup.cli.stack import commands
from workup.cli.stack.private_redis import redis_server
from workup.errors import SetupError
from workup.stages import EXAMPLE_MODEL, load_lineup
from workup.store import Database, workers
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
    for subject, check in (("redis", _redis), ("stages", _stages_and_model)):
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

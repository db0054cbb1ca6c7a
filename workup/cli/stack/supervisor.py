"""Starts the processes in order, restarts one that dies, and stops them in reverse order."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import httpx

from workup.broker import Broker, RedisError
from workup.cli.stack import commands
from workup.cli.stack.children import ChildProcess
from workup.cli.stack.private_redis import private_redis
from workup.db import Database, DatabaseUnavailable
from workup.errors import SetupError
from workup.jobs import activity, workers
from workup.maintenance import scrub, startup
from workup.stages import EXAMPLE_MODEL, EXAMPLE_NOTICE, load_stage_config
from workup.system import LOOPBACK, Settings
from workup.types import WorkerManifest

_POLL_SECONDS = 0.05
_RESTART_SECONDS = 1.0


@contextmanager
def supervise(
    settings: Settings,
    url: str,
    api: ChildProcess,
    flower_port: int | None,
    worker: ChildProcess | None,
    admit_worker: Callable[[], None],
    report: Callable[[str], None],
) -> Iterator[None]:
    """Enters the block once everything is ready. The worker has already started, and waits for `admit_worker`."""
    stage_config = load_stage_config(settings)
    children: list[ChildProcess] = []
    with ExitStack() as stack:
        if not settings.redis_url:
            children.append(stack.enter_context(run_private_redis(settings, report)))
        db = stack.enter_context(_open_database(settings))
        others = {each.name for each in _live_workers(db)}
        children.append(stack.enter_context(api))
        if flower_port:
            children.append(
                stack.enter_context(ChildProcess("Flower", *commands.flower(settings, LOOPBACK, flower_port)))
            )
        if worker:
            if stage_config.example:
                _check_example_is_safe(db)
                how = (
                    f" with the example adapters. {EXAMPLE_NOTICE}"
                    if stage_config.adapters
                    else ", as a demonstration."
                )
                report(f"No model is set, so {EXAMPLE_MODEL} runs{how}")
            report("Loading the model. The first start also downloads and quantises it.")
            children.append(stack.push(worker))
            admit_worker()
            _wait_until_ready(
                children, lambda: any(w.status == "ready" and w.name not in others for w in _live_workers(db))
            )
        _wait_until_ready(children, lambda: _api_is_up(f"{url}/{'ready' if worker else 'health'}", report))
        stack.enter_context(_restart_on_exit(children, report))
        yield


@contextmanager
def run_private_redis(settings: Settings, report: Callable[[str], None]) -> Iterator[ChildProcess]:
    """Runs the data folder's private Redis. The caller must hold the data folder's lock."""
    with private_redis(settings, report) as child:
        _wait_until_ready([child], lambda: Broker(settings).redis.ping())
        yield child


@contextmanager
def _open_database(settings: Settings) -> Iterator[Database]:
    """Opens the database. On exit, it finishes any erasure that the stack had not yet scrubbed from disk."""
    db, broker = startup.connect(settings)
    startup.prepare(db, broker)
    try:
        yield db
    finally:
        with suppress(DatabaseUnavailable):
            scrub.scrub(db)
        db.close()


def _live_workers(db: Database) -> list[WorkerManifest]:
    with db.read() as tx:
        return workers.live(tx)


def _api_is_up(url: str, report: Callable[[str], None]) -> bool:
    """A server that cannot load its default release counts as up, because the fix is made through its API."""
    response = httpx.get(url, trust_env=False)
    if response.status_code == 503 and response.json().get("code") == "release_unloadable":
        report(f"Workup is not ready. {response.json()['detail']}")
        return True
    return response.is_success


def _check_example_is_safe(db: Database) -> None:
    with db.read() as tx:
        last, load, live = workers.last_manifest(tx), activity.queue_load(tx), workers.live(tx)
    if last and not last.example and (load.queued or load.running or live):
        raise SetupError(
            "No model is set, and the example model would answer jobs in this database that are meant for another. "
            "Set your model, or use another WORKUP_DATA_DIR."
        )


def _wait_until_ready(children: list[ChildProcess], is_ready: Callable[[], bool]) -> None:
    while True:
        for child in children:
            if (status := child.exit_status) is None:
                continue
            if child.name == "Redis":
                raise SetupError(f"Redis did not start. See {child.folder}/redis.log.")
            if status == 1:
                # The child has already printed the cause and the remedy.
                raise SystemExit(1)
            raise SetupError(
                f"{child.name} ended with status {status}. It may have run out of memory. Run `workup doctor`."
            )
        with suppress(DatabaseUnavailable, RedisError, httpx.TransportError):
            if is_ready():
                return
        time.sleep(_POLL_SECONDS)


@contextmanager
def _restart_on_exit(children: list[ChildProcess], report: Callable[[str], None]) -> Iterator[None]:
    done = threading.Event()

    def watch() -> None:
        while not done.wait(_RESTART_SECONDS):
            for child in children:
                if (status := child.exit_status) is not None:
                    report(f"{child.name} ended with status {status}. Starting it again.")
                    child.restart()

    watcher = threading.Thread(target=watch, name="supervisor")
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()

"""Starts the processes in order, restarts one that dies, and stops them in reverse order."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

import httpx

from workup.cli.stack import commands
from workup.cli.stack.children import Child
from workup.cli.stack.private_redis import private_redis
from workup.errors import SetupError
from workup.stages import EXAMPLE_MODEL, EXAMPLE_NOTICE, load_lineup
from workup.store import Database, Unavailable, activity, workers
from workup.system import LOOPBACK, Settings, check_port, lock_on, write_private

_LOOK_SECONDS = 0.05
_RESTART_SECONDS = 1.0


class FolderInUse(SetupError):
    """Another stack runs the private Redis of this data folder."""


@dataclass
class Plan:
    port: int
    worker: bool = True
    flower_port: int | None = None
    # Settings for the children, over those of this process's environment.
    environment: dict[str, str] = field(default_factory=dict)


@contextmanager
def running(settings: Settings, plan: Plan, say: Callable[[str], None]) -> Iterator[str]:
    """Gives the API's address once everything is ready. `say` gets each thing that a person waits for."""
    lineup = load_lineup(settings)
    url = f"http://{LOOPBACK}:{check_port(LOOPBACK, plan.port)}"
    api = commands.module("workup_api", "api", LOOPBACK, str(plan.port))
    worker = commands.module("workup_worker", "worker") if plan.worker else None
    environment = {
        "WORKUP_EXAMPLE": "1",
        "WORKUP_DATA_DIR": str(settings.data_dir),
        "WORKUP_LEDGER_KEY_FILE": str(settings.ledger_key_file or settings.data_dir / "ledger.key"),
        **plan.environment,
    }
    children: list[Child] = []
    with ExitStack() as stack:

        def start(child: Child) -> None:
            children.append(stack.enter_context(child))

        if not settings.redis_url:
            children.append(stack.enter_context(own_redis(settings, say)))
        db = stack.enter_context(_store(settings))
        others = {each.name for each in workers.live(db)}
        start(Child("The API", api, environment))
        if plan.flower_port:
            start(Child("Flower", *commands.flower(settings, LOOPBACK, plan.flower_port)))
        if worker:
            if lineup.example:
                _refuse_to_answer_for_others(db)
                how = f" with the example adapters. {EXAMPLE_NOTICE}" if lineup.adapters else ", as a demonstration."
                say(f"No model is set, so {EXAMPLE_MODEL} runs{how}")
            say("Loading the model. The first start also downloads and quantises it.")
            start(Child("The worker", worker, environment, stop_seconds=settings.shutdown_seconds + 10))
            _wait(children, lambda: any(w.status == "ready" and w.name not in others for w in workers.live(db)))
        _wait(children, lambda: httpx.get(f"{url}/{'ready' if worker else 'health'}", trust_env=False).is_success)
        stack.enter_context(_restarting(children, say))
        yield url


@contextmanager
def own_redis(settings: Settings, say: Callable[[str], None]) -> Iterator[Child]:
    """The data folder's private Redis. Raises `FolderInUse` if another command runs it."""
    with ExitStack() as stack:
        _hold_folder(stack, settings)
        child = stack.enter_context(private_redis(settings, say))
        _wait([child], lambda: Database(settings).redis.ping())
        yield child


@contextmanager
def _store(settings: Settings) -> Iterator[Database]:
    """An erasure that the stack did not live to finish is finished as it stops."""
    from workup.maintenance import Keeper, upkeep

    db = Keeper(settings).check()
    if not settings.redis_url:
        note_text_key(db)
    try:
        yield db
    finally:
        with suppress(Unavailable):
            upkeep.finish_erasures(db)


def note_text_key(db: Database) -> None:
    """Canvas programs find the key as they find the private Redis: through the data folder, which may be moved."""
    path, note = db.keyring.path.absolute(), db.settings.text_key_note
    if path == note.with_suffix("").absolute():
        note.unlink(missing_ok=True)
    else:
        write_private(note, str(path))


def _hold_folder(stack: ExitStack, settings: Settings) -> None:
    try:
        stack.enter_context(lock_on(settings.private_redis_folder, wait=False))
    except TimeoutError:
        raise FolderInUse(f"Another Workup is using {settings.data_dir}. Stop it, or set WORKUP_DATA_DIR.") from None
    except OSError as error:
        raise SetupError(f"Cannot use {settings.data_dir}: {error.strerror}. Set WORKUP_DATA_DIR.") from None


def _refuse_to_answer_for_others(db: Database) -> None:
    last, load = workers.last(db), activity.load(db)
    if last and not last.example and (load.queued or load.running or workers.live(db)):
        raise SetupError(
            "No model is set, and the example model would answer jobs in this Redis that are meant for another. "
            "Set your model, or use another WORKUP_DATA_DIR or REDIS_URL."
        )


def _wait(children: list[Child], is_ready: Callable[[], bool]) -> None:
    while True:
        for child in children:
            if (status := child.exit_status) is None:
                continue
            if child.name == "Redis":
                raise SetupError(f"Redis did not start. See {child.folder}/redis.log.")
            if status == 1:
                # It has printed the cause and the remedy itself.
                raise SystemExit(1)
            raise SetupError(f"{child.name} ended with status {status}. Is memory short? Run `workup doctor`.")
        with suppress(Unavailable, httpx.TransportError):
            if is_ready():
                return
        time.sleep(_LOOK_SECONDS)


@contextmanager
def _restarting(children: list[Child], say: Callable[[str], None]) -> Iterator[None]:
    done = threading.Event()

    def watch() -> None:
        while not done.wait(_RESTART_SECONDS):
            for child in children:
                if (status := child.exit_status) is not None:
                    say(f"{child.name} ended with status {status}. Starting it again.")
                    child.restart()

    watcher = threading.Thread(target=watch, name="supervisor")
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()

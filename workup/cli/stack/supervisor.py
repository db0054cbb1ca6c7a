"""Starts the processes in order, restarts one that dies, and stops them in reverse order."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import httpx

from workup.cli.stack import commands
from workup.cli.stack.children import Child
from workup.cli.stack.private_redis import private_redis
from workup.errors import SetupError
from workup.stages import EXAMPLE_MODEL, EXAMPLE_NOTICE, load_lineup
from workup.store import Database, Unavailable, activity, workers
from workup.system import LOOPBACK, Settings, write_private

_LOOK_SECONDS = 0.05
_RESTART_SECONDS = 1.0


@contextmanager
def supervising(
    settings: Settings,
    url: str,
    api: Child,
    flower_port: int | None,
    worker: Child | None,
    admit_worker: Callable[[], None],
    say: Callable[[str], None],
) -> Iterator[None]:
    """Everything is ready for the block. The worker has been started, and waits for `admit_worker`."""
    lineup = load_lineup(settings)
    children: list[Child] = []
    with ExitStack() as stack:
        if not settings.redis_url:
            children.append(stack.enter_context(own_redis(settings, say)))
        db = stack.enter_context(_store(settings))
        others = {each.name for each in workers.live(db)}
        children.append(stack.enter_context(api))
        if flower_port:
            children.append(stack.enter_context(Child("Flower", *commands.flower(settings, LOOPBACK, flower_port))))
        if worker:
            if lineup.example:
                _refuse_to_answer_for_others(db)
                how = f" with the example adapters. {EXAMPLE_NOTICE}" if lineup.adapters else ", as a demonstration."
                say(f"No model is set, so {EXAMPLE_MODEL} runs{how}")
            say("Loading the model. The first start also downloads and quantises it.")
            children.append(stack.push(worker))
            admit_worker()
            _wait(children, lambda: any(w.status == "ready" and w.name not in others for w in workers.live(db)))
        _wait(children, lambda: httpx.get(f"{url}/{'ready' if worker else 'health'}", trust_env=False).is_success)
        stack.enter_context(_restarting(children, say))
        yield


@contextmanager
def own_redis(settings: Settings, say: Callable[[str], None]) -> Iterator[Child]:
    """The data folder's private Redis, for a caller that holds the folder."""
    with private_redis(settings, say) as child:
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

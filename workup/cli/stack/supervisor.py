"""Starts the processes in order, restarts one that dies, and stops them in reverse order."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import httpx

from workup.broker import Broker, RedisError
from workup.cli.stack import commands
from workup.cli.stack.children import Child
from workup.cli.stack.private_redis import private_redis
from workup.db import Database, Unavailable
from workup.errors import SetupError
from workup.jobs import activity, workers
from workup.maintenance import scrub, startup
from workup.stages import EXAMPLE_MODEL, EXAMPLE_NOTICE, load_lineup
from workup.system import LOOPBACK, Settings
from workup.types import Manifest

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
        others = {each.name for each in _live(db)}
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
            _wait(children, lambda: any(w.status == "ready" and w.name not in others for w in _live(db)))
        _wait(children, lambda: _answers(f"{url}/{'ready' if worker else 'health'}", say))
        stack.enter_context(_restarting(children, say))
        yield


@contextmanager
def own_redis(settings: Settings, say: Callable[[str], None]) -> Iterator[Child]:
    """The data folder's private Redis, for a caller that holds the folder."""
    with private_redis(settings, say) as child:
        _wait([child], lambda: Broker(settings).redis.ping())
        yield child


@contextmanager
def _store(settings: Settings) -> Iterator[Database]:
    """An erasure that the stack did not live to finish is finished as it stops."""
    db, broker = startup.connect(settings)
    startup.prepare(db, broker)
    try:
        yield db
    finally:
        with suppress(Unavailable):
            scrub.scrub(db)
        db.close()


def _live(db: Database) -> list[Manifest]:
    with db.read() as tx:
        return workers.live(tx)


def _answers(url: str, say: Callable[[str], None]) -> bool:
    """A server that cannot load its default release stays up, since that is mended through its API."""
    response = httpx.get(url, trust_env=False)
    if response.status_code == 503 and response.json().get("code") == "release_unloadable":
        say(f"Workup is not ready. {response.json()['detail']}")
        return True
    return response.is_success


def _refuse_to_answer_for_others(db: Database) -> None:
    with db.read() as tx:
        last, load, live = workers.last(tx), activity.load(tx), workers.live(tx)
    if last and not last.example and (load.queued or load.running or live):
        raise SetupError(
            "No model is set, and the example model would answer jobs in this database that are meant for another. "
            "Set your model, or use another WORKUP_DATA_DIR."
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
        with suppress(Unavailable, RedisError, httpx.TransportError):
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

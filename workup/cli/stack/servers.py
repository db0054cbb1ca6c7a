"""Finds the server that a command should use: the one named, the running `workup serve`, or a stack of its own."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from workup.cli.stack.launch import FolderInUse, Plan, running
from workup.system import Settings, free_port, lock_on, running_server, write_private


@dataclass(frozen=True)
class Server:
    url: str
    key: str | None
    # Started for this command alone, so nobody else is waiting on it.
    own: bool = False


@contextmanager
def announced(settings: Settings, url: str) -> Iterator[None]:
    """Other commands with this data folder use `url` meanwhile. The lock shows that the file is not a stale one."""
    with ExitStack() as stack:
        with suppress(TimeoutError):
            stack.enter_context(lock_on(settings.server_file, wait=False))
            write_private(settings.server_file, url)
        yield


@contextmanager
def server(
    settings: Settings, say: Callable[[str], None], worker: bool = True, slots: int | None = None
) -> Iterator[Server]:
    """`worker` and `slots` are for a stack of its own. Without a worker, one can only read, cancel and erase."""
    with ExitStack() as stack:
        yield _find(settings) or _start(stack, settings, say, worker, slots)


def _find(settings: Settings) -> Server | None:
    url = running_server(settings)
    return Server(url, settings.client_key) if url else None


def _start(stack: ExitStack, settings: Settings, say: Callable[[str], None], worker: bool, slots: int | None) -> Server:
    key = secrets.token_hex(16)
    environment = {
        "REMOTE_API_KEY": key,
        "WORKUP_AUTH": "on",
        "WORKUP_RATE_LIMIT": "off",
        "WORKUP_SLOTS": str(slots or settings.slots),
        "WORKUP_LOG_FORMAT": "text",
        "WORKUP_LOG_LEVEL": "error",
    }
    told = False
    while not (found := _find(settings)):
        try:
            plan = Plan(free_port(), worker, environment=environment)
            return Server(stack.enter_context(running(settings, plan, say)), key, own=True)
        except FolderInUse:
            if not told:
                say(f"Waiting for the other Workup command that is using {settings.data_dir}.")
            told = True
            time.sleep(0.5)
    return found

"""Finds the server that a command should use: the named one, the running `workup serve`, or a temporary stack."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from workup.cli.stack.launch import FolderInUse, StackOptions, run_stack
from workup.system import Settings, file_lock, free_port, running_server_url, write_private


@dataclass(frozen=True)
class Server:
    url: str
    key: str | None
    # True if it was started for this command alone, so that nobody else uses it.
    is_temporary: bool = False


@contextmanager
def publish_url(settings: Settings, url: str) -> Iterator[None]:
    """Tells other commands on this data folder to use `url`. Holding the lock shows that the file is not stale."""
    with ExitStack() as stack:
        with suppress(TimeoutError):
            stack.enter_context(file_lock(settings.server_file, wait=False))
            write_private(settings.server_file, url)
        yield


@contextmanager
def find_or_start_server(
    settings: Settings, report: Callable[[str], None], worker: bool = True, slots: int | None = None
) -> Iterator[Server]:
    """`worker` and `slots` apply only to a temporary stack. Without a worker, no job can run."""
    with ExitStack() as stack:
        yield _find(settings) or _start(stack, settings, report, worker, slots)


def _find(settings: Settings) -> Server | None:
    url = running_server_url(settings)
    return Server(url, settings.client_key) if url else None


def _start(
    stack: ExitStack, settings: Settings, report: Callable[[str], None], worker: bool, slots: int | None
) -> Server:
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
            plan = StackOptions(free_port(), worker, environment=environment)
            return Server(stack.enter_context(run_stack(settings, plan, report)), key, is_temporary=True)
        except FolderInUse:
            if not told:
                report(f"Waiting for the other Workup command that is using {settings.data_dir}.")
            told = True
            time.sleep(0.5)
    return found

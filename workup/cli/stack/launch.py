"""Starts a stack. The worker takes longest, so it begins its imports before this process has done its own."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from workup.cli.stack import commands
from workup.cli.stack.children import Child
from workup.db.location import require_lasting_database
from workup.errors import SetupError
from workup.system import LOOPBACK, Settings, check_port, lock_on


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
    # The children are told the data folder, so they cannot see that nobody chose it.
    require_lasting_database(settings)
    url = f"http://{LOOPBACK}:{check_port(LOOPBACK, plan.port)}"
    environment = {
        "WORKUP_EXAMPLE": "1",
        "WORKUP_DATA_DIR": str(settings.data_dir),
        **plan.environment,
    }
    api = Child("The API", commands.module("workup_api", "api", LOOPBACK, str(plan.port)), environment)
    with ExitStack() as stack:
        if not settings.redis_url:
            stack.enter_context(holding_folder(settings))
        # The worker reads this pipe after its imports, and goes on when the other end is closed.
        reading, writing = os.pipe()
        stack.callback(os.close, reading)
        gate, worker = stack.enter_context(os.fdopen(writing)), None
        if plan.worker:
            command, seconds = commands.module("workup_worker", "worker", str(reading)), settings.shutdown_seconds + 10
            worker = stack.enter_context(Child("The worker", command, environment, None, seconds, [reading]))

        from workup.cli.stack.supervisor import supervising

        with supervising(settings, url, api, plan.flower_port, worker, gate.close, say):
            yield url


@contextmanager
def holding_folder(settings: Settings) -> Iterator[None]:
    """Raises `FolderInUse` if another command runs the data folder's private Redis."""
    with ExitStack() as stack:
        try:
            stack.enter_context(lock_on(settings.private_redis_folder, wait=False))
        except TimeoutError:
            raise FolderInUse(
                f"Another Workup is using {settings.data_dir}. Stop it, or set WORKUP_DATA_DIR."
            ) from None
        except OSError as error:
            raise SetupError(f"Cannot use {settings.data_dir}: {error.strerror}. Set WORKUP_DATA_DIR.") from None
        yield

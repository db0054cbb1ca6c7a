"""Starts a stack. The worker is slowest to start, so it is launched before this process does its own heavy imports."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from workup.cli.stack import commands
from workup.cli.stack.children import ChildProcess
from workup.db.location import require_persistent_database
from workup.errors import SetupError
from workup.system import LOOPBACK, Settings, check_port, file_lock


class FolderInUse(SetupError):
    """Another stack runs the private Redis of this data folder."""


@dataclass
class StackOptions:
    port: int
    worker: bool = True
    flower_port: int | None = None
    # Environment variables for the children, which override this process's.
    environment: dict[str, str] = field(default_factory=dict)


@contextmanager
def run_stack(settings: Settings, plan: StackOptions, report: Callable[[str], None]) -> Iterator[str]:
    """Yields the API's URL once everything is ready. `report` is called with each progress message."""
    # Checked here, because the children get an explicit data folder and cannot tell that it is only the default.
    require_persistent_database(settings)
    url = f"http://{LOOPBACK}:{check_port(LOOPBACK, plan.port)}"
    environment = {
        "WORKUP_EXAMPLE": "1",
        "WORKUP_DATA_DIR": str(settings.data_dir),
        **plan.environment,
    }
    api = ChildProcess("The API", commands.python_module("workup_api", "api", LOOPBACK, str(plan.port)), environment)
    with ExitStack() as stack:
        if not settings.redis_url:
            stack.enter_context(lock_data_folder(settings))
        # After its imports, the worker blocks on this pipe until the other end is closed.
        read_end, write_end = os.pipe()
        stack.callback(os.close, read_end)
        gate, worker = stack.enter_context(os.fdopen(write_end)), None
        if plan.worker:
            command, seconds = (
                commands.python_module("workup_worker", "worker", str(read_end)),
                settings.shutdown_seconds + 10,
            )
            worker = stack.enter_context(ChildProcess("The worker", command, environment, None, seconds, [read_end]))

        from workup.cli.stack.supervisor import supervise

        with supervise(settings, url, api, plan.flower_port, worker, gate.close, report):
            yield url


@contextmanager
def lock_data_folder(settings: Settings) -> Iterator[None]:
    """Raises `FolderInUse` if another command is running the data folder's private Redis."""
    with ExitStack() as stack:
        try:
            stack.enter_context(file_lock(settings.private_redis_folder, wait=False))
        except TimeoutError:
            raise FolderInUse(
                f"Another Workup is using {settings.data_dir}. Stop it, or set WORKUP_DATA_DIR."
            ) from None
        except OSError as error:
            raise SetupError(f"Cannot use {settings.data_dir}: {error.strerror}. Set WORKUP_DATA_DIR.") from None
        yield

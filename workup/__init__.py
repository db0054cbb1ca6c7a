"""Language-model generation as durable, auditable jobs.

The names in `__all__` are the whole public surface. Every other module is private, and may change in any version.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workup import canvas
    from workup.client import Client, Event, attach
    from workup.errors import JobError, SetupError, WorkupError
    from workup.types import (
        Job,
        JobRequest,
        Message,
        Patient,
        Receipt,
        Release,
        Releases,
        RerunRequest,
        Result,
        ResumeRequest,
        Workup,
        WorkupRequest,
    )

__all__ = [
    "Client",
    "Event",
    "Job",
    "JobError",
    "JobRequest",
    "Message",
    "Patient",
    "Receipt",
    "Release",
    "Releases",
    "RerunRequest",
    "Result",
    "ResumeRequest",
    "SetupError",
    "Workup",
    "WorkupError",
    "WorkupRequest",
    "attach",
    "canvas",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """A name is imported when it is first used, so that `workup --help` loads neither pydantic nor Celery."""
        if name == "canvas":
            return import_module("workup.canvas")
        for module in ("errors", "types", "client") if name in __all__ else ():
            if found := getattr(import_module(f"workup.{module}"), name, None):
                return found
        raise AttributeError(f"module 'workup' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return __all__

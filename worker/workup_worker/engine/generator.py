"""The interface between jobs and a model: a generation goes in, and text and a result come out."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from workup.types import EngineInfo, Generation
from workup_worker.engine.sequence import Sequence, Update


@dataclass(eq=False, repr=False)
class Run:
    """One attempt at a job on a generator. If it is done and has no last update, the job must be run again."""

    # The generator sets this event with the last update. Any other thread may set it to stop the run before the next
    # step.
    done: threading.Event = field(default_factory=threading.Event)
    text_deltas: list[str] = field(default_factory=list)
    reasoning_deltas: list[str] = field(default_factory=list)
    first_text_at: float | None = None
    last: Update | None = None
    made_at: float = field(default_factory=time.monotonic)

    def add(self, update: Update) -> None:
        for deltas, delta in (self.reasoning_deltas, update.reasoning), (self.text_deltas, update.text):
            if delta:
                self.first_text_at = self.first_text_at or time.monotonic()
                deltas.append(delta)


class Generator(Protocol):
    """Runs the model in this process or on a vLLM server. Any thread may call it."""

    @property
    def info(self) -> EngineInfo:
        """When this is read after a run was created, it describes the engine that produces that run's result."""

    def prepare(self, generation: Generation) -> Sequence:
        """Renders, tokenises and compiles the grammar. Raises JobError."""

    def start(self, run: Run, sequence: Sequence, alone: bool, rank: int) -> None:
        """Returns at once. A lower `rank` is more urgent. With `alone`, no other job runs beside it."""

    def clear_caches(self) -> object:
        """Drops everything that is cached of any request."""

    def watch(self, report: Callable[[str | None], None]) -> None:
        """Calls `report` with the reason when it cannot generate, and with None when it can or `info` has changed."""

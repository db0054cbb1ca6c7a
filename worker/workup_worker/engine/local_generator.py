"""Generates on an engine in this process. One thread runs the engine, and other threads hand it runs and wait."""

import math
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple, NoReturn

import structlog

from workup.types import EngineInfo, Generation
from workup_worker.engine.engine import Engine
from workup_worker.engine.failures import is_fatal_device_error
from workup_worker.engine.generator import Run
from workup_worker.engine.sequence import Sequence

log = structlog.get_logger()


class _PendingAction(NamedTuple):
    action: Callable[[], bool]
    done: Future[None]


class LocalGenerator:
    def __init__(self, engine: Engine, step_timeout_seconds: float) -> None:
        self.engine = engine
        self._step_timeout = step_timeout_seconds
        self._arrivals: queue.SimpleQueue[tuple[Run, Sequence, bool, int] | threading.Event | _PendingAction] = (
            queue.SimpleQueue()
        )
        self._actions: deque[_PendingAction] = deque()
        self._runs: dict[Sequence, Run] = {}
        self._step_began: float | None = None
        # One event for each request to clear the caches that has arrived and is not yet done.
        self._clear_requests: list[threading.Event] = []
        self._cleared_at = -math.inf
        threading.Thread(target=self._run_loop, name="driver", daemon=True).start()
        threading.Thread(target=self._watch_steps, name="watchdog", daemon=True).start()

    @property
    def info(self) -> EngineInfo:
        return self.engine.info

    def prepare(self, generation: Generation) -> Sequence:
        return self.engine.prepare(generation)

    def watch(self, report: Callable[[str | None], None]) -> None:
        """There is nothing to report, because an engine that fails ends the process."""

    def start(self, run: Run, sequence: Sequence, alone: bool, rank: int) -> None:
        self._arrivals.put((run, sequence, alone, rank))

    def clear_caches(self) -> threading.Event:
        """Makes the engine drop what it has cached of any request before its next step. The returned event is then set.

        Runs that were created earlier continue with the same output, and their cache pages are zeroed when they end.
        """
        self._arrivals.put(done := threading.Event())
        return done

    def between_steps(self, action: Callable[[], bool]) -> None:
        """Calls `action` on the engine's thread, and again after each step until it returns True.

        Re-raises its error.
        """
        self._arrivals.put(pending := _PendingAction(action, Future()))
        pending.done.result()

    def _run_loop(self) -> None:
        try:
            while True:
                self._take_arrivals()
                self._drop_stopped()
                self._clear_if_requested()
                if self._actions:
                    self._run_action()
                if self._runs:
                    self._step()
        except BaseException:
            log.exception("engine_failed")
            _exit_process()

    def _take_arrivals(self) -> None:
        while not (self._runs or self._clear_requests or self._actions) or not self._arrivals.empty():
            if isinstance(arrival := self._arrivals.get(), threading.Event):
                self._clear_requests.append(arrival)
                continue
            if isinstance(arrival, _PendingAction):
                self._actions.append(arrival)
                continue
            run, sequence, alone, rank = arrival
            self._runs[sequence] = run
            self.engine.add(sequence, alone, rank)
            if run.made_at <= self._cleared_at:
                # This run was being prepared while the caches were cleared. It may be the erased job, so they are
                # cleared again.
                self._clear_requests.append(threading.Event())

    def _drop_stopped(self) -> None:
        for sequence in [sequence for sequence, run in self._runs.items() if run.done.is_set()]:
            self.engine.remove(sequence)
            del self._runs[sequence]

    def _clear_if_requested(self) -> None:
        if self._clear_requests:
            self._cleared_at = time.monotonic()
            self.engine.clear_caches()
        while self._clear_requests:
            self._clear_requests.pop().set()

    def _run_action(self) -> None:
        self._step_began = time.monotonic()
        try:
            if self._actions[0].action():
                self._actions.popleft().done.set_result(None)
        except Exception as error:
            if is_fatal_device_error(error):
                raise
            self._actions.popleft().done.set_exception(error)
        self._step_began = None

    def _step(self) -> None:
        self._step_began = time.monotonic()
        updates = self.engine.step()
        self._step_began = None
        for update in updates:
            run = self._runs[update.sequence]
            run.add(update)
            if update.is_last:
                run.last = update
                del self._runs[update.sequence]
                run.done.set()

    def _watch_steps(self) -> None:
        """Exits if a step hangs.

        It counts its own wake-ups instead of reading the clock, so that a paused process is not mistaken for a hung
        one.
        """
        pause, watched, rounds = min(1.0, self._step_timeout / 4), None, 0
        while True:
            time.sleep(pause)
            began = self._step_began
            watched, rounds = began, rounds + 1 if began and began == watched else 0
            if rounds * pause >= self._step_timeout:
                log.error("step_hung", seconds=self._step_timeout)
                _exit_process()


def _exit_process() -> NoReturn:
    """A thread cannot be killed, and a failed device needs a new process.

    The jobs are retried when their leases expire.
    """
    os._exit(os.EX_SOFTWARE)

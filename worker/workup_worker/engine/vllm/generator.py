"""Runs each job in a thread of its own, and watches the server.

When the server fails, a run is stopped with no last update, so that its job is queued again without using an attempt.
"""

import math
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import structlog

from workup.errors import JobError, SetupError
from workup.schemas import grammar
from workup.system import Settings
from workup.types import BASE, EngineInfo, Generation, Result, hash_text
from workup_worker.engine.failures import as_job_error
from workup_worker.engine.generator import Run
from workup_worker.engine.preparer import Preparer
from workup_worker.engine.sequence import Sequence, Update
from workup_worker.engine.vllm import parameters
from workup_worker.engine.vllm.client import ServerUnavailable, VllmClient
from workup_worker.engine.vllm.completion import Completion, GrammarViolation, Stopped
from workup_worker.engine.vllm.inspection import ServerInspector, ServerState

log = structlog.get_logger()

_POLL_SECONDS = 1.0
# The wait before a job is queued again, so that it does not come straight back.
_REQUEUE_DELAY_SECONDS = 0.5
# After the server has failed this many times during a job, the job runs alone. Only failures after that count against
# the job.
_SHARED_FAILURES = 2


@dataclass(frozen=True, repr=False, kw_only=True)
class _FinalUpdate(Update):
    """A last update whose result includes what only the server could add."""

    checked: Result | JobError

    @property
    def _outcome(self) -> Result | JobError:
        return self.checked


class VllmGenerator:
    def __init__(
        self,
        settings: Settings,
        server: VllmClient,
        inspector: ServerInspector,
        make_preparer: Callable[[ServerState], Preparer],
    ) -> None:
        """Raises SetupError unless the server can be used now."""
        self._settings, self._server, self._inspector, self._make_preparer = settings, server, inspector, make_preparer
        self._state = inspector.verified_state()
        self._preparer = make_preparer(self._state)
        # Why the server cannot be used, and when that reason or the server's state last changed.
        self._unavailable_reason: str | None = None
        self._changed_at = self._cleared_at = -math.inf
        self._recheck = threading.Event()
        self._salt = secrets.token_hex()
        # Each run that is on the server, with whether it runs alone.
        self._runs: dict[Run, bool] = {}
        self._admission_lock = threading.Lock()
        # How often the server has failed during a job, by the hash of the job's generation.
        self._failures: Counter[str] = Counter()

    @property
    def info(self) -> EngineInfo:
        return self._preparer.info

    def prepare(self, generation: Generation) -> Sequence:
        parameters.check(generation)
        return self._preparer.prepare(generation)

    def start(self, run: Run, sequence: Sequence, alone: bool, rank: int) -> None:
        """The server has its own queue, so `rank` is ignored."""
        threading.Thread(target=self._serve, args=(run, sequence, alone), name="vllm-job", daemon=True).start()

    def clear_caches(self) -> None:
        """vLLM has no route that empties its prefix cache. Under a new salt, no request can match what is in it."""
        self._cleared_at, self._salt = time.monotonic(), secrets.token_hex()
        grammar.clear_caches()

    def watch(self, report: Callable[[str | None], None]) -> None:
        def poll_forever() -> None:
            while True:
                if recheck := self._recheck.wait(_POLL_SECONDS):
                    self._recheck.clear()
                if self._poll(recheck):
                    report(self._unavailable_reason)
                    for run in self._runs.copy():
                        if run.made_at <= self._changed_at:
                            run.done.set()

        threading.Thread(target=poll_forever, name="vllm-watch", daemon=True).start()

    def _poll(self, recheck: bool) -> bool:
        """Returns whether anything has changed."""
        before = self._unavailable_reason, self._state
        try:
            if self._unavailable_reason or recheck or self._inspector.served() != self._state.served:
                state = self._inspector.state()
                if self._unavailable_reason or state != self._state:
                    self._unavailable_reason = self._unavailable_reason or f"{self._server.name} has changed."
                    state = self._inspector.verified_state()
                    self._state, self._preparer = state, self._make_preparer(state)
            reason = None
        except SetupError as error:
            reason = error.message
        if changed := before != (reason, self._state):
            # This is set before the server is marked as usable, because a run that was created earlier may have the old
            # fingerprint.
            self._changed_at = time.monotonic()
        self._unavailable_reason = reason
        return changed

    def _serve(self, run: Run, sequence: Sequence, alone: bool) -> None:
        try:
            job = sequence.generation.sha256
            self._admit(run, alone or self._failures[job] >= _SHARED_FAILURES)
            if last := self._attempt(run, sequence, job):
                run.last = last
                del self._failures[job]
            else:
                run.done.wait(_REQUEUE_DELAY_SECONDS)
        except Exception as error:
            log.exception("vllm_job_crashed")
            run.last = Update(sequence, failure=as_job_error(error))
        finally:
            self._runs.pop(run, None)
            run.done.set()
            if run.made_at <= self._cleared_at:
                grammar.clear_caches()

    def _admit(self, run: Run, alone: bool) -> None:
        with self._admission_lock:
            for other, is_alone in self._runs.copy().items():
                if alone or is_alone:
                    other.done.wait()
            self._runs[run] = alone

    def _attempt(self, run: Run, sequence: Sequence, job: str) -> Update | None:
        """Returns None if the job must run again, or was stopped."""
        state = self._state
        if self._unavailable_reason or run.made_at <= self._changed_at or run.done.is_set():
            return None
        try:
            last = self._complete(run, sequence, state)
            # The server may have been replaced between two polls.
            if self._inspector.state() == state:
                return last if not run.done.is_set() else None
        except Stopped:
            return None
        except SetupError as error:
            log.warning("vllm_interrupted", cause=error.message)
            # Identical jobs share one count, and may all have failed together, so shared failures are counted only up
            # to the threshold.
            if (
                isinstance(error, ServerUnavailable)
                and error.mid_request
                and (self._runs[run] or self._failures[job] < _SHARED_FAILURES)
            ):
                self._failures[job] += 1
        self._recheck.set()
        if (count := self._failures[job]) >= _SHARED_FAILURES + self._settings.max_attempts:
            message = f"The vLLM server failed {count} times while running this job. Check the server's log."
            return Update(sequence, failure=JobError("generation_failed", message))
        return None

    def _complete(self, run: Run, sequence: Sequence, state: ServerState) -> Update:
        # A job that was being prepared during an erasure may be the erased one. Embeddings share no prefix.
        shares = self._settings.prefix_reuse and run.made_at > self._cleared_at and not sequence.media
        model = state.served.cards[sequence.adapter or BASE].id
        salt = hash_text(self._salt + sequence.owner) if shares else secrets.token_hex()
        target = {"model": model, "cache_salt": salt}
        try:
            try:
                result = Completion(self._server, target, run, sequence).result(one_line=False)
            except GrammarViolation:
                # The server cannot resume a grammar in the middle, so the output starts again, under a grammar that
                # keeps it on one line.
                run.text_deltas.clear()
                sequence = self.prepare(sequence.generation)
                result = Completion(self._server, target, run, sequence).result(one_line=True)
        except JobError as error:
            return _FinalUpdate(sequence, written=True, checked=error.with_traceback(None))
        return _FinalUpdate(sequence, written=True, checked=result)

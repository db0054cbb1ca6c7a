"""One delivery of a job: claim it, generate, and store how it ended."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import structlog

from workup.errors import JobError
from workup.stages import resolve, suited
from workup.store import (
    Database,
    JobRecord,
    Outcome,
    Unavailable,
    Unusable,
    claims,
    endings,
    is_outage,
    new_id,
    queries,
    texts,
)
from workup.store.records import moment
from workup.store.streams import Stream
from workup.types import Failure, OutputError, amended_result
from workup.types.review import holds_of
from workup_worker.engine import Generator, Run
from workup_worker.jobs.context import gather
from workup_worker.jobs.leases import Leases
from workup_worker.jobs.serving import ForAnotherWorker, Served, Serving

log = structlog.get_logger()
Answer = TypeVar("Answer")

_RETRY_SECONDS = 0.25


class _Stopped(Exception):
    """The job was cancelled, lost its lease or passed its deadline while it was being prepared."""


class Executor:
    def __init__(self, db: Database, generator: Generator, serving: Serving) -> None:
        self._db = db
        self._generator = generator
        self._serving = serving
        self._leases = Leases(db)
        self._leaving = threading.Event()

    def forget(self) -> None:
        """Empties the prefix cache."""
        self._generator.forget()

    def wind_down(self) -> None:
        """What has not ended after `shutdown_seconds` is handed back."""

        def leave() -> None:
            self._leaving.set()
            self._leases.stop_all()

        timer = threading.Timer(self._db.settings.shutdown_seconds, leave)
        timer.daemon = True
        timer.start()

    def execute(self, job_id: str) -> JobRecord | None:
        """The job as it stands afterwards. None if there is no such job, or another delivery will answer for it."""
        holder, passes = new_id(), self.insist(self._serving.left_to_others)
        claim = self.insist(lambda: claims.claim(self._db, job_id, holder, self._serving.worker, passes))
        if claim and claim.record.release in passes:
            # Its next message may well come here again.
            self._leaving.wait(_RETRY_SECONDS)
        if claim is None or not claim.won:
            return claim.record if claim and claim.record.status != "running" else None
        log.info("job_started", job=job_id, stage=claim.record.stage, attempt=claim.record.attempts)
        with self._leases.holding(Stream(job_id, holder, claim.streamed)) as run:
            outcome = self._attempt(claim, run)
            if outcome is None:
                record = self._let_go(claim.record)
            else:
                record = self.insist(lambda: endings.end(self._db, job_id, outcome, holder))
        if not (record and record.ended and record.holder == holder):
            log.info("job_released", job=job_id)
            return None
        log.info("job_ended", job=job_id, stage=record.stage, status=record.status, code=record.error_code)
        return record

    def insist(self, action: Callable[[], Answer]) -> Answer:
        """Outlasts a Redis outage, which is no job's fault."""
        warned = False
        while True:
            try:
                return action()
            except Unavailable as error:
                if not is_outage(error):
                    raise
                if not warned:
                    cause = error.message if isinstance(error, Unusable) else None
                    log.warning("redis_unavailable", error_type=type(error).__name__, cause=cause)
                warned = True
                if self._leaving.wait(_RETRY_SECONDS):
                    raise

    def _attempt(self, claim: claims.Claim, run: Run) -> Outcome | None:
        """None if the run was stopped from outside, its server went away, or it is another worker's to do."""
        began, outcome = time.monotonic(), Outcome("succeeded")
        try:
            with self._serving.stages_for(claim.record) as served:
                outcome.worker_engine = served.whole
                try:
                    return outcome if self._generate(claim, run, outcome, served, began) else None
                finally:
                    # Before its adapter may be unloaded.
                    run.over.set()
        except ForAnotherWorker:
            return None
        except JobError as error:
            outcome.failure = Failure(code=error.code, message=error.message, param=error.param)
            outcome.partial_sha256 = error.output_sha256 if isinstance(error, OutputError) else None
        except Exception as error:
            if is_outage(error):
                return None
            log.exception("job_crashed", job=claim.record.id)
            message = f"The worker met an unexpected {type(error).__name__}. Its log has the place."
            outcome.failure = Failure(code="internal_error", message=message)
        outcome.status = "failed"
        return outcome

    def _generate(self, claim: claims.Claim, run: Run, outcome: Outcome, served: Served, began: float) -> bool:
        """Fills in the outcome as it goes, so that a failure's receipt has all that was known by then."""
        record = claim.record
        request, pinned = texts.request(self._db, record, claim.parts), texts.generation(self._db, record, claim.parts)
        if request is None:
            raise JobError("text_gone", "The job's request is no longer in Redis. Is Redis evicting keys?")
        needs_text = not (pinned or request.has_prompt)
        context, outcome.parent = self.insist(lambda: gather(self._db, record, request, needs_text))
        outcome.generation = pinned or resolve(request, served.lineup, context, served.info.compat)
        if not pinned:
            day = moment(record.created).date()
            outcome.generation = suited(outcome.generation, request, served.lineup, served.info, day)
        if pinned and pinned.amendment and record.amended_by:
            # A replay keeps what a person wrote.
            outcome.result = amended_result(pinned)
            return True
        outcome.case_job = context.case_job
        outcome.stages_choices = not (pinned or request.choices)
        outcome.fingerprint = served.info.fingerprints.get(record.stage)
        outcome.engine_sha256 = served.by_stage.get(record.stage)
        sequence = served.prepare(outcome.generation)
        sequence.owner = record.owner
        outcome.input_sha256, outcome.input_tokens_sha256 = sequence.input_sha256, sequence.input_tokens_sha256

        # Redis's clock sets the deadline, so only the time that was left at the claim is used here.
        deadline = record.deadline and began + (record.deadline - (record.started or 0)) / 1000

        def checkpoint() -> None:
            if run.over.is_set() or (deadline and time.monotonic() > deadline):
                raise _Stopped

        with suppress(_Stopped):
            sequence.sampler.index_sources(checkpoint)
        left = deadline and deadline - time.monotonic()
        if self._leaving.is_set() or run.over.is_set():
            return False
        if left is None or left > 0:
            # If it kills a worker once more, it must take no other job with it.
            alone = record.attempts >= max(2, self._db.settings.max_attempts)
            self._generator.start(run, sequence, alone, record.rank)
        in_time = run.over.wait(left)
        # A generator may have started again, with another sequence.
        sequence = run.last.sequence if run.last else sequence
        if sequence.generated_tokens or (run.last and run.last.written):
            outcome.prompt_tokens, outcome.generated_tokens = sequence.prompt_tokens, sequence.generated_tokens
        if not in_time:
            raise JobError(**endings.PAST_DEADLINE)
        if run.last is None:
            return False
        if run.last.error:
            raise run.last.error
        result = run.last.result
        outcome.result = result and result.model_copy(update={"cached_tokens": sequence.cached_tokens})
        stage = served.lineup.stages.get(record.stage)
        if stage and outcome.result and record.may_be_held:
            outcome.held = holds_of(stage.review, outcome.result)
        outcome.first_token_seconds = run.first_text_at and run.first_text_at - began
        return True

    def _let_go(self, record: JobRecord) -> JobRecord | None:
        """Hands the job back if it is still ours, and returns it if it is not."""
        if not self.insist(lambda: claims.requeue(self._db, record)):
            return self.insist(lambda: queries.record(self._db, record.id))
        return None

"""Handles one delivery of a job: claims it, generates its output, and stores its outcome."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import structlog

from workup.broker import Broker
from workup.broker.live_text import LiveText
from workup.db import Database, DatabaseUnavailable, Transaction, new_id, texts, to_datetime
from workup.db.keys import new_key
from workup.errors import JobError
from workup.jobs import JobRecord, Outcome, endings, leases, parts, records
from workup.lifecycle import completion
from workup.media.letters.reader import read_letters
from workup.stages import StageContext, adapt_to_engine, messages_with_attachments, resolve_generation
from workup.types import Failure, Generation, JobRequest, OutputError, ParentJob, amended_result
from workup_worker.engine import Generator, Run
from workup_worker.jobs.context import gather_context
from workup_worker.jobs.leases import HeldLeases
from workup_worker.jobs.release_loader import ForAnotherWorker, LoadedStages, ReleaseLoader

log = structlog.get_logger()
T = TypeVar("T")

_RETRY_SECONDS = 0.25


class _Stopped(Exception):
    """The job was cancelled, lost its lease or passed its deadline while it was being prepared."""


class Executor:
    def __init__(self, db: Database, broker: Broker, generator: Generator, loader: ReleaseLoader) -> None:
        self._db = db
        self._generator = generator
        self._loader = loader
        self._leases = HeldLeases(db, broker)
        self._shutdown_due = threading.Event()

    def begin_shutdown(self) -> None:
        """Starts a graceful shutdown. Jobs that are still running after `shutdown_seconds` are requeued."""

        def leave() -> None:
            self._shutdown_due.set()
            self._leases.stop_all()

        timer = threading.Timer(self._db.settings.shutdown_seconds, leave)
        timer.daemon = True
        timer.start()

    def execute(self, job_id: str) -> JobRecord | None:
        """Runs a job, and returns its record. Returns None if it does not exist or another delivery is responsible."""
        token, excluded_release_ids = new_id(), self.retry_on_outage(self._loader.releases_to_skip)

        def claim(tx: Transaction) -> tuple[JobRecord | None, bytes]:
            record = leases.claim(tx, job_id, token, self._loader.worker, excluded_release_ids)
            return record, texts.data_keys(tx, [job_id]).get(job_id) or new_key()

        record, data_key = self.write(claim, durable=False)
        if record and record.release_id in excluded_release_ids:
            # This worker cannot load the job's release, and may get its next message too. Wait, to avoid a busy loop.
            self._shutdown_due.wait(_RETRY_SECONDS)
        if record is None or not record.is_leased_to(token):
            return record if record and record.status != "running" else None
        log.info("job_started", job=job_id, stage=record.stage, attempt=record.attempts)
        with self._leases.holding(LiveText(record, data_key)) as run:
            if outcome := self._attempt(record, run):
                outcome.hash_request()
                record = self.write(lambda tx: completion.finish(tx, job_id, outcome, token))
            else:
                record = self.write(lambda tx: _requeue_if_leased(tx, job_id, token))
        if not (record and record.ended and record.lease_token == token):
            log.info("job_released", job=job_id)
            return None
        log.info("job_ended", job=job_id, stage=record.stage, status=record.status, code=record.error_code)
        return record

    def write(self, change: Callable[[Transaction], T], durable: bool = True) -> T:
        """Runs `change` in a transaction, retrying until it commits. The change must be safe to repeat."""

        def attempt() -> T:
            with self._db.write(durable) as tx:
                return change(tx)

        return self.retry_on_outage(attempt)

    def retry_on_outage(self, action: Callable[[], T]) -> T:
        """Retries while the database is unavailable, so that an outage fails no job. Only a shutdown ends the wait."""
        warned = False
        while True:
            try:
                return action()
            except DatabaseUnavailable as error:
                if not warned:
                    log.warning("database_unavailable", cause=error.message)
                warned = True
                if self._shutdown_due.wait(_RETRY_SECONDS):
                    raise

    def _attempt(self, record: JobRecord, run: Run) -> Outcome | None:
        """Returns None if the run was stopped, its vLLM server became unavailable, or another worker must run it."""
        began, outcome = time.monotonic(), Outcome("succeeded")
        try:
            with self._loader.stages_for(record) as stages:
                outcome.worker_engine = stages.combined_sha256
                try:
                    return outcome if self._generate(record, run, outcome, stages, began) else None
                finally:
                    # Stop the run before the block ends, because its adapter may then be unloaded.
                    run.done.set()
        except (ForAnotherWorker, DatabaseUnavailable):
            return None
        except JobError as error:
            outcome.failure = Failure(code=error.code, message=error.message, param=error.param)
            outcome.partial_sha256 = error.output_sha256 if isinstance(error, OutputError) else None
        except Exception as error:
            log.exception("job_crashed", job=record.id)
            message = f"The worker met an unexpected {type(error).__name__}. See the worker's log for details."
            outcome.failure = Failure(code="internal_error", message=message)
        outcome.status = "failed"
        return outcome

    def _generate(self, record: JobRecord, run: Run, outcome: Outcome, stages: LoadedStages, began: float) -> bool:
        """Fills in the outcome as it goes, so that a failure's receipt has all that was known by then."""
        request, pinned, context, outcome.parent = self.retry_on_outage(lambda: self._read_inputs(record))
        context.letters = (
            []
            if pinned
            else read_letters(messages_with_attachments(request, stages.stage_config, context), stages.info.media)
        )
        outcome.generation = pinned or resolve_generation(request, stages.stage_config, context, stages.info.compat)
        if not pinned:
            day = to_datetime(record.created).date()
            outcome.generation = adapt_to_engine(outcome.generation, request, stages.stage_config, stages.info, day)
        if pinned and pinned.amendment and record.amended_by:
            # A replay keeps what a person wrote.
            outcome.result = amended_result(pinned)
            return True
        outcome.case_job = context.case_job
        outcome.choices_from_stage_file = not (pinned or request.choices)
        outcome.fingerprint = stages.info.fingerprints.get(record.stage)
        outcome.engine_sha256 = stages.engine_sha256_by_stage.get(record.stage)
        sequence = stages.prepare(outcome.generation)
        sequence.owner = record.owner
        outcome.input_sha256, outcome.input_tokens_sha256 = sequence.input_sha256, sequence.input_tokens_sha256
        outcome.template_input = sequence.template_input

        # The database's clock sets the deadline, so only the time that was left at the claim is used here.
        deadline = record.deadline and began + (record.deadline - (record.started or 0)) / 1000

        def checkpoint() -> None:
            if run.done.is_set() or (deadline and time.monotonic() > deadline):
                raise _Stopped

        with suppress(_Stopped):
            sequence.sampler.index_sources(checkpoint)
        seconds_left = deadline and deadline - time.monotonic()
        if self._shutdown_due.is_set() or run.done.is_set():
            return False
        if seconds_left is None or seconds_left > 0:
            # The job may have crashed earlier workers, so its last attempt runs alone and cannot affect other jobs.
            alone = record.attempts >= max(2, self._db.settings.max_attempts)
            self._generator.start(run, sequence, alone, record.rank)
        in_time = run.done.wait(seconds_left)
        # The generator may have restarted the run with a new sequence.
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
        outcome.first_token_seconds = run.first_text_at and run.first_text_at - began
        return True

    def _read_inputs(self, record: JobRecord) -> tuple[JobRequest, Generation | None, StageContext, ParentJob | None]:
        """Reads the job's request and context. A replay has a stored generation, and its original's parent."""
        with self._db.read() as tx:
            text = texts.get(tx, [record.id], ["request", *parts.GENERATION_PARTS])[record.id]
            request, pinned = parts.verified_request(tx, record, text), parts.verified_generation(tx, record, text)
            if request is None or (record.original and not pinned):
                raise JobError("text_gone", "The job's request has expired or was erased.")
            if record.original:
                return request, pinned, StageContext(), record.original.receipt.parent if record.workup else None
            return request, None, *gather_context(tx, record, request, needs_text=not request.has_prompt)


def _requeue_if_leased(tx: Transaction, job_id: str, token: str) -> JobRecord | None:
    """If this worker still holds the lease, puts the job at the front of the queue without spending an attempt."""
    if (record := records.get(tx, job_id)) and record.is_leased_to(token):
        leases.requeue(tx, record, spends_attempt=False)
    return record

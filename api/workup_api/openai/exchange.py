"""Runs a request's jobs while its client waits. If one fails or the client goes, the rest are cancelled."""

from collections.abc import Iterator
from typing import Any

from flask import Response, after_this_request

from workup.errors import WorkupError
from workup.store import endings
from workup.types import Job, JobRequest, Result, hash_structure
from workup_api.http import as_json, errors, sse, validation
from workup_api.openai.replies import Delta, Writer, usage
from workup_api.services import lookup, service, submit
from workup_api.services.watch import Change, Mark, all_told, follow

# The official clients send a request again after a 409 or a 5xx. A job that has failed would only fail again.
_FINAL = {"X-Should-Retry": "false"}


def answer(requests: list[JobRequest], writer: Writer) -> Response:
    if writer.asked.stream:
        return sse.respond(_frames(requests, writer))
    ended = run(requests)
    first = ended[0][0]
    reply = {
        **_heading(first, writer.object, writer),
        "system_fingerprint": _engine_of(first),
        "choices": [writer.choice(index, job.id, result) for index, (job, result) in enumerate(ended)],
        "usage": usage([result for _, result in ended], writer.asked.n),
    }
    return as_json(writer.reply.model_validate(reply))


def run(requests: list[JobRequest]) -> list[tuple[Job, Result]]:
    with submit.synchronous(requests) as ids:
        ended = [(job, _result(job)) for job in map(submit.wait_for, ids)]
    _add_headers(ended[0][0])
    return ended


def _frames(requests: list[JobRequest], writer: Writer) -> sse.Frames:
    """Nothing is sent until a job has written or ended, so that a prompt that is too long is still a 400."""
    with submit.synchronous(requests) as ids:
        stream, marks = _Stream(ids, writer), {job_id: Mark() for job_id in ids}
        try:
            for change in follow(marks, submit.patience()):
                yield from stream.tell(change)
            if not all_told(marks):
                raise WorkupError(**endings.PAST_DEADLINE)
        except Exception as error:
            if not stream.begun:
                raise
            yield sse.frame(errors.in_openai_form(errors.explain(error)).model_dump())
            return
    yield from stream.end()


class _Stream:
    def __init__(self, ids: list[str], writer: Writer) -> None:
        self.begun = False
        self._ids = ids
        self._writer = writer
        self._first = lookup.job(ids[0])
        self._engine: str | None = None
        self._texts = dict.fromkeys(ids, "")
        self._sent = dict.fromkeys(ids, 0)
        self._reasoned: set[str] = set()
        self._results: dict[str, Result] = {}

    def tell(self, change: Change | None) -> Iterator[str]:
        if change and change.kind == "reset":
            self._withdraw(change.job)
        elif change and (change.text or change.job.ended):
            pieces = self._go_on(change) if change.text else self._close(change.job)
            self._engine = _engine_of(change.job) or self._engine
            yield from self._begin()
            yield from (self._chunk(change.job.id, piece) for piece in pieces)
        if self.begun:
            yield ""

    def end(self) -> Iterator[str]:
        if self._writer.asked.stream_options.include_usage:
            total = usage([self._results[job_id] for job_id in self._ids], self._writer.asked.n)
            yield self._frame(choices=[], usage=total.model_dump())
        yield "data: [DONE]\n\n"

    def _begin(self) -> Iterator[str]:
        """Every choice opens at once and in order, which clients that gather chunks rely on."""
        if not self.begun:
            self.begun = True
            _add_headers(self._first)
            for index, job_id in enumerate(self._ids):
                yield from (self._chunk(job_id, piece) for piece in self._writer.opening(index))

    def _go_on(self, change: Change) -> list[Delta]:
        job_id = change.job.id
        if change.kind == "reasoning":
            self._reasoned.add(job_id)
            return [{"delta": {"reasoning_content": change.text}}]
        text = self._texts[job_id] = self._texts[job_id] + change.text
        new = text[self._sent[job_id] : self._writer.certain_length(text)]
        self._sent[job_id] += len(new)
        return [self._writer.piece(new)] if new else []

    def _close(self, job: Job) -> list[Delta]:
        result = self._results[job.id] = _result(job)
        return self._writer.closing(self._ids.index(job.id), job.id, result, self._sent[job.id])

    def _withdraw(self, job: Job) -> None:
        """OpenAI's protocol cannot take text back."""
        if job.ended:
            _result(job)
        if self._sent[job.id] or job.id in self._reasoned:
            raise WorkupError(
                "worker_lost", "The job started again, as on another engine, and wrote other text. Ask again."
            )
        self._texts[job.id] = ""

    def _chunk(self, job_id: str, piece: Delta) -> str:
        choice = {"index": self._ids.index(job_id), "job_id": job_id, "logprobs": None, "finish_reason": None, **piece}
        return self._frame(choices=[choice])

    def _frame(self, **fields: Any) -> str:
        heading = _heading(self._first, self._writer.chunk_object, self._writer)
        no_usage = {"usage": None} if self._writer.asked.stream_options.include_usage else {}
        return sse.frame({**heading, "system_fingerprint": self._engine, **no_usage, **fields})


def _heading(first: Job, kind: str, writer: Writer) -> dict[str, Any]:
    return {"id": first.id, "object": kind, "created": int(first.created_at.timestamp()), "model": writer.asked.model}


def _engine_of(job: Job) -> str | None:
    """Until there is a receipt, the job's worker says what it will hold, unless a release decides that."""
    if job.receipt or job.release:
        return job.receipt.engine_sha256 if job.receipt else None
    engine = next((worker.engine for worker in service().fleet.view().live if worker.name == job.worker), None)
    return hash_structure(engine.fingerprints.get(job.stage)) if engine else None


def _result(job: Job) -> Result:
    """Raises for a job that ended without one."""
    if job.result:
        return job.result
    _add_headers(job)
    if job.error is None:
        raise WorkupError("text_gone", "The result was erased before it could be read.")
    message = job.error.message.replace("max_new_tokens", "max_tokens")
    if job.error.code == "incomplete_json":
        validation.refuse(
            "max_tokens" if job.error.param == "max_new_tokens" else "response_format",
            because=message,
            code=job.error.code,
        )
    raise WorkupError(job.error.code, message)


def _add_headers(job: Job) -> None:
    """To the response, be it an answer or an error."""

    @after_this_request
    def add(response: Response) -> Response:
        response.headers.update({**submit.receipt_headers(job), **_FINAL})
        return response

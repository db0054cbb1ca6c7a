"""Streams a request's jobs as they generate. `Stream` follows them, and each subclass implements one protocol."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from flask import Response

from workup.errors import WorkupError
from workup.jobs import endings
from workup.types import Job, JobRequest, Result
from workup_api.http import errors, sse
from workup_api.openai.jobs import add_headers, engine_of, result_of
from workup_api.openai.replies import Delta, Writer, reply_header, usage
from workup_api.services import lookup, submit
from workup_api.services.job_stream import JobChange, StreamPosition, all_ends_sent, follow_jobs

Event = dict[str, Any]


class Stream(ABC):
    def __init__(self, ids: list[str], writer: Writer) -> None:
        self.begun = False
        self.ids, self.writer = ids, writer
        self.first = lookup.job(ids[0])
        self._texts = dict.fromkeys(ids, "")
        self._sent = dict.fromkeys(ids, 0)
        self._reasoned: set[str] = set()

    @abstractmethod
    def opening(self) -> Iterable[Event]: ...

    @abstractmethod
    def on_reasoning(self, job_id: str, text: str) -> Iterable[Event]: ...

    @abstractmethod
    def on_text(self, job_id: str, text: str) -> Iterable[Event]:
        """The text is certain to be part of the answer, and not of a call."""

    @abstractmethod
    def on_result(self, job: Job, result: Result, sent: int) -> Iterable[Event]:
        """The first `sent` characters of its text have gone to `on_text`."""

    @abstractmethod
    def frame(self, event: Event) -> str: ...

    @abstractmethod
    def end(self) -> Iterator[str]:
        """The last frames, once every job has a result."""

    @abstractmethod
    def fail(self, problem: WorkupError) -> Iterator[str]:
        """The last frames of a stream that has begun and cannot go on."""

    def frames_for(self, change: JobChange) -> Iterator[str]:
        if change.kind == "reset":
            self._handle_reset(change.job)
        elif change.text or change.job.ended:
            # These may raise. Before the first frame, that still produces an error status.
            events = list(self._events(change))
            if not self.begun:
                self.begun = True
                add_headers(self.first)
                yield from map(self.frame, self.opening())
            yield from map(self.frame, events)

    def _events(self, change: JobChange) -> Iterable[Event]:
        job = change.job
        if not change.text:
            return self.on_result(job, result_of(job), self._sent[job.id])
        if change.kind == "reasoning":
            self._reasoned.add(job.id)
            return self.on_reasoning(job.id, change.text)
        text = self._texts[job.id] = self._texts[job.id] + change.text
        new = text[self._sent[job.id] : self.writer.safe_prefix_length(text)]
        self._sent[job.id] += len(new)
        return self.on_text(job.id, new) if new else []

    def _handle_reset(self, job: Job) -> None:
        """OpenAI's protocols cannot take text back."""
        if job.ended:
            result_of(job)
        if self._sent[job.id] or job.id in self._reasoned:
            raise WorkupError(
                "worker_lost", "The job restarted, perhaps on another engine, and wrote different text. Ask again."
            )
        self._texts[job.id] = ""


def respond(requests: list[JobRequest], stream_of: Callable[[list[str]], Stream]) -> Response:
    """`stream_of` is given the jobs' ids."""
    return sse.respond(_frames(requests, stream_of))


def _frames(requests: list[JobRequest], stream_of: Callable[[list[str]], Stream]) -> sse.Frames:
    """Nothing is sent until a job has written or ended, so that a prompt that is too long is still a 400."""
    with submit.synchronous(requests) as ids:
        stream, positions = stream_of(ids), [StreamPosition() for _ in ids]
        try:
            for change in follow_jobs(ids, positions, submit.sync_wait_seconds()):
                yield from stream.frames_for(change) if change else ()
                if stream.begun:
                    yield ""
            if not all_ends_sent(positions):
                raise WorkupError(**endings.PAST_DEADLINE)
        except Exception as error:
            if not stream.begun:
                raise
            yield from stream.fail(errors.to_public_error(error))
            return
    yield from stream.end()


class ChunkStream(Stream):
    """The stream of a chat or a completion. Each event is one choice of a chunk."""

    def __init__(self, ids: list[str], writer: Writer) -> None:
        super().__init__(ids, writer)
        self._engine: str | None = None
        self._results: dict[str, Result] = {}

    def frames_for(self, change: JobChange) -> Iterator[str]:
        if change.text or change.job.ended:
            self._engine = engine_of(change.job) or self._engine
        return super().frames_for(change)

    def opening(self) -> Iterator[Event]:
        """Every choice opens at once and in order, which clients that gather chunks rely on."""
        for index, job_id in enumerate(self.ids):
            yield from self._choices(job_id, self.writer.opening(index))

    def on_reasoning(self, job_id: str, text: str) -> list[Event]:
        return self._choices(job_id, [{"delta": {"reasoning_content": text}}])

    def on_text(self, job_id: str, text: str) -> list[Event]:
        return self._choices(job_id, [self.writer.text_delta(text)])

    def on_result(self, job: Job, result: Result, sent: int) -> list[Event]:
        self._results[job.id] = result
        return self._choices(job.id, self.writer.closing(self.ids.index(job.id), job.id, result, sent))

    def frame(self, event: Event) -> str:
        return self._chunk(choices=[event])

    def end(self) -> Iterator[str]:
        if self.writer.params.stream_options.include_usage:
            total = usage([self._results[job_id] for job_id in self.ids], self.writer.params.n)
            yield self._chunk(choices=[], usage=total.model_dump())
        yield "data: [DONE]\n\n"

    def fail(self, problem: WorkupError) -> Iterator[str]:
        yield sse.frame(errors.to_openai_error(problem).model_dump())

    def _choices(self, job_id: str, pieces: list[Delta]) -> list[Event]:
        blank = {"index": self.ids.index(job_id), "job_id": job_id, "logprobs": None, "finish_reason": None}
        return [blank | piece for piece in pieces]

    def _chunk(self, **fields: Any) -> str:
        top = reply_header(self.first, self.writer.chunk_object, self.writer)
        no_usage = {"usage": None} if self.writer.params.stream_options.include_usage else {}
        return sse.frame({**top, "system_fingerprint": self._engine, **no_usage, **fields})

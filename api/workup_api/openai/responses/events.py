"""A response as a stream of typed events. Each output item is added, filled by deltas and done before the next."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from workup.errors import WorkupError
from workup.types import Job, Result
from workup_api.http import errors, sse, validation
from workup_api.openai.replies import ChatWriter
from workup_api.openai.responses import output
from workup_api.openai.responses.output import OutputCall, OutputMessage, OutputReasoning, OutputText, ReasoningText
from workup_api.openai.responses.request import ResponseRequest, rename_parameters
from workup_api.openai.streams import Event, Stream


class EventStream(Stream):
    def __init__(self, ids: list[str], params: ResponseRequest) -> None:
        super().__init__(ids, ChatWriter(params.chat))
        self._params = params
        self._response = self._ended = output.initial_response(params, self.first)
        self._numbers = count()
        # The item that is being written, its index in the output, and the pieces of its text so far.
        self._item: OutputReasoning | OutputMessage | None = None
        self._index = 0
        self._pieces: list[str] = []

    def opening(self) -> Iterator[Event]:
        yield from (self._about_response(state) for state in ("created", "in_progress"))

    def on_reasoning(self, job_id: str, text: str) -> Iterator[Event]:
        return self._write(OutputReasoning.of(job_id), text)

    def on_text(self, job_id: str, text: str) -> Iterator[Event]:
        return self._write(OutputMessage.of(job_id), text)

    def on_result(self, job: Job, result: Result, sent: int) -> Iterator[Event]:
        self._ended = output.final_response(self._params, job, result)
        for item in self._ended.output:
            if isinstance(item, OutputMessage):
                yield from self._write(OutputMessage.of(job.id), item.content[0].text[sent:])
                yield from self._finish(item)
            elif isinstance(item, OutputCall):
                yield from self._finish_reasoning()
                yield from self._call(item)

    def end(self) -> Iterator[str]:
        self._response = self._ended
        yield self.frame(self._about_response(self._response.status))

    def fail(self, problem: WorkupError) -> Iterator[str]:
        error = errors.to_openai_error(
            rename_parameters(problem) if isinstance(problem, validation.InvalidRequest) else problem
        ).error
        # The specification has the fields in the event itself. The official clients raise if it has `error`.
        yield self.frame({**error.model_dump(), "type": "error", "error": error.model_dump()})
        self._response.status = "failed"
        self._response.error = output.ResponseError(code=error.code, message=error.message)
        yield self.frame(self._about_response("failed"))

    def frame(self, event: Event) -> str:
        return sse.frame({**event, "sequence_number": next(self._numbers)}, event["type"])

    def _write(self, item: OutputReasoning | OutputMessage, text: str) -> Iterator[Event]:
        part = ReasoningText() if isinstance(item, OutputReasoning) else OutputText()
        if self._item != item:
            yield from self._finish_reasoning()
            self._item, self._pieces = item, []
            yield self._about_item("output_item.added", item=item.model_dump())
            yield self._about_part("content_part.added", item.id, part=part.model_dump())
        if text:
            self._pieces.append(text)
            yield self._about_part(f"{part.type}.delta", item.id, delta=text, **part.model_dump(include={"logprobs"}))

    def _finish_reasoning(self) -> Iterator[Event]:
        if isinstance(self._item, OutputReasoning):
            whole = {"status": "completed", "content": [ReasoningText(text="".join(self._pieces))]}
            yield from self._finish(self._item.model_copy(update=whole))

    def _finish(self, item: OutputReasoning | OutputMessage) -> Iterator[Event]:
        part = item.content[0]
        yield self._about_part(f"{part.type}.done", item.id, **part.model_dump(include={"text", "logprobs"}))
        yield self._about_part("content_part.done", item.id, part=part.model_dump())
        yield self._about_item("output_item.done", item=item.model_dump())
        self._item, self._index = None, self._index + 1

    def _call(self, call: OutputCall) -> Iterator[Event]:
        yield self._about_item("output_item.added", item=call.model_dump() | {"status": "in_progress", "arguments": ""})
        yield self._about_item("function_call_arguments.delta", item_id=call.id, delta=call.arguments)
        yield self._about_item(
            "function_call_arguments.done", item_id=call.id, name=call.name, arguments=call.arguments
        )
        yield self._about_item("output_item.done", item=call.model_dump())
        self._index += 1

    def _about_response(self, state: str) -> Event:
        return {"type": f"response.{state}", "response": self._response.model_dump()}

    def _about_item(self, kind: str, **fields: Any) -> Event:
        return {"type": f"response.{kind}", "output_index": self._index, **fields}

    def _about_part(self, kind: str, item_id: str, **fields: Any) -> Event:
        return self._about_item(kind, item_id=item_id, content_index=0, **fields)

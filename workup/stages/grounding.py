"""Adds to a generation what shows the evidence for its answer: what it may quote, its lists, and its probabilities."""

import json
from collections.abc import Iterator, Mapping

from workup.errors import JobError
from workup.schemas import grammar
from workup.schemas.marks import LIST, QUOTE
from workup.stages.file import Stage
from workup.stages.lineup import Lineup
from workup.stages.lists import missing_list
from workup.types import Generation, JobRequest, Message, Source
from workup.types.generation import Speaker
from workup.types.interviews import MODEL

Case = str | list[Message] | None


def grounded(
    generation: Generation, request: JobRequest, stage: Stage, lineup: Lineup, case: Case, inputs: Mapping[str, str]
) -> Generation:
    marks = grammar.marks_of(json.loads(generation.json_schema or "null"))
    if missing := missing_list(marks, lineup.lists):
        raise JobError("invalid_schema", missing)
    lists = sorted(mark.value for mark in marks if mark.keyword == LIST)
    quotes = any(mark.keyword == QUOTE for mark in marks)
    likeliest = generation.format == "choice" and (request.choose or stage.choose) == "likeliest"
    wanted = stage.holds_on_doubt or (stage.confidence if request.confidence is None else request.confidence)
    confident = generation.format == "json" and wanted
    conflicts = {
        "`choose` needs `choices`": request.choose == "likeliest" and not likeliest,
        "`choose` writes no tokens, so it rules out `do_sample`, `logprobs`, `echo`, `stop` and `logit_bias`": likeliest
        and (request.do_sample or request.logprobs is not None or request.echo or request.stop or request.logit_bias),
        "`confidence` needs an output in JSON": request.confidence and request.has_prompt and not confident,
        "`confidence` needs the grammar, which `constrain` or compatibility mode has turned off": request.confidence
        and confident
        and not generation.constrain,
    }
    for message, found in conflicts.items():
        if found:
            raise JobError("invalid_request", f"{message}.")
    return generation.model_copy(
        update={
            "sources": list(_sources(request, case, inputs)) if quotes else None,
            "lists": {name: lineup.compiled_lists[name].sha256 for name in lists} or None,
            "choose": "likeliest" if likeliest else None,
            "confidence": True if confident and generation.constrain else None,
        }
    )


def _sources(request: JobRequest, case: Case, inputs: Mapping[str, str]) -> Iterator[Source]:
    """Only what the caller wrote: never a template, a system message or an earlier stage's output."""
    if request.has_prompt:
        turns = enumerate(request.messages or ())
        yield from (Source(name="messages", turn=at, text=turn.text) for at, turn in turns if turn.role == "user")
        yield from [] if request.messages else [Source(name="prompt", text=request.prompt)]
        return
    if isinstance(case, str):
        yield Source(name="case", text=case)
    elif case:
        yield from _turns(case)
    yield from (Source(name=f"inputs.{name}", text=text) for name, text in sorted(inputs.items()))


def _turns(case: list[Message]) -> Iterator[Source]:
    """A question may be quoted only with its answer, which is all that the patient said before the next question."""
    is_interview = any(turn.role == "assistant" and turn.text.strip() for turn in case)
    answers: dict[int, list[str]] = {}
    answer: list[str] = []
    for at, turn in enumerate(case):
        if turn.role == "assistant" and turn.text.strip():
            answers[at] = answer = []
        elif turn.role in ("user", "tool"):
            is_patient = is_interview and turn.role == "user"
            yield Source(name="case", turn=at, text=turn.text, speaker="patient" if is_patient else None)
            if is_patient and turn.text.strip():
                answer.append(turn.text)
    for at, answer in answers.items():
        if answer:
            speaker: Speaker = "model" if case[at].name == MODEL else "interviewer"
            yield Source(name="case", turn=at, text=case[at].text, speaker=speaker, answer="\n".join(answer))

"""Adds the grounding options to a generation: the texts it may quote, its lists, and its confidence reporting."""

import json
from collections.abc import Iterator, Mapping

from workup.errors import JobError
from workup.schemas import grammar
from workup.schemas.marks import LIST_KEYWORD, QUOTE_KEYWORD
from workup.stages.config import StageConfig
from workup.stages.lists import missing_list_message
from workup.stages.stage_file import Stage
from workup.types import Generation, JobRequest, Message, QuoteSource
from workup.types.generation import Speaker
from workup.types.interviews import MODEL_SPEAKER_NAME

Case = str | list[Message] | None


def with_grounding(
    generation: Generation,
    request: JobRequest,
    stage: Stage,
    stage_config: StageConfig,
    case: Case,
    inputs: Mapping[str, str],
) -> Generation:
    marks = grammar.marks_of(json.loads(generation.json_schema or "null"))
    if missing := missing_list_message(marks, stage_config.lists):
        raise JobError("invalid_schema", missing)
    lists = sorted(mark.value for mark in marks if mark.keyword == LIST_KEYWORD)
    quotes = any(mark.keyword == QUOTE_KEYWORD for mark in marks)
    likeliest = generation.format == "choice" and (request.choose or stage.choose) == "likeliest"
    wanted = stage.holds_on_low_confidence or (stage.confidence if request.confidence is None else request.confidence)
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
            "sources": list(_quote_sources(request, case, inputs)) if quotes else None,
            "lists": {name: stage_config.compiled_lists[name].sha256 for name in lists} or None,
            "choose": "likeliest" if likeliest else None,
            "confidence": True if confident and generation.constrain else None,
        }
    )


def _quote_sources(request: JobRequest, case: Case, inputs: Mapping[str, str]) -> Iterator[QuoteSource]:
    """Only text that the caller wrote may be quoted: never a template, a system message or an earlier output."""
    if request.has_prompt:
        turns = enumerate(request.messages or ())
        yield from (QuoteSource(name="messages", turn=at, text=turn.text) for at, turn in turns if turn.role == "user")
        yield from [] if request.messages else [QuoteSource(name="prompt", text=request.prompt)]
        return
    if isinstance(case, str):
        yield QuoteSource(name="case", text=case)
    elif case:
        yield from _conversation_sources(case)
    yield from (QuoteSource(name=f"inputs.{name}", text=text) for name, text in sorted(inputs.items()))


def _conversation_sources(case: list[Message]) -> Iterator[QuoteSource]:
    """A question is quoted together with its answer, which is everything the patient said before the next question."""
    is_interview = any(turn.role == "assistant" and turn.text.strip() for turn in case)
    answers: dict[int, list[str]] = {}
    answer: list[str] = []
    for at, turn in enumerate(case):
        if turn.role == "assistant" and turn.text.strip():
            answers[at] = answer = []
        elif turn.role in ("user", "tool"):
            is_patient = is_interview and turn.role == "user"
            yield QuoteSource(name="case", turn=at, text=turn.text, speaker="patient" if is_patient else None)
            if is_patient and turn.text.strip():
                answer.append(turn.text)
    for at, answer in answers.items():
        if answer:
            speaker: Speaker = "model" if case[at].name == MODEL_SPEAKER_NAME else "interviewer"
            yield QuoteSource(name="case", turn=at, text=case[at].text, speaker=speaker, answer="\n".join(answer))

"""Resolves a request, its stage and the earlier outputs into the `Generation` that the engine runs."""

import json
import re
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal

import jinja2

from workup.errors import JobError
from workup.schemas import grammar
from workup.stages.config import StageConfig, no_adapter_message
from workup.stages.control_flow import ITEM_VARIABLE
from workup.stages.grounding import with_grounding
from workup.stages.inherited_confidence import inherited_confidences
from workup.stages.letters import inline_letters, letter_prompt_text
from workup.stages.lists import missing_list_message
from workup.stages.reasoning import check_reasoning_effort, with_reasoning_budget
from workup.stages.stage_file import SCHEMA_VARIABLE, STAGE_NAME, Stage
from workup.stages.templates import as_variable
from workup.types import BASE, EngineInfo, Generation, JobRequest, Letter, Message, Result, WorkerManifest, legacy
from workup.types.interviews import MODEL_SPEAKER_NAME
from workup.types.media import check_media_kinds, letter_kinds

DEFAULT_NEW_TOKENS = 300
_SAMPLING_MINIMUM = 1e-5

_NO_STAGE_FILE_MESSAGE = (
    "A case needs the prompts that your adapters were tuned on. Set WORKUP_STAGES to your stage file "
    "(`workup init` writes one) or to `example`, or send `prompt` or `messages`."
)


@dataclass
class StageContext:
    """What a job inherits from its work-up or canvas, including the variables of its stage's template."""

    case: str | list[Message] | None = None
    outputs: dict[str, str] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    # For a stage with `for_each`: the current item, as JSON.
    item: str | None = None
    # The letters attached to the case or to the request's messages, if the stage sees them.
    letters: list[Letter] = field(default_factory=list)
    # The earlier job whose request has the case.
    case_job: str | None = None
    # The earlier results that no person has signed.
    unsigned: list[Result] = field(default_factory=list)
    # Whether the job is a step of a work-up or a canvas, and whether its stage's `review` applies to it.
    is_step: bool = False
    is_reviewed: bool = False


def check_request(request: JobRequest, manifest: WorkerManifest | None) -> None:
    """Raises `JobError` for a request that is certain to fail. With no manifest, the worker checks the stage later."""
    if not re.fullmatch(STAGE_NAME, request.stage):
        raise JobError("no_adapter", no_adapter_message(request.stage))
    if manifest and manifest.stages:
        if request.stage not in {BASE, *(stage.name for stage in manifest.stages if stage.available)}:
            raise JobError("no_adapter", no_adapter_message(request.stage))
        if not request.has_prompt and not manifest.takes_cases:
            raise JobError("no_stage_file", _NO_STAGE_FILE_MESSAGE)
    if manifest and manifest.engine:
        as_text = letter_kinds(manifest.engine.media)
        check_media_kinds([each for each in request.media if each.kind not in as_text], manifest.engine.media)
        check_reasoning_effort(request.reasoning_effort, manifest.engine)
    if request.json_schema is not None:
        grammar.check(request.json_schema)
        if (
            manifest
            and manifest.stages
            and (missing := missing_list_message(grammar.marks_of(request.json_schema), manifest.lists))
        ):
            raise JobError("invalid_schema", missing)
    if request.choices:
        grammar.check_choices(request.choices)


def messages_with_attachments(request: JobRequest, stage_config: StageConfig, context: StageContext) -> list[Message]:
    """The messages whose attachments go into the job's prompt."""
    if request.has_prompt:
        return request.messages or []
    sees_media = stage_config.stages.get(request.stage, Stage()).sees_media
    return context.case if sees_media and isinstance(context.case, list) else []


def resolve_generation(
    request: JobRequest, stage_config: StageConfig, context: StageContext, compat: bool
) -> Generation:
    if not stage_config.serves(request.stage):
        raise JobError("no_adapter", no_adapter_message(request.stage))
    stage = stage_config.stages.get(request.stage, Stage())
    if request.has_prompt:
        defaults = Stage(max_new_tokens=DEFAULT_NEW_TOKENS, min_new_tokens=stage.min_new_tokens)
        messages = None if request.is_raw else request.messages or [Message(role="user", content=request.prompt)]
        messages = messages and inline_letters(messages, context.letters)
    elif not stage_config.takes_cases:
        raise JobError("no_stage_file", _NO_STAGE_FILE_MESSAGE)
    else:
        defaults, messages = stage, _stage_messages(request, stage, stage_config, context)

    asked = defaults.max_new_tokens if request.max_new_tokens is None else request.max_new_tokens
    limit = None if asked == "max" else asked
    form, schema, choices = _output_format(request, defaults, limit)
    if limit == 0 and form != "text":
        raise JobError("invalid_request", "`max_new_tokens` of 0 only counts tokens, but this stage must answer.")
    constrain = request.constrain and not compat
    min_tokens = legacy.min_new_tokens(request.stage) if defaults.min_new_tokens is None else defaults.min_new_tokens
    opens_turn = request.add_generation_prompt
    on_limit, is_held = request.on_limit or defaults.on_limit, context.is_reviewed and defaults.holds_on_cut
    on_cut = request.on_cut or defaults.on_cut or ("report" if is_held else "fail_unless_list")
    is_passed_on = context.is_step and not (request.has_prompt or is_held)
    generation = Generation(
        stage=request.stage,
        messages=messages,
        letters=context.letters or None,
        raw_prompt=request.prompt if request.raw and request.prompt else None,
        prompt_token_ids=request.prompt_token_ids,
        prompt_embeds=request.prompt_embeds,
        tools=_json_or_none(request.tools or None),
        chat_template_kwargs=_json_or_none(request.chat_template_kwargs or None),
        add_generation_prompt=not request.continue_final_message if opens_turn is None else opens_turn,
        continue_final_message=request.continue_final_message,
        format=form,
        json_schema=_json_or_none(schema),
        choices=choices,
        constrain=constrain,
        on_limit=on_limit,
        # A choice, or free text without tool calls, has no schema limits that could cut it.
        on_cut=on_cut if on_cut == "fail" or (on_cut != "report" and (form == "json" or request.tools)) else None,
        must_finish=True if form == "text" and on_limit == "fail" and is_passed_on else None,
        echo=request.echo or None,
        max_new_tokens=limit,
        min_new_tokens=min(min_tokens, min_tokens if limit is None else limit)
        if form == "json" and not constrain
        else 0,
        **request.model_dump(include={"stop", "logit_bias", "logprobs", "seed", "do_sample"}),
        **request.model_dump(include={"repetition_penalty", "frequency_penalty", "presence_penalty"}),
        **_sampling(request),
    )
    generation = with_grounding(generation, request, defaults, stage_config, context.case, context.inputs)
    inherited = (
        inherited_confidences(context.unsigned, messages or []) if generation.confidence and context.unsigned else None
    )
    return generation.model_copy(update={"doubts": inherited or None})


def adapt_to_engine(
    generation: Generation, request: JobRequest, stage_config: StageConfig, engine: EngineInfo, day: date
) -> Generation:
    """Adds the fields that depend on the model and its chat template. `day` is the date of the job's submission."""
    stage = Stage() if request.has_prompt else stage_config.stages.get(request.stage, Stage())
    may_call = generation.tools and generation.format == "text" and generation.constrain and not engine.vllm_version
    today = day if engine.template_has_date and not generation.is_raw else None
    generation = generation.model_copy(update={"today": today, "hold_calls": True if may_call else None})
    return with_reasoning_budget(generation, request, stage, engine)


def _json_or_none(value: Any) -> str | None:
    return None if value is None else json.dumps(value)


def _sampling(request: JobRequest) -> dict[str, Any]:
    if not request.do_sample:
        return {}
    top_p = min(1.0, max(_SAMPLING_MINIMUM, request.top_p))
    return {"temperature": max(_SAMPLING_MINIMUM, request.temperature), "top_p": top_p, "top_k": request.top_k}


def _output_format(
    request: JobRequest, stage: Stage, limit: int | None
) -> tuple[Literal["text", "json", "choice"], dict[str, Any] | None, list[str] | None]:
    """The output's format, schema and choices. The request's options override the stage's."""
    if request.choices:
        return "choice", None, request.choices
    if request.json_schema is not None:
        return "json", request.json_schema, None
    if request.response_format == "auto":
        if stage.choices:
            return "choice", None, stage.choices
        is_question = request.has_prompt and legacy.wants_text(request.stage, limit)
        is_text = is_question or request.is_raw or stage.format == "text"
    else:
        is_text = request.response_format == "text"
    return ("text", None, None) if is_text else ("json", stage.json_schema, None)


def _stage_messages(
    request: JobRequest, stage: Stage, stage_config: StageConfig, context: StageContext
) -> list[Message]:
    name = request.stage
    case, extra = context.case or "", context.inputs.get(name, "")
    if not (case or extra or context.outputs):
        raise JobError("invalid_request", "This stage has no case, and no task before it gave it one.")
    if stage.for_each and context.item is None:
        raise JobError("invalid_request", f"The stage {name} runs for each item of a list, so only in a work-up.")
    case_turns = [Message(role="user", content=case)] if isinstance(case, str) else list(map(_without_model_name, case))
    has_files, case_turns = any(turn.media for turn in case_turns), inline_letters(case_turns, context.letters)
    media = [part for turn in case_turns for part in _parts(turn) if part["type"] != "text"]
    if stage.template is None:
        turns = [
            turn if stage.sees_media or not turn.media else Message(role="user", content=turn.text)
            for turn in case_turns
        ]
        turns = [turn for turn in [*turns, Message(role="user", content=extra)] if turn.text or turn.media]
    else:
        is_note = isinstance(case, str) or (len(case_turns) == 1 and has_files)
        transcript = case_turns[0].text if is_note else "\n".join(f"{turn.role}: {turn.text}" for turn in case_turns)
        outputs = {earlier: as_variable(text) for earlier, text in context.outputs.items()}
        if context.item is not None:
            item = json.loads(context.item)
            outputs[ITEM_VARIABLE] = as_variable(context.item) if isinstance(item, dict | list) else item
        if SCHEMA_VARIABLE not in stage_config.stages:
            _, schema, choices = _output_format(request, stage, None)
            outputs[SCHEMA_VARIABLE] = as_variable(
                json.dumps(schema or choices, ensure_ascii=False) if schema or choices else ""
            )
        try:
            text = stage.compiled_template.render(**outputs, case=transcript, input=extra, inputs=context.inputs)
        except (jinja2.TemplateError, AttributeError, LookupError, TypeError, ValueError, ArithmeticError) as error:
            cause = type(error).__name__
            raise JobError("template_failed", f"The template of stage '{name}' raised {cause}.") from None
        if not stage.reads_case:
            text = "\n".join([*map(letter_prompt_text, context.letters), text.strip()])
        shown = [*media, {"type": "text", "text": text.strip()}] if media and stage.sees_media else text.strip()
        turns = [Message(role="user", content=shown)]
    return [Message(role="system", content=stage.system), *turns] if stage.system else turns


def _without_model_name(turn: Message) -> Message:
    """Removes the name from the model's questions. It wrote them without one, and a chat template may print names."""
    return (
        turn.model_copy(update={"name": None}) if (turn.role, turn.name) == ("assistant", MODEL_SPEAKER_NAME) else turn
    )


def _parts(message: Message) -> list[dict[str, Any]]:
    return message.content if isinstance(message.content, list) else []

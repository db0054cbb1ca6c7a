"""From OpenAI's parameters to the jobs that honour them: one for each choice of each prompt."""

import secrets
from typing import Any

from workup.errors import WorkupError
from workup.schemas import marks
from workup.types import BASE, JobRequest, MediaPart, ReleasePin, limits, media_in
from workup_api.http import validation
from workup_api.openai import constraints, parameters
from workup_api.openai.parameters import MAX_JOBS, ChatRequest, ChatTemplateParams, CompletionRequest, SamplingParams
from workup_api.services import service

_COMPLETION_TOKENS = 16


def models() -> list[str]:
    """The default release's stages. Once an admin has added a release, also each ready one's, as STAGE@RELEASE."""
    resolver = service().release_resolver
    ready = [each for each in resolver.catalog().records.values() if each.state == "ready"]
    listed = [] if all(each.from_start for each in ready) else ready
    return [*_stages(resolver.pin_for()), *(f"{stage}@{each.name}" for each in listed for stage in _stages(each.pin))]


def _stages(release: ReleasePin | None) -> list[str]:
    return [BASE, *(stage.name for stage in service().release_resolver.manifest(release).stages if stage.available)]


def stage_of(model: str) -> tuple[str, str | None]:
    """The stage and the release that `model` names. The base model's own id means `base`, as on other servers."""
    engine, model = service().fleet.view().manifest.engine, model.strip()
    if engine and model.lower() == engine.base_model_id.lower():
        return BASE, None
    name, marked, release = model.partition("@")
    if marked and release not in service().release_resolver.catalog().records:
        raise WorkupError("model_not_found", "There is no such release. /v1/models lists the models.")
    # A retired release is refused later, at submission, so that a retry of an accepted request still works.
    pin = service().release_resolver.catalog().find(release).pin if marked else service().release_resolver.pin_for()
    if name.lower() not in (stages := _stages(pin)):
        raise WorkupError("model_not_found", f"There is no such model. Choose from {', '.join(stages)}.")
    return name.lower(), release or None


def completion(params: CompletionRequest) -> list[JobRequest]:
    if params.best_of not in (None, params.n):
        validation.refuse_field("best_of", because="only the value of n is supported", code="unsupported_parameter")
    if not (params.prompt or params.prompt_embeds):
        validation.refuse_field("prompt", because="give prompt or prompt_embeds")
    if params.prompt_embeds and params.echo:
        validation.refuse_field(
            "echo", because="prompt embeddings have no text to repeat", code="unsupported_parameter"
        )
    if len(params.prompt + params.prompt_embeds) * params.n > MAX_JOBS:
        validation.refuse_field("prompt", because=f"prompts times n may be {MAX_JOBS} at most")
    shared = {"raw": True, "logprobs": params.logprobs, "schema": _answer_schema(params)}
    jobs = []
    for tensor in params.prompt_embeds:
        jobs += _choices(params, _COMPLETION_TOKENS, prompt_embeds=tensor, **shared)
    for prompt in params.prompt:
        given: dict[str, Any] = {"prompt" if isinstance(prompt, str) else "prompt_token_ids": prompt}
        jobs += _choices(params, _COMPLETION_TOKENS, echo=params.needs_tokens_of(prompt), **given, **shared)
    return jobs


def chat(params: ChatRequest) -> list[JobRequest]:
    if params.top_logprobs and not params.logprobs:
        validation.refuse_field("top_logprobs", because="it needs logprobs to be true")
    schema, functions = _answer_schema(params), callable_functions(params)
    if functions and params.tool_choice != "auto":
        schema = constraints.for_calls(functions)
    elif functions:
        if not _template_has_tools(params.model):
            because = (
                "`auto` needs a chat template with tools, and this model's has none: give required, none or a name"
            )
            validation.refuse_field("tool_choice", because=because, code="unsupported_parameter")
        for function in functions if schema is None else ():
            if marks.has_marks(function.parameters or {}):
                validation.refuse_field(
                    "tools", function.name, because="x-quote and x-list need this function as tool_choice"
                )
        constraints.check_functions([function for function in functions if function.strict])
        schema = None if schema is None else constraints.for_calls(functions, or_answer=schema)
    logprobs = params.top_logprobs if params.logprobs else None
    return _choices(
        params, "max", messages=params.messages, schema=schema, logprobs=logprobs, **_chat_template_fields(params)
    )


def _template_has_tools(model: str) -> bool:
    """A stage may have its own template, but a worker reports that only for the stage file that it started with."""
    worker = service().fleet.require_worker()
    stage, release = stage_of(model)
    if (engine := worker.engine) is None:
        return False
    is_own = (release or service().release_resolver.catalog().default) in service().fleet.started_with(worker)
    by_stage = engine.stage_template_has_tools if is_own else {}
    return by_stage.get(stage, engine.template_has_tools)


def count(params: parameters.CountRequest) -> JobRequest:
    if (params.prompt is None) == (params.messages is None):
        validation.refuse_field("messages", because="give messages or prompt, one of the two")
    if params.messages:
        return _job(params, max_new_tokens=0, messages=params.messages, **_chat_template_fields(params))
    for name in sorted(params.model_fields_set & set(ChatTemplateParams.model_fields)):
        validation.refuse_field(name, because="it goes with messages, not with prompt")
    return _job(params, max_new_tokens=0, prompt=params.prompt, raw=True)


def media_of(params: CompletionRequest | ChatRequest | parameters.CountRequest) -> list[MediaPart]:
    if isinstance(params, CompletionRequest):
        return [MediaPart("embeddings", tensor) for tensor in params.prompt_embeds]
    return media_in(params.messages)


def callable_functions(params: ChatTemplateParams) -> list[parameters.Function]:
    """The functions that `tool_choice` lets the model call."""
    choice, functions = params.tool_choice, [tool.function for tool in params.tools]
    if len({function.name for function in functions}) < len(functions):
        validation.refuse_field("tools", because="two functions have the same name")
    if isinstance(choice, parameters.NamedTool):
        functions = [function for function in functions if function.name == choice.function.name]
    if not functions and choice not in ("none", "auto"):
        validation.refuse_field("tool_choice", because="it asks for a function that `tools` does not have")
    return [] if choice == "none" else functions


def _chat_template_fields(params: ChatTemplateParams) -> dict[str, Any]:
    """The model is shown only the functions that it may call."""
    tools = [
        {"type": "function", "function": each.model_dump(exclude_none=True)} for each in callable_functions(params)
    ]
    options = params.model_dump(include=ChatTemplateParams.model_fields.keys() - {"tools", "tool_choice"})
    return {**options, "tools": tools or None}


def _answer_schema(params: SamplingParams) -> dict[str, Any] | None:
    form = params.response_format
    if form.type == "text":
        return None
    schema = form.json_schema.definition if form.json_schema else None
    return constraints.require_valid_schema({"type": "object"} if schema is None else schema, "response_format")


def _choices(params: SamplingParams, default_limit: int | str, **fields: Any) -> list[JobRequest]:
    fields |= params.model_dump(include={"stop", "logit_bias", "frequency_penalty", "presence_penalty"})
    fields |= params.model_dump(include={"repetition_penalty", "temperature", "top_p", "on_cut"})
    limit = params.max_completion_tokens or params.max_tokens
    fields["max_new_tokens"] = default_limit if limit is None else limit
    if not params.temperature:
        return [_job(params, **fields)] * params.n
    first = secrets.randbits(32) if params.seed is None else params.seed
    fields |= {"do_sample": True, "top_k": max(0, params.top_k)}
    return [_job(params, seed=_to_safe_integer(first + choice), **fields) for choice in range(params.n)]


def _to_safe_integer(seed: int) -> int:
    """OpenAI's seeds have 64 bits, which is more than a receipt can hash."""
    return seed if abs(seed) <= limits.EXACT_INTEGER else seed % limits.EXACT_INTEGER


def _job(params: parameters.BaseRequest, **fields: Any) -> JobRequest:
    # Without a worker the list of models may be a guess, so `no_worker` is more accurate than `model_not_found`.
    service().fleet.require_worker()
    fields["stage"], fields["release"] = stage_of(params.model)
    fields |= {"group": params.group, "metadata": params.metadata, "on_limit": "fail"}
    fields["response_format"] = "text" if fields.get("schema") is None else "json"
    return validation.validate(JobRequest, fields)

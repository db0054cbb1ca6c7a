"""From OpenAI's parameters to the jobs that honour them: one for each choice of each prompt."""

import secrets
from typing import Any

from workup.errors import WorkupError
from workup.schemas import marks
from workup.types import BASE, JobRequest, Medium, Pin, limits, media_in
from workup_api.http import validation
from workup_api.openai import constraints, parameters
from workup_api.openai.parameters import MOST_JOBS, ChatRequest, CompletionRequest, Rendering, Sampling
from workup_api.services import service

_COMPLETION_TOKENS = 16


def models() -> list[str]:
    """The default's stages, and then, once an admin has added a release, each ready one's as STAGE@RELEASE."""
    pins = service().pins
    ready = [each for each in pins.catalog().records.values() if each.state == "ready"]
    listed = [] if all(each.from_start for each in ready) else ready
    return [*_stages(pins.named()), *(f"{stage}@{each.name}" for each in listed for stage in _stages(each.pin))]


def _stages(release: Pin | None) -> list[str]:
    return [BASE, *(stage.name for stage in service().pins.manifest(release).stages if stage.available)]


def stage_of(model: str) -> tuple[str, str | None]:
    """With the release that it names. The base model's own id stands for `base`, as other servers call it."""
    engine, model = service().fleet.view().manifest.engine, model.strip()
    if engine and model.lower() == engine.base_model_id.lower():
        return BASE, None
    name, marked, release = model.partition("@")
    if marked and release not in service().pins.catalog().records:
        raise WorkupError("model_not_found", "There is no such release. /v1/models lists the models.")
    # A retired release is refused at submission, unless the request repeats one that it accepted.
    pin = service().pins.catalog().find(release).pin if marked else service().pins.named()
    if name.lower() not in (stages := _stages(pin)):
        raise WorkupError("model_not_found", f"There is no such model. Choose from {', '.join(stages)}.")
    return name.lower(), release or None


def completion(asked: CompletionRequest) -> list[JobRequest]:
    if asked.best_of not in (None, asked.n):
        validation.refuse("best_of", because="only the value of n is supported", code="unsupported_parameter")
    if not (asked.prompt or asked.prompt_embeds):
        validation.refuse("prompt", because="give prompt or prompt_embeds")
    if asked.prompt_embeds and asked.echo:
        validation.refuse("echo", because="prompt embeddings have no text to repeat", code="unsupported_parameter")
    if len(asked.prompt + asked.prompt_embeds) * asked.n > MOST_JOBS:
        validation.refuse("prompt", because=f"prompts times n may be {MOST_JOBS} at most")
    shared = {"raw": True, "logprobs": asked.logprobs, "schema": _answer_schema(asked)}
    jobs = []
    for tensor in asked.prompt_embeds:
        jobs += _choices(asked, _COMPLETION_TOKENS, prompt_embeds=tensor, **shared)
    for prompt in asked.prompt:
        given: dict[str, Any] = {"prompt" if isinstance(prompt, str) else "prompt_token_ids": prompt}
        jobs += _choices(asked, _COMPLETION_TOKENS, echo=asked.needs_tokens_of(prompt), **given, **shared)
    return jobs


def chat(asked: ChatRequest) -> list[JobRequest]:
    if asked.top_logprobs and not asked.logprobs:
        validation.refuse("top_logprobs", because="it needs logprobs to be true")
    schema, functions = _answer_schema(asked), callable_functions(asked)
    if functions and asked.tool_choice != "auto":
        schema = constraints.for_calls(functions)
    elif functions:
        if not _template_has_tools(asked.model):
            because = (
                "`auto` needs a chat template with tools, and this model's has none: give required, none or a name"
            )
            validation.refuse("tool_choice", because=because, code="unsupported_parameter")
        for function in functions if schema is None else ():
            if marks.any_in(function.parameters or {}):
                validation.refuse(
                    "tools", function.name, because="x-quote and x-list need this function as tool_choice"
                )
        constraints.check_functions([function for function in functions if function.strict])
        schema = None if schema is None else constraints.for_calls(functions, or_answer=schema)
    logprobs = asked.top_logprobs if asked.logprobs else None
    return _choices(asked, "max", messages=asked.messages, schema=schema, logprobs=logprobs, **_rendering(asked))


def _template_has_tools(model: str) -> bool:
    """A stage may have its own template. A worker says so only for the stage file that it started with."""
    worker = service().fleet.require_worker()
    stage, release = stage_of(model)
    if (engine := worker.engine) is None:
        return False
    is_own = (release or service().pins.catalog().default) in service().fleet.started_with(worker)
    by_stage = engine.stage_template_has_tools if is_own else {}
    return by_stage.get(stage, engine.template_has_tools)


def count(asked: parameters.CountRequest) -> JobRequest:
    if (asked.prompt is None) == (asked.messages is None):
        validation.refuse("messages", because="give messages or prompt, one of the two")
    if asked.messages:
        return _job(asked, max_new_tokens=0, messages=asked.messages, **_rendering(asked))
    for name in sorted(asked.model_fields_set & set(Rendering.model_fields)):
        validation.refuse(name, because="it goes with messages, not with prompt")
    return _job(asked, max_new_tokens=0, prompt=asked.prompt, raw=True)


def media_of(asked: CompletionRequest | ChatRequest | parameters.CountRequest) -> list[Medium]:
    if isinstance(asked, CompletionRequest):
        return [Medium("embeddings", tensor) for tensor in asked.prompt_embeds]
    return media_in(asked.messages)


def callable_functions(asked: Rendering) -> list[parameters.Function]:
    """Those that `tool_choice` lets the model call."""
    choice, functions = asked.tool_choice, [tool.function for tool in asked.tools]
    if len({function.name for function in functions}) < len(functions):
        validation.refuse("tools", because="two functions have the same name")
    if isinstance(choice, parameters.NamedTool):
        functions = [function for function in functions if function.name == choice.function.name]
    if not functions and choice not in ("none", "auto"):
        validation.refuse("tool_choice", because="it asks for a function that `tools` does not have")
    return [] if choice == "none" else functions


def _rendering(asked: Rendering) -> dict[str, Any]:
    """The model is shown only the functions that it may call."""
    tools = [{"type": "function", "function": each.model_dump(exclude_none=True)} for each in callable_functions(asked)]
    options = asked.model_dump(include=Rendering.model_fields.keys() - {"tools", "tool_choice"})
    return {**options, "tools": tools or None}


def _answer_schema(asked: Sampling) -> dict[str, Any] | None:
    form = asked.response_format
    if form.type == "text":
        return None
    schema = form.json_schema.definition if form.json_schema else None
    return constraints.checked({"type": "object"} if schema is None else schema, "response_format")


def _choices(asked: Sampling, default_limit: int | str, **fields: Any) -> list[JobRequest]:
    fields |= asked.model_dump(include={"stop", "logit_bias", "frequency_penalty", "presence_penalty"})
    fields |= asked.model_dump(include={"repetition_penalty", "temperature", "top_p", "on_cut"})
    limit = asked.max_completion_tokens or asked.max_tokens
    fields["max_new_tokens"] = default_limit if limit is None else limit
    if not asked.temperature:
        return [_job(asked, **fields)] * asked.n
    first = secrets.randbits(32) if asked.seed is None else asked.seed
    fields |= {"do_sample": True, "top_k": max(0, asked.top_k)}
    return [_job(asked, seed=_exact(first + choice), **fields) for choice in range(asked.n)]


def _exact(seed: int) -> int:
    """OpenAI's seeds have 64 bits, which is more than a receipt can hash."""
    return seed if abs(seed) <= limits.EXACT_INTEGER else seed % limits.EXACT_INTEGER


def _job(asked: parameters.Call, **fields: Any) -> JobRequest:
    # With no worker the list of models may be a guess, and the truthful answer is that nobody is there.
    service().fleet.require_worker()
    fields["stage"], fields["release"] = stage_of(asked.model)
    fields |= {"group": asked.group, "metadata": asked.metadata, "on_limit": "fail"}
    fields["response_format"] = "text" if fields.get("schema") is None else "json"
    return validation.validate(JobRequest, fields)

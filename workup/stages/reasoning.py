"""Decides whether a job's model may reason first, and divides the job's tokens between reasoning and answer."""

import json

from workup.errors import JobError
from workup.stages.stage_file import Stage
from workup.types import EngineInfo, Generation, JobRequest, limits
from workup.types.reasoning import (
    EFFORT_BUDGETS,
    REASONING_UNSUPPORTED,
    THINKING_VARIABLE,
    ReasoningEffort,
    reasoning_budget,
)

# The tokens that open and close the reasoning, and the line break after it.
_DELIMITER_TOKENS = 3


def check_reasoning_effort(effort: ReasoningEffort | None, engine: EngineInfo) -> None:
    if effort and reasoning_budget(effort) and not engine.reasons:
        raise JobError("invalid_request", REASONING_UNSUPPORTED)


def with_reasoning_budget(generation: Generation, request: JobRequest, stage: Stage, engine: EngineInfo) -> Generation:
    """The request's effort overrides the stage's. If neither sets one, the model reasons only before free text."""
    variables = request.chat_template_kwargs or {}
    effort = request.reasoning_effort
    if effort is None and THINKING_VARIABLE in variables:
        effort = (
            (reasoning_budget(stage.reasoning_effort or 0) or "medium")
            if variables[THINKING_VARIABLE] and engine.reasons
            else None
        )
    elif effort is None:
        effort = stage.reasoning_effort
    check_reasoning_effort(effort, engine)
    if generation.choose and effort and reasoning_budget(effort):
        raise JobError("invalid_request", "`choose` scores labels with no reasoning. Leave `reasoning_effort` out.")
    if generation.choose and engine.reasons:
        # A model that expects to reason first gives every label a tiny, arbitrary probability.
        effort = "none"
    if not (engine.reasons and request.opens_turn):
        return generation
    changes: dict[str, object] = {}
    if effort is not None:
        budget = reasoning_budget(effort)
        changes["chat_template_kwargs"] = json.dumps({THINKING_VARIABLE: budget > 0} | variables)
    elif generation.format == "text" and THINKING_VARIABLE not in variables and not engine.compat:
        budget = EFFORT_BUDGETS["medium"]
    else:
        return generation
    if (limit := generation.max_new_tokens) and request.max_new_tokens is not None:
        budget = min(budget, limit // 2)
    elif limit and budget:
        changes["max_new_tokens"] = min(limit + budget + _DELIMITER_TOKENS, limits.NEW_TOKENS)
    return generation.model_copy(update={**changes, "reasoning_tokens": budget})

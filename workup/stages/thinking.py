"""Decides whether a job's model may think first, and shares its tokens between the thought and the answer."""

import json

from workup.errors import JobError
from workup.stages.file import Stage
from workup.types import EngineInfo, Generation, JobRequest, limits
from workup.types.reasoning import BUDGETS, SWITCH, UNABLE, Effort, budget_of

# The tokens that open and close a thought, and the line break after it.
_MARKS = 3


def check_effort(effort: Effort | None, engine: EngineInfo) -> None:
    if effort and budget_of(effort) and not engine.reasons:
        raise JobError("invalid_request", UNABLE)


def with_budget(generation: Generation, request: JobRequest, stage: Stage, engine: EngineInfo) -> Generation:
    """The request's word wins over the stage's. With neither, only free text is thought about."""
    variables = request.chat_template_kwargs or {}
    effort = request.reasoning_effort
    if effort is None and SWITCH in variables:
        effort = (budget_of(stage.reasoning_effort or 0) or "medium") if variables[SWITCH] and engine.reasons else None
    elif effort is None:
        effort = stage.reasoning_effort
    check_effort(effort, engine)
    if not (engine.reasons and request.opens_turn):
        return generation
    changes: dict[str, object] = {}
    if effort is not None:
        budget = budget_of(effort)
        changes["chat_template_kwargs"] = json.dumps({SWITCH: budget > 0} | variables)
    elif generation.format == "text" and SWITCH not in variables and not engine.compat:
        budget = BUDGETS["medium"]
    else:
        return generation
    if (limit := generation.max_new_tokens) and request.max_new_tokens is not None:
        budget = min(budget, limit // 2)
    elif limit and budget:
        changes["max_new_tokens"] = min(limit + budget + _MARKS, limits.NEW_TOKENS)
    return generation.model_copy(update={**changes, "reasoning_tokens": budget})

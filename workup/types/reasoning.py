"""How many tokens a model may spend on reasoning before it answers."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from workup.types import limits

EFFORT_BUDGETS = {
    "none": 0,
    "minimal": 128,
    "low": 512,
    "medium": 2_048,
    "high": 8_192,
    "xhigh": limits.REASONING_TOKENS,
    "max": limits.REASONING_TOKENS,
}
# The chat template variable that turns reasoning on or off in Qwen3 and SmolLM3.
THINKING_VARIABLE = "enable_thinking"
REASONING_TAGS = "<think>", "</think>"
REASONING_UNSUPPORTED = (
    "`reasoning_effort` needs a model whose chat template thinks between <think> and </think>, and Workup's own "
    "runners. Leave it out, or give `none`."
)


def _with_simple_error(given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    try:
        return validate(given)
    except ValidationError:
        raise ValueError(
            f"give {', '.join(EFFORT_BUDGETS)}, or a number of tokens to {limits.REASONING_TOKENS}"
        ) from None


ReasoningEffort = Annotated[
    Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
    | Annotated[int, Field(ge=0, le=limits.REASONING_TOKENS, strict=True)],
    WrapValidator(_with_simple_error),
]


def reasoning_budget(effort: ReasoningEffort) -> int:
    return EFFORT_BUDGETS[effort] if isinstance(effort, str) else effort

"""What `/v1/responses` takes, and the chat request that does the same."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from workup.types import limits
from workup.types.reasoning import ReasoningEffort
from workup_api.http import validation
from workup_api.openai.parameters import ChatRequest, Function, GenerationParams, NamedSchema, StrictParams, TokenLimit
from workup_api.openai.responses.items import Item, as_turns, of_type

STATELESS = "responses are not stored, so send the whole conversation as `input`"
_LOGPROBS = "message.output_text.logprobs"
# The Responses API's names for a chat's parameters, where they differ.
_RESPONSES_NAMES = {
    "messages": "input",
    "max_tokens": "max_output_tokens",
    "response_format": "text",
    "reasoning_effort": "reasoning",
}


class FunctionTool(Function):
    type: Literal["function"]


class FunctionChoice(StrictParams):
    type: Literal["function"]
    name: str


class AllowedTools(StrictParams):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"]
    tools: list[FunctionChoice] = Field(max_length=limits.TOOLS)


class TextFormat(NamedSchema):
    type: Literal["text", "json_object", "json_schema"]

    @model_validator(mode="after")
    def _consistent(self) -> "TextFormat":
        if (self.type == "json_schema") != (self.definition is not None):
            raise ValueError("the type json_schema and the field `schema` go together")
        return self


class TextOptions(StrictParams):
    format: TextFormat = TextFormat(type="text")
    verbosity: Literal["medium"] = "medium"


class ReasoningOptions(StrictParams):
    # The whole reasoning is returned, in place of a summary.
    ignored = ("summary", "generate_summary")

    effort: ReasoningEffort | None = None


def _as_items(sent: Any) -> Any:
    return [{"role": "user", "content": sent}] if isinstance(sent, str) else sent


class ResponseRequest(GenerationParams):
    ignored = (*GenerationParams.ignored, "stream_options")

    input: Annotated[
        list[Item], Field(min_length=1, max_length=limits.MESSAGES), BeforeValidator(_as_items, str | list[Item])
    ]
    instructions: str | None = Field(None, description="A system message, before the input.")
    max_output_tokens: TokenLimit | None = Field(None, description="Default: the rest of the context.")
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    tools: list[Annotated[FunctionTool, of_type("tools", "function")]] = Field([], max_length=limits.TOOLS)
    tool_choice: Annotated[
        Literal["none", "auto", "required"] | FunctionChoice | AllowedTools,
        of_type("tool_choice", "function", "allowed_tools"),
    ] = "auto"
    parallel_tool_calls: bool = True
    include: list[Literal["message.output_text.logprobs", "reasoning.encrypted_content"]] = Field(
        [], description="Reasoning is never encrypted."
    )
    top_logprobs: int = Field(0, ge=0, le=limits.TOP_LOGPROBS)
    chat_template_kwargs: dict[str, Any] | None = None
    truncation: Literal["disabled"] = Field("disabled", description="An input is never cut.")
    background: Literal[False] = Field(False, description="For work in the background, use `/v1/jobs`.")

    @model_validator(mode="before")
    @classmethod
    def _stateless(cls, sent: Any) -> Any:
        for name in ("previous_response_id", "conversation"):
            if isinstance(sent, dict) and sent.get(name) is not None:
                validation.refuse_field(name, because=STATELESS, code="unsupported_parameter")
        return sent

    @cached_property
    def chat(self) -> ChatRequest:
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        form = self.text.format
        fields = self.model_dump(
            include={*GenerationParams.model_fields, "parallel_tool_calls", "top_logprobs", "chat_template_kwargs"}
        ) | {
            "messages": system + as_turns(self.input),
            "max_tokens": self.max_output_tokens,
            "response_format": {
                "type": form.type,
                "json_schema": None if form.definition is None else {"schema": form.definition},
            },
            "reasoning_effort": self.reasoning.effort,
            "logprobs": _LOGPROBS in self.include or self.top_logprobs > 0,
            **self._tools(),
        }
        with responses_parameter_names():
            return validation.validate(ChatRequest, fields)

    def _tools(self) -> dict[str, Any]:
        functions, choice = self.tools, self.tool_choice
        chosen: Any = choice
        if isinstance(choice, AllowedTools):
            allowed = {each.name for each in choice.tools}
            if allowed - {each.name for each in functions}:
                validation.refuse_field("tool_choice", because="it allows a function that `tools` does not have")
            functions, chosen = [each for each in functions if each.name in allowed], choice.mode
        elif isinstance(choice, FunctionChoice):
            chosen = {"type": "function", "function": {"name": choice.name}}
        tools = [{"type": "function", "function": each.model_dump(exclude={"type"})} for each in functions]
        return {"tools": tools, "tool_choice": chosen}


@contextmanager
def responses_parameter_names() -> Iterator[None]:
    try:
        yield
    except validation.InvalidRequest as error:
        raise rename_parameters(error) from None


def rename_parameters(error: validation.InvalidRequest) -> validation.InvalidRequest:
    """Rewrites an error about a chat's parameter to name the Responses parameter that it came from."""
    fields = []
    for field in error.fields:
        name = _RESPONSES_NAMES.get(str(field.loc[1])) if len(field.loc) > 1 else None
        message = field.msg.replace("max_tokens", _RESPONSES_NAMES["max_tokens"])
        fields.append(field.model_copy(update={"loc": ["body", name], "msg": message}) if name else field)
    return validation.InvalidRequest(fields, error.code)

"""What OpenAI's clients send. A null counts as left out, and a parameter that we cannot honour is refused by name."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from workup.types import Group, Message, limits
from workup.types.reasoning import ReasoningEffort
from workup.types.requests import Penalty, StopString, TokenId
from workup_api.http import validation

# Choices times prompts, in one request.
MAX_JOBS = 64
# Keys of a message that hold conversation content which the model would not see.
_UNSUPPORTED_CONTENT_KEYS = ("function_call", "audio", "images", "refusal")


class StrictParams(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    # Parameters that clients routinely send, and that do not affect the output.
    ignored: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _drop_null_and_ignored(cls, sent: Any) -> Any:
        if not isinstance(sent, dict):
            return sent
        return {name: value for name, value in sent.items() if value is not None and name not in cls.ignored}


class LenientParams(StrictParams):
    """Clients add their own keys to a reply, and users send it back unchanged, so unknown keys are ignored."""

    model_config = ConfigDict(extra="ignore")


class Function(StrictParams):
    name: str = Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class Tool(StrictParams):
    ignored = ("cache_control",)

    type: Literal["function"]
    function: Function


class FunctionName(StrictParams):
    name: str


class NamedTool(StrictParams):
    type: Literal["function"]
    function: FunctionName


class CalledFunction(LenientParams):
    name: str
    arguments: str = Field(description="A JSON object, as text.")


class ToolCall(LenientParams):
    id: str
    type: Literal["function"] = "function"
    function: CalledFunction


class ChatMessage(LenientParams, Message):
    """Content is text or a list of parts. Media must be sent as data, and never by URL."""

    model_config = ConfigDict(extra="ignore")

    @model_validator(mode="before")
    @classmethod
    def _refuse_unread_content(cls, sent: Any) -> Any:
        for name in _UNSUPPORTED_CONTENT_KEYS if isinstance(sent, dict) else ():
            if sent.get(name):
                raise ValueError(f"`{name}` is not supported, and the model would not see it")
        return sent

    @field_validator("tool_calls")
    @classmethod
    def _plain_calls(cls, calls: list[dict[str, Any]]) -> list[dict[str, Any]] | None:
        return [ToolCall.model_validate(call).model_dump() for call in calls] or None


class NamedSchema(StrictParams):
    ignored = ("name", "description", "strict")

    definition: dict[str, Any] | None = Field(None, alias="schema")


class ResponseFormat(StrictParams):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    @model_validator(mode="after")
    def _consistent(self) -> "ResponseFormat":
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("the type json_schema and the field `json_schema` go together")
        return self


class StreamOptions(StrictParams):
    ignored = ("include_obfuscation",)

    include_usage: bool = False


def _one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _prompts(value: Any) -> Any:
    is_one_list_of_ids = isinstance(value, list) and value and isinstance(value[0], int)
    return [value] if is_one_list_of_ids else _one_or_many(value)


TokenLimit = Annotated[int, Field(ge=1, le=limits.NEW_TOKENS)]
Prompt = Annotated[str, Field(min_length=1)]
TokenIds = Annotated[list[Annotated[int, Field(ge=0, lt=10**9, strict=True)]], Field(min_length=1)]
Chat = Annotated[list[ChatMessage], Field(min_length=1, max_length=limits.MESSAGES)]


class BaseRequest(StrictParams):
    ignored: ClassVar[tuple[str, ...]] = (
        *("user", "safety_identifier", "store", "service_tier", "prediction"),
        *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
    )

    model: str = Field(description="A stage or `base`, optionally followed by `@RELEASE`.")
    group: Group | None = Field(None, description="An opaque id, for listing or erasing related jobs together.")
    metadata: dict[str, Any] | None = Field(None, description="Stored with the job.")

    @model_validator(mode="before")
    @classmethod
    def _supported(cls, sent: Any) -> Any:
        for name, value in sent.items() if isinstance(sent, dict) else ():
            if value is not None and name not in cls.model_fields and name not in cls.ignored:
                validation.refuse_field(
                    name[:64], because="this parameter is not supported", code="unsupported_parameter"
                )
        return sent


class ChatTemplateParams(StrictParams):
    """The parameters, besides the messages, that determine a chat's prompt."""

    tools: list[Tool] = Field([], max_length=limits.TOOLS)
    tool_choice: Literal["none", "auto", "required"] | NamedTool = "auto"
    chat_template_kwargs: dict[str, Any] | None = Field(None, description="Extra variables for the chat template.")
    reasoning_effort: ReasoningEffort | None = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool = Field(False, description="Whether to continue the last message, as in vLLM.")


class GenerationParams(BaseRequest):
    """The parameters of every route that generates text."""

    temperature: float = Field(1, ge=0, le=2, description="0 is greedy decoding.")
    top_p: float = Field(1, ge=0, le=1, description="Nucleus sampling. 1 is off.")
    top_k: int = Field(0, ge=-1, description="0 and -1 are off.")
    seed: int | None = Field(
        None, ge=-(2**63), lt=2**64, description="Default: a random one, which is stored with the job."
    )
    stop: Annotated[list[StopString], BeforeValidator(_one_or_many, str | list[str])] = []
    frequency_penalty: Penalty = 0
    presence_penalty: Penalty = 0
    repetition_penalty: float | None = Field(None, description="As in Transformers. 1 is off.")
    logit_bias: dict[TokenId, float] = {}
    on_cut: Literal["report", "fail"] = Field(
        "report", description="`report` marks an answer with a cut string or number as unfinished. `fail` is a 502."
    )
    stream: bool = Field(False, description="Whether to send the output as server-sent events.")


class SamplingParams(GenerationParams):
    max_tokens: TokenLimit | None = Field(None, description="Default: 16 for a prompt; for a chat, no limit.")
    max_completion_tokens: TokenLimit | None = Field(None, description="Takes precedence over `max_tokens`.")
    n: int = Field(1, ge=1, le=MAX_JOBS, description="Each choice is a job.")
    response_format: ResponseFormat = ResponseFormat(type="text")
    stream_options: StreamOptions = StreamOptions()


class CompletionRequest(SamplingParams):
    prompt: Annotated[
        list[Prompt | TokenIds],
        Field(max_length=MAX_JOBS),
        BeforeValidator(_prompts, str | list[str] | list[int] | list[list[int]]),
    ] = []
    prompt_embeds: Annotated[list[Prompt], BeforeValidator(_one_or_many, str | list[str])] = Field(
        [], description="Prompts as tensors in base64, as vLLM takes them. Their choices come before those of `prompt`."
    )
    max_tokens: int | None = Field(
        None, ge=0, le=limits.NEW_TOKENS, description="Default: 16. With `echo`, 0 only scores the prompt."
    )
    suffix: str = Field("", description="Added after the completion. The model does not see it.")
    echo: bool = Field(False, description="Whether to repeat the prompt before the completion.")
    best_of: int | None = Field(None, description="Only the value of `n` is supported.")
    logprobs: int | None = Field(None, ge=0, le=limits.TOP_LOGPROBS)

    @model_validator(mode="before")
    @classmethod
    def _no_placeholder(cls, sent: Any) -> Any:
        """OpenAI's package requires a prompt, so vLLM's users send an empty one with their embeddings."""
        is_placeholder = isinstance(sent, dict) and sent.get("prompt_embeds") and sent.get("prompt") == ""
        return {**sent, "prompt": []} if is_placeholder else sent

    def needs_tokens_of(self, prompt: str | list[int]) -> bool:
        """Whether the reply needs the prompt's tokens, which only a worker can supply."""
        return self.echo and (self.logprobs is not None or not isinstance(prompt, str))


class ChatRequest(SamplingParams, ChatTemplateParams):
    messages: Chat
    parallel_tool_calls: bool = True
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=limits.TOP_LOGPROBS)
    modalities: list[Literal["text"]] = ["text"]


class CountRequest(BaseRequest, ChatTemplateParams):
    """A raw `prompt`, or `messages`."""

    prompt: Prompt | None = None
    messages: Chat | None = None

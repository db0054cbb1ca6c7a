"""The items of a request's `input`, and the chat messages that they stand for."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from workup.types.media import parse_media_part
from workup_api.http import validation
from workup_api.openai.parameters import LenientParams

Turn = dict[str, Any]


def of_type(parameter: str, *supported: str, default: str | None = None) -> BeforeValidator:
    """Refuses an object with any other `type`, and names that type in the error."""

    def check(sent: Any) -> Any:
        if not isinstance(sent, dict):
            return sent
        if (kind := sent.get("type") or default) not in supported:
            is_name = isinstance(kind, str) and re.fullmatch(r"[a-z0-9_]{1,64}", kind)
            which = f"the type {kind}" if is_name else "an object without a known `type`"
            because = f"{which} is not supported: give {', '.join(supported)}"
            validation.refuse_field(parameter, because=because, code="unsupported_parameter")
        return {**sent, "type": kind}

    return BeforeValidator(check)


class InputText(LenientParams):
    type: Literal["input_text", "output_text"]
    text: str

    def as_chat(self) -> dict[str, Any]:
        return {"type": "text", "text": self.text}


class _InputMedium(LenientParams):
    """Media must be inline, because nothing is stored under an id and no URL is fetched."""

    def as_chat(self) -> dict[str, Any]:
        raise NotImplementedError

    @model_validator(mode="before")
    @classmethod
    def _no_reference(cls, sent: Any) -> Any:
        for name in ("file_id", "file_url"):
            if isinstance(sent, dict) and sent.get(name):
                because = f"`{name}` is not supported: send the file as data:TYPE;base64,DATA"
                validation.refuse_field("input", because=because, code="unsupported_parameter")
        return sent

    @model_validator(mode="after")
    def _has_data(self) -> "_InputMedium":
        parse_media_part(self.as_chat())
        return self


class InputImage(_InputMedium):
    type: Literal["input_image"]
    image_url: str = Field(description="A data URL.")
    detail: str | None = None

    def as_chat(self) -> dict[str, Any]:
        detail = {"detail": "low"} if self.detail == "low" else {}
        return {"type": "image_url", "image_url": {"url": self.image_url, **detail}}


class InputFile(_InputMedium):
    type: Literal["input_file"]
    file_data: str = Field(description="Base64, bare or in a data URL.")
    filename: str | None = None

    def as_chat(self) -> dict[str, Any]:
        return {"type": "file", "file": self.model_dump(include={"filename", "file_data"}, exclude_none=True)}


def _as_parts(sent: Any) -> Any:
    return [{"type": "input_text", "text": sent}] if isinstance(sent, str) else sent


_Part = Annotated[
    InputText | InputImage | InputFile,
    Field(discriminator="type"),
    of_type("input", "input_text", "output_text", "input_image", "input_file"),
]
_Content = Annotated[list[_Part], BeforeValidator(_as_parts, str | list[_Part])]


class InputMessage(LenientParams):
    type: Literal["message"] = "message"
    role: Literal["system", "developer", "user", "assistant"]
    content: _Content


class InputCall(LenientParams):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str


class InputCallOutput(LenientParams):
    type: Literal["function_call_output"]
    call_id: str
    output: _Content


class InputReasoning(LenientParams):
    """As in a chat, the model is not shown its earlier reasoning."""

    type: Literal["reasoning"]


Item = Annotated[
    InputMessage | InputCall | InputCallOutput | InputReasoning,
    Field(discriminator="type"),
    of_type("input", "message", "function_call", "function_call_output", "reasoning", default="message"),
]


def as_turns(items: Sequence[Item]) -> list[Turn]:
    """An assistant's text and its calls are separate items, but one turn of a chat."""
    turns: list[Turn] = []
    for item in items:
        last = turns[-1] if turns and turns[-1]["role"] == "assistant" else None
        if isinstance(item, InputCall):
            if last is None:
                turns.append(last := {"role": "assistant"})
            function = {"name": item.name, "arguments": item.arguments}
            last.setdefault("tool_calls", []).append({"id": item.call_id, "function": function})
        elif isinstance(item, InputCallOutput):
            turns.append({"role": "tool", "tool_call_id": item.call_id, "content": _content(item.output)})
        elif isinstance(item, InputMessage):
            if last and item.role == "assistant" and "content" not in last:
                last["content"] = _content(item.content)
            else:
                turns.append({"role": item.role, "content": _content(item.content)})
    return turns


def _content(parts: Sequence[_Part]) -> str | list[dict[str, Any]]:
    if len(parts) == 1 and isinstance(parts[0], InputText):
        return parts[0].text
    return [part.as_chat() for part in parts] or ""

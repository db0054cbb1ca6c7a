"""What reviewers accepted, in the form that TRL trains on."""

from datetime import date
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field

_Value = TypeVar("_Value")
# TRL decides what kind of dataset it has by which columns there are.
_IfSet = Annotated[_Value | None, Field(exclude_if=lambda value: value is None)]


class TemplateInput(BaseModel):
    """What transformers' `apply_chat_template` needs to make a job's prompt tokens from the base's tokenizer."""

    messages: list[dict[str, Any]]
    arguments: dict[str, Any]


class Example(BaseModel):
    """A stage's prompt with the output that a reviewer accepted, in TRL's conversational prompt and completion form."""

    prompt: list[dict[str, Any]] = Field(description="The messages, as the chat template was given them.")
    completion: list[dict[str, Any]] = Field(description="One assistant message, with the accepted output.")
    chat_template_kwargs: dict[str, Any] = Field(
        default={}, description="With `chat_template`, if the prompt was not made by the tokenizer's own."
    )
    images: _IfSet[list[str]] = Field(default=None, description="A PNG data URL for each `image` part of the prompt.")
    tools: _IfSet[str] = Field(default=None, description="As JSON.")
    stage: str | None = None
    group: str | None = None
    workup_id: str | None = None
    job_id: str | None = None
    release: str | None = None
    reviewer: str | None = Field(default=None, description="Who first signed it. If nobody has, who amended it.")
    signed: bool = False
    amended: bool = False
    model_output: str | None = Field(default=None, description="What the model wrote, before any amendment.")
    prompt_tokens_sha256: str | None = Field(default=None, description="The model's receipt's `input_tokens_sha256`.")
    today: _IfSet[date] = Field(default=None, description="The day that the chat template printed, if it prints one.")

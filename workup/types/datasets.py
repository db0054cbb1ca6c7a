"""Outputs that reviewers accepted, as training examples for TRL."""

from datetime import date
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field

_Value = TypeVar("_Value")
# An unset column is left out, because TRL infers the kind of dataset from which columns are present.
_IfSet = Annotated[_Value | None, Field(exclude_if=lambda value: value is None)]


class TemplateInput(BaseModel):
    """The arguments that make transformers' `apply_chat_template` reproduce a job's prompt tokens."""

    messages: list[dict[str, Any]]
    arguments: dict[str, Any]


class TrainingExample(BaseModel):
    """A stage's prompt with the output that a reviewer accepted, in TRL's conversational prompt and completion form."""

    prompt: list[dict[str, Any]] = Field(description="The messages, exactly as they were passed to the chat template.")
    completion: list[dict[str, Any]] = Field(description="One assistant message, with the accepted output.")
    chat_template_kwargs: dict[str, Any] = Field(
        default={},
        description="The chat template's arguments. They include `chat_template` if the job did not use the "
        "tokenizer's own.",
    )
    images: _IfSet[list[str]] = Field(default=None, description="A PNG data URL for each `image` part of the prompt.")
    tools: _IfSet[str] = Field(
        default=None, description="The tools that were passed to the chat template, as JSON text."
    )
    stage: str | None = Field(default=None, description="The stage that made the output.")
    group: str | None = Field(default=None, description="The job's group.")
    workup_id: str | None = Field(default=None, description="The id of the job's work-up.")
    job_id: str | None = Field(default=None, description="The id of the job that has the accepted output.")
    release: str | None = Field(default=None, description="The release that the job ran on.")
    reviewer: str | None = Field(
        default=None, description="Who first signed the output or, if nobody has, who amended it."
    )
    signed: bool = Field(default=False, description="Whether a reviewer has signed the output.")
    amended: bool = Field(default=False, description="Whether a reviewer changed the model's output.")
    model_output: str | None = Field(default=None, description="What the model wrote, before any amendment.")
    prompt_tokens_sha256: str | None = Field(
        default=None, description="The `input_tokens_sha256` in the receipt of the model's job."
    )
    today: _IfSet[date] = Field(default=None, description="The date that the chat template printed, if it prints one.")

"""The request bodies that `workup.canvas` sends to the API for a Celery canvas."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

Id = Annotated[str, Field(max_length=64)]
_MAX_SOURCES = 10_000


class CeleryOptions(BaseModel):
    """The options of a stage's Celery message that say what runs after it, named as `send_task` names them."""

    model_config = ConfigDict(extra="forbid")

    task_id: str = Field(description="The Celery task's id.")
    group_id: str | None = Field(default=None, description="The id of the Celery group that the task is in.")
    group_index: int | None = Field(default=None, description="The task's index in that group.")
    root_id: str | None = Field(default=None, description="The id of the canvas's first task.")
    parent_id: str | None = Field(default=None, description="The id of the task that sent this one.")
    ignore_result: bool | None = Field(default=None, description="Whether Celery skips storing the task's result.")
    chain: list[dict[str, Any]] | None = Field(
        default=None, description="The signatures of the remaining tasks of its Celery chain."
    )
    chord: dict[str, Any] | None = Field(default=None, description="The signature of its chord's callback.")
    link: list[dict[str, Any]] | None = Field(default=None, description="The signatures to call if it succeeds.")
    link_error: list[dict[str, Any]] | None = Field(default=None, description="The signatures to call if it fails.")


class CanvasStageMessage(BaseModel):
    model_config = ConfigDict(extra="forbid")

    message: CeleryOptions = Field(description="The Celery options of the stage's message.")
    delivery: Id | None = Field(description="A token that identifies this one sending of the message.")
    sources: list[Id] = Field(
        max_length=_MAX_SOURCES, description="The ids of the jobs and canvas notes that are the stage's input."
    )


class CanvasAnnouncement(BaseModel):
    model_config = ConfigDict(extra="forbid")

    stages: list[Id] = Field(
        max_length=_MAX_SOURCES, description="The ids of the jobs that wait for the program's own task."
    )


class NewCanvasNote(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: str = Field(description="The text to pass to later stages.")
    sources: list[Id] = Field(
        default=[],
        max_length=_MAX_SOURCES,
        description="The ids of the jobs and canvas notes that the text follows from.",
    )


class CanvasNote(BaseModel):
    id: str = Field(description="The id by which later stages refer to the text.")

"""What a canvas program sends to the API."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

Id = Annotated[str, Field(max_length=64)]
_MOST_SOURCES = 10_000


class CeleryOptions(BaseModel):
    """The parts of a stage's message that say what follows it, under the names that `send_task` takes."""

    model_config = ConfigDict(extra="forbid")

    task_id: str
    group_id: str | None = None
    group_index: int | None = None
    root_id: str | None = None
    parent_id: str | None = None
    ignore_result: bool | None = None
    chain: list[dict[str, Any]] | None = None
    chord: dict[str, Any] | None = None
    link: list[dict[str, Any]] | None = None
    link_error: list[dict[str, Any]] | None = None


class Sending(BaseModel):
    model_config = ConfigDict(extra="forbid")

    message: CeleryOptions
    delivery: Id | None = Field(description="A token for this one sending of the message.")
    sources: list[Id] = Field(max_length=_MOST_SOURCES, description="The jobs and notes that the stage is given.")


class Announcement(BaseModel):
    model_config = ConfigDict(extra="forbid")

    stages: list[Id] = Field(max_length=_MOST_SOURCES, description="The jobs that wait for the program's own task.")


class NewNote(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: str
    sources: list[Id] = Field(default=[], max_length=_MOST_SOURCES, description="The jobs and notes that it follows.")


class Note(BaseModel):
    id: str

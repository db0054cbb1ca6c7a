"""The delivery of a work-up's note to a FHIR server, as callers see it."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

NoteFormat = Literal["markdown", "html", "fhir"]
DeliveryState = Literal["pending", "delivered", "failed", "not_sent"]
DeliveryCode = Literal[
    "no_patient",
    "rejected",
    "text_gone",
    "unreachable",
    "no_answer",
    "unauthorized",
    "refused",
    "server_error",
    "bad_response",
    "conflict",
    "internal_error",
]


class NoteDelivery(BaseModel):
    state: DeliveryState = Field(
        description="The state of the latest signed note's delivery or, after a rejection, of its retraction."
    )
    code: DeliveryCode | None = Field(description="Why the note was not sent, or why the last attempt failed.")
    message: str = Field(description="The state and its cause, as a sentence.")
    http_status: int | None = Field(description="The FHIR server's status code in the last attempt that failed.")
    detail: str | None = Field(
        default=None, description="The FHIR server's own error message. It is erased with the work-up's text."
    )
    tries: int = Field(description="How many attempts have been made.")
    next_try_at: datetime | None = Field(description="When the next attempt is due, if there is one.")
    document: str | None = Field(description="The `masterIdentifier` of the DocumentReference last delivered.")
    delivered_at: datetime | None = Field(description="When a note was last delivered.")
    outdated: bool = Field(
        description="Whether the work-up has changed since its last signed note, and needs a new signature."
    )

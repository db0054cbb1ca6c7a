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
    state: DeliveryState = Field(description="Of the latest signed note or, after a rejection, of its retraction.")
    code: DeliveryCode | None = Field(description="Why it was not sent, or why the last try failed.")
    message: str = Field(description="The same for people.")
    http_status: int | None = Field(description="The FHIR server's, for the last try that failed.")
    detail: str | None = Field(default=None, description="That server's own words. They are erased with the text.")
    tries: int
    next_try_at: datetime | None
    document: str | None = Field(description="The `masterIdentifier` of the DocumentReference last delivered.")
    delivered_at: datetime | None
    outdated: bool = Field(description="The work-up has changed since its last signed note, and needs a signature.")

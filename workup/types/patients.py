"""The patient whom a work-up is about. These details are treated as patient text, and never go into a prompt."""

import unicodedata
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from workup.types import limits


def _one_line(text: str) -> str:
    if any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in text):
        raise ValueError("it must be one line, with no control characters")
    return text


SingleLine = Annotated[str, Field(min_length=1, max_length=limits.PATIENT_FIELD_LENGTH), AfterValidator(_one_line)]


class Patient(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    id: SingleLine = Field(description="An identifier, such as a medical record number.")
    system: SingleLine | None = Field(
        default=None,
        pattern=r"^[A-Za-z][A-Za-z0-9+.-]*:\S+$",
        description="The URI of the identifier system that `id` belongs to, as in a FHIR Identifier.",
    )
    name: SingleLine | None = Field(default=None, description="The patient's name, as the note shows it.")

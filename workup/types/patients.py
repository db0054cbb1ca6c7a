"""Whom a work-up is about. It is patient text, and no prompt holds it."""

import unicodedata
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from workup.types import limits


def _one_line(text: str) -> str:
    if any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in text):
        raise ValueError("it must be one line, with no control characters")
    return text


Line = Annotated[str, Field(min_length=1, max_length=limits.PATIENT_FIELD_LENGTH), AfterValidator(_one_line)]


class Patient(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    id: Line = Field(description="An identifier, such as a medical record number.")
    system: Line | None = Field(
        default=None,
        pattern=r"^[A-Za-z][A-Za-z0-9+.-]*:\S+$",
        description="The URI of the numbering that `id` belongs to, as in a FHIR Identifier.",
    )
    name: Line | None = None

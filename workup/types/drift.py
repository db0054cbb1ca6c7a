"""How often reviewers correct and reject the model's outputs, over time."""

from datetime import date

from pydantic import BaseModel, Field


class FieldCorrections(BaseModel):
    corrected: int
    correction_rate: float = Field(description="Among all the reviewed outputs of its stage.")


class DriftRow(BaseModel):
    week: date = Field(description="The Monday, in UTC, of the week in which the model wrote the outputs.")
    release: str | None
    stage: str
    reviewed: int = Field(description="The model's outputs that were signed, amended or rejected.")
    corrected: int
    rejected: int = Field(description="With their work-ups. One may have been corrected too.")
    correction_rate: float
    rejection_rate: float
    fields: dict[str, FieldCorrections] = Field(description="By JSON Pointer. A list is one field.")


class Drift(BaseModel):
    weeks: list[date] = Field(description="Every week that is covered, oldest first. The last has not ended.")
    items: list[DriftRow] = Field(description="Oldest first. A week with no reviewed output has none.")

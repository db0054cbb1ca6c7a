"""How often reviewers correct and reject the model's outputs, over time."""

from datetime import date

from pydantic import BaseModel, Field


class FieldCorrections(BaseModel):
    corrected: int = Field(description="The number of outputs in which a reviewer changed this field.")
    correction_rate: float = Field(description="That number as a share of the stage's reviewed outputs.")


class DriftRow(BaseModel):
    week: date = Field(description="The Monday, in UTC, of the week in which the model wrote the outputs.")
    release: str | None = Field(description="The release that made the outputs.")
    stage: str = Field(description="The stage that made the outputs.")
    reviewed: int = Field(description="The number of the model's outputs that were signed, amended or rejected.")
    corrected: int = Field(description="The number that were amended.")
    rejected: int = Field(
        description="The number whose work-ups were rejected. An output can be both corrected and rejected."
    )
    correction_rate: float = Field(description="`corrected` as a share of `reviewed`.")
    rejection_rate: float = Field(description="`rejected` as a share of `reviewed`.")
    fields: dict[str, FieldCorrections] = Field(
        description="The corrections to each field, by JSON Pointer. A list counts as one field."
    )


class Drift(BaseModel):
    weeks: list[date] = Field(
        description="The Monday of each week in the report, oldest first. The last week has not ended yet."
    )
    items: list[DriftRow] = Field(
        description="A row for each week, release and stage that has reviewed outputs, oldest first."
    )

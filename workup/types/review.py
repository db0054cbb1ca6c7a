"""Review: when a stage waits for a person, and what that person sends and leaves behind."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from workup.types import limits
from workup.types.generation import Result
from workup.types.releases import ReleaseName, Sha256

Hold = Literal["always", "doubtful", "cut", "condition", "amended"]


class Conditions(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    below: float | None = Field(default=None, gt=0, le=1, description="Hold if a value's confidence is under this.")
    cut: bool = Field(default=False, description="Hold if a value was cut, or the tokens ran out.")
    when: str | None = Field(default=None, description="Hold if this expression is true.")


Rule = Literal["always"] | Conditions
# By stage. A stage has several when more than one release has a say.
Rules = dict[str, list[Rule]]


def holds_of(rule: Rule | None, result: Result) -> list[Hold]:
    """An output whose confidence was not measured counts as doubtful, so that no option of a request avoids a hold."""
    if not isinstance(rule, Conditions):
        return [rule] if rule else []
    sureness = min(result.confidence.values(), default=1) if result.confidence is not None else 0
    sureness = max(result.probabilities.values()) if result.probabilities else sureness
    found: dict[Hold, object] = {
        "doubtful": rule.below and sureness < rule.below,
        "cut": rule.cut and (result.cut or result.finish_reason != "stop"),
    }
    return [hold for hold, applies in found.items() if applies]


class Signature(BaseModel):
    by: str
    at: datetime
    workup_id: str
    seen: dict[str, str | None] = Field(
        description="Each job's `output_sha256` by its id, in the order of the stages. It is null once that is erased."
    )
    ledger_seq: int
    release: str | None = Field(default=None, description="Whose template renders the note that was signed.")
    release_sha256: str | None = None


class Review(BaseModel):
    state: Literal["needed", "signed", "partly_signed", "amended", "rejected", "lapsed", "skipped"] = Field(
        description="`partly_signed`: later stages have run since. `amended`: no signature covers an amendment. "
        "`lapsed`: its text went while it waited. `skipped`: it is a trial run, which cannot be signed."
    )
    stage: str | None = Field(default=None, description="With `needed`: the stage that it waits after.")
    reasons: list[Hold] = Field(default=[], description="With `needed`: why.")
    remaining: list[str] = Field(default=[], description="The stages that a signature lets run.")
    signatures: list[Signature] = Field(default=[], description="Those whose outputs are all still this work-up's.")


class _Decision(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, validate_by_name=True, serialize_by_alias=True)

    release: ReleaseName | None = Field(default=None, description="For the stages that then run. Default: its own.")


class AmendRequest(_Decision):
    stage: str = Field(max_length=64)
    index: int | None = Field(default=None, ge=0, description="For a stage with `for_each`: which item's output.")
    turn: int | None = Field(default=None, ge=1, description="For an interview: which question, for the dataset only.")
    parsed: JsonValue = Field(default=None, alias="json", description="The whole corrected output.")
    text: str | None = Field(default=None, description="The same as text, which is stored as it is.")
    reason: str = Field(default="", max_length=limits.REASON_LENGTH, description="It is erased with the text.")
    seen: list[Sha256] | None = Field(
        default=None, description="As for a signature. It is required if this stage or a later one has been amended."
    )

    @model_validator(mode="after")
    def _has_one_form(self) -> "AmendRequest":
        if (self.parsed is None) == (self.text is None):
            raise ValueError("give either `json` or `text`")
        return self


class SignRequest(_Decision):
    seen: list[Sha256] = Field(min_length=1, description="The `output_sha256` of each stage that you read, in order.")


class RejectRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    reason: str = Field(
        min_length=1, max_length=limits.REASON_LENGTH, description="The submitter sees it. It is erased with the text."
    )


class ReviewCount(BaseModel):
    release: str | None
    stage: str
    reviewed: int = Field(description="The model's outputs that were signed or amended.")
    changed: int = Field(description="Those that were amended.")


class ReviewCounts(BaseModel):
    items: list[ReviewCount]


class ListSearch(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(max_length=64, description="One of the stage file's `[lists]`.")
    words: str = Field(default="", max_length=200, description="An entry must hold each of them, in any case.")
    release: ReleaseName | None = None


class ListMatches(BaseModel):
    entries: list[str] = Field(description=f"The first {limits.LIST_MATCHES}.")
    total: int

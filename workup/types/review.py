"""The rules that hold a stage for a reviewer, and the requests and records of signing, amending and rejecting."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from workup.types import limits
from workup.types.generation import Result
from workup.types.releases import ReleaseName, Sha256

HoldReason = Literal["always", "doubtful", "cut", "condition", "amended"]


class ReviewConditions(BaseModel):
    """The output is held for review if any of these conditions is met."""

    model_config = ConfigDict(extra="forbid", strict=True)

    below: float | None = Field(
        default=None, gt=0, le=1, description="Hold if the confidence in any value is below this."
    )
    cut: bool = Field(default=False, description="Hold if a value was cut, or the tokens ran out.")
    when: str | None = Field(default=None, description="Hold if this expression is true.")


ReviewRule = Literal["always"] | ReviewConditions
# The rules by stage. A stage has several when the rules of more than one release apply to it.
ReviewRules = dict[str, list[ReviewRule]]


def hold_reasons(rule: ReviewRule | None, result: Result) -> list[HoldReason]:
    """An output with no measured confidence counts as doubtful, so that no request option can avoid a hold."""
    if not isinstance(rule, ReviewConditions):
        return [rule] if rule else []
    confidence = min(result.confidence.values(), default=1) if result.confidence is not None else 0
    confidence = max(result.probabilities.values()) if result.probabilities else confidence
    found: dict[HoldReason, object] = {
        "doubtful": rule.below and confidence < rule.below,
        "cut": rule.cut and (result.cut or result.finish_reason != "stop"),
    }
    return [hold for hold, applies in found.items() if applies]


class Signature(BaseModel):
    by: str = Field(description="Who signed: a key's name or a person's identity.")
    at: datetime = Field(description="When it was signed.")
    workup_id: str = Field(description="The id of the work-up that was signed.")
    seen: dict[str, str | None] = Field(
        description="The `output_sha256` of each signed job, by job id, in the order of the stages. A hash is null "
        "after an erasure."
    )
    ledger_seq: int = Field(description="The sequence number of the signature's entry in the ledger.")
    release: str | None = Field(default=None, description="The release whose template renders the signed note.")
    release_sha256: str | None = Field(default=None, description="That release's hash.")


class Review(BaseModel):
    state: Literal["needed", "signed", "partly_signed", "amended", "rejected", "lapsed", "skipped"] = Field(
        description="`needed`: it waits for a reviewer. `partly_signed`: more stages have run since it was signed. "
        "`amended`: it has an amendment that nobody has signed. `lapsed`: its text expired or was erased while it "
        "waited. `skipped`: it is a trial run, which cannot be signed."
    )
    stage: str | None = Field(default=None, description="If review is needed: the stage after which it is held.")
    reasons: list[HoldReason] = Field(default=[], description="If review is needed: why it is held.")
    remaining: list[str] = Field(default=[], description="The stages that will run once it is signed.")
    signatures: list[Signature] = Field(
        default=[], description="The signatures that still apply, because none of their outputs has been replaced."
    )


class _ReviewRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, validate_by_name=True, serialize_by_alias=True)

    release: ReleaseName | None = Field(
        default=None, description="The release for the stages that run next. Default: the work-up's own."
    )


class AmendRequest(_ReviewRequest):
    stage: str = Field(max_length=64, description="The stage whose output to replace.")
    index: int | None = Field(
        default=None,
        ge=0,
        description="For a stage with `for_each`: the index of the item whose output to replace, from 0.",
    )
    turn: int | None = Field(
        default=None,
        ge=1,
        description="For an interview: the number of the question to correct. The correction goes only into the "
        "training dataset.",
    )
    parsed: JsonValue = Field(
        default=None, alias="json", description="The whole corrected output, as a JSON value. Give this or `text`."
    )
    text: str | None = Field(
        default=None, description="The whole corrected output as text, which is stored unchanged. Give this or `json`."
    )
    reason: str = Field(
        default="",
        max_length=limits.REASON_LENGTH,
        description="Why the output was changed. It is erased with the text.",
    )
    seen: list[Sha256] | None = Field(
        default=None,
        description="The `output_sha256` of each output that you read, in order. It is required if this stage or a "
        "later one has already been amended.",
    )

    @model_validator(mode="after")
    def _has_one_form(self) -> "AmendRequest":
        if (self.parsed is None) == (self.text is None):
            raise ValueError("give either `json` or `text`")
        return self


class SignRequest(_ReviewRequest):
    seen: list[Sha256] = Field(
        min_length=1,
        description="The `output_sha256` of each output that you read, in order. It proves that you sign what you saw.",
    )


class RejectRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)

    reason: str = Field(
        min_length=1,
        max_length=limits.REASON_LENGTH,
        description="Why the work-up is rejected. The submitter sees it, and it is erased with the text.",
    )


class ReviewCount(BaseModel):
    release: str | None = Field(description="The release that made the outputs.")
    stage: str = Field(description="The stage that made the outputs.")
    reviewed: int = Field(description="The number of the model's outputs that were signed or amended.")
    changed: int = Field(description="The number that were amended.")


class ReviewCounts(BaseModel):
    items: list[ReviewCount] = Field(description="The counts for each release and stage.")


class ListSearch(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(max_length=64, description="The name of one of the stage file's `[lists]`.")
    words: str = Field(
        default="", max_length=200, description="Words that an entry must all contain, ignoring letter case."
    )
    release: ReleaseName | None = Field(
        default=None, description="The release whose list to search, if not the default one."
    )


class ListMatches(BaseModel):
    entries: list[str] = Field(description=f"The first {limits.LIST_MATCHES} matching entries.")
    total: int = Field(description="The number of entries that match.")

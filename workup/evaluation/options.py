"""The options that determine a batch's output. A file can only be resumed with the options that it began with."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_serializer, field_validator, model_validator

from workup.evaluation import answers
from workup.evaluation.answers import ABSENT
from workup.types import BASE, Group, JobRequest, ReleaseName, limits
from workup.types.requests import Choice

# The defaults of the batch script that Workup replaced, for rows that hold a prompt. A work-up is greedy by default,
# and uses its stages' own limits.
_PROMPT_DEFAULTS = {"max_new_tokens": 1024, "temperature": 0.2, "top_p": 0.95, "repetition_penalty": 1.05}
_IN_EVERY_REQUEST = {*_PROMPT_DEFAULTS, "on_limit", "on_cut", "constrain", "group"}
_FOR_PROMPTS = ("stage", "template", "response_format", "schema_", "labels", "instruction", "shuffle_labels")


class BatchOptions(BaseModel):
    """Each field is the command-line option of the same name."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    prompt_column: str | None = None
    attach_column: list[str] = []
    # Left out of the options' hash, because attachments are identified by their contents and not their folder.
    attach_root: Path | None = Field(None, exclude=True)
    answer_column: str | None = None
    answer_field: list[Annotated[str, Field(min_length=1)]] = Field([], exclude_if=lambda fields: not fields)
    group_column: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    max_rows: int | None = Field(None, ge=1)

    # None means the server's default when a file begins. The file's journal then records that release.
    release: ReleaseName | None = None
    workup: bool = False
    chain: str | None = Field(None, min_length=1)
    stages: list[str] | None = Field(None, min_length=1)
    skip_review: bool = False
    stage: str = BASE
    template: bool = True
    response_format: Literal["auto", "text", "json"] | None = None
    schema_: dict[str, Any] | None = Field(None, alias="schema")
    constrain: bool = True

    marker: str | None = Field(None, min_length=1)
    instruction: str | None = Field(None, min_length=1)
    labels: Annotated[list[Choice], Field(min_length=2, max_length=limits.CHOICES)] | None = None
    shuffle_labels: bool = False
    confidence: bool = False

    max_new_tokens: int | None = Field(None, ge=1, le=limits.NEW_TOKENS)
    on_limit: Literal["fail", "close"] | None = None
    on_cut: Literal["report", "fail"] | None = None
    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, gt=0, le=1)
    repetition_penalty: float | None = Field(None, ge=0.01, le=10)
    seed: int = Field(42, ge=0, le=2**32)
    group: Group | None = None

    @field_validator("answer_field", mode="before")
    @classmethod
    def _answer_field_as_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @field_serializer("answer_field")
    def _serialize_answer_field(self, fields: list[str]) -> list[str] | str:
        """A journal identifies its options by their hash, and version 0829914 hashed a single field as a string."""
        return fields[0] if len(fields) == 1 else fields

    @property
    def paths(self) -> list[answers.FieldPath]:
        return list(dict.fromkeys(map(answers.parse_field_path, self.answer_field)))

    def answer_at(self, answer: Any, path: answers.FieldPath) -> Any:
        """A field of an answer that is a whole output. For a work-up, the answer may omit the stage's name."""
        found = answers.value_at(answer, path) if answer else ABSENT
        return answers.value_at(answer, path[1:]) if found is ABSENT and self.workup and answer and path[1:] else found

    @model_validator(mode="after")
    def _check_conflicts(self) -> Self:
        misplaced = [name for name in _FOR_PROMPTS if getattr(self, name) != BatchOptions.model_fields[name].default]
        named = "".join(misplaced[:1]).strip("_").replace("_", "-").replace("template", "no-template")
        labels, cases = self.labels or [], "--chain" if self.chain else "--workup"
        wants_json = self.schema_ is not None or self.response_format == "json"
        conflicts = {
            f"--{named} is for prompts. With {cases}, the stage file decides": self.workup and misplaced,
            "--stages goes with --workup. For prompts, give --stage": self.stages and not self.workup,
            "--skip-review goes with --workup, since only work-ups are reviewed": self.skip_review and not self.workup,
            "--attach-root needs --attach-column": self.attach_root and not self.attach_column,
            "--attach-root names no folder": self.attach_root and not self.attach_root.is_dir(),
            "files need the chat template, which --no-template turns off": self.attach_column and not self.template,
            "--shuffle-labels needs --labels": self.shuffle_labels and not labels,
            "{labels} in --instruction needs --labels": "{labels}" in (self.instruction or "") and not labels,
            "--confidence needs the grammar, and --labels or JSON output": self.confidence
            and not (self.constrain and (labels or self.workup or self._format() != "text")),
            "with --confidence each whole label is scored, so --temperature has no effect": (
                self.confidence and labels and self.temperature
            ),
            "--labels names a label twice": len({label.lower() for label in labels}) < len(labels),
            "--labels make the output one label, so it cannot be JSON": labels and (wants_json or self.answer_field),
            "--answer-field needs JSON output. Give --schema, --response-format json, --stage or --workup": (
                self.answer_field and not self.workup and self._format() == "text"
            ),
        }
        for message, found in conflicts.items():
            if found:
                raise ValueError(message)
        JobRequest.model_validate({} if self.workup else self.request_fields())
        return self

    def request_fields(self) -> dict[str, Any]:
        """What every row's request has in common."""
        shared = self.model_dump(include=_IN_EVERY_REQUEST, exclude_none=True)
        if self.workup:
            fields = {**shared, "stages": self.stages, **self.model_dump(include={"chain"}, exclude_none=True)}
            fields |= {"skip_review": True} if self.skip_review else {}
        else:
            form = {"response_format": self._format(), "schema": self.schema_}
            choices = self.labels if self.constrain else None
            fields = {**_PROMPT_DEFAULTS, **shared, **form, "stage": self.stage, "choices": choices}
        if self.confidence:
            fields |= {"choose": "likeliest", "temperature": 0} if self.labels else {"confidence": True}
        # The priority is low even on a temporary server, so that a row is the same request wherever it is resumed.
        return {**fields, "do_sample": bool(fields.get("temperature")), "priority": "low"}

    def _format(self) -> str:
        is_text = self.labels or (self.stage == BASE and self.schema_ is None)
        return self.response_format or ("text" if is_text else "auto")

"""An interview: the model's questions, and the patient's answers."""

from pydantic import BaseModel, ConfigDict, Field, model_validator

from workup.types import limits
from workup.types.generation import Message, Result

# The `name` of a message that holds one of the model's questions.
MODEL_SPEAKER_NAME = "model"


class InterviewConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    max_turns: int = Field(default=12, ge=1, le=limits.TURNS, description="The interview ends after this many answers.")
    until: str | None = Field(
        default=None, description="An expression over the stage's output. The interview ends when it is true."
    )


class TurnRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    turn: int | None = Field(
        default=None,
        ge=1,
        le=limits.WORKUP_JOBS,
        description="The number of the question being answered, from the work-up's `waiting_for.turn`.",
    )
    text: str | None = Field(default=None, max_length=limits.ANSWER_LENGTH, description="The patient's answer.")
    done: bool = Field(default=False, description="End the interview, after recording `text` if it is given.")

    @model_validator(mode="after")
    def _validate(self) -> "TurnRequest":
        if self.text is not None and not self.text.strip():
            raise ValueError("the answer is empty")
        if (self.turn is None) if self.text else not self.done:
            raise ValueError('give `turn` and `text`, or `"done": true`')
        return self


class Answer(BaseModel):
    """What the ledger hashes for an answer. The salt prevents guessing a short answer after it has been erased."""

    turn: int
    text: str
    salt: str


class Transcript(BaseModel):
    messages: list[Message] = Field(
        description="The case, followed by each answered question and its answer. It can be submitted as a `case`."
    )


def question_in(result: Result) -> str | None:
    """The output's text, or the `question` field of its JSON."""
    found = result.json.get("question") if isinstance(result.json, dict) else result.text
    return found.strip() or None if isinstance(found, str) else None

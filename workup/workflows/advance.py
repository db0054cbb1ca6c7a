"""The state machine of a work-up, as one pure function. Every change to a work-up ends by calling it.

    queued → running → succeeded | failed | cancelled | needs_review        any status → rejected

A signature, an amendment or a resume sets it running again. Only `rejected` is final.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from workup.types import ENDED, Hold, Status, WorkupStatus


class Step(NamedTuple):
    """A stage's current job."""

    stage: str
    status: Status
    # Why its output needs a signature.
    holds: Sequence[Hold] = ()
    is_signed: bool = False


@dataclass(frozen=True)
class State:
    # The stages that were asked for, and the steps so far, which are the first of them.
    stages: Sequence[str]
    steps: Sequence[Step]
    # It was amended after a hold or a signature, so the whole needs a signature at its end.
    needs_signature: bool = False
    # Its submitter took it back while it waited, or its text has gone.
    is_stopped: bool = False
    is_rejected: bool = False


class Waiting(NamedTuple):
    step: int
    reasons: Sequence[Hold]


class Decision(NamedTuple):
    status: WorkupStatus
    # The stage to create a job for.
    run: str | None = None
    # The review that it waits for, or would wait for if it had not been stopped.
    review: Waiting | None = None


def advance(state: State) -> Decision:
    steps = state.steps
    if state.is_rejected:
        return Decision("rejected")
    if any(step.status not in ENDED for step in steps):
        return Decision("queued" if all(step.status == "queued" for step in steps) else "running")
    for step in steps:
        if step.status in ("failed", "cancelled"):
            return Decision("failed" if step.status == "failed" else "cancelled")

    review, remaining = _review(state), state.stages[len(steps) :]
    if not (review or remaining):
        return Decision("succeeded")
    if state.is_stopped:
        return Decision("cancelled", review=review)
    if review:
        return Decision("needs_review", review=review)
    return Decision("running" if steps else "queued", run=remaining[0])


def _review(state: State) -> Waiting | None:
    for place, step in enumerate(state.steps):
        if step.holds and not step.is_signed:
            return Waiting(place, step.holds)
    if state.needs_signature and len(state.steps) == len(state.stages):
        return Waiting(len(state.steps) - 1, ["amended"])
    return None

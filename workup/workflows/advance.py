"""The state machine of a work-up, as one pure function. Every change to a work-up ends by calling it.

    queued → running → succeeded | failed | cancelled | needs_review | needs_input        any status → rejected

An answer, a signature, an amendment or a resume sets it running again. Only `rejected` is final.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workup.errors import JobError
from workup.stages import Stage, expressions
from workup.types import ENDED_STATUSES, HoldReason, JobStatus, WorkupStatus, limits


class Step(NamedTuple):
    """A work-up's current job. A stage has one step, or one for each question or item, or none if it was skipped."""

    stage: str
    status: JobStatus
    # Why its output needs a signature.
    holds: Sequence[HoldReason] = ()
    is_signed: bool = False
    is_question: bool = False
    is_answered: bool = False


@dataclass(frozen=True)
class WorkupState:
    # The stages that were asked for, and the steps so far, in order.
    stages: Sequence[str]
    steps: Sequence[Step]
    skipped: Collection[str] = ()
    # The interviews that have ended.
    closed: Collection[str] = ()
    # The work-up was amended after a hold or a signature, so it needs a new signature when it ends.
    needs_signature: bool = False
    # The submitter cancelled the work-up while it waited, or its text has expired or was erased.
    is_stopped: bool = False
    is_rejected: bool = False
    # A replay's steps do not depend on one another, so one that fails does not stop the others.
    is_replay: bool = False
    # The case is the transcript of a finished interview, so interview stages are skipped.
    is_interviewed: bool = False
    chain: str | None = None


@dataclass(frozen=True)
class AdvanceContext:
    """What decides the next stage. The outputs and inputs are lazy, so text is decrypted only if a stage needs it."""

    stages: Mapping[str, Stage] = field(default_factory=dict)
    # Each returns a mapping by stage name.
    outputs: Callable[[], Mapping[str, Any]] = dict
    inputs: Callable[[], Mapping[str, str]] = dict


class PendingReview(NamedTuple):
    step: int
    reasons: Sequence[HoldReason]


class RunStage(NamedTuple):
    stage: str
    is_question: bool = False
    # With `for_each`: the JSON of each item, which gets a job of its own.
    items: Sequence[str] = ()


class SkipStage(NamedTuple):
    stage: str


class CloseInterview(NamedTuple):
    stage: str


class FailStage(NamedTuple):
    stage: str
    error: JobError


class CancelOtherItems(NamedTuple):
    """One item of a fan-out failed or was cancelled, so the items that are still running are cancelled."""


Action = RunStage | SkipStage | CloseInterview | FailStage | CancelOtherItems


def advance(state: WorkupState, context: AdvanceContext) -> Action | WorkupStatus:
    """Returns the next action, or the work-up's status if there is none. After an action, call it again."""
    statuses = {step.status for step in state.steps}
    if state.is_rejected:
        return "rejected"
    if statuses - ENDED_STATUSES:
        if statuses & {"failed", "cancelled"} and not state.is_replay:
            return CancelOtherItems()
        return "queued" if statuses == {"queued"} else "running"
    if statuses - {"succeeded"}:
        return "failed" if "failed" in statuses else "cancelled"

    review, remaining = pending_review(state), unfinished_stages(state)
    if not (review or remaining):
        return "succeeded"
    if state.is_stopped:
        return "cancelled"
    if review:
        return "needs_review"
    try:
        return _next_action(state, remaining[0], context)
    except JobError as error:
        return FailStage(remaining[0], error)


def unfinished_stages(state: WorkupState) -> Sequence[str]:
    """Returns the stages from the first one that was not skipped and still lacks an output."""
    for position, stage in enumerate(state.stages):
        own = [step for step in state.steps if step.stage == stage]
        has_all_outputs = own and all(step.status == "succeeded" for step in own)
        if stage not in state.skipped and not (has_all_outputs and (stage in state.closed or not own[0].is_question)):
            return state.stages[position:]
    return []


def pending_review(state: WorkupState) -> PendingReview | None:
    """Returns the step that waits for a signature, if any.

    An interview is reviewed only after it has ended, so that no patient waits for a reviewer between two questions.
    """
    remaining = unfinished_stages(state)
    for position, step in enumerate(state.steps):
        if step.holds and not step.is_signed and step.stage not in remaining:
            return PendingReview(position, step.holds)
    if state.needs_signature and not remaining:
        return PendingReview(len(state.steps) - 1, ["amended"])
    return None


def _next_action(state: WorkupState, name: str, context: AdvanceContext) -> Action | WorkupStatus:
    stage = context.stages.get(name) or Stage()
    if questions := [step for step in state.steps if step.stage == name]:
        if not questions[-1].is_answered:
            return "needs_input"
        if not stage.interview or len(questions) >= stage.interview.max_turns:
            return CloseInterview(name)
        return _require_within_step_limit(state, RunStage(name, is_question=True))
    if stage.interview and state.is_interviewed:
        return SkipStage(name)
    if stage.when and not expressions.is_true(stage.when, context.outputs(), f"stages.{name}.when"):
        return SkipStage(name)
    items = expressions.items_of(stage.for_each, context.outputs(), f"stages.{name}.for_each") if stage.for_each else ()
    if stage.for_each and not items:
        return SkipStage(name)
    if stage.needs_input_in(state.chain) and name not in context.inputs():
        return "needs_input"
    return _require_within_step_limit(state, RunStage(name, bool(stage.interview), items))


def _require_within_step_limit(state: WorkupState, run: RunStage) -> RunStage:
    if len(state.steps) + max(1, len(run.items)) > limits.WORKUP_JOBS:
        raise JobError(
            "too_many_items", f"A work-up may have {limits.WORKUP_JOBS} questions, items and other steps in all."
        )
    return run

"""The state machine of a work-up, as one pure function. Every change to a work-up ends by calling it.

    queued → running → succeeded | failed | cancelled | needs_review | needs_input        any status → rejected

An answer, a signature, an amendment or a resume sets it running again. Only `rejected` is final.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workup.errors import JobError
from workup.stages import Stage, expressions
from workup.types import ENDED, Hold, Status, WorkupStatus, limits


class Step(NamedTuple):
    """A work-up's current job. A stage has one step, or one for each question or item, or none if it was skipped."""

    stage: str
    status: Status
    # Why its output needs a signature.
    holds: Sequence[Hold] = ()
    is_signed: bool = False
    is_question: bool = False
    is_answered: bool = False


@dataclass(frozen=True)
class State:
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
class Facts:
    """What decides the next stage. The outputs and inputs are lazy, so text is decrypted only if a stage needs it."""

    stages: Mapping[str, Stage] = field(default_factory=dict)
    # Each returns a mapping by stage name.
    outputs: Callable[[], Mapping[str, Any]] = dict
    inputs: Callable[[], Mapping[str, str]] = dict


class Waiting(NamedTuple):
    step: int
    reasons: Sequence[Hold]


class Run(NamedTuple):
    stage: str
    is_question: bool = False
    # With `for_each`: the JSON of each item, which gets a job of its own.
    items: Sequence[str] = ()


class Skip(NamedTuple):
    stage: str


class CloseInterview(NamedTuple):
    stage: str


class Fail(NamedTuple):
    stage: str
    error: JobError


class CancelRest(NamedTuple):
    """One item of a fan-out failed or was cancelled, so the items that are still running are cancelled."""


Action = Run | Skip | CloseInterview | Fail | CancelRest


def advance(state: State, facts: Facts) -> Action | WorkupStatus:
    """Returns the next action, or the work-up's status if there is none. After an action, call it again."""
    statuses = {step.status for step in state.steps}
    if state.is_rejected:
        return "rejected"
    if statuses - ENDED:
        if statuses & {"failed", "cancelled"} and not state.is_replay:
            return CancelRest()
        return "queued" if statuses == {"queued"} else "running"
    if statuses - {"succeeded"}:
        return "failed" if "failed" in statuses else "cancelled"

    review, remaining = pending_review(state), unfinished(state)
    if not (review or remaining):
        return "succeeded"
    if state.is_stopped:
        return "cancelled"
    if review:
        return "needs_review"
    try:
        return _next(state, remaining[0], facts)
    except JobError as error:
        return Fail(remaining[0], error)


def unfinished(state: State) -> Sequence[str]:
    """Returns the stages from the first one that was not skipped and still lacks an output."""
    for place, stage in enumerate(state.stages):
        own = [step for step in state.steps if step.stage == stage]
        is_whole = own and all(step.status == "succeeded" for step in own)
        if stage not in state.skipped and not (is_whole and (stage in state.closed or not own[0].is_question)):
            return state.stages[place:]
    return []


def pending_review(state: State) -> Waiting | None:
    """Returns the step that waits for a signature, if any.

    An interview is reviewed only after it has ended, so that no patient waits for a reviewer between two questions.
    """
    remaining = unfinished(state)
    for place, step in enumerate(state.steps):
        if step.holds and not step.is_signed and step.stage not in remaining:
            return Waiting(place, step.holds)
    if state.needs_signature and not remaining:
        return Waiting(len(state.steps) - 1, ["amended"])
    return None


def _next(state: State, name: str, facts: Facts) -> Action | WorkupStatus:
    stage = facts.stages.get(name) or Stage()
    if questions := [step for step in state.steps if step.stage == name]:
        if not questions[-1].is_answered:
            return "needs_input"
        if not stage.interview or len(questions) >= stage.interview.max_turns:
            return CloseInterview(name)
        return _within_limit(state, Run(name, is_question=True))
    if stage.interview and state.is_interviewed:
        return Skip(name)
    if stage.when and not expressions.is_true(stage.when, facts.outputs(), f"stages.{name}.when"):
        return Skip(name)
    items = expressions.items_of(stage.for_each, facts.outputs(), f"stages.{name}.for_each") if stage.for_each else ()
    if stage.for_each and not items:
        return Skip(name)
    if stage.waits_in(state.chain) and name not in facts.inputs():
        return "needs_input"
    return _within_limit(state, Run(name, bool(stage.interview), items))


def _within_limit(state: State, run: Run) -> Run:
    if len(state.steps) + max(1, len(run.items)) > limits.STEPS:
        raise JobError("too_many_items", f"A work-up may have {limits.STEPS} questions, items and other steps in all.")
    return run

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workup.stages import Stage
from workup.workflows.advance import (
    AdvanceContext,
    CancelOtherItems,
    CloseInterview,
    FailStage,
    PendingReview,
    RunStage,
    SkipStage,
    Step,
    WorkupState,
    advance,
    pending_review,
)

DONE, HELD, SIGNED = Step("a", "succeeded"), Step("a", "succeeded", ["always"]), Step("a", "succeeded", ["cut"], True)
ASKED = Step("a", "succeeded", is_question=True)
ANSWERED = ASKED._replace(is_answered=True)


@pytest.mark.parametrize(
    "state, decision",
    [
        (WorkupState("ab", []), RunStage("a")),
        (WorkupState("ab", [Step("a", "queued")]), "queued"),
        (WorkupState("ab", [DONE, Step("b", "queued")]), "running"),
        (WorkupState("ab", [DONE]), RunStage("b")),
        (WorkupState("ab", [SIGNED]), RunStage("b")),
        (WorkupState("a", [DONE]), "succeeded"),
        (WorkupState("a", [DONE], is_stopped=True), "succeeded"),
        (WorkupState("ab", [DONE], is_stopped=True), "cancelled"),
        (WorkupState("ab", [DONE, Step("b", "failed")]), "failed"),
        (WorkupState("ab", [DONE, Step("b", "failed"), Step("b", "running")]), CancelOtherItems()),
        (WorkupState("ab", [DONE, Step("b", "failed"), Step("b", "running")], is_replay=True), "running"),
        (WorkupState("ab", [DONE], skipped="b"), "succeeded"),
        (WorkupState("ab", [DONE], needs_signature=True), RunStage("b")),
        (WorkupState("a", [SIGNED], is_rejected=True), "rejected"),
    ],
)
def test_what_happens_next(state, decision):
    assert advance(state, AdvanceContext()) == decision


@pytest.mark.parametrize(
    "state, waiting",
    [
        (WorkupState("a", [HELD]), PendingReview(0, ["always"])),
        (WorkupState("abc", [HELD, Step("b", "succeeded")]), PendingReview(0, ["always"])),
        (WorkupState("a", [DONE], needs_signature=True), PendingReview(0, ["amended"])),
        (WorkupState("ab", [ANSWERED, ANSWERED._replace(holds=["cut"])], closed="a"), PendingReview(1, ["cut"])),
    ],
)
def test_what_waits_for_review(state, waiting):
    assert (advance(state, AdvanceContext()), pending_review(state)) == ("needs_review", waiting)


@pytest.mark.parametrize(
    "state, decision",
    [
        (WorkupState("ab", []), RunStage("a", is_question=True)),
        (WorkupState("ab", [], is_interviewed=True), SkipStage("a")),
        (WorkupState("ab", [ASKED]), "needs_input"),
        (WorkupState("ab", [ASKED._replace(holds=["always"])]), "needs_input"),
        (WorkupState("ab", [ASKED], is_stopped=True), "cancelled"),
        (WorkupState("ab", [ASKED], closed="a"), RunStage("b")),
        (WorkupState("ab", [ANSWERED]), RunStage("a", is_question=True)),
        (WorkupState("ab", [ANSWERED, ANSWERED]), CloseInterview("a")),
    ],
)
def test_an_interview_asks_until_it_ends(state, decision):
    assert advance(state, AdvanceContext({"a": Stage(interview={"max_turns": 2})})) == decision


def decision_after(output, inputs=(), **keys):
    facts = AdvanceContext({"b": Stage(**keys)}, lambda: {"a": output}, lambda: dict(inputs))
    decision = advance(WorkupState("ab", [DONE]), facts)
    return decision.error.code if isinstance(decision, FailStage) else decision


def test_the_next_stage_depends_on_outputs_and_inputs():
    assert decision_after({"urgent": True}, when="a.urgent") == RunStage("b")
    assert decision_after({"urgent": False}, when="a.urgent", needs_input=True) == SkipStage("b")
    assert decision_after({"urgent": True}, when="a.urgent", needs_input=True) == "needs_input"
    assert decision_after({}, {"b": "Clear lungs."}, needs_input=True) == RunStage("b")
    assert decision_after({"items": ["é", {"x": 1}]}, for_each="a.items") == RunStage("b", items=['"é"', '{"x": 1}'])
    assert decision_after({"items": []}, for_each="a.items") == SkipStage("b")
    assert len(decision_after([0] * 64, for_each="a").items) == 64
    assert decision_after([0] * 65, for_each="a") == "too_many_items"


@pytest.mark.parametrize(
    "expression",
    [
        "a.missing",
        "not a.missing",
        "a.missing == 'high'",
        "a.missing != 'high'",
        "a.missing in ['high']",
        "'high' in a.missing",
        "a.missing and false",
        "a.missing | length > 0",
        "a.missing is none",
        "a.missing is true",
        "a.missing is string",
        "a.items",
        "a.keys",
        "a.list[5]",
        "a.list | map(attribute='missing') | list",
        "a.list | selectattr('missing') | list",
        "a.list | selectattr('missing', 'eq', 1) | list",
        "a.list | selectattr('missing', 'true') | list",
        "[a.missing]",
        "a.text > 3",
        "a.text.__class__",
        "1 / 0",
    ],
)
def test_an_expression_that_fails_is_never_false(expression):
    output = {"text": "Secret.", "list": [{"x": 1}]}
    assert decision_after(output, when=expression) == decision_after(output, for_each=expression) == "expression_failed"


@pytest.mark.parametrize(
    "expression, runs",
    [
        ("a.missing is defined", False),
        ("a.missing | default(true)", True),
        ("a.get('missing', 1)", True),
        ("'missing' in a", False),
        ("a.list | selectattr('x', 'eq', 2)", False),
        ("a.list | selectattr('x', 'eq', 1)", True),
        ("not (a.list | selectattr('x', 'eq', 2))", True),
    ],
)
def test_an_expression_can_allow_for_a_missing_field_and_filter_a_list(expression, runs):
    assert decision_after({"list": [{"x": 1}]}, when=expression) == (RunStage("b") if runs else SkipStage("b"))


STATUSES = st.sampled_from(["succeeded"] * 6 + ["queued", "running", "failed", "cancelled"])
STEPS = st.tuples(STATUSES, st.sampled_from([(), ["doubtful"]]), st.booleans())


@given(st.lists(STEPS, max_size=4), st.integers(0, 2), st.booleans(), st.booleans(), st.booleans())
def test_nothing_runs_or_succeeds_past_an_unsigned_hold_or_an_unfinished_step(drawn, more, amended, stopped, rejected):
    steps = [Step(stage, *each) for stage, each in zip("abcdef", drawn, strict=False)]
    stages = "abcdef"[: max(1, len(steps) + more)]
    state = WorkupState(stages, steps, needs_signature=amended, is_stopped=stopped, is_rejected=rejected)
    decision = advance(state, AdvanceContext())
    if isinstance(decision, RunStage) or decision == "succeeded":
        assert all(step.status == "succeeded" and (step.is_signed or not step.holds) for step in steps)
        assert not rejected and not (stopped and isinstance(decision, RunStage))

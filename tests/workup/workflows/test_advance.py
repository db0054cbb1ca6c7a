import pytest
from hypothesis import given
from hypothesis import strategies as st

from workup.stages import Stage
from workup.workflows.advance import (
    CancelRest,
    CloseInterview,
    Facts,
    Fail,
    Run,
    Skip,
    State,
    Step,
    Waiting,
    advance,
    pending_review,
)

DONE, HELD, SIGNED = Step("a", "succeeded"), Step("a", "succeeded", ["always"]), Step("a", "succeeded", ["cut"], True)
ASKED = Step("a", "succeeded", is_question=True)
ANSWERED = ASKED._replace(is_answered=True)


@pytest.mark.parametrize(
    "state, decision",
    [
        (State("ab", []), Run("a")),
        (State("ab", [Step("a", "queued")]), "queued"),
        (State("ab", [DONE, Step("b", "queued")]), "running"),
        (State("ab", [DONE]), Run("b")),
        (State("ab", [SIGNED]), Run("b")),
        (State("a", [DONE]), "succeeded"),
        (State("a", [DONE], is_stopped=True), "succeeded"),
        (State("ab", [DONE], is_stopped=True), "cancelled"),
        (State("ab", [DONE, Step("b", "failed")]), "failed"),
        (State("ab", [DONE, Step("b", "failed"), Step("b", "running")]), CancelRest()),
        (State("ab", [DONE, Step("b", "failed"), Step("b", "running")], is_replay=True), "running"),
        (State("ab", [DONE], skipped="b"), "succeeded"),
        (State("ab", [DONE], needs_signature=True), Run("b")),
        (State("a", [SIGNED], is_rejected=True), "rejected"),
    ],
)
def test_what_happens_next(state, decision):
    assert advance(state, Facts()) == decision


@pytest.mark.parametrize(
    "state, waiting",
    [
        (State("a", [HELD]), Waiting(0, ["always"])),
        (State("abc", [HELD, Step("b", "succeeded")]), Waiting(0, ["always"])),
        (State("a", [DONE], needs_signature=True), Waiting(0, ["amended"])),
        (State("ab", [ANSWERED, ANSWERED._replace(holds=["cut"])], closed="a"), Waiting(1, ["cut"])),
    ],
)
def test_what_waits_for_review(state, waiting):
    assert (advance(state, Facts()), pending_review(state)) == ("needs_review", waiting)


@pytest.mark.parametrize(
    "state, decision",
    [
        (State("ab", []), Run("a", is_question=True)),
        (State("ab", [], is_interviewed=True), Skip("a")),
        (State("ab", [ASKED]), "needs_input"),
        (State("ab", [ASKED._replace(holds=["always"])]), "needs_input"),
        (State("ab", [ASKED], is_stopped=True), "cancelled"),
        (State("ab", [ASKED], closed="a"), Run("b")),
        (State("ab", [ANSWERED]), Run("a", is_question=True)),
        (State("ab", [ANSWERED, ANSWERED]), CloseInterview("a")),
    ],
)
def test_an_interview_asks_until_it_ends(state, decision):
    assert advance(state, Facts({"a": Stage(interview={"max_turns": 2})})) == decision


def after(output, inputs=(), **keys):
    facts = Facts({"b": Stage(**keys)}, lambda: {"a": output}, lambda: dict(inputs))
    decision = advance(State("ab", [DONE]), facts)
    return decision.error.code if isinstance(decision, Fail) else decision


def test_the_next_stage_depends_on_outputs_and_inputs():
    assert after({"urgent": True}, when="a.urgent") == Run("b")
    assert after({"urgent": False}, when="a.urgent", needs_input=True) == Skip("b")
    assert after({"urgent": True}, when="a.urgent", needs_input=True) == "needs_input"
    assert after({}, {"b": "Clear lungs."}, needs_input=True) == Run("b")
    assert after({"items": ["é", {"x": 1}]}, for_each="a.items") == Run("b", items=['"é"', '{"x": 1}'])
    assert after({"items": []}, for_each="a.items") == Skip("b")
    assert len(after([0] * 64, for_each="a").items) == 64
    assert after([0] * 65, for_each="a") == "too_many_items"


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
    assert after(output, when=expression) == after(output, for_each=expression) == "expression_failed"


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
    assert after({"list": [{"x": 1}]}, when=expression) == (Run("b") if runs else Skip("b"))


STATUSES = st.sampled_from(["succeeded"] * 6 + ["queued", "running", "failed", "cancelled"])
STEPS = st.tuples(STATUSES, st.sampled_from([(), ["doubtful"]]), st.booleans())


@given(st.lists(STEPS, max_size=4), st.integers(0, 2), st.booleans(), st.booleans(), st.booleans())
def test_nothing_runs_or_succeeds_past_an_unsigned_hold_or_an_unfinished_step(drawn, more, amended, stopped, rejected):
    steps = [Step(stage, *each) for stage, each in zip("abcdef", drawn, strict=False)]
    stages = "abcdef"[: max(1, len(steps) + more)]
    state = State(stages, steps, needs_signature=amended, is_stopped=stopped, is_rejected=rejected)
    decision = advance(state, Facts())
    if isinstance(decision, Run) or decision == "succeeded":
        assert all(step.status == "succeeded" and (step.is_signed or not step.holds) for step in steps)
        assert not rejected and not (stopped and isinstance(decision, Run))

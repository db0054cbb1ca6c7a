import pytest
from hypothesis import given
from hypothesis import strategies as st

from workup.workflows.advance import Decision, State, Step, Waiting, advance

DONE, HELD, SIGNED = Step("a", "succeeded"), Step("a", "succeeded", ["always"]), Step("a", "succeeded", ["cut"], True)


@pytest.mark.parametrize(
    "state, decision",
    [
        (State("ab", []), Decision("queued", run="a")),
        (State("ab", [Step("a", "queued")]), Decision("queued")),
        (State("ab", [DONE, Step("b", "queued")]), Decision("running")),
        (State("ab", [DONE]), Decision("running", run="b")),
        (State("ab", [SIGNED]), Decision("running", run="b")),
        (State("a", [DONE]), Decision("succeeded")),
        (State("a", [DONE], is_stopped=True), Decision("succeeded")),
        (State("ab", [DONE], is_stopped=True), Decision("cancelled")),
        (State("ab", [DONE, Step("b", "failed")]), Decision("failed")),
        (State("a", [HELD]), Decision("needs_review", review=Waiting(0, ["always"]))),
        (State("abc", [HELD, Step("b", "succeeded")]), Decision("needs_review", review=Waiting(0, ["always"]))),
        (State("ab", [DONE], needs_signature=True), Decision("running", run="b")),
        (State("a", [DONE], needs_signature=True), Decision("needs_review", review=Waiting(0, ["amended"]))),
        (State("a", [SIGNED], is_rejected=True), Decision("rejected")),
    ],
)
def test_what_happens_next(state, decision):
    assert advance(state) == decision


STATUSES = st.sampled_from(["succeeded"] * 6 + ["queued", "running", "failed", "cancelled"])
STEPS = st.builds(Step, st.just("a"), STATUSES, st.sampled_from([(), ["doubtful"]]), st.booleans())


@given(st.lists(STEPS, max_size=4), st.integers(0, 2), st.booleans(), st.booleans(), st.booleans())
def test_nothing_runs_or_succeeds_past_an_unsigned_hold_or_an_unfinished_step(steps, more, amended, stopped, rejected):
    decision = advance(State("a" * max(1, len(steps) + more), steps, amended, stopped, rejected))
    if decision.run or decision.status == "succeeded":
        assert all(step.status == "succeeded" and (step.is_signed or not step.holds) for step in steps)
        assert not rejected and not (stopped and decision.run)

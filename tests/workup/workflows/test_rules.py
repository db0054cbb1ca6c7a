"""An ordinary key cannot get round review by its choice of release."""

import pytest

from tests.support.simulated import SimulatedSite, definition

RELEASES = {
    "strict": definition("abcd", b='"always"'),
    "lax": definition("abcd"),
    "short": definition("acd"),
    "renamed": definition("xy"),
}


@pytest.fixture
def simulated(site, monkeypatch):
    return SimulatedSite(site.prepare(), monkeypatch).install(**RELEASES)


def progress_of(workup):
    stage = workup["waiting_for"] and workup["waiting_for"]["stage"]
    return workup["status"], stage, "".join(job["stage"] for job in workup["jobs"])


@pytest.mark.parametrize("release, stage, ran", [("lax", "b", "ab"), ("short", "c", "ac"), ("renamed", "x", "x")])
def test_another_release_is_held_by_the_defaults_rules_or_where_it_gets_past_them(simulated, release, stage, ran):
    held = simulated.run(simulated.submit(release=release))
    assert progress_of(held) == ("needs_review", stage, ran)
    assert simulated.run(simulated.sign(held))["status"] == "succeeded"
    assert simulated.submit(release=release, skip_review=True)["code"] == "forbidden"


def test_a_stage_that_the_default_reviews_cannot_be_left_out_of_another_release(simulated):
    assert simulated.submit(release="lax", stages=["a", "c"])["code"] == "review_needed"
    assert simulated.run(simulated.submit(release="short", stages=["a"]))["status"] == "succeeded"


def test_a_change_of_release_half_way_keeps_the_rules_of_both(simulated):
    simulated.call("ada", "POST", "releases/lax/use")
    first = simulated.run(simulated.submit(release="strict", stages=["a"]))
    assert progress_of(simulated.run(simulated.act("ward", "resume", first, release="lax"))) == (
        "needs_review",
        "b",
        "ab",
    )
    first = simulated.run(simulated.submit(release="strict", stages=["a"]))
    assert progress_of(simulated.run(simulated.act("ward", "resume", first, release="short"))) == (
        "needs_review",
        "c",
        "ac",
    )
    second = simulated.run(simulated.submit(stages=["a", "b", "c"]))
    assert progress_of(simulated.act("ward", "resume", second, release="strict")) == ("needs_review", "b", "abc")


@pytest.mark.parametrize("stages, stage", [("abc", "b"), ("ac", "c")])
def test_a_resume_on_an_older_release_applies_the_new_defaults_rules_to_what_has_run(simulated, stages, stage):
    simulated.call("ada", "POST", "releases/lax/use")
    earlier = simulated.run(simulated.submit(stages=list(stages)))
    simulated.call("ada", "POST", "releases/strict/use")
    assert progress_of(simulated.act("ward", "resume", earlier)) == ("needs_review", stage, stages)
    assert progress_of(simulated.run(simulated.sign(earlier))) == ("succeeded", None, f"{stages}d")


def test_rules_are_fixed_at_submission(simulated):
    accepted = simulated.submit(release="lax")
    simulated.call("ada", "POST", "releases/lax/use")
    assert progress_of(simulated.run(accepted)) == ("needs_review", "b", "ab")


def test_a_trial_run_cannot_be_resumed_into_a_review_that_it_would_skip(simulated):
    simulated.call("ada", "POST", "releases/lax/use")
    trial = simulated.run(simulated.submit(stages=["a"], skip_review=True))
    assert simulated.act("ward", "resume", trial, release="strict")["code"] == "forbidden"

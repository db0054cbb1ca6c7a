"""An ordinary key cannot get round review by its choice of release."""

import pytest

from tests.support.played import Played, definition

RELEASES = {
    "strict": definition("abcd", b='"always"'),
    "lax": definition("abcd"),
    "short": definition("acd"),
    "renamed": definition("xy"),
}


@pytest.fixture
def played(site, monkeypatch):
    return Played(site.prepare(), monkeypatch).install(**RELEASES)


def progress_of(workup):
    stage = workup["waiting_for"] and workup["waiting_for"]["stage"]
    return workup["status"], stage, "".join(job["stage"] for job in workup["jobs"])


@pytest.mark.parametrize("release, stage, ran", [("lax", "b", "ab"), ("short", "c", "ac"), ("renamed", "x", "x")])
def test_another_release_is_held_by_the_defaults_rules_or_where_it_gets_past_them(played, release, stage, ran):
    held = played.run(played.submit(release=release))
    assert progress_of(held) == ("needs_review", stage, ran)
    assert played.run(played.sign(held))["status"] == "succeeded"
    assert played.submit(release=release, skip_review=True)["code"] == "forbidden"


def test_a_stage_that_the_default_reviews_cannot_be_left_out_of_another_release(played):
    assert played.submit(release="lax", stages=["a", "c"])["code"] == "review_needed"
    assert played.run(played.submit(release="short", stages=["a"]))["status"] == "succeeded"


def test_a_change_of_release_half_way_keeps_the_rules_of_both(played):
    played.call("ada", "POST", "releases/lax/use")
    first = played.run(played.submit(release="strict", stages=["a"]))
    assert progress_of(played.run(played.act("ward", "resume", first, release="lax"))) == ("needs_review", "b", "ab")
    first = played.run(played.submit(release="strict", stages=["a"]))
    assert progress_of(played.run(played.act("ward", "resume", first, release="short"))) == ("needs_review", "c", "ac")
    second = played.run(played.submit(stages=["a", "b", "c"]))
    assert progress_of(played.act("ward", "resume", second, release="strict")) == ("needs_review", "b", "abc")


@pytest.mark.parametrize("stages, stage", [("abc", "b"), ("ac", "c")])
def test_a_resume_on_an_older_release_applies_the_new_defaults_rules_to_what_has_run(played, stages, stage):
    played.call("ada", "POST", "releases/lax/use")
    earlier = played.run(played.submit(stages=list(stages)))
    played.call("ada", "POST", "releases/strict/use")
    assert progress_of(played.act("ward", "resume", earlier)) == ("needs_review", stage, stages)
    assert progress_of(played.run(played.sign(earlier))) == ("succeeded", None, f"{stages}d")


def test_rules_are_fixed_at_submission(played):
    accepted = played.submit(release="lax")
    played.call("ada", "POST", "releases/lax/use")
    assert progress_of(played.run(accepted)) == ("needs_review", "b", "ab")


def test_a_trial_run_cannot_be_resumed_into_a_review_that_it_would_skip(played):
    played.call("ada", "POST", "releases/lax/use")
    trial = played.run(played.submit(stages=["a"], skip_review=True))
    assert played.act("ward", "resume", trial, release="strict")["code"] == "forbidden"

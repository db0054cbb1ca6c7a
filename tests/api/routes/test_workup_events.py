"""A work-up's stream ends when a person is needed, and its event ids go on from there."""

import signal

import pytest

from tests.api.events import all_events, listening, up_to_text
from tests.support.clinic import CASE, CORRECTED
from tests.support.leases import expire_leases
from tests.support.tiny import STAGES

# The random model never ends a text by itself. A stage must last long enough for a test to interrupt it.
LONG_STAGES = 'chain = ["first", "second"]\n' + "".join(
    f'[stages.{name}]\nadapter = "base"\nformat = "text"\non_limit = "close"\nmax_new_tokens = 16000\n'
    for name in ("first", "second")
)


def submit(clinic, **options):
    return clinic.submit("/v1/workups", case=CASE, **options)


def act(site, workup, action, **body):
    site.http.post(f"/v1/workups/{workup['id']}/{action}", json=body or None).raise_for_status()


def sign(site, workup):
    act(site, workup, "sign", seen=[job["receipt"]["output_sha256"] for job in site.read(workup)["jobs"]])


def resets(events):
    return [event.data["stage"] for event in events if event.kind == "reset"]


def assert_complete(events):
    """A reader of these events has each stage's text as the last `end` shows it, and was told of no ending twice."""
    told = {}
    for event in events:
        if event.kind in ("text", "reset"):
            stage = event.data["stage"]
            told[stage] = told.get(stage, "") + event.data["text"] if event.kind == "text" else ""
    assert events[-1].kind == "end"
    jobs = events[-1].data["jobs"]
    assert told == {job["stage"]: job["result"]["text"] for job in jobs}
    endings = [event.data["id"] for event in events if event.kind == "state" and event.data["finished_at"]]
    assert len(endings) == len(set(endings)) and {job["id"] for job in jobs} <= set(endings)


def test_a_stream_ends_at_a_hold_and_goes_on_after_the_signature(clinic):
    held = all_events(clinic, workup := submit(clinic))
    assert (held[-1].data["status"], held[-1].data["waiting_for"]["stage"]) == ("needs_review", "hpi")
    assert_complete(held)
    assert all_events(clinic, workup, after=held[-1]) == held[-1:]

    sign(clinic, workup)
    rest = all_events(clinic, workup, after=held[-1])
    assert (rest[-1].data["status"], rest[-1].data["id"]) == ("succeeded", workup["id"])
    assert {event.data["stage"] for event in rest[:-1]} == {"pe", "ddx", "cdf"} and not resets(rest)
    assert_complete(held + rest)


def test_an_amendment_resets_each_step_that_it_replaces_from_whichever_event_the_reader_goes_on(clinic):
    events = all_events(clinic, workup := submit(clinic))
    sign(clinic, workup)
    events += all_events(clinic, workup, after=events[-1])
    before = len(events)
    act(clinic, workup, "amend", stage="hpi", json=CORRECTED)
    events += all_events(clinic, workup, after=events[-1])
    assert (events[-1].data["status"], resets(events)) == ("needs_review", ["hpi"])
    assert [job["result"]["json"] for job in events[-1].data["jobs"]] == [CORRECTED]

    sign(clinic, workup)
    events += all_events(clinic, workup, after=events[-1])
    assert events[-1].data["status"] == "succeeded" and resets(events) == list(STAGES)
    assert not resets(events[:before])
    for place in range(1, len(events) + 1):
        assert_complete(events[:place] + all_events(clinic, workup, after=events[place - 1]))


def test_a_resume_goes_on_after_a_failure_and_after_a_part_of_the_chain(live):
    events = all_events(live, workup := live.submit("/v1/workups", case="A cough.", stages=["hpi"]))
    for options, status in ({"stages": ["pe"], "max_new_tokens": 3}, "failed"), ({"max_new_tokens": 200}, "succeeded"):
        act(live, workup, "resume", **options)
        events += all_events(live, workup, after=events[-1])
        assert events[-1].data["status"] == status
    act(live, workup, "resume")
    events += all_events(live, workup, after=events[-1])
    assert [job["stage"] for job in events[-1].data["jobs"]] == list(STAGES) and "hpi" not in resets(events)
    assert_complete(events)


@pytest.mark.parametrize(
    ("action", "body", "status"), [("cancel", {}, "cancelled"), ("reject", {"reason": "No."}, "rejected")]
)
def test_a_reader_who_comes_back_learns_that_the_held_workup_was_stopped(clinic, action, body, status):
    held = all_events(clinic, workup := submit(clinic))
    act(clinic, workup, action, **body)
    (end,) = all_events(clinic, workup, after=held[-1])
    assert (end.kind, end.data["status"]) == ("end", status)


def test_no_character_is_repeated_or_dropped_when_redis_is_emptied_or_the_worker_dies_in_mid_text(api_site):
    site = api_site
    (site.folder / "long.toml").write_text(LONG_STAGES)
    site.environment |= {f"{stage.upper()}_ADAPTER_ID": "" for stage in STAGES}
    site.environment["WORKUP_STAGES"] = str(site.folder / "long.toml")
    site.start_worker()
    workup = site.submit("/v1/workups", case="A cough.")
    with listening(site, workup) as stream:
        events = up_to_text(stream)
        site.pause(site.worker)
        assert site.read(workup)["jobs"][0]["status"] == "running"
        site.broker.redis.flushall()
        site.worker.send_signal(signal.SIGCONT)
        while events[-1].data["stage"] == "first":
            events += up_to_text(stream)
        site.kill(site.worker)
        expire_leases(site, site.worker)
        site.start_worker()
        events += stream
    assert [job["attempts"] for job in events[-1].data["jobs"]] == [1, 2] and not resets(events)
    assert_complete(events)

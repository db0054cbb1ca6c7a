"""A canvas gets round neither review nor another key's ownership."""

import pytest
from celery import chain

from tests.support.canvas import as_program
from tests.support.clinic import CASE, clinic_site, submit_and_wait
from workup import JobRequest, canvas
from workup.errors import JobError, WorkupError


@pytest.fixture
def ward(clinic):
    with as_program(clinic, "ward-key"):
        yield clinic.ward


def error_code_of(result):
    with pytest.raises(JobError) as raised:
        result.get(timeout=60)
    return raised.value.code


def stage_reading(job):
    return canvas.stage("cdf").delay({"workup_ref": job.id})


def test_a_stage_may_not_draw_on_an_earlier_one_that_needs_review(ward):
    stages = [canvas.stage("hpi", case=CASE), canvas.stage("pe"), canvas.stage("cdf")]
    assert error_code_of(chain(*stages)()) == "review_needed"
    history, refused, later = (ward.job(each.kwargs["job"]) for each in stages)
    assert (history.status, history.held) == ("succeeded", ["always"])
    assert (refused.error.code, refused.result, later.error.code) == ("review_needed", None, "upstream_failed")

    note = canvas.put("Crackles.", after={"workup_ref": history.id})
    for source in (note, canvas.put("And a rash.", after=note), [canvas.put("Alone.", after=[]), note]):
        assert error_code_of(canvas.stage("pe", case=CASE).delay(source)) == "review_needed"


def test_only_a_rule_that_applies_to_the_output_stops_a_canvas(ward):
    assert error_code_of(chain(canvas.stage("doubt", case=CASE), canvas.stage("cdf"))()) == "review_needed"
    assert "urgent" in canvas.read(chain(canvas.stage("certain", case=CASE), canvas.stage("cdf"))().get(60)).json


def test_a_hand_made_reference_needs_a_signature_that_was_not_rejected(clinic, ward):
    single = ward.wait(ward.submit(JobRequest(stage="hpi", case=CASE)))
    assert (single.status, error_code_of(stage_reading(single))) == ("succeeded", "review_needed")

    held = submit_and_wait(clinic)
    assert (held.status, error_code_of(stage_reading(held.jobs[0]))) == ("needs_review", "review_needed")
    signed = ward.wait(clinic.ito.sign(held))
    assert "urgent" in canvas.read(stage_reading(signed.jobs[2]).get(timeout=60)).json
    clinic.ito.reject(signed, "The wrong patient.")
    assert [error_code_of(stage_reading(job)) for job in signed.jobs] == ["review_needed"] * 4


def test_a_canvas_that_was_stored_before_any_worker_was_up_is_held_to_its_rules(tmp_path, tiny_mistral):
    with clinic_site(tmp_path, tiny_mistral) as site:
        site.start_api()
        with as_program(site, "ward-key"):
            result = chain(canvas.stage("hpi", case=CASE), canvas.stage("pe"))()
            site.start_worker()
            assert error_code_of(result) == "review_needed"


def test_another_keys_references_are_refused(clinic):
    with as_program(clinic, "lab-key"):
        theirs = canvas.stage("pe", case=CASE).delay().get(timeout=60)
        note, unsent = canvas.put("Crackles.", after=theirs), canvas.stage("cdf")
    with as_program(clinic, "ward-key"):
        for reference in (theirs, note):
            assert error_code_of(canvas.stage("cdf").delay(reference)) == "invalid_reference"
            with pytest.raises(JobError, match="this key's own jobs"):
                canvas.put("More.", after=reference)
            with pytest.raises(WorkupError, match="no job with this id"):
                canvas.read(reference)
        assert error_code_of(chain(canvas.stage("pe", case=CASE), unsent)()) == "invalid_reference"


def test_a_message_is_saved_only_for_a_program_that_has_redis(clinic, ward):
    job_id = canvas.stage("pe", case=CASE).kwargs["job"]
    sending = {"message": {"task_id": job_id}, "delivery": "made-up", "sources": []}
    assert clinic.http.post(f"/v1/canvas/stages/{job_id}/send", json=sending).json()["code"] == "forbidden"
    assert ward.cancel(ward.job(job_id)).queued_at is None


def test_a_program_without_a_key_is_told_to_set_one(clinic):
    with as_program(clinic), pytest.raises(WorkupError, match="Set WORKUP_API_KEY"):
        canvas.stage("pe", case=CASE)

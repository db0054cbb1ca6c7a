import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openapi_spec_validator import validate
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from tests.support.clinic import CASE, CORRECTED
from workup.broker import references


def test_the_document_is_valid_and_made_from_the_types(live):
    document = live.http.get("/openapi.json").json()
    validate(document)
    assert document["components"]["schemas"]["JobRequest"]["properties"]["seed"]["default"] == 42


def test_generated_requests_meet_no_server_error_and_answers_fit_the_document(idle):
    schema = schemathesis.openapi.from_dict(idle.http.get("/openapi.json").json())
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 25
    for operation in operations:
        modes = st.one_of(operation.as_strategy(generation_mode=mode) for mode in GenerationMode)

        @settings(max_examples=12 if operation.body else 3, suppress_health_check=list(HealthCheck))
        @given(modes)
        def try_out(case):
            response = case.call(base_url=idle.url)
            if not (response.status_code == 503 and b"No worker" in response.content):
                checks = [not_a_server_error, content_type_conformance, response_schema_conformance]
                case.validate_response(response, checks=checks)

        try_out()
    assert "request_crashed" not in idle.logs()


def validating_caller(site):
    """A function that calls a route, and checks its answer against the document."""
    schema = schemathesis.openapi.from_dict(site.http.get("/openapi.json").json())

    def answer(method, path, body=None, **variables):
        response = site.http.request(method, path.format(**variables), json=body)
        assert response.is_success, response.text
        schema[path][method].validate_response(response)
        return response.json()

    return answer


def test_finished_answers_fit_the_document(live):
    answer = validating_caller(live)
    workup = live.workup(group="documented")
    jobs = [live.job(prompt="hi", max_new_tokens=3, logprobs=2), live.job(prompt="hi", stage="pe", max_new_tokens=1)]
    jobs.append(live.finish(answer("POST", "/v1/jobs/{job_id}/replay", job_id=jobs[0]["id"])))
    assert [job["status"] for job in (workup, *jobs)] == ["succeeded", "succeeded", "failed", "succeeded"]
    for suffix in ("", "/evidence", "/request"):
        answer("GET", "/v1/workups/{workup_id}" + suffix, workup_id=workup["id"])
        for job in jobs:
            answer("GET", "/v1/jobs/{job_id}" + suffix, job_id=job["id"])
    for path in "/v1/jobs /v1/workups /v1/ledger /v1/ledger/verify /v1/overview /v1/stages /health /ready".split():  # noqa: SIM905
        answer("GET", path)
    chat = {"model": "base", "messages": [{"role": "user", "content": "hi"}]}
    tool = {"tools": [{"type": "function", "function": {"name": "page"}}], "tool_choice": "required"}
    answer("POST", "/generate", {"prompt": "hi", "max_new_tokens": 3})
    answer("POST", "/v1/count_tokens", chat)
    answer("POST", "/v1/chat/completions", chat | {"max_tokens": 3, "logprobs": True, "top_logprobs": 2})
    answer("POST", "/v1/chat/completions", chat | tool)
    answer("POST", "/v1/responses", {"model": "base", "input": "hi", "max_output_tokens": 3})
    answer("POST", "/v1/completions", {"model": "base", "prompt": "hi", "max_tokens": 3, "logprobs": 2})
    assert answer("DELETE", "/v1/workups/{workup_id}", workup_id=workup["id"])["jobs"][0]["text_state"] == "erased"


def test_a_workup_fits_the_document_at_each_point_of_its_review(clinic):
    answer = validating_caller(clinic)
    workup = clinic.finish(answer("POST", "/v1/workups", {"case": CASE, "stages": ["hpi"]}))

    def act(action, **body):
        return answer("POST", "/v1/workups/{workup_id}/" + action, body, workup_id=workup["id"])

    assert answer("GET", "/v1/workups/{workup_id}", workup_id=workup["id"])["waiting_for"]
    assert [act(action)["status"] for action in ("cancel", "resume")] == ["cancelled", "needs_review"]
    amended = act("amend", stage="hpi", json=CORRECTED, reason="Misheard.")
    assert act("sign", seen=[amended["jobs"][0]["receipt"]["output_sha256"]])["review"]["signatures"]
    assert act("reject", reason="Wrong patient.")["rejection"]
    answer("GET", "/v1/workups/{workup_id}/evidence", workup_id=workup["id"])
    for path in "/v1/workups", "/v1/reviews", "/v1/dataset", "/v1/releases", "/v1/access":
        answer("GET", path)


def test_the_answers_to_a_canvas_program_fit_the_document(live):
    answer = validating_caller(live)
    note = answer("POST", "/v1/canvas/notes", {"text": "No fever."})
    job = answer("POST", "/v1/canvas/stages", {"case": "A cough."})
    answer("POST", "/v1/canvas/announcements", {"stages": [job["id"]]})
    live.broker.redis.set(references.proof_key(job["id"], "first"), 1, ex=60)
    sending = {"delivery": "first", "sources": [note["id"]], "message": {"task_id": job["id"]}}
    sent = answer("POST", "/v1/canvas/stages/{job_id}/send", sending, job_id=job["id"])
    assert job["status"] == "waiting" != sent["status"] and live.finish(job)["status"] == "succeeded"

"""Every route against every role. A new route fails this until it has its row."""

import re
import uuid

import pytest

from tests.support.clinic import submitted
from workup import JobRequest
from workup_api.routes import ROUTERS

ROLES = ("nobody", "ward", "lab", "ito", "ada")
# For no key, the ward that owns the work-up, another ward, a reviewer and an admin. `ok` is any answer but these three.
TABLE = {
    "ok ok ok ok ok": """
        GET /, /docs, /docs/, /console/examples.json, /console/<path:name>, /health, /ready, /openapi.json""",
    "401 ok ok ok ok": """
        GET /v1/jobs, /v1/workups, /v1/ledger/head, /v1/releases, /v1/releases/<name>, /v1/stages, /v1/overview
        GET /metrics, /v1/models, /v1/models/<path:model>
        POST /v1/jobs, /v1/workups, /v1/replays, /v1/lists/search, /generate, /v1/count_tokens
        POST /v1/chat/completions, /v1/completions, /v1/responses
        POST /v1/canvas/stages, /v1/canvas/notes, /v1/canvas/announcements""",
    "401 404 404 404 404": """
        GET /v1/responses/<path:rest>
        POST /v1/responses/<path:rest>
        DELETE /v1/responses/<path:rest>""",
    "401 ok 404 ok ok": """
        GET /v1/jobs/<job_id>, /v1/jobs/<job_id>/request, /v1/jobs/<job_id>/events, /v1/jobs/<job_id>/evidence
        GET /v1/workups/<workup_id>, /v1/workups/<workup_id>/request, /v1/workups/<workup_id>/events
        GET /v1/workups/<workup_id>/evidence""",
    "401 ok 404 403 ok": """
        POST /v1/jobs/<job_id>/cancel, /v1/jobs/<job_id>/replay, /v1/workups/<workup_id>/cancel
        POST /v1/workups/<workup_id>/resume, /v1/workups/<workup_id>/rerun, /v1/workups/<workup_id>/replay
        DELETE /v1/jobs/<job_id>, /v1/workups/<workup_id>""",
    # Nobody may, without the proof in Redis that the caller is sending that message.
    "401 403 404 403 403": "POST /v1/canvas/stages/<job_id>/send",
    "401 ok 404 404 ok": "GET /v1/groups/<group>/evidence \n DELETE /v1/groups/<group>",
    "401 403 403 ok ok": """
        GET /v1/reviews, /v1/reviews/drift, /v1/dataset
        GET /v1/releases/<name>/definition, /v1/releases/<name>/lineage
        POST /v1/workups/<workup_id>/amend, /v1/workups/<workup_id>/sign, /v1/workups/<workup_id>/reject""",
    "401 403 403 404 404": "GET /v1/pieces/<sha256>",
    "401 403 403 403 ok": """
        GET /v1/ledger, /v1/ledger/export, /v1/ledger/verify
        GET /v1/access, /v1/access/head, /v1/access/export, /v1/access/verify
        POST /v1/releases, /v1/releases/<name>/use, /v1/releases/<name>/retire, /v1/pieces/missing
        PUT /v1/pieces/<sha256>""",
}
ROWS = {
    (line.split()[0], path): answers.split()
    for answers, lines in TABLE.items()
    for line in lines.strip().splitlines()
    for path in re.findall(r"/[^,\s]*", line)
}
BODIES = {
    "amend": {"stage": "pe", "text": "x"},
    "sign": {"seen": ["0" * 64]},
    "reject": {"reason": "Wrong patient."},
    "send": {"delivery": str(uuid.uuid4()), "sources": [], "message": {"task_id": str(uuid.uuid4())}},
}


def test_the_table_has_every_route():
    assert ROWS.keys() == {(route.method, route.path) for router in ROUTERS for route in router.routes}


@pytest.fixture(scope="module")
def values(clinic):
    workup = submitted(clinic, group=str(uuid.uuid4()))
    return {
        "job_id": workup.jobs[0].id,
        "workup_id": workup.id,
        "group": workup.group,
        "name": "main.js",
        "model": "base",
        "sha256": "0",
        "rest": "any",
    }


@pytest.mark.parametrize("method, path", sorted(ROWS, key=lambda row: row[0] == "DELETE"))
def test_each_role_gets_its_answer(clinic, values, method, path):
    address = re.sub(r"<(?:path:)?(\w+)>", lambda found: values[found[1]], path)

    def answer(role):
        headers = {"Authorization": f"Bearer {role}-key"}
        response = clinic.http.request(method, address, headers=headers, json=BODIES.get(path.rpartition("/")[2]))
        assert response.status_code < 500, response.text
        is_refused = response.status_code in (401, 403, 404) and "release_not_found" not in response.text
        return str(response.status_code) if is_refused else "ok"

    assert [answer(role) for role in ROLES] == ROWS[method, path]


def test_a_reviewer_sees_no_job_that_is_outside_a_workup(clinic):
    job = clinic.ward.submit(JobRequest(prompt="Private.", max_new_tokens=1))
    assert clinic.http.get(f"/v1/jobs/{job.id}", headers={"Authorization": "Bearer ito-key"}).status_code == 404
    assert job.id not in [each.id for each in clinic.ito.jobs()]

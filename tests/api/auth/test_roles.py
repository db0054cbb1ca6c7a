"""Every route against every role. A new route fails this until it has its row."""

import re
import uuid

import pytest
from flask import Response

from tests.support.clinic import submit_and_wait
from tests.support.simulated import KEYS, SimulatedSite, definition
from workup import JobRequest
from workup_api.http import Router
from workup_api.services import lookup

ROLES = ("nobody", "eve", "ward", "lab", "ito", "ada")
# The first column is for a caller on loopback with no key, on a server that has only its local key. The others are for
# a server with keys: no key, an auditor, the ward that owns the work-up, another ward, a reviewer and an admin.
# `ok` is any answer but 401, 403 and 404.
TABLE = {
    "ok ok ok ok ok ok ok": """
        GET /, /docs, /docs/, /console/examples.json, /console/<path:name>, /health, /ready, /openapi.json
        GET /auth/methods""",
    # Neither server has single sign-on.
    "404 404 404 404 404 404 404": "GET /auth/login, /auth/callback \n POST /auth/logout",
    "401 401 ok ok ok ok ok": "GET /v1/ledger/head, /v1/ledger/consistency, /v1/stages, /v1/overview",
    "ok 401 403 ok ok ok ok": """
        GET /v1/models, /v1/models/<path:model>
        POST /generate, /v1/count_tokens, /v1/chat/completions, /v1/completions, /v1/responses""",
    "404 401 403 404 404 404 404": """
        GET /v1/responses/<path:rest>
        POST /v1/responses/<path:rest>
        DELETE /v1/responses/<path:rest>""",
    "401 401 403 ok ok ok ok": """
        GET /v1/jobs, /v1/workups, /v1/releases, /v1/releases/<name>, /metrics
        POST /v1/jobs, /v1/workups, /v1/replays, /v1/lists/search
        POST /v1/canvas/stages, /v1/canvas/notes, /v1/canvas/announcements""",
    "401 401 403 ok 404 ok ok": """
        GET /v1/jobs/<job_id>, /v1/jobs/<job_id>/request, /v1/jobs/<job_id>/events, /v1/jobs/<job_id>/evidence
        GET /v1/jobs/<job_id>/input, /v1/jobs/<job_id>/letters
        GET /v1/workups/<workup_id>, /v1/workups/<workup_id>/request, /v1/workups/<workup_id>/events
        GET /v1/workups/<workup_id>/evidence, /v1/workups/<workup_id>/transcript, /v1/workups/<workup_id>/note""",
    "401 401 403 ok 404 403 ok": """
        POST /v1/jobs/<job_id>/cancel, /v1/jobs/<job_id>/replay, /v1/workups/<workup_id>/cancel
        POST /v1/workups/<workup_id>/resume, /v1/workups/<workup_id>/rerun, /v1/workups/<workup_id>/replay
        POST /v1/workups/<workup_id>/turns
        DELETE /v1/jobs/<job_id>, /v1/workups/<workup_id>""",
    # Nobody may, without the proof in Redis that the caller is sending that message.
    "401 401 403 403 404 403 403": "POST /v1/canvas/stages/<job_id>/send",
    "401 401 403 ok 404 404 ok": "GET /v1/groups/<group>/evidence \n DELETE /v1/groups/<group>",
    "401 401 403 403 403 ok ok": """
        GET /v1/reviews, /v1/reviews/drift, /v1/dataset
        GET /v1/releases/<name>/definition, /v1/releases/<name>/lineage
        POST /v1/workups/<workup_id>/deliver
        POST /v1/workups/<workup_id>/amend, /v1/workups/<workup_id>/sign, /v1/workups/<workup_id>/reject""",
    "401 401 ok 403 403 403 ok": """
        GET /v1/ledger, /v1/ledger/export, /v1/ledger/verify, /v1/people
        GET /v1/access, /v1/access/head, /v1/access/export, /v1/access/verify""",
    "401 401 403 403 403 403 ok": """
        GET /v1/keys
        POST /v1/keys, /v1/keys/<key_name>/revoke
        POST /v1/releases, /v1/releases/<name>/use, /v1/releases/<name>/retire, /v1/pieces/missing
        PUT /v1/pieces/<sha256>""",
    "401 401 403 403 403 404 404": "GET /v1/pieces/<sha256>",
    "401 401 403 403 403 403 404": "POST /v1/people/<identity>/sign-out",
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
    "turns": {"done": True},
    "reject": {"reason": "Wrong patient."},
    "send": {"delivery": str(uuid.uuid4()), "sources": [], "message": {"task_id": str(uuid.uuid4())}},
}


@pytest.fixture(scope="module")
def local_key_client(prepared_site):
    """A server that has only its local key."""
    with pytest.MonkeyPatch.context() as patch:
        return SimulatedSite(prepared_site, patch, api_keys=None).install(one=definition("a")).http


def test_the_table_has_every_route(local_key_client):
    rules = local_key_client.application.url_map.iter_rules()
    assert ROWS.keys() == {(method, rule.rule) for rule in rules for method in rule.methods - {"HEAD"}}


def test_a_new_route_is_closed_to_an_auditor_and_to_a_caller_with_no_key(prepared_site, monkeypatch):
    router = Router("New")

    @router.route("GET", "/v1/new")
    def new() -> Response:
        return Response("Text.")

    @router.route("GET", "/v1/mistaken", access="any_role")
    def mistaken() -> Response:
        lookup.log_read([])
        return Response("Text.")

    for keys, answers in {None: {"": 401}, KEYS: {"": 401, "eve": 403, "ward": 200}}.items():
        http = SimulatedSite(prepared_site, monkeypatch, api_keys=keys).http
        router.register(http.application)
        http.application.add_url_rule("/v1/bare", view_func=new)
        for path in ("/v1/new", "/v1/mistaken", "/v1/bare"):
            assert {
                key: http.get(path, headers={"Authorization": f"Bearer {key}"}).status_code for key in answers
            } == answers


@pytest.fixture(scope="module")
def values(clinic):
    workup = submit_and_wait(clinic, group=str(uuid.uuid4()))
    return {
        "job_id": workup.jobs[0].id,
        "workup_id": workup.id,
        "group": workup.group,
        "name": "main.js",
        "model": "base",
        "sha256": "0",
        "rest": "any",
        "key_name": "lab",
        "identity": "nobody",
    }


@pytest.mark.parametrize("method, path", sorted(ROWS, key=lambda row: row[0] == "DELETE"))
def test_each_role_gets_its_answer(clinic, local_key_client, values, method, path):
    address = re.sub(r"<(?:path:)?(\w+)>", lambda found: values[found[1]], path)

    body = BODIES.get(path.rpartition("/")[2])

    def answer(role):
        request = clinic.http.build_request(method, address, headers={"Authorization": f"Bearer {role}-key"}, json=body)
        if role == "nobody":
            del request.headers["Authorization"]
        return verdict(clinic.http.send(request))

    def verdict(response):
        assert response.status_code < 500, response.text
        is_refused = response.status_code in (401, 403, 404) and "release_not_found" not in response.text
        return str(response.status_code) if is_refused else "ok"

    assert [verdict(local_key_client.open(address, method=method, json=body)), *map(answer, ROLES)] == ROWS[
        method, path
    ]


def test_a_reviewer_sees_no_job_that_is_outside_a_workup(clinic):
    job = clinic.ward.submit(JobRequest(prompt="Private.", max_new_tokens=1))
    assert clinic.http.get(f"/v1/jobs/{job.id}", headers={"Authorization": "Bearer ito-key"}).status_code == 404
    assert job.id not in [each.id for each in clinic.ito.jobs()]

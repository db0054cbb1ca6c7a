"""Each read of text is logged, without the text, in a signed hash chain."""

import json

import pytest

from tests.support.clinic import CORRECTED, submit_and_wait
from tests.support.site import wait_until
from tests.support.stored import start_next, succeed, write_live_text
from workup import Client
from workup.audit import verify
from workup.jobs import activity, records


def reads(site, job):
    return [entry["via"] for entry in site.http.get("/v1/access", params={"job": job["id"]}).json()["items"]]


def test_every_route_that_hands_over_text_is_logged_and_only_a_download_each_time(live):
    workup = live.submit("/v1/workups", case="Zq7Smith", stages=["hpi"], group="readers", metadata={"a": 1})
    job = workup["jobs"][0]
    assert set(reads(live, job)) <= {"POST /v1/workups"}
    wait_until(lambda: live.query(records.get, job["id"]).ended)
    before, names = reads(live, job), {"<job_id>": job["id"], "<workup_id>": workup["id"], "<group>": "readers"}
    routes = [
        f"/v1/{kind}s/<{kind}_id>{part}"
        for kind in ("job", "workup")
        for part in ("", "/events", "/evidence", "/request")
    ]
    routes += ["/v1/jobs", "/v1/workups", "/v1/groups/<group>/evidence", "/v1/jobs/<job_id>/input"]
    for path in routes * 3:
        live.http.get("/".join(names.get(part, part) for part in path.split("/"))).raise_for_status()
    routes += [path for path in routes if path.endswith("/evidence")] * 2
    assert reads(live, job) == before + [f"GET {path}" for path in routes]

    live.http.delete(f"/v1/workups/{workup['id']}")
    with Client(live.url) as client:
        entries, export = list(client.access(client.job(job["id"]))), list(client.ledger(access=True))
    assert len(entries) == len(before + routes) and "Zq7Smith" not in "".join(export)
    assert len(live.http.get(f"/v1/access?job={job['id']}&limit=2&cursor={entries[0]['seq']}").json()["items"]) == 2


@pytest.mark.parametrize("path", ["/generate", "/v1/completions"])
def test_a_synchronous_answer_is_logged(live, path):
    body = (
        {"prompt": "cough", "max_new_tokens": 2}
        if path == "/generate"
        else {"prompt": "cough", "model": "base", "max_tokens": 2}
    )
    assert reads(live, {"id": live.http.post(path, json=body).headers["X-Workup-Job-Id"]}) == [f"POST {path}"]


def test_it_names_the_reader_counts_refused_keys_and_shows_a_change(site):
    site.start_api(WORKUP_API_KEYS="ward:w,audit:a:admin")
    site.http.headers["Authorization"] = "Bearer w"
    job = site.submit(prompt="cough")
    site.read(job)
    start_next(site.db)
    write_live_text(site, job["id"], "So far")
    with site.http.stream("GET", f"/v1/jobs/{job['id']}/events") as stream:
        next(line for line in stream.iter_lines() if "So far" in line)
    succeed(site.db, job["id"])
    assert site.http.get("/v1/access").status_code == 403
    for _ in range(3):
        site.http.get("/v1/jobs", headers={"Authorization": "Bearer wrong"})
    wait_until(lambda: site.query(activity.counters).get("refused_keys") == 3)
    site.change(lambda tx: tx.run("UPDATE wu_refusals SET minute = minute - 9"))

    site.http.headers["Authorization"] = "Bearer a"
    read, *refusals = site.http.get("/v1/access").json()["items"]
    assert (read["reader"], read["via"], read["jobs"]) == ("ward", "GET /v1/jobs/<job_id>/events", [job["id"]])
    assert sum(entry["count"] for entry in refusals) == 3 and len(refusals) <= 2
    assert "workup_refused_keys_total 3.0" in site.http.get("/metrics").text

    key, lines = (
        site.http.get("/v1/ledger/head").json()["public_key"],
        site.http.get("/v1/access/export").text.splitlines(),
    )
    assert verify(lines, key, kind="access_head").ok and site.http.get("/v1/access/verify").json()["ok"]
    assert "not of the ledger" in verify(lines, key).problem
    assert not verify([*lines[:-1], json.dumps(json.loads(lines[-1]) | {"kind": "head"})], key).ok
    site.change(lambda tx: tx.run("DELETE FROM wu_access WHERE seq = 1"))
    assert site.http.get("/v1/access/verify").json()["first_bad_entry"] == 1


def test_a_reason_in_a_history_is_logged_even_if_no_output_is_shown(site):
    site.start_api(WORKUP_API_KEYS="ward:w,ito:i:reviewer,audit:a:admin")
    site.http.headers["Authorization"] = "Bearer w"
    workup = site.submit("/v1/workups", case="A cough.")
    path = f"/v1/workups/{workup['id']}"
    site.http.post(f"{path}/reject", json={"reason": "Zq7Smith"}, headers={"Authorization": "Bearer i"})
    for each in path, f"{path}/events", "/v1/workups":
        assert "Zq7Smith" in site.http.get(each).text

    site.http.headers["Authorization"] = "Bearer a"
    entries = site.http.get("/v1/access", params={"job": workup["jobs"][0]["id"]}).json()["items"]
    assert [(entry["reader"], entry["via"]) for entry in entries] == [
        ("ito", "POST /v1/workups/<workup_id>/reject"),
        ("ward", "GET /v1/workups/<workup_id>"),
        ("ward", "GET /v1/workups/<workup_id>/events"),
        ("ward", "GET /v1/workups"),
    ]
    assert "Zq7Smith" not in site.http.get("/v1/access/export").text + site.logs()


def test_the_reason_of_an_amendment_that_was_replaced_is_logged_as_a_read_of_its_job(clinic):
    first = clinic.ito.amend(submit_and_wait(clinic), "hpi", CORRECTED, reason="Zq7Smith")
    replaced = first.jobs[0]
    second = clinic.ito.amend(first, "hpi", CORRECTED | {"complaint": "Angina"})
    assert replaced.id not in [job.id for job in second.jobs]
    assert "Zq7Smith" in [event.reason for event in clinic.roy.workup(second.id).history]
    assert ("roy", "GET /v1/workups/<workup_id>") in [
        (each["reader"], each["via"]) for each in clinic.ada.access(replaced)
    ]

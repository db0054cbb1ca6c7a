"""Each read of text is on record, without the text, in a chain that is signed."""

import json

import pytest

from tests.support.site import until
from tests.support.stored import start_next, succeed, write
from workup import Client
from workup.audit import verify
from workup.store import keys


def reads(site, job):
    return [entry["via"] for entry in site.http.get("/v1/access", params={"job": job["id"]}).json()["items"]]


def test_every_route_that_hands_over_text_is_on_record_once_however_often_it_is_polled(live):
    workup = live.submit("/v1/workups", case="Zq7Smith", stages=["hpi"], group="readers", metadata={"a": 1})
    job = workup["jobs"][0]
    assert set(reads(live, job)) <= {"POST /v1/workups"}
    until(lambda: not live.db.redis.exists(keys.JOB + job["id"]))
    before, names = reads(live, job), {"<job_id>": job["id"], "<workup_id>": workup["id"], "<group>": "readers"}
    routes = [
        f"/v1/{kind}s/<{kind}_id>{part}"
        for kind in ("job", "workup")
        for part in ("", "/events", "/evidence", "/request")
    ]
    routes += ["/v1/jobs", "/v1/workups", "/v1/groups/<group>/evidence"]
    for path in routes * 3:
        live.http.get("/".join(names.get(part, part) for part in path.split("/"))).raise_for_status()
    assert reads(live, job) == before + [f"GET {path}" for path in routes]

    until(lambda: not live.db.redis.exists(keys.ACCESS_TO + job["id"]))
    live.http.delete(f"/v1/workups/{workup['id']}")
    with Client(live.url) as client:
        entries, export = list(client.access(client.job(job["id"]))), list(client.ledger(access=True))
    assert len(entries) == len(before + routes) and "Zq7Smith" not in "".join(export)
    assert len(live.http.get(f"/v1/access?job={job['id']}&limit=2&cursor={entries[0]['seq']}").json()["items"]) == 2


@pytest.mark.parametrize("path", ["/generate", "/v1/completions"])
def test_a_synchronous_answer_is_on_record(live, path):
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
    holder = start_next(site.db).holder
    write(site.db, job["id"], holder, "So far")
    with site.http.stream("GET", f"/v1/jobs/{job['id']}/events") as stream:
        next(line for line in stream.iter_lines() if "So far" in line)
    succeed(site.db, job["id"], holder=holder)
    assert site.http.get("/v1/access").status_code == 403
    for _ in range(3):
        site.http.get("/v1/jobs", headers={"Authorization": "Bearer wrong"})
    counted = site.db.redis.hgetall(keys.REFUSALS)
    site.db.redis.pipeline().delete(keys.REFUSALS).hset(
        keys.REFUSALS, mapping={int(minute) - 9: count for minute, count in counted.items()}
    ).execute()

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
    site.db.redis.xdel(keys.ACCESS, "1-0")
    assert site.http.get("/v1/access/verify").json()["first_bad_entry"] == 1

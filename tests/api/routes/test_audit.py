import hashlib
import json
import sqlite3
from contextlib import closing
from uuid import uuid4

import pytest
import rfc8785

from tests.support.site import wait_until
from workup.audit import Evidence, entries, read_public_key, verify, verify_evidence
from workup.db import Transaction

SAMPLED = {"prompt": "cough", "max_new_tokens": 12, "do_sample": True, "temperature": 1}


def export(site):
    return site.http.get("/v1/ledger/export").text.split("\n")


def public_key(site):
    return read_public_key(str(site.folder / "data" / "ledger.key.pub"))


def entries_of(site, job):
    return [entry for entry in map(entries.parse, export(site)) if entry and entry.get("job_id") == job["id"]]


def test_every_ending_and_erasure_adds_one_entry_and_the_export_verifies(live):
    good, bad = live.job(**SAMPLED), live.job(prompt="x", response_format="json", max_new_tokens=1)
    for _ in range(2):
        erased = live.http.delete(f"/v1/jobs/{good['id']}").json()
    public = {name: good["receipt"][name] for name in ("engine_sha256", "release", "release_sha256")}
    assert (erased["result"], erased["text_state"]) == (None, "erased")
    assert {name: value for name, value in erased["receipt"].items() if value} == public
    ending, erasure = entries_of(live, good)
    assert (ending["seq"], ending["receipt"], ending["owner"]) == (good["ledger_seq"], public, "default")
    assert erasure["kind"] == "erasure"
    assert [entry["error_code"] for entry in entries_of(live, bad)] == ["incomplete_json"]
    assert verify(export(live), public_key(live)).ok
    assert live.http.get("/v1/ledger/verify").json()["ok"]


def test_the_ledger_pages_and_holds_each_fingerprint_once(live):
    live.workup()
    receipt = live.job(**SAMPLED)["receipt"]
    found, cursor = [], 0
    while cursor is not None:
        page = live.http.get("/v1/ledger", params={"cursor": cursor, "limit": 2 if cursor < 4 else 200}).json()
        found, cursor = found + page["items"], page["next_cursor"]
    assert [entry["seq"] for entry in found] == list(range(1, len(found) + 1))
    prints = [
        hashlib.sha256(rfc8785.dumps(entry["fingerprint"])).hexdigest() for entry in found if "fingerprint" in entry
    ]
    assert prints.count(receipt["engine_sha256"]) == 1


def test_a_job_and_a_workup_replay_to_the_same_bytes(live):
    job = live.job(**SAMPLED)
    again = live.job(path=f"/v1/jobs/{job['id']}/replay")
    assert (again["replay"], again["receipt"]) == (
        {"of": job["id"], "identical": True, "differences": {}, "notice": None},
        job["receipt"],
    )
    workup = live.workup(do_sample=True, temperature=1)
    replayed = live.job(path=f"/v1/workups/{workup['id']}/replay")
    assert replayed["replay_of"] == workup["id"]
    assert [each["replay"]["identical"] for each in replayed["jobs"]] == [True] * 4


def test_another_engine_is_named_by_a_replay_and_by_a_workup(idle, tiny_mistral):
    idle.start_worker()
    job, first_half = idle.job(**SAMPLED), idle.workup(stages=["hpi", "pe"])
    idle.kill(idle.worker)
    idle.start_worker(HPI_ADAPTER_ID=str(tiny_mistral.with_name("ddx")))
    path = f"/v1/jobs/{job['id']}/replay"
    assert idle.job(path=path)["replay"]["identical"]
    replay = idle.job(path=path, release="initial")["replay"]
    assert replay["identical"] is False
    assert set(replay["differences"]) == {"adapter_sha256", "engine_sha256", "output_sha256", "release_sha256"}
    assert idle.job(path=f"/v1/workups/{first_half['id']}/resume", release="initial")["engines_differ"]


def test_evidence_verifies_and_replays_after_the_text_has_gone(live):
    group = str(uuid4())
    workup, job = live.workup(group=group), live.job(**SAMPLED, group=group)
    evidence = live.http.get(f"/v1/groups/{group}/evidence").json()
    assert evidence["jobs"][:4] == live.http.get(f"/v1/workups/{workup['id']}/evidence").json()["jobs"]
    assert evidence["jobs"][4]["output"] == job["result"]["text"]
    assert len(live.http.delete(f"/v1/groups/{group}").json()["jobs"]) == 5
    assert live.http.post(f"/v1/jobs/{job['id']}/replay").status_code == 410

    assert verify_evidence(Evidence(**evidence), export(live), public_key(live)).ok
    assert [live.job(path="/v1/replays", **each)["replay"]["identical"] for each in evidence["jobs"]] == [True] * 5


@pytest.mark.parametrize("part, value", [("output", "other"), ("request", {"seed": 1}), ("fingerprint", {"a": 1})])
def test_changed_evidence_neither_verifies_nor_replays(live, part, value):
    evidence = live.http.get(f"/v1/jobs/{live.job(**SAMPLED)['id']}/evidence").json()
    evidence["jobs"][0][part] = value
    assert f"its {part} does not match" in verify_evidence(Evidence(**evidence), export(live)).problem
    assert live.http.post("/v1/replays", json=evidence["jobs"][0]).status_code == 422


def test_made_up_evidence_is_not_in_the_ledger_and_is_held_to_the_limits(live):
    forged = live.http.get(f"/v1/jobs/{live.job(**SAMPLED)['id']}/evidence").json()["jobs"][0]
    forged["request"]["chat_template_kwargs"] = json.dumps({"chat_template": "{{ 1 }}"})
    entry = {name: value for name, value in forged["entry"].items() if name != "hash"}
    forged["opening"]["receipt"]["request_sha256"] = hashlib.sha256(rfc8785.dumps(forged["request"])).hexdigest()
    entry["commitment"] = hashlib.sha256(rfc8785.dumps(forged["opening"])).hexdigest()
    forged["entry"] = {**entry, "hash": hashlib.sha256(rfc8785.dumps(entry)).hexdigest()}
    assert "not in this ledger" in verify_evidence(Evidence(jobs=[forged]), export(live)).problem
    assert "templates come from the operator" in live.http.post("/v1/replays", json=forged).text


def test_text_expires_and_the_receipt_stays(site):
    site.start_api(WORKUP_RETENTION_DAYS="0.000001")
    job = site.submit(prompt="x", metadata={"a": 1})
    ended = site.http.post(f"/v1/jobs/{job['id']}/cancel").json()
    expired = wait_until(lambda: (now := site.read(job))["text_state"] == "expired" and now)
    assert (expired["metadata"], expired["receipt"]) == (None, ended["receipt"])

    kept = "SELECT due - finished FROM wu_expiries JOIN wu_jobs USING (id) WHERE id = :id"
    for days, milliseconds in (("", 30 * 86_400_000), ("never", None)):
        site.start_api(WORKUP_RETENTION_DAYS=days)
        job = site.http.post(f"/v1/jobs/{site.submit(prompt='x')['id']}/cancel").json()
        assert site.query(Transaction.value, kept, id=job["id"]) == milliseconds


def test_a_rewritten_ledger_is_not_signed(idle):
    def add_an_entry():
        idle.http.post(f"/v1/jobs/{idle.submit(prompt='x')['id']}/cancel")

    add_an_entry()
    assert idle.http.get("/v1/ledger/head").json()["public_key"] == public_key(idle)
    idle.change(Transaction.run, "DELETE FROM wu_ledger")
    for _ in range(2):
        assert idle.http.get("/v1/ledger/head").json()["code"] == "ledger_broken"
        add_an_entry()
    assert idle.http.get("/v1/ledger/verify").json()["first_bad_entry"] == 1


def test_with_no_key_file_named_the_head_is_signed_by_a_new_key_and_a_verifier_with_another_says_so(site):
    site.start_api(WORKUP_LEDGER_KEY_FILE="")
    assert verify(export(site), public_key(site)).ok
    assert not verify(export(site), "ab" * 32).ok


@pytest.mark.parametrize("elsewhere", [False, True], ids=["emptied", "moved"])
def test_a_shorter_ledger_is_not_signed_at_any_address(idle, elsewhere):
    for _ in range(2):
        idle.http.post(f"/v1/jobs/{idle.submit(prompt='x')['id']}/cancel")
    assert idle.http.get("/v1/ledger/head").json()["count"] == 2
    idle.change(Transaction.run, "DELETE FROM wu_ledger WHERE seq > :kept", kept=int(elsewhere))
    if elsewhere:
        with closing(sqlite3.connect(idle.db.location)) as connection:
            connection.execute("VACUUM INTO ?", [str(idle.folder / "moved.sqlite")])
    idle.start_api(WORKUP_DATABASE_URL=f"sqlite:///{idle.folder / 'moved.sqlite'}" if elsewhere else "")
    assert idle.http.get("/v1/ledger/head").json()["code"] == "ledger_broken"

    other_redis = idle.environment["REDIS_URL"].removesuffix("0") + "1"
    idle.start_api(WORKUP_DATABASE_URL=f"sqlite:///{idle.folder / 'other.sqlite'}", REDIS_URL=other_redis)
    assert idle.http.get("/v1/ledger/head").json()["count"] == 0


def test_whatever_a_stage_ran_replays_from_evidence(site, tmp_path):
    codes = [f"code {number}" for number in range(2000)]
    (tmp_path / "codes.toml").write_text(f'chain = ["hpi"]\n[stages.hpi]\nchoices = {json.dumps(codes)}')
    site.environment |= dict.fromkeys(("PE_ADAPTER_ID", "DDX_ADAPTER_ID", "CDF_ADAPTER_ID"), "")
    site.environment |= {"WORKUP_STAGES": str(tmp_path / "codes.toml"), "WORKUP_MAX_BODY_BYTES": "10000"}
    site.start_api()
    site.start_worker()
    (evidence,) = site.http.get(f"/v1/jobs/{site.job(case='Cough.')['id']}/evidence").json()["jobs"]
    assert len(json.dumps(evidence)) > 10_000 and evidence["request"]["choices"] == codes
    assert site.job(path="/v1/replays", **evidence)["replay"]["identical"]

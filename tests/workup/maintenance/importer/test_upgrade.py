"""An API and a worker start on each recorded store, which must then read as it did, and go on with its work."""

from zipfile import ZipFile

import pytest

from tests.support.receiver import Receiver, verify_webhook
from tests.support.site import wait_until
from tests.workup.maintenance.importer.recordings import (
    STORES,
    install,
    load_files,
    old_site,
    recording,
    restrict_to_fields_of,
    with_webhook,
)
from workup.audit import Evidence, Head, verify, verify_evidence
from workup.maintenance import importer

INSTALLATIONS = {
    "serve": "0829914-archive",
    "postgresql": "0829914-archive",
    "backup": "0829914-archive",
    "redis": "0829914-redis",
    "format 1": "083b553-redis",
}


@pytest.fixture(params=INSTALLATIONS)
def upgraded(request, tmp_path, tiny_mistral):
    """A site whose API has imported a recorded store. It has no worker yet."""
    how, receiver = request.param, Receiver()
    recorded = with_webhook(recording(INSTALLATIONS[how]), f"{receiver.url}/200")
    url = request.getfixturevalue("postgres").new_database() if how == "postgresql" else ""
    environment = {"WORKUP_DATABASE_URL": url, "WORKUP_SLOTS": "4", **receiver.settings("/200")}
    with old_site(tmp_path / "site", tiny_mistral, **environment) as site, receiver:
        if how == "backup":
            load_files(site.folder / "data", recorded)
            site.db.create_tables()
            with ZipFile(STORES / "0829914-backup.zip") as file:
                importer.restore_old_backup(site.db, site.broker, file)
        else:
            install(site, recorded)
        if how == "serve":
            (site.folder / "data" / "redis.url").write_text(site.environment.pop("REDIS_URL"))
        site.start_api()
        site.http.headers["Authorization"] = "Bearer ada-key"
        site.how, site.recorded, site.ids, site.receiver = how, recorded, recorded["ids"], receiver
        yield site
        receiver.shutdown()


def test_an_imported_store_reads_as_before_and_its_work_continues(upgraded):
    """This is one test because the checks share an import, and the later ones change what the earlier ones read."""
    check_every_job_reads_as_it_did(upgraded)
    check_work_ups_that_continued_one_another_are_one(upgraded)
    check_evidence_is_the_same_and_the_signed_heads_are_extended(upgraded)
    check_releases_and_reviews_are_as_they_were(upgraded)
    check_webhooks_and_idempotency_keys_carry_over(upgraded)
    upgraded.start_worker()
    check_unfinished_work_ends(upgraded)
    check_ended_work_can_be_resumed_and_replayed(upgraded)
    check_review_goes_on(upgraded)
    check_erasure_follows_the_old_links(upgraded)
    check_an_erasure_names_the_older_entries_that_keep_plain_hashes(upgraded)


def get(site, path):
    response = site.http.get(path)
    assert response.status_code == 200, response.text
    return response.json()


def workup(site, name):
    return get(site, f"/v1/workups/{site.ids[name]}")


def act(site, name, action, key="ada", **body):
    return site.http.post(f"/v1/workups/{site.ids[name]}/{action}", json=body, headers=bearer(key))


def bearer(name):
    return {"Authorization": f"Bearer {name}-key"}


def sign(site, name):
    seen = [job["receipt"]["output_sha256"] for job in workup(site, name)["jobs"]]
    return act(site, name, "sign", "ito", seen=seen)


def prompt(site, job):
    return get(site, f"/v1/jobs/{job['id']}/evidence")["jobs"][0]["request"]["messages"][-1]["content"]


def check_every_job_reads_as_it_did(site):
    listed = get(site, "/v1/jobs?limit=100")["items"]
    assert [job["id"] for job in listed] == [job["id"] for job in site.recorded["jobs"]]
    amendment = "held_amended" in site.ids and workup(site, "held_amended")["jobs"][0]["id"]
    for then, now in zip(site.recorded["jobs"], listed, strict=True):
        expected = then | {"queue_position": now["queue_position"]}
        if then["workup_id"]:
            expected["workup_id"] = get(site, f"/v1/workups/{then['workup_id']}")["id"]
        if then["status"] == "running":
            expected |= {"status": "queued", "attempts": 0, "queue_position": 1}
        if then["status"] == "waiting" and then["workup_id"]:
            assert now["error"]["code"] == "replaced"
            expected |= {name: now[name] for name in ("error", "finished_at", "receipt", "ledger_seq")}
            expected["status"] = "cancelled"
        if then["id"] == amendment:
            expected["held"] = ["amended"]
        assert restrict_to_fields_of(expected, now) == expected


# The name of its id, its status, its current stages and its history.
WORKUPS = {
    "whole": ("whole", "succeeded", "hpi pe ddx cdf", "submission"),
    "replay": ("replay", "succeeded", "hpi pe", "submission"),
    "twice": ("twice", "succeeded", "hpi pe ddx", "submission resume resume"),
    "twice_a": ("twice", "succeeded", "hpi pe ddx", "submission resume resume"),
    "twice_b": ("twice_b", "succeeded", "hpi pe", "submission resume"),
    "retried_2": ("retried", "succeeded", "hpi pe", "submission failure resume"),
    "failed": ("failed", "failed", "hpi", "submission failure"),
    "cancelled": ("cancelled", "cancelled", "hpi", "submission cancellation"),
    "erased": ("erased", "succeeded", "hpi", "submission erasure"),
    "halfway": ("halfway", "running", "hpi pe", "submission"),
    "queued": ("queued", "queued", "hpi", "submission"),
    "held": ("held", "needs_review", "hpi", "submission hold"),
    "signed_2": ("signed", "succeeded", "hpi pe", "submission hold signature signature"),
    "held_amended_2": ("held_amended", "needs_review", "hpi", "submission hold amendment"),
    "amended_signed_3": ("amended_signed", "succeeded", "hpi pe", "submission hold amendment signature"),
    "signed_amended_2": ("signed_amended", "needs_review", "hpi cdf", "submission signature amendment hold"),
    "lapsed": ("lapsed", "cancelled", "hpi", "submission hold erasure"),
    "outdated_a2": ("outdated", "succeeded", "hpi pe", "submission resume amendment"),
    "outdated_b": ("outdated_b", "succeeded", "hpi pe", "submission resume"),
}


def check_work_ups_that_continued_one_another_are_one(site):
    names = {its_id: name for name, its_id in site.ids.items()}
    for name in WORKUPS.keys() & site.ids.keys():
        now = workup(site, name)
        stages, history = (job["stage"] for job in now["jobs"]), (event["kind"] for event in now["history"])
        assert (names[now["id"]], now["status"], " ".join(stages), " ".join(history)) == WORKUPS[name]
    assert workup(site, "twice")["jobs"][0] == workup(site, "twice_b")["jobs"][0]
    resolved = {get(site, f"/v1/workups/{each['id']}")["id"] for each in site.recorded["workups"]}
    assert resolved == {each["id"] for each in get(site, "/v1/workups?limit=100")["items"]}
    assert workup(site, "whole")["expires_at"] > "2126"
    for name, then in site.recorded.get("requests", {}).items():
        now = get(site, f"/v1/workups/{site.ids[name]}/request")
        assert restrict_to_fields_of(then, now) == then


def check_evidence_is_the_same_and_the_signed_heads_are_extended(site):
    recorded, export = site.recorded, site.http.get("/v1/ledger/export").text.splitlines()
    known = Head.model_validate_json(recorded["export"][-1])
    assert export[: known.count] == recorded["export"][:-1]
    assert Head.model_validate_json(export[-1]).count > known.count
    assert verify(export, known.public_key, known).ok
    for name, then in recorded["evidence"].items():
        assert verify_evidence(Evidence(**then), export, known.public_key).ok
        kind = "workups" if any(each["id"] == site.ids[name] for each in recorded["workups"]) else "jobs"
        now = get(site, f"/v1/{kind}/{site.ids[name]}/evidence")
        assert restrict_to_fields_of(then["jobs"], now["jobs"]) == then["jobs"]
        assert verify_evidence(Evidence(**now), public_key=known.public_key).ok
    if "access" in recorded:
        known, export = Head.model_validate_json(recorded["access"][-1]), site.http.get("/v1/access/export")
        assert verify(export.text.splitlines(), known.public_key, known, kind="access_head").ok
        assert get(site, f"/v1/access?job={site.ids['canvas_1']}")["items"][0]["via"] == "canvas.read"


def check_releases_and_reviews_are_as_they_were(site):
    if site.how == "format 1":
        assert get(site, "/v1/releases")["releases"] == []
        return
    for name in ("releases", "reviews"):
        assert restrict_to_fields_of(site.recorded[name], get(site, f"/v1/{name}")) == site.recorded[name]
    examples = [
        [each["job_id"] for each in page["items"]]
        for page in (site.recorded["dataset"], get(site, "/v1/dataset?include_unsigned=true"))
    ]
    assert examples[0] == examples[1]
    waiting = get(site, "/v1/workups?review=needed")["items"]
    assert [each["id"] for each in waiting] == [site.ids[name] for name in ("held", "held_amended", "signed_amended")]
    assert waiting[1]["history"][-1]["reason"] == "The model misheard."
    signed = get(site, "/v1/workups?review=signed")["items"]
    assert [each["id"] for each in signed] == [site.ids["signed"]]
    assert [each["expires_at"] for each in waiting + signed] == [None] * 4


def check_webhooks_and_idempotency_keys_carry_over(site):
    if site.how == "backup":
        # The backup's webhook address and the lifetimes of its keys cannot be changed.
        return
    pending = site.recorded["webhooks"]
    wait_until(lambda: len(site.receiver.requests) >= len(pending))
    heard = {each["headers"]["webhook-id"]: verify_webhook(each) for each in site.receiver.requests}
    assert restrict_to_fields_of(pending, heard) == pending
    body = {"prompt": "cough", "choices": ["up", "down"], "group": "visit-1", "metadata": {"ward": 3}}
    body["webhook"] = site.recorded["webhook"]
    again = site.http.post("/v1/jobs", json=body, headers={"Idempotency-Key": "first", **bearer("ward")})
    assert again.json()["id"] == site.ids["job"]


def check_unfinished_work_ends(site):
    for name, stage, given in (("halfway", 2, "Jaundice."), ("queued", 1, "Tremor.")):
        ended = site.finish(workup(site, name))
        assert ended["status"] == "succeeded", ended["jobs"][-1]["error"]
        assert given in prompt(site, ended["jobs"][stage])
    jobs = {name: {"id": site.ids[name]} for name in ("running", "canvas_queued", "canvas_waiting", "canvas_unsent")}
    unsent = jobs.pop("canvas_unsent")
    assert [site.finish(job)["status"] for job in jobs.values()] == ["succeeded"] * 3
    assert "Later canvas." in prompt(site, jobs["canvas_waiting"])
    assert site.read(unsent)["status"] == "waiting"


def check_ended_work_can_be_resumed_and_replayed(site):
    for name, options, stage, given in (
        ("stopped", {}, 2, "Crackles."),
        ("failed", {"max_new_tokens": 200}, 1, "Wheeze."),
    ):
        resumed = act(site, name, "resume", webhook=None, **options)
        ended = site.finish(resumed.json())
        assert (ended["id"], ended["status"]) == (site.ids[name], "succeeded")
        assert given in prompt(site, ended["jobs"][stage])
    for name in site.recorded["evidence"].keys() & {"job", "canvas_2", "long_choices"}:
        (evidence,) = site.recorded["evidence"][name]["jobs"]
        for replay in (
            site.job(path=f"/v1/jobs/{site.ids[name]}/replay"),
            site.job(path="/v1/replays", **evidence),
        ):
            assert replay["receipt"]["request_sha256"] == evidence["entry"]["receipt"]["request_sha256"]
            assert replay["status"] == "succeeded"


def check_review_goes_on(site):
    if site.how == "format 1":
        # Format 1 had no review.
        return
    assert act(site, "held", "resume").json()["code"] == "review_needed"
    held = site.finish(sign(site, "held").json())
    assert (held["status"], held["release"]) == ("succeeded", "reviewed")
    assert "Pallor." in prompt(site, held["jobs"][2])
    amended = site.finish(sign(site, "held_amended_2").json())
    assert amended["jobs"][0]["result"]["json"]["complaint"] in prompt(site, amended["jobs"][1])
    assert sign(site, "signed_amended").json()["review"]["state"] == "signed"
    # Another branch amended its first output.
    assert [each.json()["code"] for each in (sign(site, "outdated_b"), act(site, "outdated_b", "resume"))] == [
        "stale"
    ] * 2


def check_erasure_follows_the_old_links(site):
    def erased():
        return set(site.query(lambda tx: tx.column("SELECT id FROM wu_jobs WHERE text_state = 'erased'")))

    def erase(path):
        before = erased()
        site.http.delete(path).raise_for_status()
        return erased() - before

    def jobs_of(*names):
        ids = [site.ids[name] for name in names]
        return {job for each in site.recorded["workups"] if each["id"] in ids for job in each["jobs"]}

    assert erase(f"/v1/workups/{site.ids['twice_b']}") == jobs_of("twice_a2", "twice_b")
    assert erase(f"/v1/jobs/{workup(site, 'retried')['jobs'][0]['id']}") == jobs_of("retried", "retried_2")
    assert erase(f"/v1/jobs/{site.ids['canvas_0']}") >= {site.ids[f"canvas_{number}"] for number in range(3)}
    assert not site.query(lambda tx: tx.value("SELECT 1 FROM wu_texts JOIN wu_notes USING (id)"))
    assert get(site, "/v1/ledger/verify")["ok"]


def check_an_erasure_names_the_older_entries_that_keep_plain_hashes(site):
    before = workup(site, "whole")["jobs"][-1]
    erased = site.http.delete(f"/v1/jobs/{before['id']}").json()
    assert erased["receipt"]["output_sha256"] is None
    assert any("plain hashes" in each and str(before["ledger_seq"]) in each for each in erased["remains"])

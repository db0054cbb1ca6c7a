"""An API and a worker start on each recorded store, which must then read as it did, and go on with its work."""

from zipfile import ZipFile

import pytest

from tests.support.receiver import Receiver, verified
from tests.support.site import until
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


@pytest.fixture(scope="module", params=INSTALLATIONS)
def upgraded(request, tmp_path_factory, tiny_mistral):
    """The tests share it in their order: the first ones read before a worker has started."""
    how, receiver = request.param, Receiver()
    recorded = with_webhook(recording(INSTALLATIONS[how]), f"{receiver.url}/200")
    url = request.getfixturevalue("postgres").new_database() if how == "postgresql" else ""
    environment = {"WORKUP_DATABASE_URL": url, "WORKUP_SLOTS": "4", **receiver.settings("/200")}
    with old_site(tmp_path_factory.mktemp("upgraded"), tiny_mistral, **environment) as site, receiver:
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


@pytest.fixture
def working(upgraded):
    if not upgraded.workers():
        upgraded.start_worker()
    return upgraded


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


def test_every_job_reads_as_it_did(upgraded):
    listed = get(upgraded, "/v1/jobs?limit=100")["items"]
    assert [job["id"] for job in listed] == [job["id"] for job in upgraded.recorded["jobs"]]
    amendment = "held_amended" in upgraded.ids and workup(upgraded, "held_amended")["jobs"][0]["id"]
    for then, now in zip(upgraded.recorded["jobs"], listed, strict=True):
        expected = then | {"queue_position": now["queue_position"]}
        if then["workup_id"]:
            expected["workup_id"] = get(upgraded, f"/v1/workups/{then['workup_id']}")["id"]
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


def test_work_ups_that_continued_one_another_are_one(upgraded):
    names = {its_id: name for name, its_id in upgraded.ids.items()}
    for name in WORKUPS.keys() & upgraded.ids.keys():
        now = workup(upgraded, name)
        stages, history = (job["stage"] for job in now["jobs"]), (event["kind"] for event in now["history"])
        assert (names[now["id"]], now["status"], " ".join(stages), " ".join(history)) == WORKUPS[name]
    assert workup(upgraded, "twice")["jobs"][0] == workup(upgraded, "twice_b")["jobs"][0]
    resolved = {get(upgraded, f"/v1/workups/{each['id']}")["id"] for each in upgraded.recorded["workups"]}
    assert resolved == {each["id"] for each in get(upgraded, "/v1/workups?limit=100")["items"]}
    assert workup(upgraded, "whole")["expires_at"] > "2126"
    for name, then in upgraded.recorded.get("requests", {}).items():
        now = get(upgraded, f"/v1/workups/{upgraded.ids[name]}/request")
        assert restrict_to_fields_of(then, now) == then


def test_evidence_is_the_same_and_the_signed_heads_are_extended(upgraded):
    recorded, export = upgraded.recorded, upgraded.http.get("/v1/ledger/export").text.splitlines()
    known = Head.model_validate_json(recorded["export"][-1])
    assert export[: known.count] == recorded["export"][:-1]
    assert Head.model_validate_json(export[-1]).count > known.count
    assert verify(export, known.public_key, known).ok
    for name, then in recorded["evidence"].items():
        assert verify_evidence(Evidence(**then), export, known.public_key).ok
        kind = "workups" if any(each["id"] == upgraded.ids[name] for each in recorded["workups"]) else "jobs"
        now = get(upgraded, f"/v1/{kind}/{upgraded.ids[name]}/evidence")
        assert restrict_to_fields_of(then["jobs"], now["jobs"]) == then["jobs"]
        assert verify_evidence(Evidence(**now), public_key=known.public_key).ok
    if "access" in recorded:
        known, export = Head.model_validate_json(recorded["access"][-1]), upgraded.http.get("/v1/access/export")
        assert verify(export.text.splitlines(), known.public_key, known, kind="access_head").ok
        assert get(upgraded, f"/v1/access?job={upgraded.ids['canvas_1']}")["items"][0]["via"] == "canvas.read"


def test_releases_and_reviews_are_as_they_were(upgraded):
    if upgraded.how == "format 1":
        assert get(upgraded, "/v1/releases")["releases"] == []
        return
    for name in ("releases", "reviews"):
        assert restrict_to_fields_of(upgraded.recorded[name], get(upgraded, f"/v1/{name}")) == upgraded.recorded[name]
    examples = [
        [each["job_id"] for each in page["items"]]
        for page in (upgraded.recorded["dataset"], get(upgraded, "/v1/dataset?include_unsigned=true"))
    ]
    assert examples[0] == examples[1]
    waiting = get(upgraded, "/v1/workups?review=needed")["items"]
    assert [each["id"] for each in waiting] == [
        upgraded.ids[name] for name in ("held", "held_amended", "signed_amended")
    ]
    assert waiting[1]["history"][-1]["reason"] == "The model misheard."
    signed = get(upgraded, "/v1/workups?review=signed")["items"]
    assert [each["id"] for each in signed] == [upgraded.ids["signed"]]
    assert [each["expires_at"] for each in waiting + signed] == [None] * 4


def test_webhooks_and_idempotency_keys_carry_over(upgraded):
    if upgraded.how == "backup":
        pytest.skip("the backup's webhook address and the lifetimes of its keys cannot be changed")
    pending = upgraded.recorded["webhooks"]
    until(lambda: len(upgraded.receiver.heard) >= len(pending))
    heard = {each["headers"]["webhook-id"]: verified(each) for each in upgraded.receiver.heard}
    assert restrict_to_fields_of(pending, heard) == pending
    body = {"prompt": "cough", "choices": ["up", "down"], "group": "visit-1", "metadata": {"ward": 3}}
    body["webhook"] = upgraded.recorded["webhook"]
    again = upgraded.http.post("/v1/jobs", json=body, headers={"Idempotency-Key": "first", **bearer("ward")})
    assert again.json()["id"] == upgraded.ids["job"]


def test_unfinished_work_ends(working):
    for name, stage, given in (("halfway", 2, "Jaundice."), ("queued", 1, "Tremor.")):
        ended = working.finish(workup(working, name))
        assert ended["status"] == "succeeded", ended["jobs"][-1]["error"]
        assert given in prompt(working, ended["jobs"][stage])
    jobs = {name: {"id": working.ids[name]} for name in ("running", "canvas_queued", "canvas_waiting", "canvas_unsent")}
    unsent = jobs.pop("canvas_unsent")
    assert [working.finish(job)["status"] for job in jobs.values()] == ["succeeded"] * 3
    assert "Later canvas." in prompt(working, jobs["canvas_waiting"])
    assert working.read(unsent)["status"] == "waiting"


def test_ended_work_can_be_resumed_and_replayed(working):
    for name, options, stage, given in (
        ("stopped", {}, 2, "Crackles."),
        ("failed", {"max_new_tokens": 200}, 1, "Wheeze."),
    ):
        resumed = act(working, name, "resume", webhook=None, **options)
        ended = working.finish(resumed.json())
        assert (ended["id"], ended["status"]) == (working.ids[name], "succeeded")
        assert given in prompt(working, ended["jobs"][stage])
    for name in working.recorded["evidence"].keys() & {"job", "canvas_2", "long_choices"}:
        (evidence,) = working.recorded["evidence"][name]["jobs"]
        for replay in (
            working.job(path=f"/v1/jobs/{working.ids[name]}/replay"),
            working.job(path="/v1/replays", **evidence),
        ):
            assert replay["receipt"]["request_sha256"] == evidence["entry"]["receipt"]["request_sha256"]
            assert replay["status"] == "succeeded"


def test_review_goes_on(working):
    if working.how == "format 1":
        pytest.skip("it had no review")
    assert act(working, "held", "resume").json()["code"] == "review_needed"
    held = working.finish(sign(working, "held").json())
    assert (held["status"], held["release"]) == ("succeeded", "reviewed")
    assert "Pallor." in prompt(working, held["jobs"][2])
    amended = working.finish(sign(working, "held_amended_2").json())
    assert amended["jobs"][0]["result"]["json"]["complaint"] in prompt(working, amended["jobs"][1])
    assert sign(working, "signed_amended").json()["review"]["state"] == "signed"
    # Another branch amended its first output.
    assert [each.json()["code"] for each in (sign(working, "outdated_b"), act(working, "outdated_b", "resume"))] == [
        "stale"
    ] * 2


def test_erasure_follows_the_old_links(working):
    def erased():
        return set(working.query(lambda tx: tx.column("SELECT id FROM wu_jobs WHERE text_state = 'erased'")))

    def erase(path):
        before = erased()
        working.http.delete(path).raise_for_status()
        return erased() - before

    def jobs_of(*names):
        ids = [working.ids[name] for name in names]
        return {job for each in working.recorded["workups"] if each["id"] in ids for job in each["jobs"]}

    assert erase(f"/v1/workups/{working.ids['twice_b']}") == jobs_of("twice_a2", "twice_b")
    assert erase(f"/v1/jobs/{workup(working, 'retried')['jobs'][0]['id']}") == jobs_of("retried", "retried_2")
    assert erase(f"/v1/jobs/{working.ids['canvas_0']}") >= {working.ids[f"canvas_{number}"] for number in range(3)}
    assert not working.query(lambda tx: tx.value("SELECT 1 FROM wu_texts JOIN wu_notes USING (id)"))
    assert get(working, "/v1/ledger/verify")["ok"]


def test_an_erasure_names_the_older_entries_that_keep_plain_hashes(upgraded):
    before = workup(upgraded, "whole")["jobs"][-1]
    erased = upgraded.http.delete(f"/v1/jobs/{before['id']}").json()
    assert erased["receipt"]["output_sha256"] is None
    assert any("plain hashes" in each and str(before["ledger_seq"]) in each for each in erased["remains"])

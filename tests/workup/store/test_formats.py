"""format-N.json is what a release stored, and what it then answered. Never change one: every later release opens it."""

import json
import sqlite3
from pathlib import Path

import pytest

from tests.support.site import format_2, until
from workup.audit import Evidence, Head, verify, verify_evidence
from workup.errors import SetupError
from workup.store import keys

FIRST, SECOND = (json.loads(Path(__file__).with_name(f"format-{number}.json").read_text()) for number in (1, 2))


def load(redis, sample):
    write = {
        "string": redis.set,
        "hash": lambda key, fields: redis.hset(key, mapping=fields),
        "set": lambda key, members: redis.sadd(key, *members),
        "zset": redis.zadd,
        "stream": lambda key, entries: [redis.xadd(key, fields, stamp) for stamp, fields in entries],
    }
    for key, stored in sample["redis"].items():
        write[stored["type"]](key, stored["value"])


def as_far_as(then, now):
    """A later release may add fields."""
    if isinstance(then, dict):
        return {name: as_far_as(value, now[name]) for name, value in then.items()}
    return [as_far_as(*pair) for pair in zip(then, now, strict=True)] if isinstance(then, list) else now


def head_of(export):
    return Head.model_validate_json(export[-1])


def assert_whole_and_going_on(site, sample, first_body):
    for path, then in sample["answers"].items():
        assert as_far_as(then, site.http.get(path).json()) == then

    site.start_worker()
    queued, stopped = site.http.get("/v1/workups").json()["items"]
    assert site.finish(queued)["status"] == "succeeded"
    resumed = site.job(path=f"/v1/workups/{stopped['id']}/resume")
    assert "Crackles." in site.http.get(f"/v1/workups/{resumed['id']}/evidence").text

    again = site.http.post("/v1/jobs", json=first_body, headers={"Idempotency-Key": "first"})
    assert again.json()["id"] == sample["evidence"]["jobs"][0]["entry"]["job_id"]
    for evidence in sample["evidence"]["jobs"]:
        stored = site.job(path=f"/v1/jobs/{evidence['entry']['job_id']}/replay")
        for replay in (stored, site.job(path="/v1/replays", **evidence)):
            assert replay["receipt"]["request_sha256"] == evidence["entry"]["receipt"]["request_sha256"]
    assert verify(site.http.get("/v1/ledger/export").text.splitlines(), known_head=head_of(sample["export"])).ok


@pytest.mark.parametrize("sample", [FIRST, SECOND], ids=["format 1", "format 2"])
def test_its_export_and_evidence_verify(sample):
    assert verify_evidence(Evidence(**sample["evidence"]), sample["export"], head_of(sample["export"]).public_key).ok


@pytest.mark.parametrize("migrated", [False, True], ids=["as it is", "in format 2"])
def test_format_1_opens_whole_and_its_work_goes_on(site, migrated):
    load(site.db.redis, FIRST)
    site.environment |= format_2(site.folder) if migrated else {}
    site.start_api()
    assert site.db.redis.get(keys.FORMAT) == ("2" if migrated else "1")
    until(lambda: not migrated or not site.db.redis.exists(keys.index("jobs", None, "status", "succeeded")))
    assert_whole_and_going_on(site, FIRST, {"prompt": "cough", "choices": ["up", "down"]})


def test_format_2_opens_whole_and_its_work_goes_on(site):
    load(site.db.redis, SECOND)
    (site.folder / "text.key").write_text(SECOND["text_key"])
    sqlite3.connect(site.folder / "archive").executescript("\n".join(SECOND["archive"])).connection.close()
    site.environment |= {"WORKUP_TEXT_KEY_FILE": "text.key", "WORKUP_DATABASE_URL": "sqlite:///archive"}
    site.start_api()
    body = {"prompt": "cough", "choices": ["up", "down"], "group": "visit-1", "metadata": {"ward": 3}}
    assert_whole_and_going_on(site, SECOND, body)
    assert verify(
        site.http.get("/v1/access/export").text.splitlines(), None, head_of(SECOND["access"]), kind="access_head"
    ).ok


def test_a_newer_format_is_refused(site):
    site.db.redis.set(keys.FORMAT, 3)
    with pytest.raises(SetupError, match="format 3"):
        site.db.check()

"""format-1.json is what a release stored, and what it then answered. Never change it: every later release opens it."""

import json
from pathlib import Path

import pytest

from tests.support.site import format_2, until
from workup.audit import Evidence, Head, verify, verify_evidence
from workup.errors import SetupError
from workup.store import keys

SAMPLE = json.loads(Path(__file__).with_name("format-1.json").read_text())
HEAD = Head.model_validate_json(SAMPLE["export"][-1])


def load(redis):
    write = {
        "string": redis.set,
        "hash": lambda key, fields: redis.hset(key, mapping=fields),
        "set": lambda key, members: redis.sadd(key, *members),
        "zset": redis.zadd,
        "stream": lambda key, entries: [redis.xadd(key, fields, stamp) for stamp, fields in entries],
    }
    for key, stored in SAMPLE["redis"].items():
        write[stored["type"]](key, stored["value"])


def as_far_as(then, now):
    """A later release may add fields."""
    if isinstance(then, dict):
        return {name: as_far_as(value, now[name]) for name, value in then.items()}
    return [as_far_as(*pair) for pair in zip(then, now, strict=True)] if isinstance(then, list) else now


def test_its_export_and_evidence_verify():
    assert verify_evidence(Evidence(**SAMPLE["evidence"]), SAMPLE["export"], HEAD.public_key).ok


@pytest.mark.parametrize("migrated", [False, True], ids=["as it is", "in format 2"])
def test_its_redis_opens_whole_and_its_work_goes_on(site, migrated):
    load(site.db.redis)
    site.environment |= format_2(site.folder) if migrated else {}
    site.start_api()
    assert site.db.redis.get(keys.FORMAT) == ("2" if migrated else "1")
    until(lambda: not migrated or not site.db.redis.exists(keys.index("jobs", None, "status", "succeeded")))
    for path, then in SAMPLE["answers"].items():
        assert as_far_as(then, site.http.get(path).json()) == then

    site.start_worker()
    queued, stopped = site.http.get("/v1/workups").json()["items"]
    assert site.finish(queued)["status"] == "succeeded"
    resumed = site.job(path=f"/v1/workups/{stopped['id']}/resume")
    assert "Crackles." in site.http.get(f"/v1/workups/{resumed['id']}/evidence").text

    (evidence,) = SAMPLE["evidence"]["jobs"]
    again = site.http.post(
        "/v1/jobs", json={"prompt": "cough", "choices": ["up", "down"]}, headers={"Idempotency-Key": "first"}
    )
    assert again.json()["id"] == evidence["entry"]["job_id"]
    for replay in (site.job(path=f"/v1/jobs/{again.json()['id']}/replay"), site.job(path="/v1/replays", **evidence)):
        assert replay["receipt"]["request_sha256"] == evidence["entry"]["receipt"]["request_sha256"]
    assert verify(site.http.get("/v1/ledger/export").text.splitlines(), known_head=HEAD).ok


def test_a_newer_format_is_refused(site):
    site.db.redis.set(keys.FORMAT, 3)
    with pytest.raises(SetupError, match="format 3"):
        site.db.check()

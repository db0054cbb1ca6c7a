"""What Flower, Celery's events and the logs show, and what they never do."""

import base64
import hashlib
import json
import sys

import httpx
import pytest

from tests.support.site import WORKUP, Site, format_2, until
from workup.cli.stack import commands
from workup.errors import SetupError
from workup.queue import broker
from workup.store import keys
from workup.system import Settings, free_port

MARKER = "Zq7patientMarker"
PAUSED_CANVAS = """
import sys
from celery import Celery, chain
from workup import canvas

app = Celery(broker=canvas.redis_url(), backend=canvas.redis_url())
examined = chain(canvas.stage("hpi", case=sys.argv[1]), canvas.stage("pe"))().get()
app.backend.client.set("test:paused", 1)
while not app.backend.client.blpop("test:go", 1):
    pass
print(canvas.read(chain(canvas.stage("ddx"), canvas.stage("cdf"))(examined).get()).text)
"""


def dump(redis):
    """Every key and value."""
    read = {"string": redis.get, "hash": redis.hgetall, "set": redis.smembers, "stream": redis.xrange, "none": str}
    read |= {"list": lambda key: redis.lrange(key, 0, -1), "zset": lambda key: redis.zrange(key, 0, -1)}
    return repr({key: read[redis.type(key)](key) for key in redis.scan_iter()})


@pytest.fixture
def flower(site):
    return start_flower(site)


def start_flower(site):
    port = free_port()
    # As under compose, it has no text key.
    environment = {"WORKUP_FLOWER_AUTH": "ops:pass", "WORKUP_TEXT_KEY_FILE": "", "WORKUP_DATA_DIR": "empty"}
    process = site.start(*WORKUP, "flower", "--host", "127.0.0.1", "--port", str(port), **environment)
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", auth=("ops", "pass"), trust_env=False, timeout=60)
    site.ready(process, lambda: client.get("/healthcheck").is_success)
    site.start_worker()
    until(lambda: client.get("/workers?json=1").json()["data"])
    return client


@pytest.fixture
def events(site):
    seen = []
    listener = site.db.redis.pubsub()
    listener.psubscribe(**{"*": seen.append})
    thread = listener.run_in_thread(0.05, daemon=True, exception_handler=lambda *_: None)
    yield seen
    thread.stop()


def test_flower_shows_each_stage_and_a_busy_worker_and_no_text_is_anywhere_but_in_the_job(site, flower, events):
    assert flower.get("/", auth=None).status_code == 401
    workup = site.workup(case=MARKER, inputs={"ddx": MARKER}, metadata={"name": MARKER}, group="visit")
    assert [job["receipt"]["output_sha256"] for job in workup["jobs"]] == [
        hashlib.sha256(job["result"]["text"].encode()).hexdigest() for job in workup["jobs"]
    ]
    schema = {"type": "object", "properties": {MARKER: {"const": MARKER}}, "required": [MARKER]}
    others = [
        {"choices": [MARKER]},
        {"schema": schema, "max_new_tokens": 30},
        {"schema": schema, "constrain": False, "max_new_tokens": 5},
        {"schema": {**schema, "additionalProperties": False, "not": {"required": [MARKER]}}},
        {"prompt": MARKER * 5000},
    ]
    ended = [site.job(**{"prompt": MARKER, "group": "visit", **fields}) for fields in others]
    assert [job["status"] for job in ended] == ["succeeded"] + ["failed"] * 4
    site.http.post("/v1/jobs", json={"prompt": MARKER, MARKER: MARKER})
    busy = site.block(prompt=MARKER, group="visit")

    def worker():
        return flower.get("/workers?json=1").json()["data"][0]

    until(lambda: worker()["active"] == 1 and worker()["status"])
    tasks = until(lambda: len(found := flower.get("/api/tasks").json()) == 10 and found)
    assert [(tasks[job["id"]]["name"], tasks[job["id"]]["state"]) for job in workup["jobs"]] == [
        (f"workup.stage.{stage}", "SUCCESS") for stage in ("hpi", "pe", "ddx", "cdf")
    ]
    assert tasks[workup["jobs"][1]["id"]]["parent_id"] == workup["jobs"][0]["id"]
    assert (tasks[ended[1]["id"]]["state"], tasks[busy["id"]]["state"]) == ("FAILURE", "STARTED")

    pages = [
        "/api/tasks",
        "/api/workers?refresh=1",
        f"/worker/{busy['worker']}",
        "/metrics",
        *(f"/task/{each}" for each in tasks),
    ]
    shown = [flower.get(page).text for page in pages]
    shown += [site.http.get(path).text for path in ("/metrics", "/v1/ledger/export", "/v1/overview", "/health")]
    bodies = [
        base64.b64decode(json.loads(event["data"])["body"]).decode()
        for event in events
        if event["data"].startswith("{")
    ]
    assert any("task-succeeded" in body for body in bodies)
    for text in (*shown, *bodies, repr(events), site.logs()):
        assert MARKER not in text
    assert "secret" not in "".join(shown).replace("secret_", "")

    assert MARKER in dump(site.db.redis)
    site.http.delete("/v1/groups/visit")
    until(lambda: [line for line in site.logs().splitlines() if "job_ended" in line and busy["id"] in line])
    assert MARKER not in dump(site.db.redis)


def test_a_canvas_that_pauses_across_a_drain_ends_well_as_four_named_tasks(tmp_path, tiny_mistral):
    with Site(tmp_path / "site", tiny_mistral, **format_2(tmp_path / "site")) as site:
        site.start_api()
        flower = start_flower(site)
        program = site.start(sys.executable, "-c", PAUSED_CANVAS, MARKER)
        site.ready(program, lambda: site.db.redis.exists("test:paused"))
        bystander = site.job(prompt="Ended later.", max_new_tokens=1)
        until(lambda: not site.db.redis.exists(keys.JOB + bystander["id"]))
        site.db.redis.rpush("test:go", 1)
        assert program.wait(60) == 0 and "urgent" in program.log.read_text()

        def tasks():
            found = sorted(flower.get("/api/tasks").json().values(), key=lambda task: task["received"])
            return [(task["name"], task["state"]) for task in found if task["uuid"] != bystander["id"]]

        until(lambda: tasks() == [(f"workup.stage.{stage}", "SUCCESS") for stage in ("hpi", "pe", "ddx", "cdf")])
        assert MARKER not in flower.get("/api/tasks").text + dump(site.db.redis)

        without_key = site.start(sys.executable, "-c", PAUSED_CANVAS, MARKER, WORKUP_TEXT_KEY_FILE="")
        assert without_key.wait(60) == 1 and "Set WORKUP_TEXT_KEY_FILE" in without_key.log.read_text()


@pytest.mark.parametrize("login", ["ops:secret,word", "ops:secret,", "ops:secrét"])
def test_a_login_that_flower_would_split_or_fail_on_is_refused(login):
    with pytest.raises(SetupError, match="comma or a non-ASCII character") as raised:
        commands.flower(Settings(flower_auth=login, redis_url="redis://127.0.0.1"), "127.0.0.1", 0)
    assert "secr" not in str(raised.value)


def test_celery_takes_json_only(site):
    app = broker.make_app(site.db.url, results=True)
    assert list(app.conf.accept_content) == list(app.conf.result_accept_content) == ["json"]

"""What Flower, Celery's events and the logs show, and what they never do."""

import base64
import hashlib
import json
import sys

import httpx
import pytest

from tests.support.canvas import program_environment
from tests.support.ports import free_port
from tests.support.site import WORKUP, wait_until
from tests.support.stored import locations_of
from workup.broker import messages
from workup.cli.stack import commands
from workup.errors import SetupError
from workup.system import Settings

MARKER = "Zq7patientMarker"
CANVAS = """
import sys
from celery import Celery, chain
from workup import canvas

app = Celery(broker=canvas.redis_url(), backend=canvas.redis_url())
_, text, tokens = sys.argv
fields = {"hpi": {"case": text}, "pe": {}, "ddx": {"input": text}, "cdf": {"max_new_tokens": int(tokens)}}
result = chain(canvas.stage(name, **each) for name, each in fields.items())()
print(result.id, flush=True)
print(canvas.read(result.get()).text)
"""


@pytest.fixture
def flower(site):
    port = free_port()
    # As under compose, it has no text key.
    environment = {"WORKUP_FLOWER_AUTH": "ops:pass", "WORKUP_TEXT_KEY_FILE": "", "WORKUP_DATA_DIR": "empty"}
    process = site.start(*WORKUP, "flower", "--host", "127.0.0.1", "--port", str(port), **environment)
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", auth=("ops", "pass"), trust_env=False, timeout=60)
    site.ready(process, lambda: client.get("/healthcheck").is_success)
    site.start_worker()
    wait_until(lambda: client.get("/workers?json=1").json()["data"])
    return client


@pytest.fixture
def events(site):
    seen = []
    listener = site.broker.redis.pubsub()
    listener.psubscribe(**{"*": seen.append})
    thread = listener.run_in_thread(0.05, daemon=True, exception_handler=lambda *_: None)
    yield seen
    thread.stop()


def bodies_of(events):
    sent = [json.loads(event["data"]) for event in events if event["data"].startswith(b"{")]
    return [base64.b64decode(each["body"]).decode() for each in sent if "body" in each]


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

    wait_until(lambda: worker()["active"] == 1 and worker()["status"])
    tasks = wait_until(lambda: len(found := flower.get("/api/tasks").json()) == 10 and found)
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
    bodies = bodies_of(events)
    assert any("task-succeeded" in body for body in bodies)
    for text in (*shown, *bodies, repr(events), site.logs()):
        assert MARKER not in text
    assert "secret" not in "".join(shown).replace("secret_", "")

    assert set(locations_of(site, MARKER)) >= {workup["id"], busy["id"]}
    assert set(locations_of(site, MARKER)) <= {each["id"] for each in (workup, *workup["jobs"], *ended, busy)}
    site.http.delete("/v1/groups/visit")
    wait_until(lambda: [line for line in site.logs().splitlines() if "job_ended" in line and busy["id"] in line])
    assert not locations_of(site, MARKER)


def test_a_canvas_and_a_work_up_are_each_four_named_tasks_with_their_true_outcomes(site, flower, events):
    """They queue behind another job, so each canvas's first message comes before its turn. Each second one fails."""
    blocker, environment = site.block(), program_environment(site)
    programs = [site.start(sys.executable, "-c", CANVAS, MARKER, tokens, **environment) for tokens in ("200", "1")]
    wait_until(lambda: all(program.log.read_text() for program in programs))
    workups = [site.submit("/v1/workups", case=MARKER, **more) for more in ({}, {"inputs": {"cdf": MARKER * 20_000}})]
    site.http.post(f"/v1/jobs/{blocker['id']}/cancel")
    assert [program.wait(60) for program in programs] == [0, 1]
    assert "urgent" in programs[0].log.read_text() and "incomplete_json" in programs[1].log.read_text()
    last_tasks = [program.log.read_text().split()[0] for program in programs]
    last_tasks += [site.finish(workup)["jobs"][3]["id"] for workup in workups]

    def lineage(tasks, task_id):
        task = tasks.get(task_id)
        return [*lineage(tasks, task["parent_id"]), (task["name"], task["state"])] if task else []

    def expected(outcome):
        states = {"hpi": "SUCCESS", "pe": "SUCCESS", "ddx": "SUCCESS", "cdf": outcome}
        return [(f"workup.stage.{stage}", state) for stage, state in states.items()]

    def shown():
        tasks = flower.get("/api/tasks").json()
        return len(tasks), [lineage(tasks, each) for each in last_tasks]

    wait_until(lambda: shown() == (17, [expected("SUCCESS"), expected("FAILURE")] * 2))
    assert MARKER not in flower.get("/api/tasks").text + repr(events) + "".join(bodies_of(events)) + site.logs()
    assert not (site.folder / "elsewhere").exists()


@pytest.mark.parametrize("login", ["ops:secret,word", "ops:secret,", "ops:secrét"])
def test_a_login_that_flower_would_split_or_fail_on_is_refused(login):
    with pytest.raises(SetupError, match="comma or a non-ASCII character") as raised:
        commands.flower(Settings(flower_auth=login, redis_url="redis://127.0.0.1"), "127.0.0.1", 0)
    assert "secr" not in str(raised.value)


def test_celery_takes_json_only(site):
    app = messages.make_app(site.broker.url, results=True)
    assert list(app.conf.accept_content) == list(app.conf.result_accept_content) == ["json"]

"""A separate Celery app, with a worker of its own, beside Workup's."""

import hashlib
import importlib
import socket
import subprocess
import sys

import pytest
from celery import chain, chord, group

from tests.support import ROOT
from tests.support.canvas import as_program
from tests.support.leases import expire_handoffs, expire_leases, reconcile
from tests.support.site import Site, wait_until
from tests.support.stored import locations_of, submit
from workup import Client, canvas
from workup.broker import messages, recovery
from workup.errors import JobError, WorkupError
from workup.jobs import records
from workup.lifecycle import handoffs


@pytest.fixture(scope="module")
def clinic(tmp_path_factory, long_context_mistral, tiny_mistral):
    settings = {"WORKUP_BASE_MODEL_ALIAS": str(tiny_mistral), "WORKUP_API_KEYS": "ward:w"}
    with Site(tmp_path_factory.mktemp("clinic"), long_context_mistral, **settings) as site:
        site.start_api()
        site.http.headers["Authorization"] = "Bearer w"
        with as_program(site, "w") as environment:
            site.user = importlib.import_module("tests.support.user_app")
            options = f"-m celery -A {site.user.__name__} worker -P solo --without-mingle --queues=clinic,reports"
            site.start(sys.executable, *options.split(), **environment, PYTHONPATH=str(ROOT))
            site.start_worker()
            site.user.app.set_current()
            yield site
            site.user.app.backend.result_consumer.stop()


def lose_redis(clinic):
    """Returns when Workup has noticed."""
    clinic.broker.redis.flushall()
    wait_until(lambda: clinic.broker.redis.exists(recovery.INTACT_KEY))


def kill_worker(clinic):
    """Waits for earlier hand-offs first, because one that is cut short would run a user's task twice."""
    wait_until(lambda: not clinic.query(handoffs.pending))
    clinic.kill(clinic.worker)
    expire_leases(clinic, clinic.worker)


def job_of(clinic, signature):
    return clinic.read({"id": signature.kwargs["job"]})


def test_a_chain_with_the_users_task_between_two_stages(clinic):
    stages = [canvas.stage("hpi", case="Fever."), *map(canvas.stage, ("pe", "ddx", "cdf"))]
    assert "Fever" not in repr(dict(stages[0]))
    assert job_of(clinic, stages[0])["status"] == "waiting"
    ref = chain(*stages[:2], clinic.user.add_findings.s(findings="Rhonchi"), *stages[2:])().get(timeout=60)

    hpi, pe, ddx, cdf = (job_of(clinic, stage) for stage in stages)
    assert (canvas.job_id(ref), canvas.read(ref).json) == (cdf["id"], cdf["result"]["json"])
    # No other test of this site stores these words, so erasing this test's jobs must remove them everywhere.
    findings = f"Rhonchi on the {pe['result']['json']['examine'][0]}."
    prompt = (
        f"<s>[INST] History: {hpi['result']['text']}\nExamined: {pe['result']['text']}\nFindings: {findings} [/INST]"
    )
    assert ddx["receipt"]["input_sha256"] == hashlib.sha256(prompt.encode()).hexdigest()
    assert ddx["receipt"]["parent"] == {"job_id": pe["id"], "output_sha256": pe["receipt"]["output_sha256"]}
    workup = clinic.workup(case="Fever.", inputs={"ddx": findings})
    assert cdf["receipt"]["request_sha256"] == workup["jobs"][3]["receipt"]["request_sha256"]
    assert {job["owner"] for job in (hpi, pe, ddx, cdf)} == {"ward"}

    clinic.http.delete(f"/v1/workups/{workup['id']}")
    assert locations_of(clinic, findings)
    clinic.http.delete(f"/v1/jobs/{hpi['id']}")
    assert not locations_of(clinic, findings)


def test_a_chord_gathers_stages_for_the_users_task_or_for_another_stage(clinic):
    def opinions():
        return [canvas.stage("ddx", case="Fever.", do_sample=True, temperature=1, seed=seed) for seed in range(3)]

    header = opinions()
    texts = chord(header, clinic.user.collect.s())().get(timeout=60)
    assert texts == [job_of(clinic, stage)["result"]["text"] for stage in header]

    closing = canvas.stage("cdf")
    chord(opinions(), closing)().get(timeout=60)
    prompt = "<s>[INST] Fever.\nDifferential: {} [/INST]".format("\n\n".join(texts))
    assert job_of(clinic, closing)["receipt"]["input_sha256"] == hashlib.sha256(prompt.encode()).hexdigest()


def test_a_group_follows_a_stage(clinic):
    refs = chain(canvas.stage("hpi", case="Fever."), group(canvas.stage("pe"), canvas.stage("cdf")))().get(timeout=60)
    assert [list(canvas.read(ref).json) for ref in refs] == [["examine"], ["urgent"]]


def test_a_failure_raises_calls_the_error_handler_and_cancels_the_later_stages(clinic):
    failing, later = canvas.stage("hpi", case="Fever.", max_new_tokens=1), canvas.stage("pe")
    flow = chain(failing, later)
    flow.link_error(clinic.user.on_error.s("test:handled"))
    with pytest.raises(JobError) as raised:
        flow().get(timeout=60)
    assert raised.value.code == "incomplete_json"
    wait_until(lambda: clinic.broker.redis.exists("test:handled"))
    assert job_of(clinic, later)["error"]["code"] == "upstream_failed"


def test_a_task_that_returns_text_fails_the_next_stage_clearly(clinic):
    with pytest.raises(JobError, match="invalid_reference"):
        chain(canvas.stage("hpi", case="Fever."), clinic.user.returns_text.s(), canvas.stage("pe"))().get(timeout=60)


def test_a_canvas_whose_message_is_lost_is_sent_again_whole(clinic):
    kill_worker(clinic)
    pe = canvas.stage("pe", case="Fever.")
    result = chord(
        [chain(pe, clinic.user.add_findings.s(), canvas.stage("ddx")), canvas.stage("cdf", case="x")],
        clinic.user.collect.s(),
    )()
    assert clinic.broker.redis.delete(*messages.QUEUE_KEYS)
    reconcile(clinic)
    clinic.start_worker()
    assert len(result.get(timeout=60)) == 2
    assert clinic.broker.redis.get(f"test:calls:{pe.kwargs['job']}") == b"1"
    wait_until(lambda: not clinic.query(handoffs.pending))


def test_the_worker_saves_a_message_that_its_program_could_not(clinic, monkeypatch):
    def unreachable(*_):
        raise WorkupError("unreachable", "The API is down.")

    monkeypatch.setattr(Client, "send_canvas_stage", unreachable)
    result = chain(canvas.stage("pe", case="Fever."), clinic.user.add_findings.s(), canvas.stage("ddx"))()
    assert "differential" in canvas.read(result.get(timeout=60)).json


def test_a_next_task_that_cannot_be_sent_is_sent_later_and_fails_nothing(clinic):
    """Redis refuses to push to a key that is no list."""
    redis, stage = clinic.broker.redis, canvas.stage("pe", case="Fever.")
    redis.set("later", "in the way")
    flow = chain(stage, clinic.user.add_findings.s().set(queue="later"), canvas.stage("ddx"))
    result = flow.on_error(clinic.user.on_error.s("test:not-sent"))()
    clinic.finish(job_of(clinic, stage))
    # The worker has one slot, so this job runs only after the hand-off has failed.
    clinic.job(prompt="cough", max_new_tokens=1)
    assert stage.id in clinic.query(handoffs.pending) and not result.ready()
    redis.delete("later")
    expire_handoffs(clinic)
    redis.lpush("clinic", wait_until(lambda: redis.rpop("later")))
    assert "differential" in canvas.read(result.get(timeout=60)).json
    assert not redis.exists("test:not-sent")


def test_a_canvas_waits_for_its_turn_and_each_of_its_own_tasks_runs_once(clinic):
    # Its owner has had a turn, so another's is next.
    canvas.stage("pe", case="Fever.").delay().get(timeout=60)
    kill_worker(clinic)
    stages = [canvas.stage("pe", case="Fever.") for _ in range(8)]
    results = [chain(stage, clinic.user.add_findings.s())() for stage in stages]
    other = submit(clinic.db, owner="lab", max_new_tokens=1)
    clinic.http.post(f"/v1/jobs/{stages[-1].kwargs['job']}/cancel")
    clinic.start_worker()
    with pytest.raises(JobError, match="cancelled"):
        results.pop().get(timeout=60)
    assert all(result.get(timeout=60) for result in results)
    wait_until(lambda: not clinic.broker.redis.exists(*messages.QUEUE_KEYS) and not clinic.query(handoffs.pending))
    ends = [clinic.query(records.get, each).ledger_seq for each in (*(s.kwargs["job"] for s in stages[:7]), other)]
    assert [end - ends[0] for end in ends] == [*range(7), -1]
    assert {clinic.broker.redis.get(f"test:calls:{stage.kwargs['job']}") for stage in stages[:7]} == {b"1"}


def test_after_redis_is_lost_a_chain_of_stages_ends_and_its_caller_gets_each_result(clinic):
    ended, unsent = canvas.stage("pe", case="Fever.").delay(), canvas.stage("pe", case="Fever.")
    clinic.finish({"id": ended.id})
    wait_until(lambda: not clinic.query(handoffs.pending))
    blocker = clinic.block()
    stages = [canvas.stage("hpi", case="Fever."), canvas.stage("pe"), *map(canvas.stage, ("ddx", "cdf"))]
    only_stages = chain(*stages)()
    later_chord = chain(
        canvas.stage("hpi", case="Fever."), group(map(canvas.stage, ("pe", "ddx"))), canvas.stage("cdf")
    )()
    later_task = chain(canvas.stage("pe", case="Fever."), clinic.user.add_findings.s(), canvas.stage("ddx"))()
    lose_redis(clinic)
    clinic.http.post(f"/v1/jobs/{blocker['id']}/cancel")

    results = [
        canvas.read(each.get(timeout=60)) for each in (only_stages, later_chord, later_task, ended, unsent.delay())
    ]
    assert [list(each.json) for each in results] == [["urgent"], ["urgent"], ["differential"], ["examine"], ["examine"]]
    assert [job_of(clinic, stage)["attempts"] for stage in stages] == [1] * 4


def test_after_redis_is_lost_what_waited_for_a_chord_or_a_users_task_fails_and_its_caller_is_told(clinic):
    def examination():
        return canvas.stage("pe", case="Fever.")

    def stuck():
        return clinic.user.add_findings.s().set(queue="unserved")

    first, lost = examination(), [canvas.stage(name) for name in ("ddx", "cdf", "ddx", "cdf", "cdf", "cdf")]
    results = [chain(first, stuck(), *lost[:2])(), chain(stuck(), lost[2])({"workup_ref": first.kwargs["job"]})]
    results += [chord([chain(examination(), stuck())], lost[3])()]
    wait_until(lambda: clinic.broker.redis.llen("unserved") == 3 and not clinic.query(handoffs.pending))
    blocker, header = clinic.block(), [examination() for _ in range(4)]
    results += [chord(header[:2], lost[4])(), chord([chain(header[2], clinic.user.add_findings.s())], lost[5])()]
    results += [chord(header[3:], clinic.user.collect.s())()]
    lose_redis(clinic)
    clinic.http.post(f"/v1/jobs/{blocker['id']}/cancel")

    for result in results:
        with pytest.raises(JobError, match="Run the canvas again") as raised:
            result.get(timeout=60)
        assert raised.value.code == "broker_lost"
    assert [job_of(clinic, stage)["error"]["code"] for stage in lost] == ["broker_lost"] * 6
    assert [clinic.finish(job_of(clinic, stage))["status"] for stage in (first, *header)] == ["succeeded"] * 5
    wait_until(lambda: not clinic.query(handoffs.pending))


def test_a_revoked_task_cancels_its_job(clinic):
    stage = canvas.stage("hpi", case="Fever.")
    worker = f"workup-{clinic.worker.pid}@{socket.gethostname()}"
    assert clinic.user.app.control.revoke(stage.id, reply=True, destination=[worker], timeout=60)
    stage.delay()
    assert clinic.finish(job_of(clinic, stage))["status"] == "cancelled"


def test_a_bad_stage_is_refused_before_it_is_stored(clinic):
    with pytest.raises(JobError, match="No LoRA adapter"):
        canvas.stage("xray", case="Fever.")


def test_the_canvas_needs_neither_torch_nor_flask():
    code = "import sys, workup.canvas; sys.exit(bool({'torch', 'flask'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

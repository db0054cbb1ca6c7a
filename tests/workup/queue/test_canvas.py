"""A separate Celery app, with a worker of its own, beside Workup's."""

import hashlib
import importlib
import socket
import subprocess
import sys

import pytest
from celery import chain, chord, group

from tests.support import ROOT
from tests.support.site import Site, until
from tests.support.stored import submit
from workup import canvas
from workup.errors import JobError
from workup.queue import broker
from workup.store import keys, queries, workers


@pytest.fixture(scope="module")
def clinic(tmp_path_factory, tiny_mistral):
    with (
        Site(tmp_path_factory.mktemp("clinic"), tiny_mistral, WORKUP_LEASE_SECONDS="2") as site,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("REDIS_URL", site.environment["REDIS_URL"])
        canvas._database.cache_clear()
        site.user = importlib.import_module("tests.support.user_app")
        root = str(ROOT)
        site.start(
            sys.executable,
            "-m",
            "celery",
            "-A",
            site.user.__name__,
            "worker",
            "-P",
            "solo",
            "--without-mingle",
            "--queues=clinic,reports",
            PYTHONPATH=root,
        )
        site.start_api()
        site.start_worker()
        yield site
        site.user.app.backend.result_consumer.stop()


def job_of(clinic, signature):
    return clinic.read({"id": signature.kwargs["job"]})


def test_a_chain_with_the_users_task_between_two_stages(clinic):
    stages = [canvas.stage("hpi", case="Fever."), *map(canvas.stage, ("pe", "ddx", "cdf"))]
    assert "Fever" not in repr(dict(stages[0]))
    assert job_of(clinic, stages[0])["status"] == "waiting"
    ref = chain(*stages[:2], clinic.user.add_findings.s(), *stages[2:])().get(timeout=60)

    hpi, pe, ddx, cdf = (job_of(clinic, stage) for stage in stages)
    assert (canvas.job_id(ref), canvas.read(ref).json) == (cdf["id"], cdf["result"]["json"])
    findings = f"Crackles on the {pe['result']['json']['examine'][0]}."
    prompt = (
        f"<s>[INST] History: {hpi['result']['text']}\nExamined: {pe['result']['text']}\nFindings: {findings} [/INST]"
    )
    assert ddx["receipt"]["input_sha256"] == hashlib.sha256(prompt.encode()).hexdigest()
    assert ddx["receipt"]["parent"] == {"job_id": pe["id"], "output_sha256": pe["receipt"]["output_sha256"]}
    assert (
        cdf["receipt"]["request_sha256"]
        == clinic.workup(case="Fever.", inputs={"ddx": findings})["jobs"][3]["receipt"]["request_sha256"]
    )

    clinic.http.delete(f"/v1/jobs/{hpi['id']}")
    assert not [key for key in clinic.db.redis.scan_iter(keys.TEXT + "*") if clinic.db.redis.hexists(key, "note")]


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
    until(lambda: clinic.db.redis.exists("test:handled"))
    assert job_of(clinic, later)["error"]["code"] == "upstream_failed"


def test_a_task_that_returns_text_fails_the_next_stage_clearly(clinic):
    with pytest.raises(JobError, match="invalid_reference"):
        chain(canvas.stage("hpi", case="Fever."), clinic.user.returns_text.s(), canvas.stage("pe"))().get(timeout=60)


def test_a_canvas_whose_message_is_lost_is_sent_again_whole(clinic):
    clinic.kill(clinic.worker)
    pe = canvas.stage("pe", case="Fever.")
    result = chord(
        [chain(pe, clinic.user.add_findings.s(), canvas.stage("ddx")), canvas.stage("cdf", case="x")],
        clinic.user.collect.s(),
    )()
    assert clinic.db.redis.delete(*broker.LISTS)
    clinic.start_worker()
    assert len(result.get(timeout=60)) == 2
    assert clinic.db.redis.get(f"test:calls:{pe.kwargs['job']}") == "1"
    until(lambda: not clinic.db.redis.exists(keys.HANDOFFS))


def test_a_canvas_waits_for_its_turn_and_each_of_its_own_tasks_runs_once(clinic):
    # Its owner has had a turn, so another's is next.
    canvas.stage("pe", case="Fever.").delay().get(timeout=60)
    clinic.kill(clinic.worker)
    stages = [canvas.stage("pe", case="Fever.") for _ in range(8)]
    results = [chain(stage, clinic.user.add_findings.s())() for stage in stages]
    other = submit(clinic.db, owner="lab", max_new_tokens=1)
    clinic.http.post(f"/v1/jobs/{stages[-1].kwargs['job']}/cancel")
    until(lambda: not workers.live(clinic.db))
    clinic.start_worker()
    with pytest.raises(JobError, match="cancelled"):
        results.pop().get(timeout=60)
    assert all(result.get(timeout=60) for result in results)
    until(lambda: not clinic.db.redis.exists(*broker.LISTS, keys.HANDOFFS))
    ends = [queries.record(clinic.db, each).ledger_seq for each in (*(s.kwargs["job"] for s in stages[:7]), other)]
    assert [end - ends[0] for end in ends] == [*range(7), -1]
    assert {clinic.db.redis.get(f"test:calls:{stage.kwargs['job']}") for stage in stages[:7]} == {"1"}


def test_a_stage_that_is_never_sent_expires(clinic):
    unsent = canvas.stage("hpi", case="Fever.")
    assert clinic.db.redis.zadd(keys.DEADLINES, {unsent.kwargs["job"]: 0}, xx=True, ch=True)
    assert clinic.finish(job_of(clinic, unsent))["error"]["code"] == "never_sent"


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

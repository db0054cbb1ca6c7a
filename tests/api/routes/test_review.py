"""Hold, amend, sign and reject, and each beside a failure, a race, an erasure, a replay and the loss of Redis."""

import json
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.support.clinic import CASE, CODES, CORRECTED, clinic_site, prompt_of, start_clinic, submit_and_wait
from tests.support.receiver import Receiver, verify_webhook
from tests.support.releases import retrain
from tests.support.site import wait_until
from tests.support.stored import files_with, locations_of
from workup import RerunRequest, ResumeRequest, WorkupError, WorkupRequest
from workup.audit import entries, verify_evidence


def refusal(call, *arguments, **options):
    with pytest.raises(WorkupError) as caught:
        call(*arguments, **options)
    return caught.value


def stages(workup):
    return [job.stage for job in workup.jobs]


def waiting(client, group):
    return [each.id for each in client.workups(review="needed", group=group)]


def different_examination(job):
    """An examination that is not this one."""
    return {"examine": ["skin" if job.result.json["examine"] == ["chest"] else "chest"]}


@contextmanager
def worker_paused(site):
    """No job starts meanwhile."""
    site.pause(site.worker)
    try:
        yield
    finally:
        site.worker.send_signal(signal.SIGCONT)


@pytest.fixture
def group():
    return str(uuid.uuid4())


def test_a_held_workup_goes_on_only_with_a_signature_and_stays_its_submitters(clinic, group):
    held = submit_and_wait(clinic, group=group, inputs={"ddx": "Pale."})
    assert (held.status, stages(held), held.jobs[0].held) == ("needs_review", ["hpi"], ["always"])
    assert (held.waiting_for.stage, held.waiting_for.reasons) == ("hpi", ["always"])
    assert (held.review.state, held.review.stage, held.review.remaining) == ("needed", "hpi", ["pe", "ddx", "cdf"])
    assert waiting(clinic.ito, group) == waiting(clinic.ward, group) == [held.id] and not waiting(clinic.lab, group)
    replayed = clinic.ward.wait(clinic.ward.replay(held))
    for client, workup in (clinic.ward, held), (clinic.ada, held), (clinic.ward, replayed):
        assert refusal(client.resume, workup).code == "review_needed"
    assert refusal(clinic.ward.rerun, held, RerunRequest(skip_review=True)).code == "forbidden"
    assert clinic.http.post(f"/v1/workups/{held.id}/sign", json={"seen": ["0" * 64]}).json()["code"] == "stale"

    done = clinic.ward.wait(clinic.ito.sign(held))
    assert (done.owner, done.group, done.id, stages(done)) == ("ward", group, held.id, ["hpi", "pe", "ddx", "cdf"])
    assert "Pale." in prompt_of(clinic, done.jobs[2]) and done.review.state == "partly_signed"
    (signature,) = done.review.signatures
    assert (done.status, done.waiting_for, signature.by) == ("succeeded", None, "ito")
    assert signature.seen == {held.jobs[0].id: held.jobs[0].receipt.output_sha256} and not waiting(clinic.ito, group)
    assert clinic.ito.sign(held) == done == clinic.ward.workup(held.id)
    assert clinic.roy.sign(done).review.state == "signed"
    told = [(event.kind, event.by) for event in clinic.roy.sign(done).history]
    assert told == [("submission", "ward"), ("hold", None), ("signature", "ito"), ("signature", "roy")]


def test_a_second_reviewer_co_signs_what_the_first_signed(clinic, group):
    held = submit_and_wait(clinic, group=group)
    done = clinic.ward.wait(clinic.ito.sign(held))
    assert clinic.roy.sign(held).jobs[1:] == done.jobs[1:]
    clinic.ito.sign(done)
    signatures = [(each.by, len(each.seen)) for each in clinic.roy.sign(done).review.signatures]
    assert signatures == [("ito", 1), ("roy", 1), ("ito", 4), ("roy", 4)]


def test_lists_are_filtered_by_owner_and_by_the_start_of_an_id(clinic):
    def found(key, kind="workups", **query):
        answer = clinic.http.get(f"/v1/{kind}", params=query, headers={"Authorization": f"Bearer {key}-key"})
        return [each["id"] for each in answer.json()["items"]] if answer.is_success else answer.status_code

    done = submit_and_wait(clinic, chain="plain")
    assert found("ward", id=done.id[:8]) == found("roy", id=done.id, owner="ward") == [done.id]
    assert found("ward", "jobs", id=done.jobs[0].id[:10]) == [done.jobs[0].id]
    assert found("lab", id=done.id[:8]) == found("roy", owner="roy") == []
    assert (found("lab", owner="ward"), found("ward", id="****")) == (403, 422)


def test_lists_find_work_by_its_signers_and_its_time(clinic, group):
    partly = clinic.ward.wait(clinic.ito.sign(submit_and_wait(clinic, group=group)))
    between = datetime.now(UTC)
    signed, held = (
        clinic.roy.sign(submit_and_wait(clinic, group=group, chain="plain")),
        submit_and_wait(clinic, group=group),
    )
    for filters, expected in (
        ({"review": "signed"}, [signed]),
        ({"signed_by": "ito"}, [partly]),
        ({"status": "needs_review"}, [held]),
        ({"status": "succeeded"}, [signed, partly]),
        ({"since": between}, [held, signed]),
        ({"until": between}, [partly]),
    ):
        assert list(clinic.ito.workups(group=group, **filters)) == expected, filters


def test_a_stage_holds_on_low_confidence_whatever_the_request_says_and_others_run_on(clinic):
    for options in {}, {"confidence": False}:
        held = submit_and_wait(clinic, chain="doubted", **options)
        assert (stages(held), held.review.reasons, held.review.remaining) == (["pe", "doubt"], ["doubtful"], ["cdf"])
    for chain in "sure", "plain":
        done = submit_and_wait(clinic, chain=chain)
        assert (done.status, stages(done)[-1], done.review) == ("succeeded", "cdf", None)
    skipped = clinic.ito.wait(clinic.ito.submit(WorkupRequest(case=CASE, skip_review=True)))
    assert (len(skipped.jobs), skipped.review.state) == (4, "skipped")


def test_a_trial_run_cannot_be_reviewed_and_is_in_no_figure(clinic):
    before, original = clinic.ito.review_counts(), submit_and_wait(clinic, chain="plain")
    for client in clinic.ward, clinic.ito:
        trial = client.wait(client.submit(WorkupRequest(case=CASE, chain="plain", skip_review=True)))
        calls = (
            (clinic.ito.sign,),
            (clinic.ito.amend, "pe", different_examination(original.jobs[0])),
            (clinic.ito.reject, "No."),
        )
        assert {refusal(call, trial, *arguments).code for call, *arguments in calls} == {"not_reviewable"}
    assert clinic.ito.review_counts() == before


def test_an_amendment_keeps_the_workups_place_in_the_queue(clinic, group):
    oldest, newest = submit_and_wait(clinic, group=group), submit_and_wait(clinic, group=group)
    assert clinic.ito.amend(oldest, "hpi", CORRECTED).waiting_for.since == oldest.waiting_for.since
    assert waiting(clinic.ito, group) == [oldest.id, newest.id]


@pytest.mark.parametrize("when", ["waiting", "running", "signed"])
def test_a_rejection_is_final_tells_the_submitter_why_and_leaves_the_queue_and_the_dataset(clinic, group, when):
    reason, workup = f"Wrong patient: {uuid.uuid4().hex}", submit_and_wait(clinic, group=group)
    earlier = clinic.ward.evidence(workup)
    if when == "signed":
        workup = clinic.ito.sign(clinic.ward.wait(clinic.ito.sign(workup)))
        assert {job.id for job in workup.jobs} <= {each.job_id for each in clinic.ito.dataset()}
    assert refusal(clinic.ward.reject, workup, reason).code == "forbidden"
    assert refusal(clinic.roy.reject, workup, " ").code == "invalid_request"
    with worker_paused(clinic):
        clinic.roy.reject(clinic.ito.sign(workup) if when == "running" else workup, reason)

    now = clinic.ward.workup(workup.id)
    assert (now.status, now.review.state, now.waiting_for) == ("rejected", "rejected", None)
    assert (now.rejection.by, now.rejection.reason, now.history[-1].reason) == ("roy", reason, reason)
    assert clinic.ward.job(now.jobs[0].id).rejected
    assert now.jobs[-1].status == ("cancelled" if when == "running" else "succeeded")
    assert clinic.roy.reject(workup, reason) == now and list(clinic.ito.workups("rejected", group)) == [now]
    assert not waiting(clinic.ito, group) and not list(clinic.ito.workups(group=group, review="signed"))
    assert not {job.id for job in now.jobs} & {each.job_id for each in clinic.ito.dataset()}
    calls = (clinic.ward.resume,), (clinic.ito.sign,), (clinic.ito.amend, "hpi", CORRECTED), (clinic.ito.reject, "No.")
    assert {refusal(call, now, *arguments).code for call, *arguments in calls} == {"rejected"}
    assert clinic.ward.cancel(now) == now

    export = list(clinic.ada.ledger())
    verdict = verify_evidence(clinic.ward.evidence(now), export)
    assert verdict.ok and "roy rejected hpi" in verdict.people[-1] and reason not in "".join(export) + clinic.logs()
    assert "the ledger has a rejection of it" in verify_evidence(earlier, export).unproven[-1]
    assert clinic.ward.erase(now).rejection.reason is None and locations_of(clinic, reason) == []


def test_a_withdrawn_workup_waits_again_when_it_is_resumed(clinic, group):
    withdrawn = clinic.ward.cancel(submit_and_wait(clinic, group=group, stages=["hpi"]))
    assert withdrawn.status == "cancelled" and not waiting(clinic.ito, group)
    assert refusal(clinic.ito.sign, withdrawn).code == "not_reviewable"
    again = clinic.ward.resume(withdrawn, ResumeRequest(stages=["pe"]))
    assert (again.status, stages(again), waiting(clinic.ito, group)) == ("needs_review", ["hpi"], [again.id])


def test_a_stage_that_asks_for_review_cannot_be_left_out_but_a_workup_may_stop_before_it(clinic):
    assert "hpi asks for review" in str(refusal(submit_and_wait, clinic, stages=["pe", "ddx"]))
    assert refusal(submit_and_wait, clinic, chain="doubted", stages=["pe", "cdf"]).code == "review_needed"
    early = submit_and_wait(clinic, chain="doubted", stages=["pe"])
    assert early.status == "succeeded"
    assert refusal(clinic.ward.resume, early, ResumeRequest(stages=["cdf"])).code == "review_needed"
    assert refusal(clinic.ward.rerun, early, RerunRequest(stages=["cdf"])).code == "review_needed"
    assert clinic.ward.workup(early.id) == early


def test_the_loss_of_redis_undoes_no_decision_and_defeats_no_erasure(clinic):
    name = uuid.uuid4().hex[:12]
    held = submit_and_wait(clinic, case=f"{CASE} {name}.")
    copy = clinic.ward.wait(clinic.ward.rerun(held))
    signed = clinic.ito.sign(clinic.ward.wait(clinic.ito.sign(clinic.ito.amend(held, "hpi", CORRECTED))))
    head = clinic.ada.ledger_head()
    clinic.broker.redis.flushall()
    assert (clinic.ward.workup(held.id), clinic.ada.ledger_head()) == (signed, head)
    assert refusal(clinic.roy.sign, held).code == "stale"
    assert held.jobs[0].id not in {each.job_id for each in clinic.ito.dataset()}
    assert clinic.ward.erase(signed).remains == [] and locations_of(clinic, name) == []
    assert refusal(clinic.ward.request, copy).code == "text_gone"


def test_later_stages_get_the_correction_and_evidence_names_each_person(clinic):
    before = clinic.ward.evidence(held := submit_and_wait(clinic))
    amended = clinic.ito.amend(held, "hpi", CORRECTED, "She denies it.")
    (job,) = amended.jobs
    assert (job.amends, job.amended_by, job.owner, job.reason) == (held.jobs[0].id, "ito", "ward", "She denies it.")
    assert [CASE[each.start : each.end] for each in job.result.quotes] == [
        "fever"
    ] and job.receipt.engine_sha256 is None
    assert (amended.review.state, amended.review.reasons) == ("needed", ["amended"])
    assert refusal(clinic.ward.resume, amended).code == "review_needed"
    old, event = clinic.ward.job(held.jobs[0].id), amended.history[-1]
    assert (amended.id, old.superseded_by, old.result) == (held.id, job.id, held.jobs[0].result)
    assert (event.kind, event.by, event.reason, event.jobs) == ("amendment", "ito", "She denies it.", [old.id])
    assert refusal(clinic.roy.sign, held).code == "stale"

    done = clinic.ward.wait(clinic.roy.sign(amended))
    for later in done.jobs[1:3]:
        assert json.dumps(CORRECTED) in (prompt := prompt_of(clinic, later)) and held.jobs[0].result.text not in prompt
    evidence, export = clinic.ward.evidence(done), list(clinic.ada.ledger())
    people = " ".join(verify_evidence(evidence, export).people)
    assert all(words in people for words in ("The model wrote hpi", "for ward", "ito amended hpi", "roy signed hpi"))
    assert "the ledger has an amendment of it" in verify_evidence(before, export).unproven[-1]

    def forged(edit, rehash=False):
        edit(copy := evidence.model_copy(deep=True))
        for each in copy.jobs if rehash else ():
            each.entry["hash"] = entries.hash_structure({k: v for k, v in each.entry.items() if k != "hash"})
        return not verify_evidence(copy, export).ok

    assert not forged(lambda _: None, rehash=True)
    assert forged(lambda e: setattr(e.jobs[0], "output", e.jobs[0].output.replace("absent", "present")))
    assert forged(lambda e: e.jobs[0].request["amendment"].update(reason="Another."))
    for rehash in False, True:
        assert forged(lambda e: e.jobs[0].entry.update(amended_by="roy"), rehash)
        assert forged(lambda e: e.jobs[-1].entry.update(by="ito"), rehash)

    again = clinic.ward.wait(clinic.ward.replay(done))
    assert [(each.replay.identical, each.amended_by) for each in again.jobs] == [(True, "ito"), *[(True, None)] * 3]
    assert refusal(clinic.ward.replay, evidence.jobs[0]).code == "nothing_to_replay"
    Path("evidence.json").write_text(evidence.model_dump_json())
    replayed = clinic.command("replay", "evidence.json", WORKUP_API_KEY="ward-key")
    assert (replayed.returncode, replayed.stdout.count(": identical")) == (0, 4) and "kept as ito" in replayed.stderr


def test_an_amendment_after_a_signature_supersedes_later_stages_and_needs_a_new_one(clinic):
    signed = clinic.ito.sign(clinic.ward.wait(clinic.ito.sign(submit_and_wait(clinic))))
    amended = clinic.ward.wait(clinic.roy.amend(signed, "pe", different_examination(signed.jobs[1])))
    assert (stages(amended), amended.review.state, amended.review.remaining) == (stages(signed), "needed", [])
    assert [len(each.seen) for each in amended.review.signatures] == [1]
    marks = [clinic.ward.job(job.id).superseded_by for job in signed.jobs]
    assert marks == [None, *[amended.jobs[1].id] * 3]
    assert amended.jobs[2].receipt.parent.job_id == amended.jobs[1].id
    assert clinic.roy.sign(amended).review.state == "signed"

    again = clinic.ito.amend(amended, "hpi", CORRECTED)
    assert (again.status, stages(again), again.review.signatures) == ("needs_review", ["hpi"], [])

    plain = submit_and_wait(clinic, chain="plain")
    assert (
        clinic.ward.wait(clinic.ito.amend(plain, "pe", different_examination(plain.jobs[0]))).review.state == "amended"
    )


def test_a_failure_behind_an_amendment_does_not_lose_the_hold(clinic):
    doubted = submit_and_wait(clinic, chain="doubted")
    with worker_paused(clinic):
        stopped = clinic.ward.cancel(clinic.ito.amend(doubted, "pe", different_examination(doubted.jobs[0])))
    assert stopped.status == "cancelled" and refusal(clinic.ito.amend, stopped, "doubt", "a").code == "invalid_request"
    assert refusal(clinic.ward.resume, stopped, ResumeRequest(stages=["cdf"])).code == "review_needed"
    resumed = clinic.ward.wait(clinic.ward.resume(stopped))
    assert (resumed.review.reasons, resumed.review.remaining) == (["doubtful"], ["cdf"])


def test_an_amendment_does_not_replace_an_amendment_that_its_author_has_not_read(clinic):
    plain = submit_and_wait(clinic, chain="plain")
    later = clinic.roy.amend(plain, "cdf", {"urgent": not plain.jobs[1].result.json["urgent"]})
    body = {"stage": "pe", "json": different_examination(plain.jobs[0])}
    blind = clinic.http.post(f"/v1/workups/{plain.id}/amend", json=body)
    assert (blind.status_code, blind.json()["code"]) == (409, "stale") and "roy has amended cdf" in blind.text
    assert "roy has amended cdf" in str(refusal(clinic.ito.amend, plain, "pe", body["json"]))
    done = clinic.ward.wait(clinic.ito.amend(later, "pe", body["json"]))
    assert done.history[-1].jobs == [job.id for job in later.jobs]
    assert clinic.ito.amend(later, "pe", body["json"]) == done


@pytest.mark.parametrize(
    "change, place, because",
    [
        ({"findings": [{"quote": "rash", "status": "absent"}]}, ["findings", 0, "quote"], "whole words of the case"),
        ({"findings": [{"quote": "productive", "status": "absent"}]}, ["findings", 0, "quote"], "whole words"),
        ({"findings": [{"quote": "fever"}]}, ["findings", 0, "status"], "is missing"),
        ({"findings": []}, ["findings"], "at least 1 items"),
        ({"code": "I20.0"}, ["code"], "an entry of the list codes"),
        ({"complaint": "Smithers has a pain"}, ["complaint"], "at most 12 characters"),
        ({"complaint": 7}, ["complaint"], 'type "string"'),
        ({"more": 1}, ["more"], "not allowed"),
    ],
)
def test_an_amendment_that_does_not_fit_is_refused_by_field(clinic, change, place, because):
    held = submit_and_wait(clinic)
    answer = clinic.http.post(f"/v1/workups/{held.id}/amend", json={"stage": "hpi", "json": CORRECTED | change})
    (error,) = answer.json()["detail"]
    assert (answer.status_code, error["loc"]) == (422, ["body", "json", *place]) and because in error["msg"]
    assert "Smithers" not in answer.text and clinic.ward.workup(held.id) == held


def test_other_mistakes_are_named(clinic):
    held = submit_and_wait(clinic)
    for stage, output, words in (
        ("pe", {}, "choose from hpi"),
        ("hpi", "{", "text:"),
        ("hpi", held.jobs[0].result.json, "changes nothing"),
    ):
        assert words in str(refusal(clinic.ito.amend, held, stage, output))
    assert clinic.ito.search_list("codes", "acute  i21").entries == [CODES[1]]
    assert "choose from codes" in str(refusal(clinic.ito.search_list, "icd", ""))


def test_of_two_amendments_at_once_the_second_is_told_of_the_first(clinic):
    held = submit_and_wait(clinic)

    def amend(name):
        body = {"stage": "hpi", "json": CORRECTED | {"complaint": f"By {name}"}}
        headers = {"Authorization": f"Bearer {name}-key", "Idempotency-Key": held.id}
        return clinic.http.post(f"/v1/workups/{held.id}/amend", json=body, headers=headers)

    with ThreadPoolExecutor(2) as pool:
        won, lost = sorted(pool.map(amend, ["ito", "roy"]), key=lambda answer: answer.status_code)
    author = won.json()["jobs"][0]["amended_by"]
    assert (won.status_code, lost.status_code) == (202, 409)
    assert f"{author} has amended hpi" in lost.json()["detail"] and amend(author).json() == won.json()


def test_erasure_takes_amendments_and_reasons_along(clinic):
    name = uuid.uuid4().hex[:12]
    line = [submit_and_wait(clinic)]
    line.append(clinic.ito.amend(line[0], "hpi", CORRECTED | {"complaint": name}, f"Ask {name}."))
    line.append(clinic.ward.wait(clinic.ito.sign(line[1])))
    assert name in str(list(clinic.ito.dataset("hpi"))) and locations_of(clinic, name)
    assert not files_with(name, clinic.folder)
    assert refusal(clinic.ito.erase, line[0]).code == "forbidden"
    clinic.ward.erase(line[0])
    assert locations_of(clinic, name) == [] and name not in str(list(clinic.ito.dataset()))
    assert (
        refusal(clinic.ito.sign, line[2]).code
        == refusal(clinic.ito.amend, line[2], "hpi", CORRECTED).code
        == "text_gone"
    )
    assert verify_evidence(clinic.ward.evidence(line[2]), clinic.ada.ledger()).ok


def test_the_commands_never_call_a_held_workup_a_success(clinic):
    Path("cases.csv").write_text(f"case\n{CASE}\n")
    ran = clinic.command("run", "cases.csv", WORKUP_API_KEY="ward-key")
    assert ran.returncode == 1 and "waits for a reviewer (always)" in ran.stdout and "--resume" not in ran.stdout
    ran = clinic.command("batch", "cases.csv", "--workup", "--out", "out", WORKUP_API_KEY="ward-key")
    assert ran.returncode == 1 and files_with("review", Path("out")), ran.stderr


def test_review_on_postgresql_survives_a_retired_release_and_tells_the_webhook(tmp_path, tiny_mistral, postgres):
    with Receiver() as receiver:
        settings = {**receiver.settings("/200"), "WORKUP_DATABASE_URL": postgres.new_database()}
        with clinic_site(tmp_path / "site", tiny_mistral, **settings) as site:
            start_clinic(site)
            retrain(site.folder / "stages/cdf", 1)
            site.ada.add_release(site.folder / "stages/stages.toml", "v2")
            first = submit_and_wait(site, webhook=f"{receiver.url}/200", release="v2")
            erased, last = submit_and_wait(site), submit_and_wait(site)
            site.ward.erase(erased)
            assert (
                waiting(site.ito, None) == [first.id, last.id] and site.ito.workup(erased.id).review.state == "lapsed"
            )
            assert first.id in [each.id for each in site.ward.workups("needs_review")]
            amended = site.ito.amend(first, "hpi", CORRECTED)
            site.ada.retire_release("v2")
            assert waiting(site.ito, None) == [first.id, last.id]
            assert refusal(site.ito.sign, amended).code == "release_gone"
            done = site.ward.wait(site.ito.sign(amended, release="initial"))
            site.roy.sign(done)
            assert waiting(site.ito, None) == [last.id] and site.ward.workup(done.id).review.state == "signed"
            examples = list(site.ito.dataset())
            assert [(each.job_id, each.amended) for each in examples] == [
                (job.id, bool(job.amends)) for job in done.jobs
            ]
            sent = site.ward.evidence(first.jobs[0]).jobs[0].request["messages"]
            assert sent[-1]["content"] in examples[0].prompt[-1]["content"]
            assert examples[0].completion == [{"role": "assistant", "content": json.dumps(CORRECTED)}]
            counts = {(each.release, each.stage): (each.reviewed, each.changed) for each in site.ito.review_counts()}
            assert counts == {("v2", "hpi"): (1, 1), **{("initial", stage): (1, 0) for stage in ("pe", "ddx", "cdf")}}
            wait_until(lambda: len(receiver.requests) == 4)
            told = sorted((each["type"], each["data"]["id"]) for each in map(verify_webhook, receiver.requests))
            assert told == [(f"workup.{kind}", first.id) for kind in ("review_needed", "signed", "signed", "succeeded")]
        receiver.shutdown()

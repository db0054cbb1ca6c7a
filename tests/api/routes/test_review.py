"""Hold, amend and sign, and each beside a failure, a race, an erasure, a replay and the archive."""

import json
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.clinic import CASE, CODES, CORRECTED, clinic_site, prompt_of, start, submitted
from tests.support.receiver import Receiver, verified
from tests.support.releases import retrain
from tests.support.site import until
from tests.support.stored import drain_all, files_with, holders
from workup import RerunRequest, ResumeRequest, WorkupError, WorkupRequest
from workup.audit import entries, verify_evidence
from workup.store import keys


def refusal(call, *arguments, **options):
    with pytest.raises(WorkupError) as caught:
        call(*arguments, **options)
    return caught.value


def stages(workup):
    return [job.stage for job in workup.jobs]


def waiting(client, group):
    return [each.id for each in client.workups(review="needed", group=group)]


def other(job):
    """An examination that is not this one."""
    return {"examine": ["skin" if job.result.json["examine"] == ["chest"] else "chest"]}


@pytest.fixture
def group():
    return str(uuid.uuid4())


def test_a_held_workup_goes_on_only_with_a_signature_and_stays_its_submitters(clinic, group):
    held = submitted(clinic, group=group, inputs={"ddx": "Pale."})
    assert (held.status, stages(held), held.jobs[0].held) == ("succeeded", ["hpi"], ["always"])
    assert (held.review.state, held.review.stage, held.review.remaining) == ("needed", "hpi", ["pe", "ddx", "cdf"])
    assert waiting(clinic.ito, group) == waiting(clinic.ward, group) == [held.id] and not waiting(clinic.lab, group)
    replayed = clinic.ward.wait(clinic.ward.replay(held))
    for client, workup in (clinic.ward, held), (clinic.ada, held), (clinic.ward, replayed):
        assert refusal(client.resume, workup).code == "review_needed"
    assert refusal(clinic.ward.rerun, held, RerunRequest(skip_review=True)).code == "forbidden"
    assert clinic.http.post(f"/v1/workups/{held.id}/sign", json={"seen": ["0" * 64]}).json()["code"] == "stale"

    done = clinic.ward.wait(clinic.ito.sign(held))
    assert (done.owner, done.group, done.resumes, stages(done)) == ("ward", group, held.id, ["hpi", "pe", "ddx", "cdf"])
    assert "Pale." in prompt_of(clinic, done.jobs[2]) and done.review.state == "partly_signed"
    now = clinic.ward.workup(held.id)
    (signature,) = now.review.signatures
    assert (now.review.state, now.continued_by, signature.by) == ("signed", done.id, "ito")
    assert signature.seen == {held.jobs[0].id: held.jobs[0].receipt.output_sha256} and not waiting(clinic.ito, group)
    assert clinic.ito.sign(held).id == done.id and "ito has signed it first" in str(refusal(clinic.roy.sign, held))
    assert clinic.roy.sign(done).review.state == "signed" == clinic.roy.sign(done).review.state


def test_a_stage_holds_on_doubt_whatever_the_request_says_and_others_run_on(clinic):
    for options in {}, {"confidence": False}:
        held = submitted(clinic, chain="doubted", **options)
        assert (stages(held), held.review.reasons, held.review.remaining) == (["pe", "doubt"], ["doubtful"], ["cdf"])
    for chain in "sure", "plain":
        done = submitted(clinic, chain=chain)
        assert (done.status, stages(done)[-1], done.review) == ("succeeded", "cdf", None)
    skipped = clinic.ito.wait(clinic.ito.submit(WorkupRequest(case=CASE, skip_review=True)))
    assert (len(skipped.jobs), skipped.review.state) == (4, "skipped")


def test_later_stages_get_the_correction_and_evidence_names_each_person(clinic):
    held = submitted(clinic)
    amended = clinic.ito.amend(held, "hpi", CORRECTED, "She denies it.")
    (job,) = amended.jobs
    assert (job.amends, job.amended_by, job.owner, job.reason) == (held.jobs[0].id, "ito", "ward", "She denies it.")
    assert [CASE[each.start : each.end] for each in job.result.quotes] == [
        "fever"
    ] and job.receipt.engine_sha256 is None
    assert (amended.review.state, amended.review.reasons) == ("needed", ["amended"])
    assert refusal(clinic.ward.resume, amended).code == "review_needed"
    old = clinic.ward.workup(held.id)
    assert (old.review.state, old.jobs[0].superseded_by, old.jobs[0].result) == (
        "superseded",
        job.id,
        held.jobs[0].result,
    )
    assert refusal(clinic.ward.resume, old).code == refusal(clinic.roy.sign, held).code == "stale"

    done = clinic.ward.wait(clinic.roy.sign(amended))
    for later in done.jobs[1:3]:
        assert json.dumps(CORRECTED) in (prompt := prompt_of(clinic, later)) and held.jobs[0].result.text not in prompt
    evidence, export = clinic.ward.evidence(done), list(clinic.ada.ledger())
    people = " ".join(verify_evidence(evidence, export).people)
    assert all(words in people for words in ("The model wrote hpi", "for ward", "ito amended hpi", "roy signed hpi"))
    assert "the ledger has an amendment of it" in verify_evidence(clinic.ward.evidence(old), export).unproven[-1]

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
    signed = clinic.ito.sign(clinic.ward.wait(clinic.ito.sign(submitted(clinic))))
    amended = clinic.ward.wait(clinic.roy.amend(signed, "pe", other(signed.jobs[1])))
    assert (stages(amended), amended.review.state, amended.review.remaining) == (stages(signed), "needed", [])
    assert [len(each.seen) for each in amended.review.signatures] == [1]
    marks = [job.superseded_by for job in clinic.ward.workup(signed.id).jobs]
    assert marks == [None, *[amended.jobs[1].id] * 3]
    assert amended.jobs[2].receipt.parent.job_id == amended.jobs[1].id
    assert clinic.roy.sign(amended).review.state == "signed"

    plain = submitted(clinic, chain="plain")
    assert clinic.ward.wait(clinic.ito.amend(plain, "pe", other(plain.jobs[0]))).review.state == "amended"


def test_a_failure_behind_an_amendment_does_not_lose_the_hold(clinic):
    doubted = submitted(clinic, chain="doubted")
    clinic.worker.send_signal(signal.SIGSTOP)
    try:
        stopped = clinic.ward.cancel(clinic.ito.amend(doubted, "pe", other(doubted.jobs[0])))
    finally:
        clinic.worker.send_signal(signal.SIGCONT)
    assert stopped.status == "cancelled" and refusal(clinic.ito.amend, stopped, "doubt", "a").code == "invalid_request"
    assert "until its amendment is signed" in str(refusal(clinic.ward.resume, stopped, ResumeRequest(stages=["cdf"])))
    resumed = clinic.ward.wait(clinic.ward.resume(stopped))
    assert (resumed.review.reasons, resumed.review.remaining) == (["doubtful", "amended"], ["cdf"])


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
    held = submitted(clinic)
    answer = clinic.http.post(f"/v1/workups/{held.id}/amend", json={"stage": "hpi", "json": CORRECTED | change})
    (error,) = answer.json()["detail"]
    assert (answer.status_code, error["loc"]) == (422, ["body", "json", *place]) and because in error["msg"]
    assert "Smithers" not in answer.text and clinic.ward.workup(held.id) == held


def test_other_mistakes_are_named(clinic):
    held = submitted(clinic)
    for stage, output, words in (
        ("pe", {}, "choose from hpi"),
        ("hpi", "{", "text:"),
        ("hpi", held.jobs[0].result.json, "changes nothing"),
    ):
        assert words in str(refusal(clinic.ito.amend, held, stage, output))
    assert clinic.ito.search_list("codes", "acute  i21").entries == [CODES[1]]
    assert "choose from codes" in str(refusal(clinic.ito.search_list, "icd", ""))


def test_of_two_amendments_at_once_the_second_is_told_of_the_first(clinic):
    held = submitted(clinic)

    def amend(name):
        body = {"stage": "hpi", "json": CORRECTED | {"complaint": f"By {name}"}}
        headers = {"Authorization": f"Bearer {name}-key", "Idempotency-Key": held.id}
        return clinic.http.post(f"/v1/workups/{held.id}/amend", json=body, headers=headers)

    with ThreadPoolExecutor(2) as pool:
        won, lost = sorted(pool.map(amend, ["ito", "roy"]), key=lambda answer: answer.status_code)
    author = won.json()["jobs"][0]["amended_by"]
    assert (won.status_code, lost.status_code) == (202, 409)
    assert f"{author} has amended hpi first. Read work-up {won.json()['id']}" in lost.json()["detail"]
    assert amend(author).json()["id"] == won.json()["id"] == clinic.ward.workup(held.id).continued_by


@pytest.mark.parametrize("which", [0, 1, 2])
def test_erasing_any_workup_of_the_line_takes_amendments_and_reasons_along(clinic, which):
    name = uuid.uuid4().hex[:12]
    line = [submitted(clinic)]
    line.append(clinic.ito.amend(line[0], "hpi", CORRECTED | {"complaint": name}, f"Ask {name}."))
    line.append(clinic.ward.wait(clinic.ito.sign(line[1])))
    assert name in str(list(clinic.ito.dataset("hpi"))) and holders(clinic.db, name)
    assert not files_with(name, clinic.folder)
    assert refusal(clinic.ito.erase, line[which]).code == "forbidden"
    clinic.ward.erase(line[which])
    assert holders(clinic.db, name) == [] and name not in str(list(clinic.ito.dataset()))
    assert (
        refusal(clinic.ito.sign, line[2]).code
        == refusal(clinic.ito.amend, line[2], "hpi", CORRECTED).code
        == "text_gone"
    )
    assert verify_evidence(clinic.ward.evidence(line[2]), clinic.ada.ledger()).ok


def test_a_stream_that_broke_before_the_hold_is_resumed(clinic):
    held = submitted(clinic)
    headers = {"Last-Event-ID": "-".join([held.id[:8], *["0.0.1"] * 4])}
    assert "event: end" in clinic.http.get(f"/v1/workups/{held.id}/events", headers=headers).text


def test_the_commands_never_call_a_held_workup_a_success(clinic):
    Path("cases.csv").write_text(f"case\n{CASE}\n")
    ran = clinic.command("run", "cases.csv", WORKUP_API_KEY="ward-key")
    assert ran.returncode == 1 and "waits for a reviewer (always)" in ran.stdout and "--resume" not in ran.stdout
    ran = clinic.command("batch", "cases.csv", "--workup", "--out", "out", WORKUP_API_KEY="ward-key")
    assert ran.returncode == 1 and files_with("held_for_review", Path("out")), ran.stderr


def test_review_outlasts_the_archive_and_a_retired_release_and_tells_the_webhook(tmp_path, tiny_mistral, postgres):
    with Receiver() as receiver:
        settings = {**receiver.settings("/200"), "WORKUP_DATABASE_URL": postgres.new_database()}
        with clinic_site(tmp_path / "site", tiny_mistral, **settings) as site:
            start(site)
            retrain(site.folder / "stages/cdf", 1)
            site.ada.add_release(site.folder / "stages/stages.toml", "v2")
            first = submitted(site, webhook=f"{receiver.url}/200", release="v2")
            erased, last = submitted(site), submitted(site)
            site.ward.erase(erased)

            def archive():
                until(lambda: drain_all(site.db) or not site.db.redis.keys(f"{keys.WORKUP}*"))

            archive()
            assert (
                waiting(site.ito, None) == [first.id, last.id] and site.ito.workup(erased.id).review.state == "lapsed"
            )
            assert first.id in [each.id for each in site.ward.workups("succeeded")]
            amended = site.ito.amend(first, "hpi", CORRECTED)
            site.ada.retire_release("v2")
            archive()
            assert site.ito.workup(first.id).jobs[0].superseded_by and waiting(site.ito, None) == [last.id, amended.id]
            assert refusal(site.ito.sign, amended).code == "release_gone"
            done = site.ward.wait(site.ito.sign(amended, release="initial"))
            site.roy.sign(done)
            archive()
            assert waiting(site.ito, None) == [last.id] and site.ward.workup(done.id).review.state == "signed"
            examples = list(site.ito.dataset())
            assert [(each.job_id, each.amended) for each in examples] == [
                (job.id, bool(job.amends)) for job in done.jobs
            ]
            sent = site.ward.evidence(first).jobs[0].request["messages"]
            assert examples[0].messages == [*sent, {"role": "assistant", "content": json.dumps(CORRECTED)}]
            counts = {(each.release, each.stage): (each.reviewed, each.changed) for each in site.ito.review_counts()}
            assert counts == {("v2", "hpi"): (1, 1), **{("initial", stage): (1, 0) for stage in ("pe", "ddx", "cdf")}}
            until(lambda: len(receiver.heard) == 5)
            told = sorted((each["type"], each["data"]["id"]) for each in map(verified, receiver.heard))
            kinds = ["review_needed", "review_needed", "signed", "signed", "succeeded"]
            about = [first, amended, amended, done, done]
            assert told == sorted((f"workup.{kind}", each.id) for kind, each in zip(kinds, about, strict=True))
        receiver.shutdown()

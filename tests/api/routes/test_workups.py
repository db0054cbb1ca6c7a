import hashlib

import pytest


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def statuses(workup):
    return [(job["stage"], job["status"], job["error"] and job["error"]["code"]) for job in workup["jobs"]]


def outputs(workup):
    return [job["receipt"]["output_sha256"] for job in workup["jobs"]]


def resume(live, workup, **body):
    return live.finish(live.submit(f"/v1/workups/{workup['id']}/resume", **body))


def test_each_stage_sees_what_its_template_names_and_names_its_parent(live):
    accepted = live.submit("/v1/workups", case="Fever.", inputs={"ddx": "Crackles."})
    workup = live.finish(accepted)
    hpi, pe, ddx, _ = (job["result"]["text"] for job in workup["jobs"])
    prompts = [
        "Take a history.\n\nFever.",
        f"Fever.\nHistory: {hpi}",
        f"History: {hpi}\nExamined: {pe}\nFindings: Crackles.",
        f"Fever.\nDifferential: {ddx}",
    ]
    assert (workup["status"], workup["engines_differ"]) == ("succeeded", False)
    parent = None
    for job, prompt in zip(workup["jobs"], prompts, strict=True):
        assert job["receipt"]["input_sha256"] == sha256(f"<s>[INST] {prompt} [/INST]")
        assert job["receipt"]["parent"] == parent
        parent = {"job_id": job["id"], "output_sha256": sha256(job["result"]["text"])}
    assert len({job["receipt"]["engine_sha256"] for job in workup["jobs"]}) == 4


def test_an_interview_is_a_case(live):
    turns = [("assistant", "What is wrong?"), ("user", "A cough."), ("assistant", "Since?"), ("user", "Monday.")]
    hpi, pe = live.workup(case=[{"role": role, "content": text} for role, text in turns], stages=["hpi", "pe"])["jobs"]
    transcript = "\n".join(f"{role}: {text}" for role, text in turns)
    assert pe["receipt"]["input_sha256"] == sha256(f"<s>[INST] {transcript}\nHistory: {hpi['result']['text']} [/INST]")


def test_template_syntax_in_a_case_stays_text(live):
    case = "{{ 7 * 7 }} {% raw %} ${x} {0}"
    job = live.workup(case=case, stages=["cdf"])["jobs"][0]
    assert job["receipt"]["input_sha256"] == sha256(f"<s>[INST] {case}\nDifferential: [/INST]")


def test_a_failed_stage_stops_the_chain_and_a_resume_goes_on_from_it(live):
    failed = live.workup(inputs={"ddx": "pain " * 5000, "cdf": "Kept."})
    assert failed["status"] == "failed"
    assert statuses(failed) == [
        ("hpi", "succeeded", None),
        ("pe", "succeeded", None),
        ("ddx", "failed", "context_exceeded"),
    ]
    resumed = resume(live, failed, inputs={"ddx": "Crackles."})
    assert (resumed["id"], resumed["jobs"][:2]) == (failed["id"], failed["jobs"][:2])
    whole = live.workup(inputs={"ddx": "Crackles.", "cdf": "Kept."})
    assert resumed["jobs"][3]["receipt"]["request_sha256"] == whole["jobs"][3]["receipt"]["request_sha256"]
    told = [(event["kind"], event["job_id"], event["jobs"]) for event in resumed["history"]]
    lost = failed["jobs"][2]
    assert told == [("submission", None, []), ("failure", lost["id"], []), ("resume", None, [lost["id"]])]
    assert live.read(lost) == lost and (failed["remaining"], resumed["remaining"]) == (["ddx", "cdf"], [])


def test_a_workup_that_stops_and_goes_on_equals_one_that_did_not_stop(live):
    options = {"do_sample": True, "temperature": 1, "seed": 7}
    first = live.workup(stages=["hpi", "pe"], inputs={"cdf": "Later."}, **options)
    second = resume(live, first, stages=["ddx"], inputs={"ddx": "Crackles."})
    last = resume(live, second)
    whole = live.workup(inputs={"ddx": "Crackles.", "cdf": "Later."}, **options)
    assert [job["receipt"]["request_sha256"] for job in last["jobs"]] == [
        job["receipt"]["request_sha256"] for job in whole["jobs"]
    ]
    assert outputs(last) == outputs(whole)
    assert live.http.post(f"/v1/workups/{last['id']}/resume").json()["code"] == "nothing_to_resume"


@pytest.mark.parametrize(
    "body, field",
    [
        ({"case": " "}, "case"),
        ({"stages": ["pe", "hpi"]}, "stages"),
        ({"stages": ["hpi", "hpi"]}, "stages"),
        ({"stages": ["xray"]}, "stages"),
        ({"inputs": {"exam": "x"}}, "inputs"),
        ({"prompt": "x"}, "prompt"),
    ],
)
def test_a_bad_workup_is_refused_by_field(live, body, field):
    response = live.http.post("/v1/workups", json={"case": "Fever.", **body})
    assert (response.status_code, response.json()["detail"][0]["loc"][1]) == (422, field)


def test_a_json_stage_never_succeeds_with_no_tokens(live):
    assert statuses(live.workup(stages=["hpi"], max_new_tokens=0)) == [("hpi", "failed", "invalid_request")]


def test_findings_for_a_stage_that_has_run_are_refused_not_dropped(live):
    response = live.http.post(
        f"/v1/workups/{live.workup(stages=['hpi', 'pe'])['id']}/resume", json={"inputs": {"pe": "x"}}
    )
    assert response.status_code == 422
    assert "ddx, cdf" in response.json()["detail"][0]["msg"]


def test_a_stage_has_no_job_until_it_can_run_and_a_cancel_stops_them_all(idle):
    workup = idle.submit("/v1/workups", case="Fever.", group="visit-1")
    assert (statuses(workup), workup["stages"]) == ([("hpi", "queued", None)], ["hpi", "pe", "ddx", "cdf"])
    assert idle.http.post(f"/v1/workups/{workup['id']}/resume").status_code == 409
    cancelled = idle.http.post(f"/v1/workups/{workup['id']}/cancel").json()
    assert {job["status"] for job in cancelled["jobs"]} == {cancelled["status"]} == {"cancelled"}
    assert idle.http.get("/v1/workups?status=cancelled&group=visit-1").json()["items"] == [cancelled]
    assert idle.http.get("/v1/workups?status=succeeded").json()["items"] == []


def test_the_request_is_returned_as_sent_from_the_start_until_it_is_erased(idle):
    case = [{"role": "assistant", "content": "What is wrong?"}, {"role": "user", "content": " A cough.\n"}]
    sent = {"case": case, "stages": ["hpi", "pe"], "inputs": {"hpi": "Notes.", "cdf": "Later."}, "seed": 7}
    workup = idle.submit("/v1/workups", **sent)
    paths = [f"/v1/workups/{workup['id']}/request", *(f"/v1/jobs/{job['id']}/request" for job in workup["jobs"])]
    jobs = [{"case": case, "input": "Notes.", "seed": 7}]
    assert [idle.http.get(path).json() for path in paths] == [sent, *jobs]

    idle.http.post(f"/v1/workups/{workup['id']}/cancel")
    resumed = idle.submit(f"/v1/workups/{workup['id']}/resume", inputs={"hpi": "", "pe": "New."})
    assert idle.http.get(f"/v1/workups/{resumed['id']}/request").json() == sent | {
        "inputs": {"pe": "New.", "cdf": "Later."}
    }
    idle.http.delete(f"/v1/workups/{workup['id']}")
    assert {(answer.status_code, answer.json()["code"]) for answer in map(idle.http.get, paths)} == {(410, "text_gone")}


def test_own_adapters_with_no_stage_file_take_prompts_but_no_cases(site):
    site.start_api(WORKUP_STAGES="")
    assert site.submit(prompt="x")["status"] == "queued"
    for path in ("/v1/jobs", "/v1/workups"):
        refusal = site.http.post(path, json={"case": "Fever."})
        assert (refusal.status_code, refusal.json()["code"]) == (400, "no_stage_file")
        assert "WORKUP_STAGES" in refusal.json()["detail"]


def test_a_resume_that_is_sent_again_repeats_nothing(live):
    first = live.workup(stages=["hpi"])
    path, headers = f"/v1/workups/{first['id']}/resume", {"Idempotency-Key": first["id"]}
    for _ in range(3):
        answer = live.http.post(path, json={"stages": ["pe"]}, headers=headers)
        assert (answer.status_code, answer.json()["id"]) == (202, first["id"])
        done = live.finish(first)
    assert [event["kind"] for event in done["history"]] == ["submission", "resume"] and len(done["jobs"]) == 2


def test_a_deadline_covers_every_stage_and_begins_again_with_a_resume(idle):
    late = idle.reach(idle.submit("/v1/workups", case="Fever.", deadline_seconds=0.001), "failed")
    assert statuses(late) == [("hpi", "failed", "deadline_exceeded")]
    assert idle.submit(f"/v1/workups/{late['id']}/resume", deadline_seconds=600)["status"] == "queued"

"""Letters on every route: in the prompt, in quotes, in evidence, and gone after erasure."""

import json

import openai
import pytest

from tests.support import media as made
from tests.support.letters import FOLDER, file_part, saved_part
from tests.support.site import wait_until
from tests.support.stored import locations_of
from workup import Client
from workup.maintenance import scrub

NOTE = file_part("Fièvre since Monday.".encode(), "note.txt", "text/plain")
SHOWN = "[Attachment 1]\nFièvre since Monday.\n[End of attachment 1]"
SCAN = made.pdf_part(made.pdf(made.noise()))
COUNT = {"stage": "base", "response_format": "text", "max_new_tokens": 0}


def prompts(site, shown):
    evidence = site.http.get(f"/v1/{'workups' if 'jobs' in shown else 'jobs'}/{shown['id']}/evidence").json()
    return [job["request"]["messages"][-1]["content"] for job in evidence["jobs"]]


def test_a_workups_letter_is_read_by_the_stages_that_see_the_case_replayed_and_erased(live):
    letter = file_part((FOLDER / "form.pdf").read_bytes(), "<b>Quennell.pdf")
    workup = live.workup(case=[letter, made.text_part("Please advise.")])
    assert workup["status"] == "succeeded"
    assert ["Allergies: Pénicilline" in prompt for prompt in prompts(live, workup)] == [True, True, False, True]
    assert prompts(live, workup)[1].startswith("[Attachment 1]\n") and "Quennell" not in str(prompts(live, workup))
    with Client(live.url) as client:
        letters = [client.letters(job) for job in client.workup(workup["id"]).jobs]
    assert [[letter.file for letter in each] for each in letters[1:3]] == [["<b>Quennell.pdf"], []]

    evidence = live.http.get(f"/v1/workups/{workup['id']}/evidence").json()
    assert letter["file"]["file_data"][:100] not in json.dumps(evidence)
    assert live.job(path="/v1/replays", **evidence["jobs"][1])["replay"]["identical"]

    pieces = "Quennell", "Bisoprolol", letter["file"]["file_data"][2000:2060]
    assert all(locations_of(live, piece) for piece in pieces)
    live.http.delete(f"/v1/workups/{workup['id']}").raise_for_status()
    wait_until(lambda: live.query(scrub.pending_seconds) is None)
    assert not any(locations_of(live, piece) or piece in live.logs() for piece in pieces)
    assert live.http.get(f"/v1/jobs/{workup['jobs'][0]['id']}/letters").json()["code"] == "text_gone"


def test_the_model_quotes_a_letter_with_its_file_and_page(live):
    schema = {"type": "string", "x-quote": "words", "maxLength": 30}
    job = live.job(stage="base", messages=made.chat(saved_part("referral.pdf")), schema=schema, on_cut="report")
    (letter,), (quote,) = live.http.get(f"/v1/jobs/{job['id']}/letters").json()["letters"], job["result"]["quotes"]
    assert letter["text"][quote["start"] : quote["end"]] == job["result"]["json"]
    assert (quote["source"], quote["attachment"], quote["file"]) == ("attachment", 1, "referral.pdf")
    assert quote["page"] == [each["page"] for each in letter["pages"] if each["start"] <= quote["start"]][-1]


def test_the_model_quotes_a_question_only_with_its_answer(live):
    said = [("assistant", "Any fever today?"), ("user", "No."), ("assistant", "Any blood in the stool?")]
    case = [{"role": role, "content": text} | ({"name": "model"} if role == "assistant" else {}) for role, text in said]
    job = live.job(case=case, schema={"type": "string", "x-quote": "sentence", "minLength": 5})
    (quote,) = job["result"]["quotes"]
    assert (job["result"]["json"], quote["speaker"], quote["answer"]) == ("Any fever today?", "model", "No.")


def test_the_openai_routes_and_the_command_take_letters(live, tmp_path):
    client = openai.OpenAI(base_url=f"{live.url}/v1", api_key="none")
    chat = client.chat.completions.create(model="base", messages=made.chat(NOTE), max_tokens=1)
    content = [{"type": "input_file", "filename": "note.txt", "file_data": NOTE["file"]["file_data"].partition(",")[2]}]
    response = client.responses.create(model="base", input=[{"role": "user", "content": content}], max_output_tokens=1)
    (tmp_path / "note.txt").write_bytes("Fièvre since Monday.".encode("mac-roman"))
    ran = live.command("run", "--attach", "note.txt", "--encoding", "mac-roman", "--stages", "hpi", "--json")
    shown = {"id": chat.id}, {"id": response.id}, json.loads(ran.stdout)
    assert [prompts(live, each) for each in shown] == [[SHOWN]] * 3


@pytest.mark.parametrize("path", ["/v1/jobs", "/v1/workups"])
def test_a_scan_is_refused_at_submission(live, path):
    assert live.http.get("/v1/stages").json()["letters"] == ["pdf", "docx", "text"]
    response = live.http.post(path, json={"case": [NOTE, SCAN]})
    assert (response.status_code, response.json()["code"]) == (400, "invalid_media")
    assert "Attachment 2 (pdf) is refused: page 1 is a scan" in response.text


def test_with_no_worker_up_a_pdf_waits_for_one_to_judge_it(site):
    site.start_api()
    assert site.http.post("/v1/jobs", json={"case": [file_part(b"PK\3\4 cut short")]}).status_code == 400
    letter, scan = (site.submit(**COUNT, messages=made.chat(part)) for part in (saved_part("form.pdf"), SCAN))
    assert site.http.get(f"/v1/jobs/{letter['id']}/letters").json()["code"] == "not_ended"
    site.start_worker()
    assert site.finish(letter)["status"] == "succeeded" and "☒ Diabetes" in prompts(site, letter)[0]
    assert "page 1 is a scan" in site.finish(scan)["error"]["message"] and "labs.pdf" not in site.logs()

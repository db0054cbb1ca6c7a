"""Media on every route, and what becomes of them in the store."""

import json

import openai
import pytest
import safetensors.torch

from tests.support import media as made
from tests.support.letters import file_part
from tests.support.site import STAGE_FILE, Site, wait_until
from tests.support.stored import files_with, locations_of
from workup.audit import Evidence, verify_evidence
from workup.db import Transaction, texts
from workup.lifecycle import retention
from workup.maintenance import scrub


def case_with(seed):
    """A case, and a piece of its photo's base64."""
    photo = made.image_part(made.noise(seed=seed))
    return [made.text_part("A rash for two days."), photo], photo["image_url"]["url"][2000:2060]


def shown_media(job):
    return [part for turn in job["request"]["messages"] for part in turn["content"] if "image_url" in part]


@pytest.fixture(scope="module")
def site(tmp_path_factory, tiny_vlm):
    """History sees the case, and so its media. So does the third stage, which sets `media = true`."""
    folder = tmp_path_factory.mktemp("media")
    stages = STAGE_FILE.read_text().replace("[stages.ddx]", "[stages.ddx]\nmedia = true")
    for blind in ("pe", "cdf"):
        stages = stages.replace(f"[stages.{blind}]", f"[stages.{blind}]\nmedia = false")
    (folder / "stages.toml").write_text(stages)
    limits = {"WORKUP_MAX_BODY_BYTES": "5000", "WORKUP_MAX_MEDIA_BYTES": "100000"}
    with Site(folder, tiny_vlm, **limits, WORKUP_STAGES=str(folder / "stages.toml")) as site:
        site.start_api()
        site.start_worker()
        yield site


def test_a_workups_photo_is_stored_once_proven_replayed_and_erased(site):
    case, piece = case_with(1)
    workup = site.workup(case=case)
    assert workup["status"] == "succeeded"
    assert locations_of(site, piece) == [workup["jobs"][0]["id"]]
    assert site.http.get(f"/v1/workups/{workup['id']}/request").json()["case"] == [{"role": "user", "content": case}]

    evidence = site.http.get(f"/v1/workups/{workup['id']}/evidence").json()
    assert [shown_media(job) for job in evidence["jobs"]] == [case[1:], [], case[1:], []]
    export = site.http.get("/v1/ledger/export").text.splitlines()
    assert verify_evidence(Evidence(**evidence), export).ok
    assert not verify_evidence(Evidence(**json.loads(json.dumps(evidence).replace(piece, piece[::-1]))), export).ok

    replays = [site.job(path="/v1/replays", **job) for job in evidence["jobs"]]
    replays += site.job(path=f"/v1/workups/{workup['id']}/replay")["jobs"]
    assert [job["replay"]["identical"] for job in replays] == [True] * 8
    assert shown_media(site.http.get(f"/v1/jobs/{replays[6]['id']}/evidence").json()["jobs"][0]) == case[1:]
    assert not files_with(piece, site.folder)

    assert site.http.delete(f"/v1/workups/{workup['id']}").status_code == 200
    wait_until(lambda: site.query(scrub.pending_seconds) is None)
    assert locations_of(site, piece) == []
    assert piece not in site.http.get(f"/v1/jobs/{replays[6]['id']}/evidence").text


def test_a_resume_finds_the_photo_and_stores_no_second_copy(site):
    case, piece = case_with(2)
    resumed = site.job(path=f"/v1/workups/{site.workup(case=case, stages=['hpi'])['id']}/resume")
    assert len(locations_of(site, piece)) == 1
    outputs = [[job["receipt"]["output_sha256"] for job in each["jobs"]] for each in (resumed, site.workup(case=case))]
    assert resumed["status"] == "succeeded" and outputs[0] == outputs[1]


def test_a_text_file_is_read_and_a_pdf_stays_pictures(site):
    note, scan = file_part(b"No fever.", "note.txt"), made.pdf_part(made.pdf(made.disc("red")))
    workup = site.workup(case=[note, scan])
    jobs = site.http.get(f"/v1/workups/{workup['id']}/evidence").json()["jobs"]
    prompts = [json.dumps(job["request"]["messages"]) for job in jobs]
    assert [("No fever." in each, "labs.pdf" in each) for each in prompts] == [(True, True), (False, False)] * 2
    assert site.http.get("/v1/stages").json()["letters"] == ["docx", "text"]
    cut = made.image_part(made.saved(made.noise(), "JPEG")[:-500])
    assert site.job(case=[note, cut])["error"]["message"].startswith("Attachment 2 (image)")


def test_the_stages_say_what_the_model_takes_and_who_sees_it(site):
    stages = site.http.get("/v1/stages").json()
    assert stages["media"] == ["image", "pdf", "video", "embeddings"]
    assert [stage["sees_media"] for stage in stages["stages"]] == [True, False, True, False]


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        ({"case": case_with(3)[0], "stage": "pe"}, 422, "would not be seen by pe"),
        ({"case": [{"type": "image_url", "image_url": {"url": "https://example.org/a.png"}}]}, 422, "ever fetched"),
        ({"case": [{"type": "file", "file": {"file_id": "file-1"}}]}, 422, "needs `file_data`"),
        ({"case": [{"type": "hologram"}]}, 422, "a content part is"),
        ({"messages": [{"role": "assistant", "content": case_with(3)[0]}]}, 422, "in a user's message"),
        ({"case": [made.image_part(b"no image")]}, 400, "Attachment 1 (image) is refused"),
        ({"case": [made.audio_part(made.audio(made.tone(0.1)))]}, 400, "cannot be given audio"),
        ({"case": [made.image_part(made.noise(185))]}, 413, "bytes of media or more, and the limit is 100000"),
        ({"case": [made.image_part(made.noise(300))]}, 413, "beside 100000 bytes of media"),
        ({"case": [*case_with(3)[0], made.text_part("a" * 9000)]}, 413, "5000 bytes of text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_used_is_refused_at_submission(site, body, status, said):
    response = site.http.post("/v1/jobs", json=body)
    assert (response.status_code, said in response.text) == (status, True), response.text


def test_a_file_that_is_damaged_behind_its_header_fails_its_job_and_the_worker_goes_on(site):
    job = site.job(case=[made.image_part(made.saved(made.noise(), "JPEG")[:-500])])
    assert (job["status"], job["error"]["code"], job["attempts"]) == ("failed", "invalid_media", 1)
    assert site.job(case=case_with(4)[0])["status"] == "succeeded"


def test_the_openai_package_sends_a_picture_and_embeddings(site, live, tiny_mistral, mistral_tokenizer):
    client, messages = openai.OpenAI(base_url=f"{site.url}/v1", api_key="none"), made.chat(*case_with(5)[0])
    asked = {"model": "hpi", "messages": messages, "max_tokens": 8, "temperature": 0}
    whole = client.chat.completions.create(**asked)
    pieces = [chunk.choices[0].delta.content or "" for chunk in client.chat.completions.create(**asked, stream=True)]
    assert "".join(pieces) == whole.choices[0].message.content
    counted = site.http.post("/v1/count_tokens", json={"model": "hpi", "messages": messages}).json()
    assert counted["prompt_tokens"] == whole.usage.prompt_tokens
    text, photo = case_with(5)[0]
    parts = [text | {"type": "input_text"}, {"type": "input_image", "image_url": photo["image_url"]["url"]}]
    response = client.responses.create(
        model="hpi", input=[{"role": "user", "content": parts}], max_output_tokens=8, temperature=0
    )
    assert site.read({"id": response.id})["receipt"] == site.read({"id": whole.id})["receipt"]

    client, ids = openai.OpenAI(base_url=f"{live.url}/v1", api_key="none"), mistral_tokenizer.encode("Chest pain")
    table = safetensors.torch.load_file(tiny_mistral / "model.safetensors")["model.embed_tokens.weight"]
    asked = {"model": "pe", "temperature": 0, "extra_body": {"prompt_embeds": made.tensor_file(table[ids])}}
    (alone,), (first, second) = (client.completions.create(**asked, prompt=text).choices for text in ("", "Chest pain"))
    assert alone.text == first.text == second.text != ""
    assert live.job(path=f"/v1/jobs/{alone.job_id}/replay")["replay"]["identical"]
    with pytest.raises(openai.BadRequestError, match="their shape"):
        client.completions.create(model="pe", prompt="", extra_body={"prompt_embeds": made.tensor_file(table[0])})


def test_a_large_photo_is_stored_in_chunks_and_a_refused_or_repeated_submission_leaves_nothing(tmp_path, tiny_vlm):
    photo = made.image_part(made.noise(1200))
    assert len(photo["image_url"]["url"]) > 5 << 20
    case = [made.text_part("A rash."), photo]

    def send(path, key):
        return site.http.post(path, json={"case": case}, headers={"Idempotency-Key": key})

    def rows():
        with site.db.read() as tx:
            keys = [row["id"] for row in tx.rows("SELECT * FROM wu_data_keys") if any(row["wrapped"])]
            return keys, tx.rows("SELECT id, name, chunk FROM wu_texts")

    with Site(tmp_path / "site", tiny_vlm, WORKUP_MAX_QUEUED="2") as site:
        site.start_api()
        job, workup = (send(path, path).json() for path in ("/v1/jobs", "/v1/workups"))
        before = rows()
        assert [row["chunk"] for row in before[1] if row["name"].startswith("media:")] == [0, 1, 0, 1]
        for path, shown in ("/v1/jobs", job), ("/v1/workups", workup):
            assert send(path, path).json()["id"] == shown["id"]
            assert send(path, "another").json()["code"] == "queue_full"
            assert rows() == before
            assert site.http.get(f"{path}/{shown['id']}/request").json()["case"] == [{"role": "user", "content": case}]

        assert not site.query(Transaction.rows, "SELECT * FROM wu_expiries")
        site.start_worker()
        assert [site.finish(each)["status"] for each in (job, workup)] == ["succeeded"] * 2
        for path, shown in ("/v1/jobs", job), ("/v1/workups", workup):
            site.http.delete(f"{path}/{shown['id']}").raise_for_status()
        assert rows() == ([], [])


def test_the_chunks_of_an_upload_whose_process_died_are_deleted_after_an_hour(store):
    # It is entered and never left, as by a process that is killed.
    upload = texts.uploading_large_media(store.db, {"lost": {"media:photo": "x" * (5 << 20)}})
    upload.__enter__()
    assert retention.expire(store.db) == 0 and locations_of(store, "xxxxxxxx") == ["lost"]
    later = store.query(lambda tx: tx.now) + 3_600_000
    store.db.clock = lambda: later
    assert retention.expire(store.db) == 1
    assert not store.query(texts.data_keys, ["lost"]) and not store.query(Transaction.rows, "SELECT id FROM wu_texts")
    upload.__exit__(None, None, None)

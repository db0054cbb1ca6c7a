"""Files from the client, the commands and the console to a model that sees. They share one site."""

import csv
import json
import re
from pathlib import Path
from unittest.mock import Mock

import pytest
from playwright.sync_api import expect

from tests.api.console.steps import press, return_to_tab, shown_workup
from tests.support import ROOT
from tests.support import media as made
from tests.support.site import Site
from tests.workup.conftest import offline  # noqa: F401
from workup import Client, JobRequest, WorkupError, WorkupRequest, attach, canvas
from workup.datasets.reader import read_records
from workup.evaluation.batch.files import BatchFile

PHOTO, LABS = made.saved(made.noise()), made.pdf(made.disc("red"))
PIECE = made.encoded(PHOTO)[2000:2060]
FILM = made.video([made.disc("blue")], "webm", "libvpx")
BATCH = ("--out", "out", "--max-new-tokens", "2")


@pytest.fixture(scope="module")
def site(tmp_path_factory, tiny_vlm):
    """The differential does not see the case. `recording` was submitted before a worker could refuse audio."""
    folder = tmp_path_factory.mktemp("attachments")
    with Site(folder, tiny_vlm, WORKUP_MAX_BODY_BYTES="20000", WORKUP_MAX_MEDIA_BYTES="100000") as site:
        site.start_api()
        site.recording = site.submit(messages=made.chat(made.audio_part(made.audio(made.tone(0.5)))))
        site.start_worker()
        site.finish(site.recording)
        yield site


@pytest.fixture
def workup(site, offline, monkeypatch):  # noqa: F811
    monkeypatch.setenv("WORKUP_URL", site.url)
    Path("rash.PNG").write_bytes(PHOTO)
    Path("labs.pdf").write_bytes(LABS)
    return offline


def sent(site, workup):
    return site.http.get(f"/v1/workups/{workup['id']}/request").json()["case"]


def file_part(name, media_type, data):
    return {"type": "file", "file": {"filename": name, "file_data": f"data:{media_type};base64,{made.encoded(data)}"}}


def test_the_client_and_a_canvas_stage_attach_files(site, workup, monkeypatch):
    asked = {"stage": "base", "response_format": "text", "max_new_tokens": 2}
    with Client(site.url) as client:
        job = client.wait(client.submit(JobRequest(messages=attach("What is it?", "rash.PNG"), **asked)))
        assert job.status == "succeeded" and [medium.data for medium in client.request(job).media] == [PHOTO]
        # Long enough that the refusal comes while it is still being sent.
        Path("film.mp4").write_bytes(bytes(12_000_000))
        with pytest.raises(WorkupError, match="beside 100000 bytes of media"):
            client.submit(JobRequest(messages=attach("", "film.mp4"), **asked))
        monkeypatch.setenv("REDIS_URL", site.environment["REDIS_URL"])
        monkeypatch.setattr(canvas, "_broker", canvas._broker.__wrapped__)
        (waiting,) = canvas.stage("hpi", case=attach("A rash.", "labs.pdf")).kwargs.values()
        assert [medium.data for medium in client.request(client.cancel(client.job(waiting))).media] == [LABS]


def test_run_attaches_files_and_their_evidence_verifies_and_replays(site, workup):
    Path("case.txt").write_text("A rash.\n")
    ran = workup("run", "case.txt", "--attach", "rash.PNG", "--attach", "labs.pdf", "--stages", "hpi", "--json")
    done = json.loads(ran.out)
    parts = [file_part("rash.PNG", "image/png", PHOTO), file_part("labs.pdf", "application/pdf", LABS)]
    assert ran.code == 0 and sent(site, done) == made.chat(*parts, "A rash.")

    Path("case.json").write_text(json.dumps([*parts, made.text_part("A rash. ")]))
    from_json = workup("run", "case.json", "--stages", "hpi")
    assert done["jobs"][0]["receipt"]["request_sha256"] in from_json.out
    alone = workup("run", "--attach", "rash.PNG", "--stages", "hpi")
    assert ": succeeded." in alone.out

    assert workup("evidence", done["id"], "evidence.json").code == workup("ledger", "export", "ledger.jsonl").code == 0
    verified = workup("ledger", "verify", "ledger.jsonl", "--evidence", "evidence.json")
    replayed = workup("replay", "evidence.json")
    assert "vouches for the evidence of 1 job" in verified.out and "hpi: identical" in replayed.out
    assert PIECE in Path("evidence.json").read_text()
    assert not any(PIECE in each.out + each.err for each in (ran, from_json, alone, verified, replayed))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--attach", "gone.png"], "Cannot attach gone.png: No such file"),
        (["rash.PNG"], "Give it with --attach"),
        (["--resume", "1", "--attach", "rash.PNG"], "keeps its case and its files"),
    ],
)
def test_run_says_why_it_attaches_nothing(workup, arguments, said):
    ran = workup("run", *arguments)
    assert ran.code == 1 and said in ran.err


def test_a_batch_fails_only_the_rows_with_bad_files_and_notices_a_changed_one(workup, monkeypatch):
    Path("broken.png").write_text("no picture")
    Path("a.csv").write_text("prompt,photo,report\na,rash.PNG,labs.pdf\nb,gone.png,\nc,broken.png,\nd,,\n,rash.PNG,\n")
    command = ("batch", "a.csv", *BATCH, "--attach-column", "photo", "--attach-column", "report", "--format", "jsonl")
    with monkeypatch.context() as patch:
        patch.setattr(BatchFile, "finish", Mock(side_effect=KeyboardInterrupt))
        assert "5 rows safe on disk" in workup(*command).err

    def refusal_after_a_change():
        Path("labs.pdf").write_bytes(LABS + b"\n")
        refused = workup(*command)
        Path("labs.pdf").write_bytes(LABS)
        return refused.err

    assert "A file of a.csv, line 2, has changed" in refusal_after_a_change()
    ran = workup(*command)
    assert "line 3: bad_row: Cannot attach the file in photo: No such file" in ran.err
    assert "line 4: bad_row: Attachment 1 (image) is refused" in ran.err
    rows = [json.loads(line) for line in Path("out/biomistral_pred_a.jsonl").read_text().splitlines()]
    assert [bool(row["error"]) for row in rows] == [False, True, True, False, False]
    assert [each["file"] for each in rows[0]["attached"]] == ["rash.PNG", "labs.pdf"] and not rows[3]["attached"]
    assert "skipped" in workup(*command).err
    assert "has rows from other attached files" in refusal_after_a_change()


@pytest.mark.parametrize(("source", "form"), [("a.jsonl", "xlsx"), ("a.csv", "csv")])
def test_a_rows_own_media_are_sent_and_reach_no_cell(site, workup, source, form):
    case = [made.text_part("A rash."), made.image_part(PHOTO)]
    bare = [{"type": "file", "file": {"file_data": made.encoded(PHOTO)}}]
    Path("a.jsonl").write_text(f"{json.dumps({'case': case})}\n{json.dumps({'case': bare})}\n")
    with Path("a.csv").open("w") as file:
        csv.writer(file).writerows([["case"], [case], [bare]])
    workup("batch", source, "--out", "out", "--workup", "--stages", "hpi", "--format", form)
    first, second = (record.fields for record in read_records(Path(f"out/biomistral_pred_a.{form}"), ["case"]))
    assert sent(site, {"id": first["workup_id"]}) == made.chat(*case) and "(pdf) is refused" in second["error"]
    for cell in (row[name] for row in (first, second) for name in ("prompt", "case")):
        assert f"(left out: {len(made.encoded(PHOTO)):,} characters)" in cell and len(cell) < 300


def choose(page, *files):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Attach files").press("Enter")
    chooser.value.set_files([{"name": name, "mimeType": "", "buffer": data} for name, data in files])


def drop_or_paste(page, event, name, data, texts=()):
    """Drops or pastes files, and returns whether the page took them."""
    script = """([event, name, data, texts]) => {
      const given = new DataTransfer();
      given.items.add(new File([new Uint8Array(data)], name));
      for (const type of texts) given.setData(type, "text");
      const options = { dataTransfer: given, clipboardData: given, bubbles: true, cancelable: true };
      return !document.querySelector("textarea").dispatchEvent(
        new (event === "drop" ? DragEvent : ClipboardEvent)(event, options));
    }"""
    return page.evaluate(script, [event, name, list(data), texts])


def names(page):
    return page.get_by_role("list", name="Attached files").locator("bdi")


def files(page):
    return page.locator(".card", has=page.get_by_role("heading", name="Files"))


def loads(page, address):
    script = (
        "(src) => new Promise((say) => Object.assign(new Image(), {src, onload: () => say(1), onerror: () => say(0)}))"
    )
    return bool(page.evaluate(script, address))


def test_the_form_takes_files_in_three_ways_and_loses_nothing_to_a_refusal(site, visit):
    page = visit(site, refusals=[400, 413])
    case, form = page.get_by_role("textbox", name="Case", exact=True), page.locator("form")
    case.fill("A rash.")
    choose(page, ("<b>rash.PNG", PHOTO), ("memo.m4a", b"a"), ("notes.xls", b"a"), ("broken.jpg", b"a"))
    expect(form).to_contain_text(
        "memo.m4a is not attached. This model takes images, PDFs, DOCX files, text files and video, but no audio."
    )
    expect(form).to_contain_text("notes.xls is not attached. Its extension must be one of these: jpg")
    assert drop_or_paste(page, "drop", "labs.pdf", LABS) and drop_or_paste(page, "paste", "film.webm", FILM)
    assert not drop_or_paste(page, "paste", "image.png", b"a", ["text/plain", "text/html"])
    expect(names(page)).to_have_text(["<b>rash.PNG", "broken.jpg", "labs.pdf", "film.webm"])

    press(page, "Run work-up")
    expect(form).to_contain_text("Attachment 2 (image) is refused")
    page.get_by_role("button", name="Remove broken.jpg").press("Enter")
    expect(page.get_by_role("button", name="Remove labs.pdf")).to_be_focused()
    choose(page, ("long.mp4", bytes(150_000)))
    press(page, "Run work-up")
    expect(form).to_contain_text("Its files may have 100 kB in all")
    press(page, "Remove long.mp4")

    page.locator(".chip").first.click()
    expect(names(page)).to_have_count(0)
    press(page, "Bring back")
    page.get_by_role("link", name="Jobs").click()
    page.get_by_role("link", name="New", exact=True).click()
    expect(names(page)).to_have_count(3)
    assert page.evaluate("localStorage.length + sessionStorage.length") == 0
    page.get_by_label("Stop after").select_option("hpi")
    press(page, "Run work-up")
    kinds = [
        ("<b>rash.PNG", "image/png", PHOTO),
        ("labs.pdf", "application/pdf", LABS),
        ("film.webm", "video/webm", FILM),
    ]
    assert sent(site, shown_workup(site, page)) == made.chat(*(file_part(*each) for each in kinds), "A rash.")


def test_a_case_that_is_replaced_sets_its_files_aside(site, visit):
    page = visit(site)
    case = page.get_by_role("textbox", name="Case", exact=True)
    case.fill("Ann's rash.")
    choose(page, ("ann.png", PHOTO))
    expect(names(page)).to_have_text(["ann.png"])
    case.fill("Bob's knee.")
    assert names(page).count() == 0
    press(page, "Bring back")
    case.press_sequentially(" It")
    expect(names(page)).to_have_text(["ann.png"])
    case.fill("Cy's ear.")
    page.get_by_label("Stop after").select_option("hpi")
    press(page, "Run work-up")
    assert sent(site, shown_workup(site, page)) == "Cy's ear."


def test_after_a_damaged_photo_the_page_offers_to_replace_it_and_not_to_resume(site, visit):
    failed = site.workup(case=[made.text_part("A rash."), made.image_part(PHOTO[: len(PHOTO) // 2])])
    assert failed["jobs"][0]["error"]["code"] == "invalid_media"
    page = visit(site, f"/#/workups/{failed['id']}")
    expect(page.locator(".heading button:visible")).to_have_text(["Edit and run again", "Download evidence", "Erase"])
    expect(page.locator("main")).to_contain_text("replace or remove the file")


def test_a_workups_page_shows_its_files_safely_until_they_are_erased(site, visit):
    parts = [
        file_part("<img src=x>.svg", "image/svg+xml", PHOTO + b"<script>alert(1)</script>"),
        file_part("scan.tif", "image/tiff", made.saved(made.disc("red"), "TIFF")),
        file_part("labs.html", "text/html", LABS),
        file_part("film.webm", "video/webm", FILM),
    ]
    done = site.workup(case=[made.text_part("A rash."), *parts])
    page = visit(site, f"/#/workups/{done['id']}", refusals=[0])
    expect(files(page).locator("bdi")).to_have_text([part["file"]["filename"] for part in parts])
    expect(files(page).locator("dd")).to_have_text(["History, Examination, Closing stage", "Differential"])
    expect(files(page).locator("img")).to_have_js_property("naturalWidth", 96)
    expect(files(page).locator("video[controls]")).to_have_js_property("videoWidth", 96)
    expect(files(page).locator("figure").nth(1)).to_contain_text("This browser cannot show it.")
    press(page.get_by_role("region", name="History"), "Input")
    expect(page.get_by_role("region", name="History")).to_contain_text("Attached: scan.tif")
    assert PIECE not in page.content()

    with page.expect_download() as saved:
        page.get_by_role("link", name="Download labs.html").click()
    assert saved.value.suggested_filename == "labs.html.pdf" and Path(saved.value.path()).read_bytes() == LABS
    # As when a link is opened in a tab: neither becomes a page.
    addresses = files(page).get_by_role("link").evaluate_all("(links) => links.map(({ href }) => href)")
    for address in addresses[0], addresses[2]:
        with page.expect_download():
            page.evaluate("(address) => { location.href = address }", address)

    assert loads(page, addresses[0])
    site.http.delete(f"/v1/workups/{done['id']}")
    return_to_tab(page)
    expect(page.locator("figure")).to_have_count(0)
    assert "scan.tif" not in page.content() and not loads(page, addresses[0])


def test_a_resume_and_a_copy_keep_each_file_in_its_turn(site, visit):
    question = {"role": "assistant", "content": "Since when?"}
    case = [*made.chat("A rash.", made.image_part(PHOTO)), question, {"role": "user", "content": "Two days."}]
    page = visit(site, f"/#/workups/{site.workup(case=case, stages=['hpi'])['id']}")
    press(page, "Resume")
    expect(page.get_by_role("region", name="Case to resume")).to_contain_text("Attached: Image")
    page.get_by_label("Stop after").select_option("pe")
    press(page, "Resume work-up")
    expect(files(page).locator("dd")).to_have_text(["History, Examination"])
    later = shown_workup(site, page)["jobs"][1]

    press(page, "Edit and run again")
    expect(names(page)).to_have_text(["Image"])
    press(page, "Run work-up")
    assert sent(site, shown_workup(site, page)) == case
    visit(site, f"/#/jobs/{later['id']}")
    expect(files(page).locator("dd")).to_have_text(["Examination"])
    expect(files(page).locator("img")).to_have_js_property("naturalWidth", 96)


def test_a_jobs_recording_gets_a_player(site, visit):
    page = visit(site, f"/#/jobs/{site.recording['id']}")
    expect(files(page).locator("audio[controls]")).to_have_js_property("duration", 0.5)


def test_the_manuals_example_attaches_its_files(site, workup):
    for name in ("rash.heic", "arm.jpg"):
        Path(name).write_bytes(PHOTO)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/client.md").read_text(), re.DOTALL)
    (example,) = (block for block in blocks if "attach(" in block)
    with Client(site.url) as client:
        exec(example, {"client": client, "JobRequest": JobRequest, "WorkupRequest": WorkupRequest})
    assert site.finish(site.http.get("/v1/jobs").json()["items"][0])["result"]["text"] in ("yes", "no")

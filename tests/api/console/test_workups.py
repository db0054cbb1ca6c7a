"""Running, reading, replaying, resuming and erasing, as a person does in the console."""

import json

from playwright.sync_api import expect

from tests.api.console.steps import press, shown_workup, status
from tests.support import stored
from tests.support.site import LONG_JOB
from workup.audit import Evidence, verify_evidence
from workup.stages import EXAMPLE_FOLDER
from workup.types import hash_structure

MARKUP = "<script>document.title = 'ran'</script><img src=x onerror=alert(1)> &amp; <b>bold</b>"


def test_an_example_runs_replays_identically_and_stands_in_a_verified_ledger(live, visit):
    example = json.loads((EXAMPLE_FOLDER / "cases" / "interview.json").read_text())
    page = visit(live)
    page.locator(".examples").get_by_role("button", name="Interview").click()
    with page.expect_request("**/v1/workups") as sent:
        press(page, "Run work-up")
    assert sent.value.post_data_json == example
    expect(status(page)).to_have_text("Succeeded")
    expect(page.locator(".stage h2")).to_have_text(["History", "Examination", "Differential", "Closing stage"])

    workup = shown_workup(live, page)
    differential = page.get_by_role("region", name="Differential")
    expect(differential.locator("ol > li")).to_have_count(2)
    press(differential, "Raw")
    assert json.loads(differential.locator("pre").text_content()) == workup["jobs"][2]["result"]["json"]
    press(differential, "Input")
    expect(differential).to_contain_text(example["inputs"]["ddx"])
    with page.expect_download() as saved:
        press(page, "Download evidence")
    evidence = Evidence.model_validate_json(saved.value.path().read_bytes())

    press(page, "Replay")
    expect(page.locator(".note.good")).to_contain_text(f"Identical. All 4 outputs match work-up {workup['id'][:8]}")

    page.get_by_role("link", name="Ledger").click()
    press(page, "Verify")
    expect(page.locator(".note.good")).to_contain_text("The ledger is intact.")
    with page.expect_download() as saved:
        press(page, "Export")
    assert verify_evidence(evidence, saved.value.path().read_text().split("\n")).ok


def test_markup_in_a_case_and_in_an_output_stays_text_and_out_of_storage(live, visit):
    schema = {
        "type": "object",
        "properties": {"<i>key</i>": {"const": MARKUP, "description": "<u>about</u>"}},
        "required": ["<i>key</i>"],
        "additionalProperties": False,
    }
    page = visit(live)
    markup = page.locator("main :is(script, img, b, u, dt i)")
    page.get_by_role("textbox", name="Case").fill(MARKUP)
    press(page, "Run work-up")
    expect(status(page)).to_have_text("Succeeded")
    expect(page.locator(".case")).to_contain_text(MARKUP)
    expect(markup).to_have_count(0)

    job = live.job(prompt="x", schema=schema)
    visit(live, f"/#/jobs/{job['id']}")
    expect(page.locator(".stage dl")).to_have_text(f"<i>key</i><u>about</u>{MARKUP}")
    expect(markup).to_have_count(0)
    page.get_by_role("link", name="Jobs").click()
    expect(page.get_by_role("row").filter(has_text=job["id"][:8])).to_contain_text(MARKUP)
    expect(markup).to_have_count(0)
    expect(page).to_have_title("Jobs · Workup")
    assert page.evaluate("localStorage.length + sessionStorage.length") == 0


def test_a_workup_is_stopped_and_resumed_with_findings_by_keyboard_alone(live, visit):
    page = visit(live)

    def tab_to(control):
        element = control.element_handle()
        for _ in range(40):
            if outline := element.evaluate("(it) => it.matches(':focus') && getComputedStyle(it).outlineStyle"):
                assert outline == "solid"
                return page.keyboard
            page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {control}")

    tab_to(page.get_by_role("textbox", name="Case")).insert_text("Chest pain.")
    tab_to(page.get_by_label("Stop after")).type("Exam")
    tab_to(page.get_by_role("button", name="Run work-up")).press("Enter")
    expect(status(page)).to_have_text("Succeeded")
    expect(page.locator("h1")).to_be_focused()
    first = shown_workup(live, page)
    assert [job["stage"] for job in first["jobs"]] == ["hpi", "pe"]

    tab_to(page.get_by_role("button", name="Resume")).press("Enter")
    tab_to(page.get_by_label("Extra input for Differential")).insert_text("A friction rub.")
    tab_to(page.get_by_role("button", name="Resume work-up")).press("Enter")
    expect(page.locator(".stage .pill")).to_have_text(["Succeeded"] * 4)
    second = shown_workup(live, page)
    assert second["id"] == first["id"]
    assert "A friction rub." in live.http.get(f"/v1/jobs/{second['jobs'][2]['id']}/evidence").text


def test_json_is_laid_out_while_it_streams_and_withdrawn_when_cancelled_or_rejected(site, visit):
    site.start_api()
    job = site.submit("/v1/workups", case="A cough.")["jobs"][0]
    page = visit(site, f"/#/workups/{job['workup_id']}")
    expect(page.locator("#health-banner")).to_contain_text("No worker is running.")
    expect(page.locator(".stage .pill")).to_have_text(["Queued", "Waiting", "Waiting", "Waiting"])

    # The test is the worker here: the tiny model would be done before a browser had drawn anything.
    site.db.settings.lease_seconds = 600
    stored.claim(site.db, job["id"])
    history, written = page.get_by_role("region", name="History").locator(".body"), ""
    for piece, shown in [
        ('{"chief_complaint": "<b>Cou', "Chief complaint<b>Cou"),
        ('gh", "symptoms": ["Fev', "Chief complaint<b>CoughSymptomsFev"),
        ('er"], "past_his', "Chief complaint<b>CoughSymptomsFever"),
    ]:
        stored.write_live_text(site, job["id"], written := written + piece)
        expect(history).to_have_text(shown)
    expect(status(page)).to_have_text("Running")

    press(page, "Cancel")
    expect(history).to_have_text("No output. The job was cancelled.")
    expect(page.locator("#announcer")).to_contain_text("History: Cancelled.")
    expect(page.locator(".heading button:visible")).to_have_text(
        ["Resume", "Edit and run again", "Download evidence", "Erase"]
    )

    for button in "Resume", "Resume work-up":
        page.get_by_role("button", name=button, exact=True).press("Enter")
    expect(status(page)).to_have_text("Queued")
    again = shown_workup(site, page)["jobs"][0]
    stored.claim(site.db, again["id"])
    stored.write_live_text(site, again["id"], '{"chief_complaint": "Again')
    expect(history).to_have_text("Chief complaintAgain")
    page.get_by_role("button", name="Reject").press("Enter")
    page.get_by_label("Why you reject it").fill("Wrong patient.")
    page.get_by_role("button", name="Reject permanently").press("Enter")
    expect(history).to_have_text("No output. A reviewer rejected its work-up.")


def test_a_choice_is_shown_and_an_output_that_is_closed_early_cut_short_or_failed_says_so(live, visit):
    schema = {"type": "object", "properties": {"a": {"const": 1}, "b": {"type": "string", "minLength": 900}}}
    asked = {"schema": schema | {"required": ["a"]}, "on_limit": "close", "max_new_tokens": 30}
    tries = (live.job(prompt="x", do_sample=True, temperature=5, seed=seed, **asked) for seed in range(30))
    closed = next(job for job in tries if job["result"] and job["result"]["finish_reason"] == "closed_early")
    page = visit(live, f"/#/jobs/{closed['id']}")
    expect(status(page)).to_have_text("Closed early")
    expect(page.locator(".stage .note")).to_contain_text("It is incomplete.")

    visit(live, f"/#/jobs/{live.job(**LONG_JOB | {'max_new_tokens': 5})['id']}")
    expect(status(page)).to_have_text("Cut short")

    visit(live, f"/#/jobs/{live.job(prompt='x', choices=['[urgent]'])['id']}")
    expect(page.locator(".stage .body")).to_have_text("[urgent]")

    failed = live.workup(max_new_tokens=2)
    visit(live, f"/#/workups/{failed['id']}")
    expect(page.locator(".stage .pill")).to_have_text(["Failed", "Not run", "Not run", "Not run"])
    expect(page.locator(".stage .note.bad")).to_contain_text("2 tokens before it was complete.")
    expect(page.locator("main")).to_contain_text("Resume with a higher token limit")


def test_resume_asks_for_the_change_that_a_failure_needs(live, visit):
    failed = live.workup(max_new_tokens=2) | {"release": "old"}
    releases = {"default": "new", "history": [], "releases": [{"name": "new", "state": "ready"}]}
    page = visit(live, "/#/nowhere", refusals=[404])
    page.route(f"**/v1/workups/{failed['id']}", lambda route: route.fulfill(json=failed))
    page.route("**/v1/releases", lambda route: route.fulfill(json=releases))
    for code, label in ("incomplete_text", "Token limit"), ("no_invocation", "Release"):
        failed["jobs"][0]["error"] = {"code": code, "message": "It failed."}
        visit(live, f"/#/workups/{failed['id']}?{code}")
        expect(page.locator(".stage .note.bad")).to_contain_text(code)
        page.get_by_role("button", name="Resume").press("Enter")
        if label == "Release":
            page.get_by_role("button", name="Resume work-up").press("Enter")
        expect(page.get_by_label(label, exact=True)).to_be_focused()


def test_a_replay_that_differs_shows_what_differs(live, visit):
    job = live.job(**LONG_JOB | {"max_new_tokens": 5})
    [evidence] = live.http.get(f"/v1/jobs/{job['id']}/evidence").json()["jobs"]
    # As if another engine had written another output.
    evidence["output"], evidence["fingerprint"]["runner"] = None, "older"
    entry = evidence["entry"]
    opening = evidence["opening"]
    opening["receipt"] |= {"output_sha256": "0" * 64, "engine_sha256": hash_structure(evidence["fingerprint"])}
    entry["commitment"] = hash_structure(opening)
    del entry["hash"]
    entry["hash"] = hash_structure(entry)
    page = visit(live, f"/#/jobs/{live.submit('/v1/replays', **evidence)['id']}")
    expect(page.locator(".note.bad")).to_contain_text("Differs.")
    rows = page.get_by_role("table", name="What differs").get_by_role("row")
    expect(rows.filter(has_text="Output hash")).to_contain_text("0" * 64 + job["receipt"]["output_sha256"])
    expect(rows.filter(has_text="Runner")).to_contain_text("older")


def test_a_replay_that_was_resumed_compares_only_the_jobs_that_it_replayed(live, visit):
    original = live.workup(stages=["hpi", "pe"], group="resumed-replay")
    replay = live.job(path=f"/v1/workups/{original['id']}/replay")
    assert len(live.job(path=f"/v1/workups/{replay['id']}/resume")["jobs"]) == 4
    page = visit(live, f"/#/workups/{replay['id']}")
    expect(page.locator(".note.good")).to_contain_text("Identical. All 2 outputs match")
    expect(page.locator(".note.good")).to_contain_text("they are not compared: Differential, Closing stage.")
    visit(live, "/#/workups")
    expect(page.get_by_role("row").filter(has_text=replay["id"][:8])).to_contain_text("Replay: identical")


def test_erase_asks_first_and_leaves_the_engine_and_the_parent(live, visit):
    workup = live.workup(case="A secret rash.")
    history, examination = workup["jobs"][:2]
    page = visit(live, f"/#/workups/{workup['id']}")
    expect(page.locator("main")).to_contain_text("A secret rash.")
    press(page, "Erase")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert live.read(history)["text_state"] == "kept"

    press(page, "Erase")
    press(page, "Erase permanently")
    expect(page.locator(".stage .note strong")).to_have_text(["Erased."] * 4)
    expect(page.locator("main")).not_to_contain_text("A secret rash.")
    expect(page.locator(".heading button:visible")).to_have_text(["Download evidence"])
    page.get_by_role("link", name=examination["id"][:8]).first.click()
    expect(page.locator("main")).to_contain_text(examination["receipt"]["engine_sha256"])
    expect(page.locator("main")).not_to_contain_text(examination["receipt"]["output_sha256"])
    page.get_by_role("link", name=history["id"][:8]).click()
    expect(page.locator("h1")).to_have_text(f"Job {history['id'][:8]}")

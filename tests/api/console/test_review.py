"""A reviewer's day in a real browser."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.api.console.steps import come_back_to, enter_key, press, shown_workup, status
from tests.support.clinic import CASE, CODES, CORRECTED, prompt_of, submitted
from tests.support.site import until
from workup.store import keys

SELECT = """(words) => {
    const node = document.querySelector('.case p').firstChild, at = node.data.indexOf(words);
    getSelection().setBaseAndExtent(node, at, node, at + words.length);
    return new Promise((resolve) => setTimeout(resolve, 50));
}"""


@pytest.fixture
def desk(clinic, visit):
    """Opens a page with the key of a ward or a reviewer."""

    def open_as(name, path):
        page = visit(clinic, "/docs", refusals=[0, 401, 409, 422])
        page.evaluate("sessionStorage.clear()")
        visit(clinic, f"/#{path}")
        enter_key(page, f"{name}-key")
        return page

    return open_as


def tab_to(page, target):
    for _ in range(80):
        if target.evaluate("(element) => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"The keyboard does not reach {target}")


def test_a_ward_submits_and_a_reviewer_corrects_and_signs_and_the_evidence_names_both(clinic, desk):
    for older in list(clinic.ito.workups(review="needed")):
        clinic.ada.erase(older)
    page = desk("ward", "/")
    page.locator("textarea").first.fill(CASE)
    page.locator("button.primary.large").click()
    expect(status(page)).to_have_text("Needs review")
    expect(page.locator(".stage:visible")).to_have_count(1)
    expect(page.get_by_role("button", name="Resume")).to_be_hidden()
    held = clinic.ward.workup(shown_workup(clinic, page)["id"])

    page = desk("ito", "/review")
    row = page.get_by_role("row").filter(has_text=held.id[:8])
    expect(row).to_contain_text("always asks for review")
    row.get_by_role("link").click()
    finding = page.get_by_role("group", name="Findings 1")
    page.get_by_label("Complaint").fill("Far too long a complaint")
    assert '"complaint"' not in page.locator("main").inner_text()
    if len(held.jobs[0].result.json["findings"]) > 1:
        press(page, "Remove Findings 2")
    page.locator(".case").click()
    page.evaluate(SELECT, "eve")
    press(finding, "Pick the words in the case")
    expect(finding.get_by_label("Quote")).to_have_value("fever")
    expect(page.locator(".case mark")).to_have_text("fever")
    finding.get_by_label("Status").select_option("absent")
    page.get_by_label("Code").fill("angina")
    press(page, CODES[0])
    page.get_by_label("Reason").fill("She <b>denies it.")
    press(page, "Save and sign")
    expect(page.locator('[data-pointer="/complaint"] .refusal')).to_have_text("This may have at most 12 characters.")
    expect(page.get_by_label("Complaint")).to_be_focused()
    page.get_by_label("Complaint").fill("Chest pain")

    page.reload()
    expect(page.get_by_label("Reason")).to_have_value("She <b>denies it.")
    expect(page.locator(".changes")).to_contain_text("Chest pain")
    press(page, "Save and sign")
    page.get_by_role("link", name="Open its note").click()
    expect(page.locator(".sheet footer")).to_contain_text("Signed by ito")
    expect(page.locator(".sheet")).to_contain_text("She <b>denies it.")
    assert page.evaluate("Object.keys(sessionStorage)") == ["workup-key"]
    page.emulate_media(media="print")
    expect(page.get_by_role("button", name="Print")).to_be_hidden()
    page.emulate_media(media="screen")

    amended = clinic.ward.workup(clinic.ward.workup(held.id).continued_by)
    expect(page.locator(".sheet footer")).to_contain_text(amended.jobs[0].receipt.output_sha256)
    done = clinic.ward.wait(clinic.ward.workup(amended.continued_by))
    for job in done.jobs[1:3]:
        assert json.dumps(CORRECTED) in (prompt := prompt_of(clinic, job)) and held.jobs[0].result.text not in prompt
    Path("ledger.jsonl").write_text("\n".join(clinic.ada.ledger()))
    evidence, key = clinic.ward.evidence(done).model_dump_json(), clinic.folder / "data/ledger.key.pub"

    def verified(text):
        Path("evidence.json").write_text(text)
        options = "--public-key", key, "--evidence", "evidence.json"
        return clinic.command("ledger", "verify", "ledger.jsonl", *options, WORKUP_URL="", REDIS_URL="")

    assert re.search("wrote hpi .* for ward.*ito amended hpi.*ito signed hpi", verified(evidence).stdout, re.S)
    for old, new in ('"by":"ito"', '"by":"roy"'), ("Chest pain", "Chest ache"):
        assert verified(evidence.replace(old, new)).returncode == 1


def test_on_a_tablet_with_the_keyboard_alone(clinic, desk):
    held, behind = submitted(clinic), submitted(clinic)
    page = desk("roy", f"/review/{held.id}")
    page.set_viewport_size({"width": 768, "height": 1024})
    finding = page.get_by_role("group", name="Findings 1")
    # What the tiny model writes depends on the CPU, and its quote may be the one that is picked here.
    for field, text in (page.get_by_label("Complaint"), "Dry cough"), (finding.get_by_label("Quote"), "?"):
        tab_to(page, field)
        page.keyboard.press("Control+A")
        page.keyboard.type(text)
        expect(field).to_have_value(text)
    tab_to(page, finding.get_by_role("button", name="Pick"))
    for key in "Enter", "ArrowDown", "ArrowLeft", "Shift+ArrowRight", "Enter":
        page.keyboard.press(key)
    expect(finding.get_by_label("Quote")).to_have_value("non-productive cough")
    expect(finding.get_by_label("Quote")).to_be_focused()
    case, form = (page.locator(name).bounding_box() for name in (".case", ".editor"))
    assert case["x"] + case["width"] < form["x"] and page.evaluate("document.documentElement.scrollWidth") == 768
    tab_to(page, page.get_by_role("button", name="Save and sign"))
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(f"review/{behind.id}"))
    (job,) = clinic.ward.workup(clinic.ward.workup(held.id).continued_by).jobs
    assert job.result.json["findings"][0]["quote"] == "non-productive cough" and job.signatures[0].by == "roy"


def test_edits_stay_when_another_reviewer_comes_first_and_go_with_an_erasure(clinic, desk):
    held = submitted(clinic)
    page = desk("roy", f"/review/{held.id}")
    page.get_by_label("Complaint").fill("Roy's own")
    clinic.ito.amend(held, "hpi", CORRECTED)
    press(page, "Save and sign")
    expect(page.get_by_role("alert").filter(has_text="ito has amended hpi first")).to_be_visible()
    expect(page.get_by_label("Complaint")).to_have_value("Roy's own")
    clinic.ward.erase(held)
    come_back_to(page)
    expect(page.locator("main")).to_contain_text("cannot be reviewed")
    assert "Crushing" not in page.content() and page.evaluate("Object.keys(sessionStorage)") == ["workup-key"]


def test_correcting_an_earlier_stage_runs_the_later_ones_before_a_signature(clinic, desk):
    done = clinic.ward.wait(clinic.ito.sign(submitted(clinic)))
    page = desk("ito", f"/review/{done.id}")
    press(page, "Correct Differential")
    # A second click so soon, in the same place, would be taken for a double tap.
    page.get_by_role("button", name="JSON").press("Enter")
    page.get_by_role("textbox", name="JSON").fill('{"differential":\n["Angina", "Reflux"]}')
    press(page, "Form")
    press(page, "Move Differential 2 up")
    press(page, "Correct History")
    expect(page.locator("main")).to_contain_text("One stage at a time.")
    expect(page.get_by_role("button", name="Save and sign")).to_be_hidden()
    press(page, "Save and run the later stages")
    expect(page.locator("main")).to_contain_text("an amendment needs a signature")
    press(page, "Sign")
    expect(page.locator("main")).to_contain_text("You signed")
    signed = clinic.ward.workup(clinic.ward.workup(done.id).continued_by)
    assert signed.review.state == "signed" and '["Reflux", "Angina"]' in prompt_of(clinic, signed.jobs[3])


def latest(clinic, workup):
    """The last work-up that ends with the history."""
    while (workup := clinic.ward.workup(workup.id)).continued_by and not workup.jobs[0].signatures:
        workup = clinic.ward.workup(workup.continued_by)
    return workup


def test_after_a_signature_that_failed_the_page_shows_what_the_next_one_signs(clinic, desk):
    held = submitted(clinic)
    page = desk("roy", f"/review/{held.id}")
    complaint, signing = page.get_by_label("Complaint"), []
    page.route("**/sign", lambda route: signing.append(route), times=1)
    complaint.fill("First try")
    with page.expect_request("**/sign"):
        press(page, "Save and sign")
    complaint.focus()
    page.keyboard.type("x")
    expect(complaint).to_have_value("First try")
    signing[0].abort()
    expect(page.locator("main")).to_contain_text("but your signature was not confirmed")
    expect(page.get_by_role("button", name="Undo all")).to_be_hidden()
    page.reload()
    complaint.fill("Undone")
    press(page, "Undo all")
    expect(complaint).to_have_value("First try")

    complaint.fill("Second try")
    page.route("**/amend", lambda route: (route.fetch(), route.abort()), times=1)
    page.get_by_role("button", name="Save and sign").press("Enter")
    expect(page.locator("main")).to_contain_text("This may have been stored.")
    page.get_by_role("button", name="Undo all").press("Enter")
    page.get_by_role("button", name="Sign", exact=True).press("Enter")
    expect(page.locator("main")).to_contain_text("roy has amended hpi first")
    assert not latest(clinic, held).jobs[0].signatures
    complaint.fill("Second try")
    page.get_by_role("button", name="Save and sign").press("Enter")
    expect(page.locator("main")).to_contain_text("You signed")
    (job,) = latest(clinic, held).jobs
    assert (job.result.json["complaint"], job.signatures[0].by) == ("Second try", "roy")


def test_the_form_holds_no_value_that_it_does_not_show(clinic, desk):
    held = submitted(clinic)
    page = desk("roy", f"/review/{held.id}")
    press(page, "JSON")
    text = page.get_by_role("textbox", name="JSON")
    text.fill('{"complaint": "Dropped", ' + json.dumps(CORRECTED)[1:])
    press(page, "Save and sign")
    expect(page.locator(".refusal")).to_contain_text("twice")

    text.fill(json.dumps(CORRECTED).replace("absent", "unlisted"))
    page.get_by_role("button", name="Form").press("Enter")
    expect(page.get_by_label("Status").locator(":checked")).to_have_text("unlisted")
    press(page, "Pick the words in the case")
    expect(page.get_by_role("button", name="Use these words")).to_be_visible()
    page.get_by_role("button", name="Add to Findings").press("Enter")
    expect(page.get_by_role("button", name="Use these words")).to_be_hidden()


def test_a_key_is_offered_only_what_it_may_do(clinic, desk):
    held = submitted(clinic, group="offers")
    page = desk("roy", f"/workups/{held.id}")
    buttons = page.locator(".heading button:visible")
    expect(buttons).to_have_text(["Review", "Edit and run again", "Download evidence"])
    page.get_by_role("link", name="offers").click()
    expect(page.locator("tbody a")).to_have_text([held.id[:8]])
    assert page.get_by_role("button", name="Erase group").is_hidden()

    page = desk("ward", f"/workups/{held.id}")
    expect(buttons).to_have_text(["Edit and run again", "Replay", "Download evidence", "Erase"])
    script = """async (caller) => {
      const form = (await import("/console/parts/trial.js")).trialForm(caller);
      await form.update({ ready: ["one"], default: "one" });
      document.querySelector("main").replaceChildren(form.element);
    }"""
    stages = clinic.http.get("/v1/stages").json()
    page.route("**/v1/stages?release=one", lambda route: route.fulfill(json=stages))
    for reviewer in True, False:
        page.evaluate(script, {"reviewer": reviewer})
        assert page.get_by_role("button", name="Compare").is_visible() == reviewer


def test_lists_are_filtered_by_owner_and_by_the_start_of_an_id_in_the_archive_too(clinic):
    def found(key, kind="workups", **query):
        answer = clinic.http.get(f"/v1/{kind}", params=query, headers={"Authorization": f"Bearer {key}-key"})
        return [each["id"] for each in answer.json()["items"]] if answer.is_success else answer.status_code

    done = submitted(clinic, chain="plain")
    until(lambda: not clinic.db.redis.exists(keys.WORKUP + done.id))
    assert found("ward", id=done.id[:8]) == found("roy", id=done.id, owner="ward") == [done.id]
    assert found("ward", "jobs", id=done.jobs[0].id[:10]) == [done.jobs[0].id]
    assert found("lab", id=done.id[:8]) == found("roy", owner="roy") == []
    assert (found("lab", owner="ward"), found("ward", id="****")) == (403, 422)


def test_a_reviewer_sees_every_place_of_a_quote_and_picks_a_number_whole(clinic, desk):
    held = submitted(clinic, "Took 1/2 tab for a T-score of -2.7. No fever on Monday. Now fever, feverish.")
    page = desk("roy", f"/review/{held.id}")
    finding = page.get_by_role("group", name="Findings 1")
    for selected, picked in ("2 ta", "1/2 tab"), (".7", "-2.7"):
        finding.get_by_label("Quote").fill("")
        page.locator(".case").click()
        page.evaluate(SELECT, selected)
        press(finding, "Pick the words in the case")
        expect(finding.get_by_label("Quote")).to_have_value(picked)
    finding.get_by_label("Quote").fill("fever")
    for place in page.locator(".case"), finding:
        expect(place.locator(".sentence")).to_have_text(["No fever on Monday.", "Now fever, feverish."])
        expect(place.locator("mark.quote")).to_have_count(2)

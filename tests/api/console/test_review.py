"""Reviewing, amending, signing and rejecting in the console."""

import json
import re
from pathlib import Path
from uuid import uuid4

from playwright.sync_api import expect

from tests.api.console.steps import press, return_to_tab, shown_workup, status
from tests.support.clinic import CASE, CODES, CORRECTED, prompt_of, submit_and_wait
from tests.workup.conftest import offline  # noqa: F401

SELECT = """(words) => {
    const node = document.querySelector('.case p').firstChild, at = node.data.indexOf(words);
    getSelection().setBaseAndExtent(node, at, node, at + words.length);
    return new Promise((resolve) => setTimeout(resolve, 50));
}"""


def press_by_keyboard(place, name):
    """With the keyboard: a second click so soon, in the same place, would be taken for a double tap."""
    place.get_by_role("button", name=name, exact=True).press("Enter")


def stage(page, title):
    return page.get_by_role("region", name=title, exact=True)


def decisions(page):
    return page.locator(".review-panel button:visible")


def empty_the_queue(clinic):
    for older in list(clinic.ito.workups(review="needed")):
        clinic.ada.erase(older)


def tab_to(page, target):
    for _ in range(80):
        if target.evaluate("(element) => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"The keyboard does not reach {target}")


def test_a_ward_submits_and_a_reviewer_amends_and_signs_and_the_evidence_names_both(clinic, open_as, offline):  # noqa: F811
    empty_the_queue(clinic)
    page = open_as("ward", "/")
    page.locator("textarea").first.fill(CASE)
    page.locator("button.primary.large").click()
    expect(status(page)).to_have_text("Needs review")
    expect(page.locator(".stage .pill")).to_have_text(["Not signed", "Waiting", "Waiting", "Waiting"])
    expect(page.get_by_role("button", name="Resume")).to_be_hidden()
    held = clinic.ward.workup(shown_workup(clinic, page)["id"])

    page = open_as("ito", "/review")
    row = page.get_by_role("row").filter(has_text=held.id[:8])
    expect(row).to_contain_text("History always needs review.")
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
    expect(status(page)).to_have_text("Succeeded")
    press(page, "Note to print")
    expect(page.locator("h1")).to_have_text("Work-up note (partly signed)")
    expect(page.locator(".sheet")).to_contain_text("Signed by ito")
    expect(page.locator(".sheet")).to_contain_text("She <b>denies it.")
    assert page.evaluate("Object.keys(sessionStorage)") == ["workup-key"]
    page.emulate_media(media="print")
    expect(page.get_by_role("button", name="Print")).to_be_hidden()
    page.emulate_media(media="screen")

    done = clinic.ward.workup(held.id)
    expect(page.locator(".sheet")).to_contain_text(done.jobs[0].receipt.output_sha256)
    for job in done.jobs[1:3]:
        assert json.dumps(CORRECTED) in (prompt := prompt_of(clinic, job)) and held.jobs[0].result.text not in prompt
    Path("ledger.jsonl").write_text("\n".join(clinic.ada.ledger()))
    evidence, key = clinic.ward.evidence(done).model_dump_json(), clinic.folder / "data/ledger.key.pub"

    def verified(text):
        Path("evidence.json").write_text(text)
        options = "--public-key", str(key), "--evidence", "evidence.json"
        return offline("ledger", "verify", "ledger.jsonl", *options)

    assert re.search("wrote hpi .* for ward.*ito amended hpi.*ito signed hpi", verified(evidence).out, re.S)
    for old, new in ('"by":"ito"', '"by":"roy"'), ("Chest pain", "Chest ache"):
        assert verified(evidence.replace(old, new)).code == 1


def test_on_a_tablet_with_the_keyboard_alone(clinic, open_as):
    empty_the_queue(clinic)
    held, behind = submit_and_wait(clinic), submit_and_wait(clinic)
    page = open_as("roy", f"/workups/{held.id}")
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
    expect(page.get_by_role("button", name="Next to review")).to_be_focused()
    expect(page).to_have_url(f"{clinic.url}/#/workups/{held.id}")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{clinic.url}/#/workups/{behind.id}")
    job = clinic.ward.workup(held.id).jobs[0]
    assert job.result.json["findings"][0]["quote"] == "non-productive cough" and job.signatures[0].by == "roy"


def test_a_rejection_leaves_the_queue_and_the_submitter_sees_why(clinic, open_as):
    held, reason = submit_and_wait(clinic, group="wrong-bed"), "This is <b>bed 4, not bed 5."
    page = open_as("ito", f"/workups/{held.id}")
    page.get_by_label("Complaint").fill("Unsaved")
    press_by_keyboard(page, "Reject")
    page.get_by_label("Why you reject it").fill(reason)
    page.keyboard.press("Escape")
    press_by_keyboard(page, "Reject")
    press_by_keyboard(page, "Reject permanently")
    expect(status(page)).to_have_text("Rejected")
    expect(decisions(page)).to_have_text(["Next to review"])
    expect(decisions(page)).to_be_focused()
    assert page.evaluate("Object.keys(sessionStorage)") == ["workup-key"]
    page.get_by_role("link", name="Review", exact=True).click()
    expect(page.locator("h1")).to_have_text("Review")
    expect(page.locator("main")).not_to_contain_text(held.id[:8])

    page = open_as("ward", "/workups?status=rejected&group=wrong-bed")
    expect(page.locator("tbody tr")).to_contain_text(f"ito: {reason}")
    page.get_by_role("link", name=held.id[:8]).click()
    expect(page.locator(".note.bad")).to_have_text(re.compile(f"Rejected by ito on .*{reason}"))
    expect(page.locator(".stage .pill")).to_have_text(["Not signed", "Not run", "Not run", "Not run"])
    expect(page.get_by_role("button", name="Resume")).to_be_hidden()
    press(page, "Note to print")
    expect(page).to_have_title("Work-up note (rejected, partial, unsigned) · Workup")
    expect(page.locator(".sheet")).to_contain_text("This note lacks Examination, Differential and Closing stage.")
    clinic.ward.erase(held)
    return_to_tab(page)
    expect(page.locator("h1")).to_have_text("No note")
    expect(page.locator("main")).not_to_contain_text("bed 4")


def test_the_submitters_link_follows_a_workup_from_its_hold_to_its_signed_note(clinic, open_as):
    held = submit_and_wait(clinic, stages=["hpi", "pe"])
    with clinic.db.write() as tx:
        tx.insert("wu_aliases", id=(imported_id := str(uuid4())), workup_id=held.id)
    page = open_as("ward", f"/review/{imported_id}")
    expect(page.locator(".note.warn").first).to_contain_text("History always needs review.")
    expect(stage(page, "Examination")).to_contain_text("Runs once History is signed.")
    press_by_keyboard(page, "Withdraw from review")
    expect(status(page)).to_have_text("Cancelled")
    press_by_keyboard(page, "Resume")
    press_by_keyboard(page, "Resume work-up")
    expect(status(page)).to_have_text("Needs review")

    clinic.ito.sign(clinic.ito.amend(clinic.ito.workup(held.id), "hpi", CORRECTED, "She denies it."))
    return_to_tab(page)
    expect(page.locator(".stage .pill")).to_have_text(["Succeeded"] * 2)
    expect(stage(page, "History")).to_contain_text("Chest pain")
    press_by_keyboard(page, "Resume")
    page.get_by_label("Extra input for Differential").fill("A friction rub.")
    clinic.roy.sign(clinic.roy.workup(held.id))
    return_to_tab(page)
    expect(page.locator(".history")).to_contain_text("roy signed History and Examination.")
    press_by_keyboard(page, "Resume work-up")
    expect(page.locator(".stage .pill")).to_have_text(["Succeeded"] * 4)
    expect(page.locator(".case")).to_contain_text("A friction rub.")
    clinic.roy.sign(clinic.roy.wait(clinic.roy.workup(held.id)))
    return_to_tab(page)
    expect(page.locator(".heading .flag.good")).to_have_text("Signed")
    expect(page).to_have_url(f"{clinic.url}/#/workups/{held.id}")

    history = page.locator(".history")
    expect(history).to_contain_text(re.compile("submitted.*cancelled.*resumed.*ito amended History.*roy signed"))
    history.get_by_role("listitem").filter(has_text="ito amended").get_by_text("What it replaced").click()
    earlier = stage(page, "Earlier History")
    expect(earlier.locator("dd").first).to_contain_text(held.jobs[0].result.json["complaint"].strip())
    expect(earlier.locator(".changes")).to_contain_text("Chest pain")
    press_by_keyboard(page, "Note to print")
    expect(page.locator("h1")).to_have_text("Work-up note")
    expect(page.locator(".sheet")).to_contain_text(re.compile("Signed by ito.*Signed by roy", re.S))


def test_a_second_reviewer_cosigns_and_can_still_reject(clinic, open_as):
    held = submit_and_wait(clinic)
    page = open_as("roy", f"/workups/{held.id}")
    expect(decisions(page)).to_have_text(["Sign", "Reject"])
    clinic.ward.wait(clinic.ito.sign(held))
    return_to_tab(page)
    expect(page.locator(".review-panel")).to_contain_text("ito signed History.")
    expect(decisions(page)).to_have_text(["I have read this", "Reject"])
    press_by_keyboard(page, "I have read this")
    press_by_keyboard(page, "Co-sign History")
    expect(page.locator("main")).to_contain_text("ito and roy signed History.")
    assert [len(job.signatures) for job in clinic.ward.workup(held.id).jobs] == [2, 0, 0, 0]

    clinic.ito.sign(clinic.ito.workup(held.id))
    return_to_tab(page)
    press_by_keyboard(page, "Co-sign")
    expect(page.locator("main")).to_contain_text("Signed by ito and roy.")
    expect(decisions(page)).to_have_text(["Next to review", "Reject"])
    press_by_keyboard(page, "Reject")
    expect(page.get_by_role("dialog")).to_contain_text("ito and roy signed it.")
    page.get_by_label("Why you reject it").fill("Wrong patient.")
    press_by_keyboard(page, "Reject permanently")
    expect(page.locator(".review-panel").get_by_role("button", name="Next to review")).to_be_focused()
    press_by_keyboard(page, "Note to print")
    expect(page.locator("h1")).to_have_text("Work-up note (rejected)")


def test_a_second_reviewers_edit_is_kept_and_applied_to_the_current_text(clinic, open_as):
    first = clinic.ito.amend(submit_and_wait(clinic), "hpi", CORRECTED)
    page = open_as("roy", f"/workups/{first.id}")
    press_by_keyboard(page, "Amend History")
    page.get_by_label("Complaint").fill("Roy's own")

    def come_first(route):
        clinic.ito.amend(first, "hpi", CORRECTED | {"complaint": "Ito's own", "code": CODES[1]})
        route.continue_()

    page.route("**/amend", come_first, times=1)
    press_by_keyboard(page, "Save and sign")
    expect(page.locator(".review-panel")).to_contain_text("nothing was saved or signed")
    page.reload()
    expect(page.locator(".review-panel .note.warn")).to_contain_text(re.compile(f"ito amended History.*{CODES[1]}"))
    expect(page.get_by_role("region", name="Your changes")).to_contain_text("Roy's own")
    expect(decisions(page)).to_have_text(["Apply my changes to the current text", "Discard my changes", "Reject"])
    press_by_keyboard(page, "Apply my changes to the current text")
    expect(page.locator(".review-panel")).to_contain_text("You both changed Complaint.")
    press_by_keyboard(page, "Save and sign")
    expect(page.locator(".review-panel")).to_contain_text("You signed")
    job = clinic.ward.workup(first.id).jobs[0]
    assert (job.result.json, job.signatures[0].by) == (CORRECTED | {"complaint": "Roy's own", "code": CODES[1]}, "roy")


def test_an_erasure_takes_an_unsaved_edit_and_the_earlier_revisions_off_the_page(clinic, open_as):
    amended = clinic.ito.amend(submit_and_wait(clinic), "hpi", CORRECTED, "Her own words.")
    page = open_as("roy", f"/workups/{amended.id}")
    page.get_by_text("What it replaced").click()
    expect(stage(page, "Earlier History")).to_contain_text("Chest pain")
    press_by_keyboard(page, "Amend History")
    page.get_by_label("Complaint").fill("Roy's own")
    clinic.ward.erase(amended)
    return_to_tab(page)
    expect(page.locator("main")).to_contain_text("Never reviewed.")
    expect(page.locator("main")).not_to_contain_text(re.compile("Crushing|Chest pain|Roy's own|Her own words"))
    expect(page.locator(".review-panel")).to_be_hidden()
    assert page.evaluate("Object.keys(sessionStorage)") == ["workup-key"]


def test_amending_an_earlier_stage_names_the_later_amendments_and_offers_to_carry_them_over(clinic, open_as):
    done = clinic.ward.wait(clinic.ito.sign(submit_and_wait(clinic)))
    page = open_as("ito", f"/workups/{done.id}")
    press_by_keyboard(page, "Amend Differential")
    press_by_keyboard(page, "JSON")
    page.get_by_role("textbox", name="JSON").fill('{"differential":\n["Angina", "Reflux"]}')
    press_by_keyboard(page, "Form")
    press_by_keyboard(page, "Move Differential 2 up")
    expect(page.get_by_role("button", name="Amend History")).to_be_hidden()
    expect(decisions(page)).to_have_text(["Save", "Undo all", "Reject"])
    press_by_keyboard(page, "Save")
    expect(status(page)).to_have_text("Needs review")

    page = open_as("roy", f"/workups/{done.id}")
    press_by_keyboard(page, "Amend History")
    page.get_by_label("Complaint").fill("Chest pain")
    expect(page.locator(".review-panel")).to_contain_text("Saving replaces ito's amendment of Differential.")
    press_by_keyboard(page, "Save")
    expect(stage(page, "Differential")).to_contain_text("You can carry it over once this stage has run again.")
    press_by_keyboard(page, "Sign")
    press_by_keyboard(stage(page, "Differential"), "Carry over ito's amendment")
    expect(page.get_by_label("Differential 1", exact=True)).to_have_value("Reflux")
    press_by_keyboard(page, "Save")
    expect(status(page)).to_have_text("Needs review")
    press_by_keyboard(page, "Sign")
    expect(page.locator("main")).to_contain_text("Signed by roy.")
    expect(page.locator("main")).not_to_contain_text("amendment was replaced")
    signed = clinic.ward.workup(done.id)
    assert signed.review.state == "signed" and '["Reflux", "Angina"]' in prompt_of(clinic, signed.jobs[3])


def test_trial_runs_and_replays_cannot_be_signed_and_an_amendment_keeps_its_place_in_the_queue(clinic, open_as):
    empty_the_queue(clinic)
    oldest, newer = submit_and_wait(clinic), submit_and_wait(clinic)
    page = open_as("ito", f"/workups/{oldest.id}")
    page.get_by_label("Complaint").fill("Chest pain")
    press_by_keyboard(page, "Save")
    expect(page.locator(".review-panel")).to_contain_text("Your amendment is saved.")
    page.get_by_role("link", name="Review", exact=True).click()
    expect(page.get_by_role("table", name="Waiting for review").get_by_role("link")).to_have_text(
        [oldest.id[:8], newer.id[:8]]
    )
    for path, body, said in ("rerun", {"skip_review": True}, "Trial run."), ("replay", {}, "Identical."):
        page.goto(f"{clinic.url}/#/workups/{clinic.submit(f'/v1/workups/{newer.id}/{path}', **body)['id']}")
        expect(page.locator("main")).to_contain_text(said)
        expect(status(page)).to_have_text("Succeeded")
        expect(page.get_by_role("button", name=re.compile("Sign|Amend|Reject"))).to_have_count(0)


def test_after_a_signature_that_failed_the_page_shows_what_the_next_one_signs(clinic, open_as):
    held = submit_and_wait(clinic)
    page = open_as("roy", f"/workups/{held.id}")
    complaint, shown, signing = page.get_by_label("Complaint"), stage(page, "History").locator("dd").first, []
    page.route("**/sign", lambda route: signing.append(route), times=1)
    complaint.fill("First try")
    with page.expect_request("**/sign"):
        press(page, "Save and sign")
    expect(page.locator(".run")).to_have_attribute("inert", "")
    signing[0].abort()
    expect(page.locator(".review-panel")).to_contain_text(re.compile("amendment is saved.*signature was not confirmed"))
    expect(decisions(page)).to_have_text(["Sign", "Reject"])
    expect(shown).to_have_text("First try")
    press_by_keyboard(page, "Amend History")
    complaint.fill("Undone")
    press_by_keyboard(page, "Undo all")
    expect(complaint).to_have_value("First try")

    complaint.fill("Second try")
    page.route("**/amend", lambda route: (route.fetch(), route.abort()), times=1)
    press_by_keyboard(page, "Save and sign")
    expect(shown).to_have_text("Second try")
    assert not clinic.ward.workup(held.id).jobs[0].signatures
    press_by_keyboard(page, "I have read this")

    def come_first(route):
        clinic.ito.amend(clinic.ito.workup(held.id), "hpi", CORRECTED)
        route.continue_()

    page.route("**/sign", come_first, times=1)
    press_by_keyboard(page, "Sign")
    expect(page.locator(".review-panel")).to_contain_text("nothing was saved or signed")
    expect(shown).to_have_text("Chest pain")
    assert not clinic.ward.workup(held.id).jobs[0].signatures
    press_by_keyboard(page, "I have read this")
    press_by_keyboard(page, "Sign")
    expect(page.locator(".review-panel")).to_contain_text("You signed")
    job = clinic.ward.workup(held.id).jobs[0]
    assert (job.result.json, job.signatures[0].by) == (CORRECTED, "roy")


def test_the_form_holds_no_value_that_it_does_not_show(clinic, open_as):
    held = submit_and_wait(clinic)
    page = open_as("roy", f"/workups/{held.id}")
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


def test_a_key_is_offered_only_what_it_may_do(clinic, open_as):
    held = submit_and_wait(clinic, group="offers")
    page = open_as("roy", f"/workups/{held.id}")
    buttons = page.locator(".heading button:visible")
    expect(buttons).to_have_text(["Next to review", "Note to print", "Edit and run again", "Download evidence"])
    page.get_by_role("link", name="offers").click()
    expect(page.locator("tbody a")).to_have_text([held.id[:8]])
    assert page.get_by_role("button", name="Erase group").is_hidden()

    page = open_as("ward", f"/workups/{held.id}")
    own = ["Withdraw from review", "Note to print", "Edit and run again", "Replay", "Download evidence", "Erase"]
    expect(buttons).to_have_text(own)
    expect(page.get_by_role("button", name=re.compile("Sign|Amend|Reject"))).to_have_count(0)
    script = """async (caller) => {
      const form = (await import("/console/components/comparison-form.js")).comparisonForm(caller);
      await form.update({ ready: ["one"], default: "one" });
      document.querySelector("main").replaceChildren(form.element);
    }"""
    stages = clinic.http.get("/v1/stages").json()
    page.route("**/v1/stages?release=one", lambda route: route.fulfill(json=stages))
    for reviewer in True, False:
        page.evaluate(script, {"reviewer": reviewer})
        assert page.get_by_role("button", name="Compare").is_visible() == reviewer


def test_a_reviewer_sees_every_occurrence_of_a_quote_and_picks_a_number_whole(clinic, open_as):
    held = submit_and_wait(clinic, "Took 1/2 tab for a T-score of -2.7. No fever on Monday. Now fever, feverish.")
    page = open_as("roy", f"/workups/{held.id}")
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

"""A form sends only what it shows, sends it once, and never loses what was typed."""

import json

from playwright.sync_api import expect

from tests.api.console.steps import press, shown_workup, status
from workup.stages import EXAMPLE_FOLDER

EXAMPLE = json.loads((EXAMPLE_FOLDER / "cases" / "interview.json").read_text())
PASTE = "(area, text) => ((area.value = text), area.dispatchEvent(new Event('input')))"


def case_of(page):
    return page.get_by_role("textbox", name="Case", exact=True)


def findings(page, stage="Differential"):
    return page.get_by_label(f"Extra input for {stage}")


def pick_example(page):
    press(page.locator(".examples"), "Interview")


def sent(site, page):
    return site.http.get(f"/v1/workups/{shown_workup(site, page)['id']}/request").json()


def test_findings_go_when_their_case_is_replaced(live, visit):
    page = visit(live)
    pick_example(page)
    expect(findings(page)).to_have_value(EXAMPLE["inputs"]["ddx"])
    case_of(page).fill("Patient: My knee hurts.")
    expect(findings(page)).to_have_value("")
    press(page, "Bring back")
    expect(findings(page)).to_have_value(EXAMPLE["inputs"]["ddx"])
    case_of(page).press_sequentially(" It")
    expect(findings(page)).to_have_value(EXAMPLE["inputs"]["ddx"])

    case_of(page).fill("Patient: My ear hurts.")
    expect(page.locator(".compose .note")).to_contain_text("The findings are set aside")
    page.get_by_label("Stop after").select_option("History")
    press(page, "Run work-up")
    assert sent(live, page) == {"case": [{"role": "user", "content": "My ear hurts."}], "stages": ["hpi"]}


def test_resume_shows_all_that_it_sends_and_lets_it_be_cleared(live, visit):
    earlier = {"inputs": {"ddx": "Another's rash.", "cdf": "Kept."}, "max_new_tokens": "max", "seed": 7, "top_k": 5}
    first = live.workup(stages=["hpi"], **earlier)
    page = visit(live, f"/#/workups/{first['id']}")
    press(page, "Resume")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("Chest pain for two days.")
    expect(findings(page)).to_have_value("Another's rash.")
    expect(page.get_by_label("Token limit", exact=True)).to_have_value("max")
    dialog.locator("summary", has_text="Closing stage").click()
    expect(dialog.locator("summary", has_text="Closing stage")).to_contain_text("Kept.")
    findings(page).clear()
    page.get_by_label("Token limit", exact=True).clear()
    page.get_by_label("Seed: 7").uncheck()

    findings(page, "Examination").fill("Typed before Esc.")
    page.keyboard.press("Escape")
    expect(dialog).to_have_count(0)
    press(page, "Resume")
    expect(findings(page, "Examination")).to_have_value("Typed before Esc.")
    press(page, "Resume work-up")
    expect(page.locator(".stage")).to_have_count(4)
    assert sent(live, page) == {
        "case": "Chest pain for two days.",
        "inputs": {"pe": "Typed before Esc.", "cdf": "Kept."},
        "stages": ["hpi", "pe", "ddx", "cdf"],
        "top_k": 5,
    }


def test_the_case_is_shown_as_sent_from_the_start_and_apart_from_the_inputs(idle, visit):
    case = [{"role": "assistant", "content": "What is wrong?"}, {"role": "user", "content": "A cough."}]
    workup = idle.submit("/v1/workups", case=case, inputs={"hpi": "Seen in May."})
    page = visit(idle, f"/#/workups/{workup['id']}")
    for state in ("Queued", "Cancelled"):
        expect(status(page)).to_have_text(state)
        expect(page.locator(".case dl > div")).to_have_text(["ClinicianWhat is wrong?", "PatientA cough."])
        expect(page.locator(".case .extra")).to_have_text("Extra input for HistorySeen in May.")
        idle.http.post(f"/v1/workups/{workup['id']}/cancel")
        page.reload()


def test_another_speaker_is_shown_and_gets_a_turn(live, visit):
    page = visit(live)
    press(page.get_by_role("group"), "Interview")
    case_of(page).fill("Patient: It began\nat 10:30.\nDr: Where?\nNurse: She is pale.\nBP: 90/60\nAnn: She fell.")
    expect(page.get_by_label("Who is “Nurse”?")).to_have_value("assistant")
    page.get_by_label("Who is “BP”?").select_option("Not a speaker")
    press(page, "Run work-up")
    expect(page.get_by_label("Who is “Ann”?")).to_be_focused()
    page.get_by_label("Who is “Ann”?").select_option("On the patient's side")
    press(page, "Run work-up")
    expect(status(page)).to_have_text("Succeeded")
    assert [(turn["role"], turn["content"]) for turn in sent(live, page)["case"]] == [
        ("user", "It began\nat 10:30."),
        ("assistant", "Where?"),
        ("assistant", "Nurse: She is pale.\nBP: 90/60"),
        ("user", "Ann: She fell."),
    ]


LABELLED = {
    "Patient (via interpreter): No.": "(via interpreter) No.",
    "[00:12] Patient: No.": "[00:12] No.",
    "00:12:03 - PT: No.": "00:12:03 No.",
    "Patient [0:12]: No.": "[0:12] No.",
    "**Patient:** No.": "No.",
    "__Patient__: *No*.": "*No*.",
    "- Patient: No.": "No.",
    "2. Patient: No.": "No.",
    "\u200f> Patient: No.": "No.",
    "[patient] Pain: none": "Pain: none",
    "<v Patient>No.": "No.",
    "Patient - No.": "No.",
    "Patient  0:12\nNo.": "0:12\nNo.",
    "Any rash? Patient: No.": "No.",
    "Mother of the little patient: No.": "Mother of the little patient: No.",
}


def test_a_transcripts_speakers_are_recognised_however_it_marks_them_and_are_shown_as_they_are_sent(live, visit):
    page = visit(live)
    press(page.get_by_role("group"), "Interview")
    case_of(page).fill("".join(f"Doctor: Fever?\n{line}\n" for line in LABELLED) + "Patient is what I am, at 10:30.")
    shown = page.get_by_role("region", name="Turns to be sent")
    speakers, said = (shown.locator(part).all_text_contents() for part in ("dt", "dd"))
    page.get_by_label("Stop after").select_option("History")
    press(page, "Run work-up")
    turns = sent(live, page)["case"]
    assert [turn["role"] for turn in turns] == ["assistant", "user"] * len(LABELLED)
    assert speakers == ["Clinician", "Patient"] * len(LABELLED) and said == [turn["content"] for turn in turns]
    *answers, last = LABELLED.values()
    assert said[1::2] == [*answers, f"{last}\nPatient is what I am, at 10:30."]


def test_text_is_typed_in_its_own_direction(live, visit):
    page = visit(live)
    page.locator("summary", has_text="Differential").click()
    for area in case_of(page), findings(page):
        area.fill("כאב ראש, 3 ימים.")
        expect(area).to_have_css("direction", "rtl")


def test_typed_text_survives_an_example_and_leaving_it_gives_a_warning(live, visit):
    page = visit(live)
    case_of(page).fill("My own case.")
    page.locator("summary", has_text="Examination").click()
    findings(page, "Examination").fill("My own findings.")
    pick_example(page)
    expect(findings(page, "Examination")).to_have_value("")
    press(page, "Run work-up")
    assert sent(live, page)["inputs"] == EXAMPLE["inputs"]
    page.get_by_role("link", name="New").click()
    press(page, "Bring back")
    expect(case_of(page)).to_have_value("My own case.")
    expect(findings(page, "Examination")).to_have_value("My own findings.")

    page.once("dialog", lambda question: question.dismiss())
    with page.expect_event("dialog") as asked:
        page.get_by_role("link", name="API").click(no_wait_after=True)
    assert asked.value.type == "beforeunload"
    expect(case_of(page)).to_have_value("My own case.")


def test_a_case_that_is_too_long_is_edited_and_run_again(live, visit):
    failed = live.workup(case="pain " * 5000, inputs={"ddx": "Crackles."}, group="long", seed=7)
    page = visit(live, f"/#/workups/{failed['id']}")
    expect(page.locator(".heading button:visible")).to_have_text(["Edit and run again", "Download evidence", "Erase"])
    press(page, "Edit and run again")
    expect(case_of(page)).to_have_value("pain " * 5000)
    case_of(page).evaluate("(area) => (area.focus(), area.setSelectionRange(4, 25000))")
    page.keyboard.press("Delete")
    press(page, "Run work-up")
    expect(status(page)).to_have_text("Succeeded")
    asked = {"case": "pain", "inputs": {"ddx": "Crackles."}, "group": "long", "seed": 7}
    assert sent(live, page) == asked | {"stages": ["hpi", "pe", "ddx", "cdf"]}


def test_a_lost_answer_to_run_makes_one_workup(live, visit):
    page = visit(live, refusals=[0])
    page.route("**/v1/workups", lambda route: (route.fetch(), route.abort()), times=1)
    case_of(page).fill("A cough.")
    page.get_by_text("More options").click()
    page.get_by_label("Group").fill(" lost-answer ")
    press(page, "Run work-up")
    expect(page.get_by_role("alert")).to_contain_text("This may have been stored.")
    press(page, "Run work-up")
    shown = shown_workup(live, page)
    assert [each["id"] for each in live.http.get("/v1/workups?group=lost-answer").json()["items"]] == [shown["id"]]


def test_a_double_tap_does_not_press_the_button_that_takes_the_first_ones_place(live, visit):
    job = live.job(prompt="x", choices=["a"])
    page = visit(live, f"/#/jobs/{job['id']}")
    page.set_viewport_size({"width": 360, "height": 700})
    # The replay's page is kept as it first is, with its Cancel, however soon the tiny model is done.
    queued = job | {"id": "again", "status": "queued", "result": None}
    page.route("**/replay", lambda route: route.fulfill(json=queued))
    page.route("**/jobs/again", lambda route: route.fulfill(json=queued))
    page.route("**/jobs/again/request", lambda route: route.fulfill(json={}))
    page.route("**/jobs/again/events", lambda route: route.fulfill(body=""))
    cancels = []
    page.route("**/cancel", lambda route: (cancels.append(route.request), route.fulfill(json=queued)))

    def centre(name):
        box = page.get_by_role("button", name=name).bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    page.mouse.click(*(place := centre("Replay")))
    expect(status(page)).to_have_text("Queued")
    assert page.evaluate("([x, y]) => document.elementFromPoint(x, y).textContent", place) == "Cancel"
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.get_by_role("link", name="Status").click()
    expect(page.locator("h1")).to_have_text("Status")
    assert not cancels


def test_a_refusal_uses_the_forms_labels(live, visit):
    page = visit(live, refusals=[422])
    case_of(page).fill("A cough.")
    page.get_by_text("More options").click()
    page.get_by_label("Token limit", exact=True).fill("99999")
    press(page, "Run work-up")
    expect(page.get_by_role("alert")).to_have_text("That did not work. Token limit must be at most 32768.")
    page.get_by_label("Token limit", exact=True).clear()
    press(page.get_by_role("group"), "Interview")
    case_of(page).evaluate(PASTE, "Patient: a\n" * 1001)
    press(page, "Run work-up")
    expect(page.get_by_role("alert")).to_have_text("That did not work. Case may have at most 1000 turns.")

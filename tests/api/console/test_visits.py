"""The chat of an interview, the wait for findings, fan-outs, and quotes from questions and letters."""

from playwright.sync_api import expect

from tests.api.console.steps import press, return_to_tab, shown_workup, status
from tests.support.letters import FOLDER
from tests.support.site import wait_until


def stage(page, title):
    return page.get_by_role("region", name=title, exact=True)


def press_by_keyboard(place, name):
    place.get_by_role("button", name=name, exact=True).press("Enter")


def post(site, workup, action, **body):
    return site.finish(site.submit(f"/v1/workups/{workup['id']}/{action}", **body))


def stored(page):
    return page.evaluate("JSON.stringify([sessionStorage, localStorage])")


def test_an_interview_on_a_phone_loses_no_text_and_counts_each_answer_once(visits, visit):
    page = visit(visits, refusals=[0, 409])
    page.get_by_label("Chain").select_option("visit")
    expect(page.get_by_label("This is a finished transcript")).not_to_be_checked()
    page.set_viewport_size({"width": 360, "height": 500})
    page.get_by_role("textbox", name="Case", exact=True).fill("I have a cough.")
    press(page, "Run work-up")
    workup = visits.finish(shown_workup(visits, page))
    chat, box = stage(page, "Interview"), page.get_by_label("Patient's answer")
    first, answers = workup["waiting_for"]["question"], chat.locator(".answer p[dir]")
    expect(chat.get_by_role("status")).to_have_text(f"Model's question 1: {first}")
    expect(status(page)).to_have_text("Needs input")
    expect(box).to_be_in_viewport()

    box.fill("Since <b>Monday.")
    page.reload()
    expect(box).to_have_value("Since <b>Monday.")
    assert "Monday" not in stored(page)
    page.route("**/turns", lambda route: route.abort(), times=1)
    box.press("Enter")
    expect(chat).to_contain_text("Your text is kept. Send it again")
    page.route("**/turns", lambda route: (route.fetch(), route.abort()), times=1)
    box.press("Enter")
    wait_until(lambda: (visits.read(workup)["waiting_for"] or {}).get("turn") == 2)
    return_to_tab(page)
    expect(chat.get_by_role("status")).to_contain_text("Model's question 2")
    expect(answers).to_have_text(["Since <b>Monday."])
    expect(box).to_have_value("")
    expect(box).to_be_focused()
    expect(box).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    # Another tab answers first. What was typed for that question is not sent for the next one unasked.
    box.fill("Only at night.")
    post(visits, workup, "turns", turn=2, text="All day.")
    box.press("Enter")
    expect(chat).to_contain_text("Your text was not sent. Question 2 already has another answer")
    box.press("Enter")
    expect(answers).to_have_text(["Since <b>Monday.", "All day."])
    press_by_keyboard(chat, "Use it for the new question")
    press_by_keyboard(chat, "End interview")
    press_by_keyboard(page, "Send and end")
    expect(chat).to_contain_text("The interview ended after 3 answers.")
    expect(page.locator(".case dt")).to_have_text(["Patient", *["Model's question", "Patient"] * 3])

    press_by_keyboard(chat, "Amend question 1")
    page.get_by_role("dialog").get_by_label("Question", exact=True).fill("howlong?")
    press_by_keyboard(page, "Save amendment")
    expect(chat.locator("li").first.locator("blockquote")).to_have_text("howlong?")
    expect(chat.locator(".question > p").first).to_have_text(first)

    findings = page.get_by_label("Findings for Differential")
    press_by_keyboard(page, "Enter findings")
    page.keyboard.type("A wheeze.")
    page.get_by_role("link", name="Work-ups").click()
    page.get_by_label("Status").select_option("needs_input")
    row = page.get_by_role("row").filter(has_text=workup["id"][:8])
    expect(row.get_by_role("img")).to_have_accessible_name(
        "Interview: Succeeded, History: Succeeded, Differential: Needs input"
    )
    row.get_by_role("link").click()
    expect(findings).to_have_value("A wheeze.")
    press_by_keyboard(page, "Send findings")
    expect(status(page)).to_have_text("Succeeded")
    expect(page.locator(".case")).to_contain_text("A wheeze.")
    given = [job["answer"] for job in visits.read(workup)["jobs"]]
    assert given == ["Since <b>Monday.", "All day.", "Only at night.", None, None] and stored(page) == "[{},{}]"
    visits.http.delete(f"/v1/workups/{workup['id']}")
    return_to_tab(page)
    expect(chat).to_contain_text("Erased.")
    assert not [text for text in ("Monday", "night", "wheeze", "howlong", first) if text in page.content()]

    # An unsent answer goes too, although its work-up is erased from another page.
    other = visits.workup(chain="chat", group="unsent")
    visit(visits, f"/#/workups/{other['id']}")
    box.fill("Never sent.")
    visit(visits, "/#/workups?group=unsent")
    page.reload()
    assert "Never sent." in stored(page)
    press_by_keyboard(page, "Erase group")
    press_by_keyboard(page, "Erase permanently")
    expect(page.locator("main")).to_contain_text("is gone")
    assert stored(page) == "[{},{}]"


def test_a_reviewer_amends_and_signs_the_one_item_of_a_fan_out_that_is_held(visits, visit):
    workup = visits.workup(chain="triaged")
    workup = post(visits, workup, "amend", stage="ddx", json={"differential": ["reflux", "angina"]})
    page = visit(visits, f"/#/workups/{workup['id']}")
    mild, urgent = stage(page, "Triage (item 1)"), stage(page, "Triage (item 2)")
    expect(page.locator("main")).to_contain_text("Triage meets its condition for review.")
    expect(page.locator(".subject .document")).to_have_text(["reflux", "angina"])
    expect(mild.locator(".pill")).to_have_text("Succeeded")
    corrected = "2 hours" if workup["jobs"][2]["result"]["json"]["within"] == "1 hours" else "1 hours"
    urgent.get_by_label("Within").fill(corrected)
    page.reload()
    expect(page.get_by_role("region", name="Your changes")).to_contain_text("Your changes to Triage (item 2)")
    press_by_keyboard(page, "Save and sign")
    expect(stage(page, "refer")).to_contain_text("Its condition is false: false.Skipped")
    expect(page.locator(".history")).to_contain_text("amended Triage (item 2).")
    expect(page.locator(".history")).to_contain_text("signed Differential and Triage.")
    _, first, second, _ = visits.finish(workup)["jobs"]
    assert first["id"] == workup["jobs"][1]["id"] and second["result"]["json"] == {"within": corrected}

    # The same place now holds another diagnosis, which the amendment was not made for.
    seen = [job["receipt"]["output_sha256"] for job in visits.read(workup)["jobs"]]
    post(visits, workup, "amend", stage="ddx", json={"differential": ["angina", "asthma"]}, seen=seen)
    return_to_tab(page)
    expect(page.locator(".subject .document")).to_have_text(["angina", "asthma"])
    press_by_keyboard(urgent, "Carry over default's amendment")
    expect(page.locator(".review-panel")).to_contain_text("That amendment was made for another item.")


def test_a_quote_names_its_letter_and_page_or_its_speaker_and_a_question_comes_with_its_answer(visits, visit):
    page = visit(visits, "/#/?chain=cited")
    press(page, "Interview")
    transcript = "Patient: 🤒 A cough.\nModel's question: Any haemoptysis?\nPatient: Never."
    page.get_by_role("textbox", name="Case", exact=True).fill(transcript)
    page.get_by_label("This is a finished transcript").check()
    page.locator("input[type=file]").set_input_files([FOLDER / "referral.docx", FOLDER / "referral.pdf"])
    press_by_keyboard(page, "Remove referral.docx")
    press_by_keyboard(page, "Run work-up")
    workup = visits.finish(shown_workup(visits, page))
    post(visits, workup, "amend", stage="cite", json=["cough", "haemoptysis", "palpitations"])
    return_to_tab(page)
    findings, case = stage(page, "Findings"), page.locator(".case")
    expect(stage(page, "Interview")).to_contain_text("The case is a finished transcript.Skipped")
    expect(findings.locator(".origin")).to_have_text(
        ["Patient", "Model's question. The patient answered: Never.", "referral.pdf, page 2"]
    )
    expect(case.locator(".letter")).to_contain_text("| Potassium | 4.1 | 5.9 |")
    expect(case.locator(".letter .note")).to_have_text("Not read: 1 small picture on page 2.")
    expect(page.locator(".facts")).to_contain_text("Given toFindings")

    findings.locator("q").nth(1).focus()
    expect(case.locator("mark")).to_have_text("haemoptysis")
    expect(case.locator(".answer-to-quote p[dir]")).to_have_text("Never.")
    expect(findings.locator(".excerpts")).to_have_text("Model's question: Any haemoptysis?Patient's answer: Never.")
    findings.locator("q").nth(2).focus()
    expect(case.locator("h4:text-is('Page 2') + p mark")).to_have_text("palpitations")
    expect(findings.locator(".excerpts b")).to_have_text("referral.pdf, page 2:")

    press_by_keyboard(page, "Edit and run again")
    expect(page.get_by_role("textbox", name="Case", exact=True)).to_have_value(transcript)
    expect(page.get_by_label("This is a finished transcript")).to_be_checked()

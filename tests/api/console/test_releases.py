"""Releases: the default, choosing one, and comparing two."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.api.console.steps import enter_key, press, return_to_tab, shown_workup, status
from tests.support.clinic import CASE, CORRECTED, submit_and_wait
from tests.support.release_site import ADMIN, WARD
from tests.workup.conftest import offline  # noqa: F401

CHECK_WORDS = """async () => {
  const { diffWords } = await import("./console/output/diff.js");
  let seed = 1;
  const draw = (below) => (seed = (seed * 48271) % 2147483647) % below;
  const text = () => Array.from({ length: draw(9) }, () => ["no ", "pain", " ", ", ", "痛", "12"][draw(6)]).join("");
  const joined = (runs) => runs.map((run) => run.text).join("");
  return Array.from({ length: 500 }, () => [text(), text()]).filter((texts) => {
    const sides = diffWords(...texts);
    const [a, b] = sides.map((runs) => joined(runs.filter((run) => run.shared)));
    const isWhole = sides.every((runs, side) => joined(runs) === texts[side]);
    return a !== b || !isWhole || (texts[0] === texts[1] && a !== texts[0]);
  });
}"""


@pytest.fixture
def open_with_key(release_site, visit):
    def go(path, key=ADMIN, refusals=()):
        page = visit(release_site, path, refusals=[401, *refusals])
        enter_key(page, key)
        expect(page.get_by_role("button", name="Forget key")).to_be_visible()
        pages.append(page)
        return page

    pages = []
    yield go
    for page in pages:
        page.evaluate("sessionStorage.clear()")


def fits_the_viewport(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_an_admin_uses_a_release_and_rolls_back_by_keyboard(release_site, open_with_key):
    page = open_with_key("/#/releases")
    for button, default in [("Use two", "two"), ("Roll back to one", "one")]:
        page.get_by_role("button", name=button).press("Enter")
        page.get_by_role("button", name="Make it the default").press("Enter")
        expect(status(page)).to_have_text(f"{default} is the default")
        expect(page.get_by_role("heading", level=1)).to_be_focused()
        assert release_site.http.get("/v1/releases").json()["default"] == default
    assert page.locator(".heading button").all_text_contents() == ["Roll back to initial"]
    expect(page.get_by_role("table", name="History").locator("tbody tr").first).to_contain_text(
        "Made the default: oneada"
    )
    page.get_by_role("link", name="Ledger").click()
    expect(page.get_by_role("table", name="Entries")).to_contain_text("Made the default: two")


def test_another_key_sees_the_default_release_and_runs_a_chain_of_a_release(release_site, open_with_key):
    page = open_with_key("/#/releases", WARD)
    expect(status(page)).to_have_text("one is the default")
    expect(page.get_by_role("button", name=re.compile("Use|Roll back"))).to_have_count(0)
    page.get_by_role("link", name="New").click()
    page.get_by_role("textbox", name="Case").fill("A cough.")
    page.get_by_label("Release").select_option("broken")
    expect(page.get_by_label("Release")).to_be_focused()
    page.get_by_label("Chain").select_option("brief")
    expect(page.locator(".plan summary")).to_have_count(2)
    press(page, "Run work-up")
    made = shown_workup(release_site, page)
    assert (made["release"], made["chain"], made["stages"]) == ("broken", "brief", ["hpi", "cdf"])
    expect(page.locator(".heading")).to_contain_text("release broken · chain brief")
    page.get_by_role("link", name="broken").click()
    expect(page.get_by_role("row").filter(has_text=made["id"][:8])).to_be_visible()
    assert set(page.locator("td[data-name=Release]").all_text_contents()) == {"broken"}
    page.get_by_label("Release").select_option("initial")
    expect(page.get_by_text("No work-up matches.")).to_be_visible()


def test_a_comparison_marks_what_changed_survives_a_reload_and_follows_an_erasure(release_site, open_with_key):
    originals = [release_site.workup(case=f"Fever for {days} days.", stages=["hpi"]) for days in range(5)]
    page = open_with_key("/#/releases")
    page.get_by_label("Release A").select_option("one")
    page.get_by_label("Release B").select_option("two")
    page.get_by_label("Past work-ups").select_option("5")
    press(page, "Compare")
    expect(page).to_have_url(re.compile("/compare"))
    pairs = [
        [release_site.finish({"id": each, "jobs": []}) for each in pair.split(".")]
        for pair in page.url.partition("=")[2].split("_")
    ]
    page.reload()
    expect(page.locator(".heading")).to_contain_text("5 of 5 cases changed.")
    case = page.get_by_role("region", name="Case 1")
    expect(case).to_contain_text("No change in History and Examination.")
    cells = case.get_by_role("row", name="Differential › 1").locator("td")
    assert cells.all_text_contents() == [run["jobs"][2]["result"]["json"]["differential"][0] for run in pairs[0]]
    assert cells.first.locator("del").count() and cells.last.locator("ins").count()
    headings = case.get_by_role("table", name="Differential").get_by_role("columnheader").all()[1:]
    assert [each.bounding_box()["x"] for each in headings] == [each.bounding_box()["x"] for each in cells.all()]
    page.set_viewport_size({"width": 320, "height": 600})
    assert fits_the_viewport(page) and cells.first.bounding_box()["y"] == cells.last.bounding_box()["y"]
    assert page.evaluate(CHECK_WORDS) == []

    release_site.http.delete(f"/v1/workups/{originals[-1]['id']}")
    return_to_tab(page)
    expect(case).to_contain_text("Its text is erased.")
    expect(case.get_by_role("table")).to_have_count(0)


def test_the_commands_comparison_opens_with_its_failures(release_site, open_with_key, tmp_path, offline, monkeypatch):  # noqa: F811
    (tmp_path / "a.jsonl").write_text(json.dumps({"case": "<b>Fever</b>"}))
    monkeypatch.setenv("WORKUP_URL", release_site.url)
    monkeypatch.setenv("WORKUP_API_KEY", ADMIN)
    offline("compare", "one", "broken", "a.jsonl", "--out", "out")
    page = open_with_key("/#/releases")
    page.set_viewport_size({"width": 320, "height": 600})
    page.get_by_label("Or open a comparison").set_input_files(tmp_path / "out/changes.csv")
    expect(page.get_by_role("alert")).to_contain_text("That is not a comparison.jsonl")
    assert fits_the_viewport(page)
    page.get_by_label("Or open a comparison").set_input_files(tmp_path / "out/comparison.jsonl")
    expect(page.get_by_role("table", name="Examination")).to_contain_text("It has no such stage.")
    expect(page.get_by_role("table", name="Differential")).to_contain_text("Failed: ")


def test_scores_and_drift_are_shown_by_field(clinic, visit, tmp_path, offline, monkeypatch):  # noqa: F811
    clinic.ito.amend(submit_and_wait(clinic, stages=["hpi"]), "hpi", CORRECTED)
    answer = CORRECTED | {"findings": [{"quote": "<b>rash</b>"}]}
    (tmp_path / "a.jsonl").write_text(json.dumps({"case": CASE, "response": answer}))
    monkeypatch.setenv("WORKUP_API_KEY", "ito-key")
    shared = ("a.jsonl", "--stages", "hpi", "--url", clinic.url, "--out")
    offline("compare", "initial", "initial", *shared, "out")
    batch = offline("batch", *shared, "batch", "--workup", "--skip-review", "--confidence", "--json")
    (tmp_path / "batch.json").write_text(batch.out)
    enter_key(page := visit(clinic, "/#/releases", refusals=[401]), "ito-key")
    page.set_viewport_size({"width": 320, "height": 600})
    for file, text in {"out/summary.json": "/hpi/findingsRecall0.0000.000", "batch.json": "121 cases"}.items():
        page.get_by_label("Or open its scores").set_input_files(tmp_path / file)
        expect(page.get_by_role("table", name="Scores of initial")).to_contain_text(text)
        expect(page.get_by_role("table", name="omitted and invented")).to_contain_text("<b>rash</b>")
        assert fits_the_viewport(page)
    page.get_by_label("Or open its scores").set_input_files(tmp_path / "a.jsonl")
    expect(page.get_by_role("alert")).to_contain_text("That is neither")

    page.get_by_role("link", name="how often reviewers amend").click()
    page.get_by_label("Field", exact=True).select_option("/findings")
    page.reload()
    rows = [each for each in clinic.ito.drift().items if each.stage == "hpi"]
    count = rows[-1].fields["/findings"].corrected
    expect(page.locator("td[data-name=Stage]")).to_have_text(["hpi"] * len(rows))
    expect(page.locator("td[data-name=Amended]").first).to_have_text(re.compile(rf"^{count} \("))
    expect(page.get_by_role("img", name="Amended. Peak")).to_be_visible()
    assert fits_the_viewport(page)
    page.evaluate("sessionStorage.clear()")

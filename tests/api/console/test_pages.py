"""The lists, the status, the key, the reference, and how each page handles a phone and errors."""

import json
import os
import re
import subprocess
from pathlib import Path

from playwright.sync_api import expect

import workup_api
from tests.api.console.steps import enter_key
from tests.support.site import LONG_JOB

# The least contrast of any visible text with its background, as WCAG defines it, and that text.
LEAST_CONTRAST = """() => {
  const luminance = (colour) => {
    const parts = colour.match(/[\\d.]+/g).slice(0, 3).map((part) => (colour.startsWith("rgb") ? part / 255 : +part));
    const [r, g, b] = parts.map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const ground = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return /rgba|\\//.test(colour) ? ground(element.parentElement) : colour;
  };
  return [...document.querySelectorAll("body *")]
    .filter((each) => each.checkVisibility() && [...each.childNodes].some((node) => node.data?.trim()))
    .map((each) => [luminance(getComputedStyle(each).color) / luminance(ground(each)), each.textContent])
    .map(([ratio, text]) => [Math.max(ratio, 1 / ratio), text])
    .sort(([a], [b]) => a - b)[0];
}"""


def test_a_list_is_filtered_and_paged_and_keeps_its_filters_in_the_address(live, visit):
    jobs = [live.submit(**LONG_JOB | {"max_new_tokens": 0, "group": "console-list"}) for _ in range(22)]
    live.finish(jobs[-1])
    newest_first = [job["id"][:8] for job in jobs[::-1]]
    page = visit(live, "/#/jobs")
    ids = page.locator("tbody a")
    page.get_by_label("Group").fill("console-list")
    page.keyboard.press("Enter")
    expect(ids).to_have_text(newest_first[:20])
    page.get_by_role("button", name="Older").click()
    expect(ids).to_have_text(newest_first[20:])
    expect(page.get_by_role("button", name="Older")).to_be_disabled()
    page.get_by_role("button", name="Newer").click()
    expect(ids).to_have_text(newest_first[:20])
    page.get_by_label("Stage").select_option("Differential")
    expect(page.locator(".empty")).to_have_text("No job matches.")
    page.reload()
    expect(page.get_by_label("Group")).to_have_value("console-list")
    expect(page.locator(".empty")).to_have_text("No job matches.")


def test_status_draws_recent_jobs_and_names_the_model_adapters_and_runner(live, visit):
    live.workup()
    engine = live.http.get("/v1/overview").json()["workers"][0]["engine"]
    page = visit(live, "/#/status")
    expect(page.locator(".chart h2")).to_have_text(["Queue depth", "Throughput", "Latency"])
    for name in ("Throughput", "Latency"):
        expect(page.get_by_role("img", name=f"{name}. Peak").locator("rect").first).to_be_visible()
    for fact in (engine["base_model_id"], f"Runner{engine['runner']}", *engine["adapters"].values()):
        expect(page.locator(".worker").first).to_contain_text(fact)


def test_every_page_fits_a_phone_with_readable_contrast_in_light_and_dark(live, visit):
    workup, failed = live.workup(), live.workup(max_new_tokens=2)
    page = visit(live)
    page.set_viewport_size({"width": 360, "height": 700})
    landmarks = {
        "/#/": "New work-up",
        f"/#/workups/{workup['id']}": workup["id"][:8],
        f"/#/jobs/{failed['jobs'][0]['id']}": failed["jobs"][0]["id"][:8],
        "/#/workups": "Work-ups",
        "/#/status": "Status",
        "/#/jobs": "Jobs",
        "/#/ledger": "Ledger",
        "/docs#submit_job": "API reference",
    }
    for path, title in landmarks.items():
        visit(live, path)
        expect(page.locator("h1")).to_contain_text(title)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            contrast, text = page.evaluate(LEAST_CONTRAST)
            assert contrast >= 4.5, (path, scheme, text)


def test_a_key_is_asked_for_and_decides_what_is_offered(site, visit):
    site.start_api(WORKUP_API_KEYS="ward:ward-key,auditor:audit-key:admin")
    page = visit(site, "/#/workups", refusals=[401, 409])
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))

    enter_key(page, "wrong")
    expect(page.get_by_role("dialog")).to_contain_text("That key was not accepted.")
    page.keyboard.press("Escape")
    enter_key(page, "ward-key")
    page.get_by_role("link", name="Run a case").click()
    page.get_by_role("textbox", name="Case").fill("A cough.")
    page.get_by_role("button", name="Run work-up").click()
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator(".heading .pill")).to_have_text("Cancelled")

    page.get_by_role("button", name="Erase").press("Enter")
    page.get_by_role("button", name="Erase permanently").press("Enter")
    expect(page.locator(".case")).to_have_text("Erased.")

    page.get_by_role("link", name="Ledger").click()
    page.reload()
    expect(page.locator("main")).to_contain_text("need an admin key")
    expect(page.get_by_role("button", name="Verify")).to_have_count(0)
    assert page.evaluate("[localStorage.length, Object.values(sessionStorage)]") == [0, ["ward-key"]]
    assert not [address for address in addresses if "-key" in address or "cough" in address]

    with site.db.write() as tx:
        tx.run("DELETE FROM wu_ledger WHERE seq = 1")
    page.get_by_role("button", name="Forget key").click()
    enter_key(page, "audit-key")
    page.get_by_role("button", name="Verify").click()
    expect(page.locator("main")).to_contain_text("The ledger is broken. Entry 1 was dropped")


def test_mistakes_are_explained_and_the_typed_case_is_kept(live, visit):
    page = visit(live, "/#/jobs/unknown", refusals=[404, 422])
    expect(page.locator("main")).to_contain_text("There is no job with this id.")
    page.get_by_role("link", name="New").click()
    case, run = page.get_by_role("textbox", name="Case"), page.get_by_role("button", name="Run work-up")
    case.fill("  ")
    run.click()
    expect(page.get_by_role("alert")).to_contain_text("The case is empty.")
    page.get_by_role("group").get_by_role("button", name="Interview").click()
    case.fill("Nobody speaks.")
    run.click()
    expect(page.get_by_role("alert")).to_contain_text("must begin with “Clinician:” or “Patient:”")
    page.get_by_role("link", name="Status").click()
    expect(page.locator("h1")).to_have_text("Status")
    page.go_back()
    expect(case).to_have_value("Nobody speaks.")


def test_adapters_with_no_stage_file_get_a_form_for_a_prompt(site, visit):
    site.start_api(WORKUP_STAGES="")
    page = visit(site)
    page.get_by_label("Stage").select_option("Differential")
    page.get_by_label("Prompt").fill("A cough.")
    page.get_by_role("button", name="Run job").click()
    expect(page.get_by_role("region", name="Differential")).to_contain_text("In the queue.")


def test_the_reference_has_every_route_and_schema_and_its_examples_run(live, visit):
    document = live.http.get("/openapi.json").json()
    page = visit(live, "/docs")
    expect(page.locator(".method")).to_have_count(sum(map(len, document["paths"].values())))
    expect(page.locator("[id^=schema-]")).to_have_count(len(document["components"]["schemas"]))
    for operation in ("submit_job", "submit_workup"):
        command = page.locator(f"#{operation} pre").text_content()
        answer = subprocess.run(command, shell=True, capture_output=True, env={"PATH": os.environ["PATH"]}, check=True)
        assert live.finish(json.loads(answer.stdout))["status"] in ("succeeded", "failed")
    page.locator("#submit_workup summary").click()
    page.locator("#submit_workup").get_by_role("link", name="Workup", exact=True).click()
    expect(page.locator("#schema-Workup").get_by_text("waiting_for", exact=True)).to_be_in_viewport()


def test_a_newcomer_submits_and_polls_from_the_reference_alone(live, visit):
    page = visit(live, "/docs/")
    expect(page).to_have_url(f"{live.url}/docs")
    steps = page.locator(".card", has_text="Calling the API")
    expect(steps.locator("pre")).to_have_count(2)
    answer = {"id": ""}
    for command, sample in zip(*(steps.locator(kind).all_text_contents() for kind in ("pre", ".sample")), strict=True):
        environment = {"PATH": os.environ["PATH"], "JOB_ID": answer["id"]}
        answer = json.loads(subprocess.check_output(command, shell=True, env=environment))
        promised = json.loads(sample.replace(", …", ""))
        assert promised.keys() <= answer.keys() and promised["status"] == answer["status"]
    assert answer["result"]["text"] in ("yes", "no")

    for operation in ("submit_job", "get_job", "list_workups", "overview", "erase_group", "complete_chat"):
        assert json.loads(page.locator(f"#{operation} .sample").text_content())
    for name in ("stage", "schema", "choices", "Idempotency-Key"):
        row = page.locator("#submit_job tr").filter(has=page.locator(f"td:first-child > code:text-is('{name}')"))
        expect(row.locator("[data-name=About]")).to_contain_text(re.compile(r"\w+ \w+ \w+.*\."))


def test_only_the_consoles_own_files_are_served(live):
    folder = Path(workup_api.__file__).with_name("console")
    for file in folder.rglob("*.*"):
        assert live.http.get(f"/console/{file.relative_to(folder)}").content == file.read_bytes()
    assert live.http.get("/console/..%2Fapp.py").status_code == 404

"""A page shows only what its key may read."""

from contextlib import suppress

import pytest
from playwright.sync_api import Error, expect

from tests.api.console.steps import enter_key, press, return_to_tab
from tests.support.site import Site, wait_until

SECRET = "A secret rash."
KEYS = "ward:ward-key,lab:lab-key"
# Records what a document holds when it is restored from the back-forward cache, before its own scripts run.
RECORD_CACHE_RESTORES = """addEventListener("pageshow", (event) => {
  if (event.persisted) sessionStorage.returned = JSON.stringify([...JSON.parse(sessionStorage.returned ?? "[]"),
    document.body.textContent]);
})"""


@pytest.fixture(scope="module")
def site_with_keys(tmp_path_factory, tiny_mistral):
    with Site(tmp_path_factory.mktemp("keyed"), tiny_mistral) as site:
        site.start_api(WORKUP_API_KEYS=KEYS)
        yield site


def cancelled_workup(site, key="ward-key", **body):
    site.http.headers["Authorization"] = f"Bearer {key}"
    workup = site.submit("/v1/workups", case=SECRET, **body)
    return site.http.post(f"/v1/workups/{workup['id']}/cancel").json()


def test_back_does_not_bring_text_from_the_browsers_cache_once_the_key_is_forgotten(site_with_keys, launch):
    workup = cancelled_workup(site_with_keys)
    with launch(ignore_default_args=["--disable-back-forward-cache"]) as browser:
        page = browser.new_page()
        page.add_init_script(RECORD_CACHE_RESTORES)
        page.goto(f"{site_with_keys.url}/#/workups/{workup['id']}")
        enter_key(page, "ward-key")
        expect(page.locator(".case")).to_have_text(SECRET)
        page.get_by_role("link", name="API").click()
        page.get_by_role("link", name="Status").first.click()
        press(page, "Forget key")
        expect(page.get_by_role("dialog")).to_be_visible()

        # Playwright loses track of a document that comes from the cache, so the browser is asked directly.
        session = page.context.new_cdp_session(page)

        def value(script):
            """None while the document is being replaced."""
            with suppress(Error):
                return session.send("Runtime.evaluate", {"expression": script})["result"].get("value")

        value("history.go(-2)")
        returned = wait_until(lambda: value("sessionStorage.returned"))
        assert SECRET not in returned and workup["id"][:8] not in returned
        wait_until(lambda: value("document.querySelector('dialog')?.open"))
        assert workup["id"] in value("location.hash") and SECRET not in value("document.body.textContent")


def test_a_refused_key_clears_its_page_and_only_the_same_caller_gets_the_typed_case_back(site, visit):
    site.start_api(WORKUP_API_KEYS=KEYS)
    workup = cancelled_workup(site)
    page = visit(site, refusals=[0, 401, 404])
    enter_key(page, "ward-key")
    case = page.get_by_role("textbox", name="Case")
    case.fill("Typed on the ward.")

    def revoke(remaining):
        site.kill(site.api)
        site.start_api(site.port, WORKUP_API_KEYS=remaining)
        return_to_tab(page)
        expect(page.get_by_role("dialog")).to_contain_text("Your key is no longer accepted.")
        expect(page.locator("main")).to_have_text("Loading…")

    revoke("ward:new-key")
    enter_key(page, "new-key")
    expect(case).to_have_value("Typed on the ward.")
    visit(site, f"/#/workups/{workup['id']}")
    expect(page.locator(".case")).to_have_text(SECRET)

    revoke("lab:lab-key")
    enter_key(page, "lab-key")
    expect(page.locator("h1")).to_have_text("Not found")
    page.get_by_role("link", name="New").click()
    expect(case).to_have_value("")


@pytest.mark.parametrize("place", ["input", "resume", "copy"])
def test_text_that_is_erased_from_elsewhere_leaves_an_open_page(live, visit, place):
    workup = live.workup(case=SECRET, stages=["hpi"], inputs={"pe": SECRET})
    page = visit(live, f"/#/workups/{workup['id']}", refusals=[410])
    press(page, {"input": "Input", "resume": "Resume", "copy": "Edit and run again"}[place])
    if place == "input":
        expect(page.locator(".stage")).to_contain_text(SECRET)
    else:
        expect(page.get_by_label("Extra input for Examination")).to_have_value(SECRET)
    live.http.delete(f"/v1/workups/{workup['id']}")
    return_to_tab(page)
    expect(page.locator("main")).to_contain_text("erased", ignore_case=True, use_inner_text=True)
    page.wait_for_function("() => [...document.querySelectorAll('textarea')].every((each) => !each.value)")
    expect(page.locator("body")).not_to_contain_text(SECRET)


def test_erasing_a_group_takes_the_one_in_the_box_and_says_that_it_left_other_owners_jobs(site_with_keys, visit):
    mine, theirs = (cancelled_workup(site_with_keys, key, group="visit-9") for key in ("ward-key", "lab-key"))
    page = visit(site_with_keys, "/#/workups?group=visit-9", refusals=[401])
    enter_key(page, "ward-key")
    erase = page.get_by_role("button", name="Erase group")
    expect(erase).to_be_visible()
    page.get_by_label("Group").fill("visit 10")
    assert erase.is_hidden()
    page.get_by_label("Group").fill("visit-9")
    press(page, "Erase group")
    press(page, "Erase permanently")
    expect(page.locator("main .note")).to_contain_text("1 job is gone. This covered only the jobs of the owner ward.")
    expect(page.get_by_role("row").filter(has_text=mine["id"][:8])).to_contain_text("Erased")
    assert site_with_keys.read(theirs)["jobs"][0]["text_state"] == "kept"

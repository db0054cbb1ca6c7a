"""Lists, charts and statuses say what is so, and a place in them has an address."""

import re

from playwright.sync_api import expect

from tests.api.console.steps import press, return_to_tab, status
from tests.support.site import LONG_JOB
from tests.support.stored import tamper_with


def row_of(page, shown):
    return page.get_by_role("row").filter(has_text=shown["id"][:8])


def test_a_later_page_survives_back_and_reload_and_the_ledger_follows_its_head(idle, visit):
    jobs = [idle.submit(prompt="x", group="paged") for _ in range(26)]
    page = visit(idle, "/#/jobs")
    page.get_by_label("Group").fill("paged ")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{idle.url}/#/jobs?group=paged")
    press(page, "Older")
    ids, oldest = page.locator("tbody a"), [job["id"][:8] for job in jobs[5::-1]]
    expect(ids).to_have_text(oldest)
    ids.first.click()
    expect(page.locator("h1")).to_contain_text(oldest[0])
    for move in (page.go_back, page.reload):
        move()
        expect(ids).to_have_text(oldest)
    press(page, "Newer")
    expect(ids).to_have_count(20)
    ids.last.click()
    expect(page.locator("h1")).to_contain_text("Job ")
    assert page.evaluate("scrollY") == 0
    for move in (page.go_back, page.reload):
        move()
        expect(ids.last).to_be_in_viewport()

    page.get_by_role("link", name="Ledger").click()
    expect(page.locator("main")).to_contain_text("The ledger is empty.")
    for job in jobs:
        idle.http.post(f"/v1/jobs/{job['id']}/cancel")
    return_to_tab(page)
    numbers = page.locator("[data-name=Entry]")
    expect(numbers.first).to_have_text("26")
    expect(page.locator(".facts")).to_contain_text("Entries26")
    press(page, "Older")
    expect(numbers).to_have_text(list("654321"))
    page.reload()
    expect(numbers).to_have_text(list("654321"))


def test_the_status_shows_a_queue_that_is_full_and_remembers_it_once_it_has_emptied(site, visit):
    site.start_api(WORKUP_MAX_QUEUED="3")
    jobs = [site.submit(prompt="x") for _ in range(3)]
    with site.db.write() as tx:
        tx.run("UPDATE wu_jobs SET queued = queued - 600000 WHERE id IN :ids", ids=[job["id"] for job in jobs[:2]])
    page = visit(site, "/#/status")
    queued, depth = page.locator(".figures dd").first, page.get_by_role("img", name="Queue depth. Peak 3.")
    expect(queued).to_contain_text("3the oldest")
    assert depth.locator("rect").count() >= 11
    expect(page.locator("#session .pill")).to_have_text("Refusing work")
    expect(page.locator("#health-banner")).to_contain_text("New work is refused. The queue holds its limit of 3 jobs.")

    for job in jobs:
        site.http.post(f"/v1/jobs/{job['id']}/cancel")
    depths = [point["most_queued"] for point in site.http.get("/v1/overview").json()["points"]]
    assert depths[-10:-2] == [2] * 8 and not any(depths[:-12])
    return_to_tab(page)
    expect(queued).to_have_text("0now")
    assert depth.locator("rect").count() >= 11
    expect(page.locator("#health-banner")).not_to_contain_text("refused")
    site.kill(site.redis)
    return_to_tab(page)
    expect(page.locator("#session .pill")).to_have_text("Not ready")
    expect(page.locator("#health-banner")).to_contain_text(re.compile("The server is not ready.*Redis"))
    press(page, "3 hours")
    page.reload()
    expect(page.get_by_role("button", name="3 hours")).to_have_attribute("aria-pressed", "true")


def test_a_list_whose_refresh_fails_or_hangs_says_how_old_it_is_and_recovers(live, visit):
    page = visit(live, "/#/jobs", refusals=[0, 503])
    expect(page.locator("h1")).to_have_text("Jobs")
    trouble, away = page.locator("#health-banner"), {"detail": "The database is down.", "code": "database_unavailable"}
    page.route("**/v1/jobs?*", lambda route: route.fulfill(status=503, json=away))
    return_to_tab(page)
    expect(trouble).to_contain_text(re.compile(r"out of date. It was last updated .*ago. The database is down"))
    expect(page.locator("#session .pill")).to_have_text("Out of date")

    page.route("**/v1/jobs?*", lambda route: None)
    page.evaluate("(wait => { window.setTimeout = (then, ms) => wait(then, ms / 50) })(setTimeout)")
    return_to_tab(page)
    expect(trouble).to_contain_text("The API is unavailable.")
    page.unroute_all()
    expect(trouble).to_be_empty()


def test_the_short_id_that_a_list_shows_finds_its_row(live, visit):
    workup = live.workup(stages=["hpi"])
    live.workup(stages=["hpi"])
    for kind, shown in ("workups", workup), ("jobs", workup["jobs"][0]):
        page = visit(live, f"/#/{kind}")
        expect(row_of(page, shown)).to_be_visible()
        page.get_by_label("Id", exact=True).fill(shown["id"][:8].upper())
        page.keyboard.press("Enter")
        expect(page.locator("tbody a")).to_have_text([shown["id"][:8]])


def test_a_failed_row_gives_its_reason_and_erasure_changes_no_status(live, visit):
    failed = live.workup(max_new_tokens=2, group="reasons")
    short = live.job(**LONG_JOB | {"max_new_tokens": 5, "group": "reasons"})
    page = visit(live, "/#/workups?group=reasons")
    expect(row_of(page, failed)).to_contain_text("History: The output reached its limit of 2 tokens")
    live.http.delete("/v1/groups/reasons")
    visit(live, "/#/jobs?group=reasons")
    expect(row_of(page, failed["jobs"][0])).to_contain_text("FailedHistoryErasedIncomplete json.")
    expect(row_of(page, short).locator(".pill")).to_have_text("Cut short")


def test_a_cut_value_is_marked_and_explained_or_fails_its_job(live, visit, mistral_tokenizer):
    asked = {"case": "Cough.", "logit_bias": {str(mistral_tokenizer.convert_tokens_to_ids("e")): 100}}
    job = live.job(**asked)
    page = visit(live, f"/#/jobs/{job['id']}")
    expect(page.locator(".stage dd")).to_have_text(f"{job['result']['json']['complaint']}Cut here")
    expect(page.locator(".stage .note")).to_contain_text("A length limit in the schema ended /complaint before")
    page.get_by_role("link", name="Jobs").click()
    expect(row_of(page, job)).to_contain_text("Value cut")
    visit(live, f"/#/jobs/{live.job(**asked, on_cut='fail')['id']}")
    expect(page.locator(".stage .note.bad")).to_contain_text("The schema ended /complaint")


def test_stored_text_that_was_altered_is_named_and_not_shown(live, visit):
    job = live.job(prompt="A 22-year-old.", choices=["22-year-old"])
    tamper_with(live.db, job["id"], "request", {"prompt": "A 22-month-old."})
    tamper_with(live.db, job["id"], "result", {"text": "22-month-old"})
    page = visit(live, f"/#/jobs/{job['id']}", refusals=[500])
    expect(status(page)).to_have_text("Text altered")
    expect(page.locator(".stage .note.bad")).to_contain_text("The stored output was changed")
    expect(page.locator(".case")).to_contain_text("The stored request of")
    expect(page.locator("main")).not_to_contain_text("month")


def test_an_erasure_says_what_an_outside_server_keeps(idle, visit):
    job = idle.submit(prompt="cough")
    page = visit(idle, f"/#/jobs/{job['id']}")

    def with_a_copy(route):
        route.fulfill(json=route.fetch().json() | {"remains": ["A replica keeps a copy."]})

    page.route(f"**/v1/jobs/{job['id']}", with_a_copy)
    press(page, "Erase")
    press(page, "Erase permanently")
    expect(page.locator("main > .note.warn")).to_contain_text("A copy remains. A replica keeps a copy.")

"""Lists, charts and statuses say what is so, and a place in them has an address."""

from playwright.sync_api import expect

from tests.api.console.steps import come_back_to, press, status
from tests.support.site import LONG
from tests.support.stored import alter
from workup.store import keys


def row_of(page, shown):
    return page.get_by_role("row").filter(has_text=shown["id"][:8])


def test_a_later_page_outlasts_back_and_reload_and_the_ledger_follows_its_head(idle, visit):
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

    page.get_by_role("link", name="Ledger").click()
    expect(page.locator("main")).to_contain_text("The ledger is empty.")
    for job in jobs:
        idle.http.post(f"/v1/jobs/{job['id']}/cancel")
    come_back_to(page)
    numbers = page.locator("[data-name=Entry]")
    expect(numbers.first).to_have_text("26")
    expect(page.locator(".facts")).to_contain_text("Entries26")
    press(page, "Older")
    expect(numbers).to_have_text(list("654321"))
    page.reload()
    expect(numbers).to_have_text(list("654321"))


def test_the_depth_chart_shows_a_queue_that_no_worker_serves(idle, visit):
    first = idle.submit(prompt="x")
    for _ in range(2):
        idle.submit(prompt="x")
    idle.db.redis.hincrby(keys.JOB + first["id"], "queued", -600_000)
    page = visit(idle, "/#/status")
    expect(page.locator(".figures dd").first).to_contain_text("3")
    depth = page.get_by_role("img", name="Queue depth. Peak 3.")
    assert depth.locator("rect").count() >= 11
    press(page, "3 hours")
    page.reload()
    expect(page.get_by_role("button", name="3 hours")).to_have_attribute("aria-pressed", "true")


def test_a_failed_row_gives_its_reason_and_erasure_changes_no_status(live, visit):
    failed = live.workup(max_new_tokens=2, group="reasons")
    short = live.job(**LONG | {"max_new_tokens": 5, "group": "reasons"})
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
    expect(page.locator(".stage .note")).to_contain_text("A length limit in the schema ended /complaint while")
    page.get_by_role("link", name="Jobs").click()
    expect(row_of(page, job)).to_contain_text("Value cut")
    visit(live, f"/#/jobs/{live.job(**asked, on_cut='fail')['id']}")
    expect(page.locator(".stage .note.bad")).to_contain_text("The schema ended /complaint")


def test_stored_text_that_was_altered_is_named_and_not_shown(live, visit):
    job = live.job(prompt="A 22-year-old.", choices=["22-year-old"])
    alter(live.db, job["id"], "request", {"prompt": "A 22-month-old."})
    alter(live.db, job["id"], "result", {"text": "22-month-old"})
    page = visit(live, f"/#/jobs/{job['id']}", refusals=[500])
    expect(status(page)).to_have_text("Text altered")
    expect(page.locator(".stage .note.bad")).to_contain_text("The stored output was changed")
    expect(page.locator(".case")).to_contain_text("The stored request of")
    expect(page.locator("main")).not_to_contain_text("month")


def test_an_erasure_says_what_an_outside_server_keeps(site, visit):
    site.db.redis.execute_command("ACL", "SETUSER", "default", "-bgrewriteaof")
    site.start_api()
    page = visit(site, f"/#/jobs/{site.submit(prompt='cough')['id']}")
    press(page, "Erase")
    press(page, "Erase for good")
    expect(page.locator("main > .note.warn")).to_contain_text("A copy remains. Redis's append-only file keeps a copy")

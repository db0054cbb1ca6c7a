"""What a person does and sees on several pages."""

import re

from playwright.sync_api import expect


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def status(page):
    return page.locator(".heading .pill")


def enter_key(page, key):
    page.get_by_role("textbox", name="API key").fill(key)
    page.keyboard.press("Enter")


def return_to_tab(page):
    """Simulates a return from another tab, which makes the page poll at once. A headless tab is never hidden."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def shown_workup(site, page):
    expect(page).to_have_url(re.compile("#/workups/."))
    return site.http.get(f"/v1/{page.url.partition('#/')[2]}").json()

"""Chromium. Every test also fails on a script's error, a policy violation or a request to another origin."""

import os
import re
import shutil
from functools import partial
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # The browser's own toolbar pages take a third of its time. The other names repeat what Playwright turns off.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,WebUIReloadButton,PreloadTopChromeWebUI,"
    "AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,MediaRouter,OptimizationHints,"
    "PaintHolding,RenderDocument,Translate",
]
TIMEOUT_MS = 60_000

expect.set_options(timeout=TIMEOUT_MS)


# Playwright keeps an event loop running in this thread, which must be gone before other tests start their own.
@pytest.fixture(scope="module")
def launch():
    if not (program := next(filter(None, map(shutil.which, BROWSERS)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no browser on PATH: install {' or '.join(BROWSERS)}")
    with sync_playwright() as playwright:
        yield partial(playwright.chromium.launch, executable_path=program, args=FLAGS)


@pytest.fixture(scope="module")
def tab(launch):
    """Shared, since a new one costs more than most tests do."""
    page = launch().new_context(reduced_motion="reduce").new_page()
    page.set_default_timeout(TIMEOUT_MS)
    page.add_init_script("addEventListener('securitypolicyviolation', (e) => console.error(e.violatedDirective))")
    return page


@pytest.fixture(scope="module")
def visited_icons():
    """The browser may fetch a page's icon after that page's test has ended. That is no fault of the next test."""
    return set()


@pytest.fixture
def visit(tab, visited_icons):
    """Goes to a page of a site. `refusals` are the statuses that the test provokes, with 0 for no answer."""
    origins, provoked, faults = set(), set(), []
    earlier_icons = set(visited_icons)

    def go(site, path="/", refusals=()):
        origins.add(urlsplit(site.url).netloc)
        visited_icons.add(f"{site.url}/console/icon.svg")
        provoked.update(refusals)
        tab.goto(site.url + path)
        return tab

    def on_message(message):
        if message.location["url"] in earlier_icons or any(icon in message.text for icon in earlier_icons):
            return
        status = re.match(r"Failed to load resource: (?:.* status of (\d+)|net::)", message.text)
        if message.type == "error" and not (status and int(status[1] or 0) in provoked):
            faults.append(message.text)

    def on_request(request):
        if urlsplit(request.url.removeprefix("blob:")).netloc not in origins and request.url not in earlier_icons:
            faults.append(f"request to {request.url}")

    listeners = {"console": on_message, "pageerror": lambda error: faults.append(error), "request": on_request}
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 1000, "height": 600})
    yield go
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    tab.unroute_all()
    tab.goto("about:blank")
    assert not faults


@pytest.fixture
def open_as(clinic, visit):
    """Opens a page with the key of a ward or a reviewer."""

    def go(name, path):
        page = visit(clinic, "/console/icon.svg", refusals=[0, 401, 409, 422])
        page.evaluate("(key) => (sessionStorage.clear(), sessionStorage.setItem('workup-key', key))", f"{name}-key")
        return visit(clinic, f"/#{path}")

    return go

"""Chromium. Every test also fails on a script's error, a policy violation or a request to another origin."""

import os
import re
import shutil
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
]
PATIENCE_MS = 60_000

expect.set_options(timeout=PATIENCE_MS)


# Playwright keeps an event loop running in this thread, which must be gone before other tests start their own.
@pytest.fixture(scope="module")
def browser():
    if not (program := next(filter(None, map(shutil.which, BROWSERS)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no browser on PATH: install {' or '.join(BROWSERS)}")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a page of a site. `refusals` are the statuses that the test provokes, which Chromium logs as errors."""
    contexts, faults = [], []

    def open_page(site, path="/", refusals=(), **options):
        def on_message(message):
            status = re.match(r"Failed to load resource: .* status of (\d+)", message.text)
            if message.type == "error" and not (status and int(status[1]) in refusals):
                faults.append(message.text)

        def on_request(request):
            if urlsplit(request.url.removeprefix("blob:")).netloc != urlsplit(site.url).netloc:
                faults.append(f"request to {request.url}")

        contexts.append(browser.new_context(base_url=site.url, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("console", on_message)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", on_request)
        page.add_init_script("addEventListener('securitypolicyviolation', (e) => console.error(e.violatedDirective))")
        page.goto(path)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults

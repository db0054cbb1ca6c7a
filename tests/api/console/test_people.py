"""Signing in against a real OpenID provider, and the pages for an auditor and an admin."""

import re
from uuid import uuid4

import httpx
import pytest
from oidc_provider_mock import User, run_server_in_thread
from playwright.sync_api import expect

from tests.api.console.steps import enter_key, press, return_to_tab, status
from tests.support.clinic import submit_and_wait
from tests.support.ports import free_port
from tests.support.site import Site
from workup.system import local_key

# They come from the provider's own use of Authlib.
pytestmark = pytest.mark.filterwarnings("ignore:get_jwt_config")

ITO = "Dr Aiko <b>Ito"
PEOPLE = [
    User(sub="ito", claims={"name": ITO, "groups": ["doctors"]}),
    User(sub="cook", claims={"name": "A cook", "groups": ["canteen"]}),
]


@pytest.fixture(scope="module")
def sso_site(clinic, tmp_path_factory, tiny_mistral):
    """A second API on the clinic's store, with single sign-on and a local key."""
    with run_server_in_thread(user_claims=PEOPLE) as provider:
        site, port = Site(tmp_path_factory.mktemp("front"), tiny_mistral), free_port()
        site.environment = clinic.environment | {
            "WORKUP_API_KEYS": "",
            "WORKUP_PUBLIC_URL": f"http://127.0.0.1:{port}",
            "WORKUP_OIDC_ISSUER": f"http://localhost:{provider.server_port}",
            "WORKUP_OIDC_CLIENT_ID": "workup",
            "WORKUP_OIDC_CLIENT_SECRET": "secret",
            "WORKUP_OIDC_ROLES": "doctors:reviewer",
        }
        try:
            site.start_api(port)
            yield site
        finally:
            site.__exit__()


@pytest.fixture
def page(tab):
    """In a browser of its own. The provider's page names a stylesheet on another host, which is not fetched."""
    with tab.context.browser.new_context(reduced_motion="reduce") as context:
        context.set_default_timeout(60_000)
        context.route(re.compile(r"^https://"), lambda route: route.abort())
        errors = []
        context.on("weberror", lambda error: errors.append(error.error))
        yield context.new_page()
        assert not errors


def sign_in(page, subject="ito"):
    page.get_by_role("link", name="Sign in").click()
    press(page, subject)


def expire_sessions(clinic):
    clinic.change(lambda tx: tx.run("UPDATE wu_sessions SET expires = 0"))


def test_a_reviewer_signs_in_keeps_an_amendment_through_an_expiry_signs_and_signs_out(clinic, sso_site, page):
    workup = submit_and_wait(clinic)
    page.goto(f"{sso_site.url}/#/workups/{workup.id}")
    sign_in(page, "cook")
    expect(page.locator("main")).to_contain_text("None of your groups has a role")
    page.goto(f"{sso_site.url}/#/workups/{workup.id}")
    sign_in(page)
    expect(page.locator(".caller")).to_have_text(ITO)
    page.get_by_label("Complaint").fill("Angina")

    expire_sessions(clinic)
    return_to_tab(page)
    expect(page.get_by_role("dialog")).to_contain_text("Your session has ended.")
    expect(page.locator("main")).to_have_text("Loading…")
    sign_in(page)
    expect(page.get_by_label("Complaint")).to_have_value("Angina")
    press(page, "Save and sign")
    expect(status(page)).to_have_text("Succeeded")
    expect(page.locator(".history")).to_contain_text(f"{ITO} amended History.")
    assert "sso~" not in page.locator("body").inner_text()
    press(page, "Note to print")
    expect(page.locator(".sheet")).to_contain_text(f"Signed by {ITO}")

    # A typed case is only in memory, so its tab stays while another signs in.
    page.get_by_role("link", name="New").click()
    page.get_by_role("textbox", name="Case").fill("Typed, and not sent.")
    expire_sessions(clinic)
    return_to_tab(page)
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Sign in").click()
    press(opened.value, "ito")
    expect(opened.value.locator(".caller")).to_have_text(ITO)
    opened.value.close()
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(page.get_by_role("textbox", name="Case")).to_have_value("Typed, and not sent.")

    cookies = {each["name"]: each["value"] for each in page.context.cookies(sso_site.url)}
    with httpx.Client(base_url=sso_site.url, cookies=cookies, trust_env=False) as copied:
        assert copied.get(f"/v1/workups/{workup.id}").status_code == 200
        press(page, "Sign out")
        expect(page.get_by_role("link", name="Sign in")).to_be_visible()
        assert copied.get(f"/v1/workups/{workup.id}").status_code == 401
    readers = {(each.name, each.action) for each in clinic.ada.readers(workup)}
    assert readers == {("ward", "view"), (ITO, "view")}


def test_an_admin_opens_the_link_adds_an_auditor_who_finds_a_groups_readers_and_revokes_them(clinic, sso_site, page):
    workup = submit_and_wait(clinic, group=str(uuid4()))
    clinic.roy.evidence(workup)
    page.goto(f"{sso_site.url}/#key={local_key.read(clinic.folder / 'data')}")
    page.get_by_role("link", name="Keys").click()
    assert "key=" not in page.evaluate("navigation.entries().map(({ url }) => url).join()")
    press(page, "Add a key")
    page.get_by_label("Name").fill("privacy")
    page.get_by_label("Role").select_option("auditor")
    press(page, "Add")
    key = page.locator(".secret").inner_text()

    before, auditor = list(clinic.ada.readers(group=workup.group)), page.context.new_page()
    auditor.goto(sso_site.url)
    enter_key(auditor, key)
    expect(auditor.locator(".bar nav a:visible")).to_have_text(["Status", "Ledger", "Access", "API"])
    auditor.get_by_label("Group").fill(workup.group)
    press(auditor, "Show readers")
    rows = auditor.get_by_role("table", name="Readers").locator("tbody tr")
    expect(rows).to_have_text([re.compile("roy.*Downloaded"), re.compile("ward.*Viewed")])
    auditor.get_by_role("link", name="Ledger").click()
    expect(auditor.get_by_role("table", name="Entries")).to_contain_text("Add: privacy (auditor)")
    assert list(clinic.ada.readers(group=workup.group)) == before

    press(page, "Revoke privacy")
    press(page, "Revoke permanently")
    expect(page.get_by_role("row").filter(has_text="privacy")).to_contain_text("Revoked")
    expect(auditor.get_by_role("dialog")).to_contain_text("Your key is no longer accepted.")

"""Single sign-on: the provider's tokens, the code flow, and sessions."""

import base64
import json
import time

import pytest
from joserfc import jwt
from joserfc.jwk import OctKey

from tests.support.provider import Provider, new_key
from tests.support.simulated import SimulatedSite, definition
from workup.accounts import display_name
from workup.audit import Evidence, verify_evidence
from workup.errors import SetupError
from workup_api.auth import provider as provider_module

HOUR_MS = 3_600_000


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setattr(provider_module, "MIN_FETCH_INTERVAL_SECONDS", 0)
    with Provider() as running:
        yield running


@pytest.fixture
def simulated(simulate, provider):
    return simulate(**provider.settings)


def status(simulated, token):
    return simulated.http.get("/v1/overview", headers={"Authorization": f"Bearer {token}"}).status_code


def begin(simulated, provider, page="/review", **claims):
    return provider.authorize(simulated.http.get("/auth/login", query_string={"page": page}).location, **claims)


def sign_in(simulated, provider, **claims):
    return simulated.http.get("/auth/callback", query_string=begin(simulated, provider, **claims))


def session_cookie(answer):
    return next(each for each in answer.headers.getlist("Set-Cookie") if "-session=" in each)


def with_cookie(simulated, cookie, path="/v1/workups", **options):
    """From another browser, which has a copy of it."""
    return simulated.http.application.test_client(use_cookies=False).open(
        path, headers={"Cookie": cookie.partition(";")[0]}, **options
    )


@pytest.mark.parametrize(
    "claims",
    [
        {"exp": 1_000},
        {"exp": None},
        {"nbf": 2**33},
        {"aud": "another-app"},
        {"aud": None},
        {"iss": "https://other.example"},
        {"sub": None},
        {"sub": ""},
        {"sub": 17},
        {"key": new_key()},
        {"padding": "x" * 40_000},
    ],
    ids=lambda claims: next(iter(claims)),
)
def test_a_bad_token_is_refused_as_a_bearer_token_and_at_a_sign_in(simulated, provider, claims):
    assert (status(simulated, provider.token()), status(simulated, provider.token(**claims))) == (200, 401)
    assert sign_in(simulated, provider, **claims).status_code == 401
    assert simulated.http.get("/v1/overview").status_code == 401


def test_a_token_that_the_provider_did_not_sign_is_refused(simulated, provider):
    def encoded(text):
        return base64.urlsafe_b64encode(text.encode()).decode().rstrip("=")

    header, body, signature = provider.token().split(".")
    claims, public = json.loads(base64.urlsafe_b64decode(f"{body}==")), provider.key.as_dict(private=False)
    forged = [
        f"{encoded(json.dumps({'alg': 'none'}))}.{body}.",
        f"{encoded(json.dumps({'alg': 'none', 'kid': provider.key.kid}))}.{body}.",
        f"{header}.{body}.",
        f"{header}.{provider.token(groups=['it']).split('.')[1]}.{signature}",
        jwt.encode({"alg": "HS256", "kid": provider.key.kid}, claims, OctKey.import_key(public["x"])),
        *(f"{encoded(each)}.{body}.{signature}" for each in ("[]", '["alg"]', '{"alg": []}', '"alg"', "1")),
        f"{encoded(json.dumps({'alg': 'ES256', 'kid': {}, 'crit': 1}))}.{body}.{signature}",
        "..",
        "\xe9.\xe9.\xe9",
    ]
    assert [status(simulated, each) for each in forged] == [401] * len(forged)


def test_groups_give_roles_and_a_person_with_none_gets_nothing(simulated, provider):
    def roles(*groups):
        found = simulated.call(provider.token(groups=list(groups)), "GET", "overview")
        return [name for name in ("user", "reviewer", "auditor", "admin") if found[name]]

    assert (roles("Ward 4"), roles("privacy")) == (["user"], ["auditor"])
    assert roles("doctors", "privacy") == ["user", "reviewer", "auditor"]
    for groups in (["canteen"], None, [{"name": "it"}]):
        assert status(simulated, provider.token(sub="new", groups=groups)) == 403
        refused = sign_in(simulated, provider, sub="new", groups=groups)
        assert (refused.status_code, "Ask your administrator" in refused.text) == (403, True)
    assert simulated.http.get("/v1/overview").status_code == 401
    assert [each["subject"] for each in simulated.call("ada", "GET", "people")["items"]] == ["u-17"]


def test_the_groups_may_be_nested_or_only_in_userinfo_and_the_audience_may_be_named(simulate, provider):
    simulated = simulate(**provider.settings, oidc_groups_claim="realm.roles", oidc_audience="api://workup")
    tokens = [provider.token(realm={"roles": ["it"]}, aud=aud) for aud in (["api://workup", "other"], "workup")]
    assert [status(simulated, each) for each in tokens] == [200, 401]
    for subject, expected in {"another": 403, "u-17": 303}.items():
        provider.userinfo = {"sub": subject, "realm": {"roles": ["doctors"]}}
        assert sign_in(simulated, provider).status_code == expected


def test_rotated_keys_need_no_restart_and_a_withdrawn_one_stops_working(simulated, provider, monkeypatch):
    old = provider.token()
    assert [status(simulated, old) for _ in range(3)] == [200] * 3 and provider.key_fetches == 1
    provider.key = new_key()
    assert (status(simulated, new := provider.token()), status(simulated, old)) == (200, 401)
    provider.key = new_key()
    assert status(simulated, new) == 200
    monkeypatch.setattr(provider_module, "REFRESH_SECONDS", 0)
    assert status(simulated, new) == 401


def test_keys_sessions_and_known_tokens_work_while_the_provider_is_down(simulated, provider, monkeypatch):
    provider.is_up = False
    assert (status(simulated, "ward"), status(simulated, provider.token())) == (200, 503)
    page = simulated.http.get("/auth/login")
    assert (page.status_code, "API keys still work" in page.text) == (503, True)
    provider.is_up = True
    assert sign_in(simulated, provider).status_code == 303
    provider.is_up = False
    monkeypatch.setattr(provider_module, "REFRESH_SECONDS", 0)
    assert (status(simulated, provider.token()), simulated.http.get("/v1/workups").status_code) == (200, 200)


def test_a_wrong_state_or_nonce_another_browser_and_a_reused_code_are_refused(simulated, provider):
    def callback(query, http=simulated.http):
        return http.get("/auth/callback", query_string=query).status_code

    query, other = begin(simulated, provider), simulated.http.application.test_client()
    assert [callback(query | {"state": state}) for state in ("0" * 32, "")] == [401, 401]
    assert callback(query, other) == 401
    assert callback(begin(simulated, provider, nonce="another")) == 401
    # A code that was stolen from one attempt fails PKCE in another.
    assert callback(begin(simulated, provider) | {"code": begin(simulated, provider)["code"]}) == 401
    assert callback({"state": query["state"], "error": "access_denied"}) == 401
    assert simulated.http.get("/v1/overview").status_code == 401

    started = other.get("/auth/login")
    attempt, query = started.headers["Set-Cookie"], provider.authorize(started.location)
    assert (callback(query, other), callback(query, other)) == (303, 401)
    assert with_cookie(simulated, attempt, "/auth/callback", query_string=query).status_code == 401


def test_a_sign_in_returns_only_to_a_page_of_the_console(simulated, provider):
    pages = {"/workups?group=a%20b": "/workups?group=a%20b", "//other.example/\r\nx": "//other.example/%0D%0Ax"}
    for page, fragment in pages.items():
        answer = simulated.http.get("/auth/callback", query_string=begin(simulated, provider, page))
        assert answer.location == f"http://localhost/#{fragment}"
    assert simulated.http.get("/auth/login?page=https://other.example").status_code == 422


def test_a_session_ends_by_signing_out_by_an_admin_and_by_time(store, monkeypatch, provider):
    simulated = SimulatedSite(store, monkeypatch, **provider.settings).install(one=definition("a"))
    cookie = session_cookie(sign_in(simulated, provider))
    assert "HttpOnly" in cookie and "SameSite=Strict" in cookie
    assert cookie.partition("=")[2].partition(";")[0] not in str(
        store.query(lambda tx: tx.rows("SELECT * FROM wu_sessions"))
    )
    assert with_cookie(simulated, cookie).status_code == 200
    assert simulated.http.post("/auth/logout").status_code == 204
    assert with_cookie(simulated, cookie).status_code == 401
    assert "prompt=login" in simulated.http.get("/auth/login").location

    cookie = session_cookie(sign_in(simulated, provider))
    assert "prompt" not in simulated.http.get("/auth/login").location
    (person,) = simulated.call("ada", "GET", "people")["items"]
    assert (
        person["sessions"] == 1
        and not simulated.call("ada", "POST", f"people/{person['identity']}/sign-out")["sessions"]
    )
    assert with_cookie(simulated, cookie).status_code == 401

    cookie = session_cookie(sign_in(simulated, provider))
    simulated.now += 8 * HOUR_MS - 1
    assert with_cookie(simulated, cookie).status_code == 200
    simulated.now += 1
    assert with_cookie(simulated, cookie).status_code == 401
    kinds = [each["kind"] for each in simulated.call("ada", "GET", "access")["items"] if each["kind"] != "refusals"]
    assert kinds == ["sign_in", "sign_out", "sign_in", "sign_out", "sign_in"]


@pytest.mark.parametrize("ending", ["sign-out", "expiry"])
def test_a_stream_ends_with_its_session_or_its_token(simulate, provider, monkeypatch, ending):
    simulated = simulate(**provider.settings)
    simulated.http.application.extensions["workup"].waiters.start()
    headers = {"Authorization": f"Bearer {provider.token()}"} if ending == "expiry" else {}
    sign_in(simulated, provider)
    stream = simulated.http.get(f"/v1/workups/{simulated.submit()['id']}/events", headers=headers).response
    assert b"queued" in next(stream)
    if ending == "expiry":
        later = time.time() + 400
        monkeypatch.setattr(time, "time", lambda: later)
    else:
        simulated.http.post("/auth/logout")
    assert b"event: end" not in b"".join(stream)


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "http://localhost:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_another_sites_page_cannot_use_a_session(simulated, provider, headers):
    sign_in(simulated, provider)
    for method, path in [("POST", "/v1/workups"), ("GET", "/v1/workups"), ("POST", "/auth/logout")]:
        assert simulated.http.open(path, method=method, json={"case": "x"}, headers=headers).status_code == 403
    own = {"Origin": "http://localhost", "Sec-Fetch-Site": "same-origin"}
    assert simulated.http.post("/v1/workups", json={"case": "x"}, headers=own).status_code == 202


def test_behind_https_the_cookies_are_secure_and_bound_to_the_host(simulate, provider):
    simulated = simulate(**provider.settings | {"public_url": "https://workup.example/clinic/"})
    started = simulated.http.get("/auth/login")
    assert "redirect_uri=https%3A%2F%2Fworkup.example%2Fclinic%2Fauth%2Fcallback" in started.location
    assert (cookie := started.headers["Set-Cookie"]).startswith("__Host-") and "Secure" in cookie


def test_a_rename_changes_what_is_shown_and_no_ownership(simulated, provider):
    wards, ito = simulated.run(simulated.submit()), provider.token()
    own = simulated.submit(who=provider.token(groups=["Ward 4"]))
    signed = simulated.sign(wards, who=ito)
    (identity,) = {own["owner"], signed["review"]["signatures"][0]["by"]}
    assert signed["names"] == signed["jobs"][0]["names"] == own["names"] == {identity: "Dr Aiko Ito"}
    assert [each["id"] for each in simulated.call(ito, "GET", f"workups?signed_by={identity}")["items"]] == [
        wards["id"]
    ]

    renamed = provider.token(name="ward", groups=["Ward 4"])
    assert [each["id"] for each in simulated.call(renamed, "GET", "workups")["items"]] == [own["id"]]
    assert simulated.call(renamed, "GET", f"workups/{wards['id']}")["code"] == "not_found"
    namesake = provider.token(sub="u-18", name="ward", groups=["Ward 4"])
    assert simulated.call(namesake, "GET", "workups")["items"] == []

    status(simulated, provider.token(name="Dr\u202e Aiko\nSato "))
    status(simulated, provider.token(name=None, email="aiko@example.org"))
    assert [simulated.site.query(display_name, each) for each in (identity, "ward")] == ["Dr Aiko Sato", "ward"]
    entries = simulated.call("ada", "GET", "ledger")["items"]
    names = [each["name"] for each in entries if (each["kind"], each["owner"]) == ("person", identity)]
    assert names == ["Dr Aiko Ito", "ward", "Dr Aiko Sato"]
    assert simulated.call("ada", "GET", "ledger/verify")["people"][0].startswith("Dr Aiko Sato (sso~")
    simulated.run(wards)
    evidence = Evidence(**simulated.call("ward", "GET", f"workups/{wards['id']}/evidence"))
    assert f"Dr Aiko Sato ({identity}) signed" in verify_evidence(evidence).people[1]
    assert (
        "Dr Aiko Sato"
        in simulated.http.get(f"/v1/workups/{wards['id']}/note", headers={"Authorization": "Bearer ward"}).text
    )


@pytest.mark.parametrize(
    "change, remedy",
    [
        ({"oidc_issuer": "http://login.example"}, "WORKUP_OIDC_ISSUER must begin with https"),
        ({"oidc_issuer": None}, "needs WORKUP_OIDC_ISSUER"),
        ({"public_url": None}, "needs WORKUP_PUBLIC_URL"),
        ({"oidc_client_id": None}, "needs WORKUP_OIDC_CLIENT_ID"),
        ({"oidc_roles": None}, "WORKUP_OIDC_ROLES must look like"),
        ({"oidc_roles": "doctors:doctor"}, "The roles are user"),
    ],
)
def test_a_mistake_in_the_settings_is_named(simulate, provider, change, remedy):
    with pytest.raises(SetupError, match=remedy):
        simulate(**provider.settings | change)


def test_a_wrong_client_secret_is_named(simulate, provider):
    page = sign_in(simulate(**provider.settings | {"oidc_client_secret": "wrong"}), provider)
    assert (page.status_code, "WORKUP_OIDC_CLIENT_SECRET" in page.text) == (503, True)

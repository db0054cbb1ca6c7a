"""Keys in the database, and the local key."""

import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.simulated import SimulatedSite, definition
from tests.support.site import wait_until
from tests.support.stored import files_with
from workup import Client, WorkupError, WorkupRequest
from workup.accounts import keys, people, sessions
from workup.maintenance import backup, journal, restore
from workup.system import local_key
from workup.types import KeyRequest, hash_text


def answer(simulated, key, path="/v1/workups", **headers):
    return simulated.http.get(path, headers={"Authorization": f"Bearer {key}", **headers}).status_code


def test_a_key_works_from_when_it_is_added_until_it_is_revoked(store, monkeypatch):
    simulated = SimulatedSite(store, monkeypatch).install(one=definition("a"))
    first = simulated.call("ada", "POST", "keys", name="dr-lee", role="reviewer")
    workup = simulated.submit(who=first["key"])
    assert (workup["owner"], answer(simulated, first["key"], "/v1/reviews")) == ("dr-lee", 200)
    assert simulated.call("ada", "POST", "keys", name="dr-lee")["code"] == "key_exists"
    second = simulated.call("ada", "POST", "keys", name="dr-lee", additional=True)

    simulated.call("ada", "POST", f"keys/dr-lee/revoke?id={first['id']}")
    assert [answer(simulated, each["key"], f"/v1/workups/{workup['id']}") for each in (first, second)] == [401, 200]
    for _ in range(2):
        assert [key["revoked_by"] for key in simulated.call("ada", "POST", "keys/dr-lee/revoke")["items"]] == [
            "ada"
        ] * 2
    assert answer(simulated, second["key"]) == 401

    entries = [each for each in simulated.call("ada", "GET", "ledger")["items"] if each["kind"] == "key"]
    assert [(each["action"], each["key_id"], each["by"]) for each in entries] == [
        (action, key["id"], "ada") for action in ("add", "revoke") for key in (first, second)
    ]
    stored = str(store.query(lambda tx: tx.rows("SELECT * FROM wu_keys")))
    assert first["key"] not in f"{stored} {entries} {simulated.call('ada', 'GET', 'keys')}"


def test_a_bad_name_or_role_and_a_key_that_is_not_stored_are_refused(simulate):
    simulated = simulate()
    for body in (
        {"name": "sso~1"},
        {"name": "anonymous"},
        {"name": "a b"},
        {"name": "a\n"},
        {"name": "a", "role": "x"},
    ):
        assert simulated.call("ada", "POST", "keys", **body)["code"] == "invalid_request"
    assert [simulated.call("ada", "POST", f"keys/{name}/revoke")["code"] for name in ("ward", "nobody")] == [
        "key_not_stored",
        "not_found",
    ]


def test_generation_needs_no_key_only_on_loopback_and_only_until_a_key_is_configured(simulate):
    simulated = simulate(api_keys=None)
    local = local_key.read_or_generate(simulated.db.settings.data_dir)
    assert (answer(simulated, "placeholder", "/v1/models"), answer(simulated, "placeholder")) == (200, 401)
    for headers in ({"Host": "rebound.example"}, {"X-Forwarded-For": "192.0.2.1"}, {"Origin": "https://other.example"}):
        assert answer(simulated, "placeholder", "/v1/models", **headers) in (401, 403)
    assert simulated.http.get("/v1/models", environ_base={"REMOTE_ADDR": "192.0.2.1"}).status_code == 401

    key = simulated.call(local, "POST", "keys", name="ward")["key"]
    assert [answer(simulated, each, "/v1/models") for each in ("placeholder", key, local)] == [401, 200, 200]
    simulated.call(local, "POST", "keys/ward/revoke")
    assert [answer(simulated, each, "/v1/models") for each in ("placeholder", key)] == [401, 401]
    assert answer(simulate(), local) == 401


def test_allowing_the_network_opens_only_generation(simulate):
    simulated = simulate(api_keys=None, allow_network_without_key=True)
    assert [answer(simulated, "", path, Host="gpu.example") for path in ("/v1/models", "/v1/jobs")] == [200, 401]


def test_commands_and_the_client_find_the_local_key_and_a_revocation_ends_streams(site, monkeypatch):
    site.start_api(WORKUP_AUTH="on")
    local = site.command("keys", "local").stdout.strip()
    assert (site.folder / "data" / "api.key").stat().st_mode & 0o777 == 0o600
    added = site.command("keys", "add", "ward", "--role", "user")
    (key,) = (added.stdout + added.stderr).splitlines()
    assert not files_with(key, site.folder / "data")

    Path(".env").write_text(f"WORKUP_DATA_DIR={site.folder / 'data'}")
    with Client(f"http://localhost:{site.port}") as admin, Client(site.url, key) as ward, ThreadPoolExecutor() as pool:
        assert [(each.name, each.source) for each in admin.keys().items] == [("default", "local"), ("ward", "database")]
        workup = ward.submit(WorkupRequest(case="A cough."))
        events, waiting = ward.stream(workup), pool.submit(ward.wait, workup)
        assert next(events).kind == "state"
        assert "No key of ward works" in site.command("keys", "revoke", "ward").stdout
        for ended in (lambda: list(events), waiting.result):
            with pytest.raises(WorkupError, match="valid API key"):
                ended()

        assert keys.replace_local(site.db) != local and admin.identity().name == "default"
        assert site.http.get("/v1/jobs", headers={"Authorization": f"Bearer {local}"}).status_code == 401
        assert '"action":"replace"' in list(admin.ledger())[-2]

    # Something else now listens where the server was.
    site.kill(site.api)
    wait_until(lambda: not local_key.verified_server_host(site.folder / "data", "127.0.0.1", site.port))
    with socket.create_server(("127.0.0.1", site.port)) as other, ThreadPoolExecutor() as pool:
        pool.submit(Client(site.url, retry_seconds=0).identity)
        with other.accept()[0] as connection:
            sent = connection.recv(10_000)
    assert sent.startswith(b"GET /v1/overview") and b"authorization" not in sent.lower()


@pytest.mark.parametrize("known_from", ["ledger", "journal", "export"])
def test_a_restore_brings_back_neither_a_revoked_key_nor_a_session(site, monkeypatch, known_from):
    simulated = SimulatedSite(site.prepare(), monkeypatch)
    kept, gone = (site.change(keys.add, KeyRequest(name=name), "ada").key for name in ("kept", "gone"))
    identity = site.change(people.record_person, "https://login.example", "u-17", "Dr Ito")
    token = site.change(sessions.begin, identity, ["doctors"])
    backup.write(site.db, file := Path("backup.zip"))
    simulated.call("ada", "POST", "keys/gone/revoke")
    export = Path("ledger.jsonl")
    export.write_text(simulated.http.get("/v1/ledger/export", headers={"Authorization": "Bearer ada"}).text)
    if known_from != "journal":
        journal.path(site.db.settings, journal.REVOCATIONS).unlink()
    if known_from != "ledger":
        site.change(lambda tx: tx.run("DELETE FROM wu_ledger"))

    assert restore.restore(site.db, site.broker, file, [export] * (known_from == "export")).revoked_again == 1
    assert [answer(simulated, key) for key in (kept, gone)] == [200, 401]
    assert site.query(keys.find, hash_text(gone)).revoked_by == "ada"
    assert (site.query(sessions.find, token), site.query(people.display_name, identity)) == (None, "Dr Ito")

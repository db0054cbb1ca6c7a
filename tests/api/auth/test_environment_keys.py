import httpx
import pytest

from tests.support.ports import free_port
from tests.support.site import Site

KEYS = {"REMOTE_API_KEY": "old-key", "WORKUP_API_KEYS": "ward:key-w, lab:key-l,audit:key-a:admin"}


def start_with_keys(site):
    """Returns a function that makes a client for a key."""
    site.start_api(**KEYS)
    return lambda key: httpx.Client(base_url=site.url, headers={"Authorization": f"Bearer {key}"}, trust_env=False)


@pytest.fixture(scope="module")
def site_with_keys(tmp_path_factory, tiny_mistral):
    with Site(tmp_path_factory.mktemp("keyed"), tiny_mistral) as site:
        yield start_with_keys(site)


@pytest.mark.parametrize(
    "header", [b"", b"Bearer", b"Bearer wrong", b"Bearer old-ke", b"Basic old-key", b"Bearer \xe9"]
)
def test_a_missing_or_wrong_key_is_a_401(site_with_keys, header):
    response = site_with_keys("x").post("/generate", json={"prompt": "x"}, headers={b"Authorization": header})
    assert (response.status_code, response.json()) == (401, {"detail": "unauthorized"})


def test_only_health_readiness_and_the_reference_need_no_key(site_with_keys):
    stranger = site_with_keys("wrong")
    open_paths = {
        path
        for path, operations in stranger.get("/openapi.json").json()["paths"].items()
        for method in operations
        if stranger.request(method, path.replace("{", "").replace("}", "")).status_code != 401
    }
    assert open_paths == {"/health", "/ready", "/openapi.json"}


def test_a_key_sees_only_its_own_jobs_and_an_admin_key_sees_all(site):
    client = start_with_keys(site)
    ward, lab = client("key-w"), client("key-l")
    workup = ward.post("/v1/workups", json={"case": "x", "group": "visit"}, headers={"Idempotency-Key": "1"}).json()
    mine = lab.post("/v1/jobs", json={"prompt": "x"}, headers={"Idempotency-Key": "1"}).json()
    values = {"job_id": workup["jobs"][0]["id"], "workup_id": workup["id"], "group": "visit"}
    for path, operations in lab.get("/openapi.json").json()["paths"].items():
        for method in operations if any(f"{{{name}}}" in path for name in values) else ():
            expected = 403 if path.endswith(("/amend", "/sign", "/reject", "/deliver")) else 404
            body = {"delivery": None, "sources": [], "message": {"task_id": "1"}} if path.endswith("/send") else None
            body = {"done": True} if path.endswith("/turns") else body
            assert lab.request(method, path.format(**values), json=body).status_code == expected, (method, path)

    assert lab.get("/v1/jobs").json()["items"] == [mine]
    assert lab.get("/v1/workups").json()["items"] == lab.get("/v1/jobs?group=visit").json()["items"] == []
    assert ward.get(f"/v1/workups/{workup['id']}").json() == workup
    for admin in (client("key-a"), client("old-key")):
        assert {job["owner"] for job in admin.get("/v1/jobs").json()["items"]} == {"ward", "lab"}

    client("key-a").delete(f"/v1/jobs/{mine['id']}")
    ended, erased = client("key-a").get("/v1/ledger").json()["items"]
    assert (ended["owner"], erased["kind"], erased["owner"], erased["by"]) == ("lab", "erasure", "lab", "audit")
    assert [lab.get(f"/v1/ledger{end}").status_code for end in ("", "/export", "/verify", "/head")] == [403] * 3 + [200]


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "rebound.example"},
        {"Host": "["},
        {"X-Forwarded-For": "192.0.2.1"},
    ],
)
def test_with_keys_turned_off_other_sites_and_other_hosts_are_refused(live, headers):
    assert live.http.post("/v1/jobs", json={"prompt": "x"}, headers=headers).status_code in (400, 401, 403)
    assert live.http.get("/v1/jobs", headers=headers).status_code in (400, 401, 403)


def test_with_keys_turned_off_its_own_pages_are_served(live):
    own = {"Origin": f"http://localhost:{live.port}", "Host": f"localhost:{live.port}", "Sec-Fetch-Site": "same-origin"}
    assert live.http.get("/v1/jobs", headers=own).status_code == 200


def test_the_operator_can_allow_the_network_but_not_other_sites(site):
    site.start_api(WORKUP_ALLOW_NETWORK_WITHOUT_KEY="1")
    assert site.http.get("/v1/jobs", headers={"Host": "gpu.example"}).status_code == 200
    assert site.http.get("/v1/jobs", headers={"Origin": "https://other.example"}).status_code == 403


@pytest.mark.parametrize(
    "command, environment, remedy",
    [
        ("api --host 0.0.0.0", {"WORKUP_AUTH": "off"}, "WORKUP_ALLOW_NETWORK_WITHOUT_KEY"),
        ("flower --host 0.0.0.0", {}, "WORKUP_FLOWER_AUTH"),
        ("api", {"WORKUP_API_KEYS": "just-a-key"}, "NAME:KEY"),
        ("api", {"WORKUP_API_KEYS": "a:same,b:same"}, "used twice"),
    ],
)
def test_an_unsafe_start_is_refused_in_one_line(live, command, environment, remedy):
    done = live.command(*command.split(), "--port", free_port(), **environment)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert remedy in done.stderr and "just-a-key" not in done.stderr


def test_a_groups_erasure_says_when_it_covered_only_one_owner(site_with_keys):
    ward, lab = (
        site_with_keys(key).post("/v1/jobs", json={"prompt": "x", "group": "both"}).json() for key in ("key-w", "key-l")
    )
    own = site_with_keys("key-w").delete("/v1/groups/both").json()
    assert (own["jobs"], own["owner"]) == ([ward["id"]], "ward") and "only the jobs of the owner ward" in own["notice"]
    assert site_with_keys("key-a").delete("/v1/groups/both").json() == {
        "jobs": [ward["id"], lab["id"]],
        "owner": None,
        "notice": None,
        "remains": [],
        "trained_releases": [],
    }

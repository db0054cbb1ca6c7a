import json
import os
import stat
import uuid
from pathlib import Path

import pytest

from tests.support.ports import free_port
from tests.support.proxy import intercepting_proxy
from workup import Client, JobRequest, SetupError, WorkupRequest
from workup.stages import load_stage_config
from workup.stages.stage_file import read_stage_file
from workup.system.settings import load_settings, read_env_file
from workup.types import hash_structure, hash_text


@pytest.fixture
def done(client):
    return client.wait(client.submit(WorkupRequest(case="A cough.", stages=["hpi", "pe"], group=uuid.uuid4().hex)))


def test_jobs_and_workups_are_listed_and_shown(workup, live, done):
    listed = workup("jobs", "--group", done.group).out.splitlines()
    assert [line.split()[0] for line in listed] == ["ID", done.jobs[1].id, done.jobs[0].id]
    assert "There are more" in workup("jobs", "list", "--group", done.group, "--limit", 1).err
    shown = json.loads(workup("jobs", "show", done.id, "--json").out)
    assert shown == live.read(shown)
    assert json.loads(workup("jobs", "list", "--workups", "--group", done.group, "--json").out) == [shown]


def test_control_characters_in_an_output_are_escaped(workup, client):
    job = client.wait(client.submit(JobRequest(stage="base", prompt="hi", choices=["\x1b[2J\r[bold]\u202ex"])))
    assert r"\x1b[2J\r[bold]\u202ex" in workup("jobs", "show", job.id).out
    assert workup("jobs", "show", job.id, "--json").out.strip().isprintable()


def test_cancel_and_erase_say_what_they_did(workup, api_site, done):
    queued = (api_site.submit(prompt="A cough.")["id"], "--url", api_site.url)
    assert "is cancelled" in workup("jobs", "cancel", *queued).out
    assert "had already succeeded" in workup("jobs", "cancel", done.id).out
    assert json.loads(workup("jobs", "erase", *queued, "--json").out)["text_state"] == "erased"
    assert "2 jobs" in workup("jobs", "erase", "--group", done.group).out
    assert "has been erased" in workup("jobs", "show", done.id).out


def test_erasing_a_group_says_when_it_covered_only_one_owner(offline, site, monkeypatch):
    site.start_api(WORKUP_API_KEYS="ward:key-w,audit:key-a:admin")
    with Client(site.url, "key-w") as ward:
        job = ward.submit(JobRequest(prompt="A cough.", group="visit"))
    erase = ("jobs", "erase", "--group", "visit", "--url", site.url)
    monkeypatch.setenv("WORKUP_API_KEY", "key-w")
    assert "only the jobs of the owner ward" in offline(*erase).out
    report = json.loads(offline(*erase, "--json").out)
    assert (report["jobs"], report["owner"]) == ([job.id], "ward")
    monkeypatch.setenv("WORKUP_API_KEY", "key-a")
    assert offline(*erase).out == "The text of 1 job is erased.\n"


def test_a_replay_says_identical(workup, done):
    replayed = workup("replay", done.id)
    assert replayed.code == 0
    assert all(
        f"{job.stage}: identical, output_sha256 {job.receipt.output_sha256}" in replayed.out for job in done.jobs
    )
    assert json.loads(workup("replay", done.jobs[0].id, "--json").out)["identical"] is True


def test_evidence_verifies_and_replays_after_the_text_is_erased(workup, live, client, done):
    assert workup("evidence", "--group", done.group, "proof.json").code == 0
    assert stat.S_IMODE(Path("proof.json").stat().st_mode) == 0o600
    client.erase(done)
    Path("head.json").write_text(workup("ledger", "head").out)
    assert workup("ledger", "export", "ledger.jsonl").code == 0
    key = live.environment["WORKUP_LEDGER_KEY_FILE"] + ".pub"
    verify = ("ledger", "verify", "ledger.jsonl", "--evidence", "proof.json")
    proven = workup(*verify, "--public-key", key, "--head", "head.json")
    assert proven.code == 0 and "evidence of 2 jobs" in proven.out and "Who made" not in proven.out
    assert "Unproven: Who made" in workup(*verify).out
    assert "erased" in workup("replay", done.id).err
    assert workup("replay", "proof.json").out.count("identical") == 2

    Path("proof.json").write_text(Path("proof.json").read_text().replace("A cough.", "A rash."))
    assert workup(*verify).code == workup("replay", "proof.json").code == 1


def test_a_replay_that_differs_says_how_and_exits_1(workup, done):
    workup("evidence", done.jobs[0].id, "proof.json")
    proof = json.loads(Path("proof.json").read_text())
    job = proof["jobs"][0]
    job["output"], job["fingerprint"]["quantization"] = "{}", "int3"
    job["opening"]["receipt"] |= {"output_sha256": hash_text("{}"), "engine_sha256": hash_structure(job["fingerprint"])}
    job["entry"]["commitment"] = hash_structure(job["opening"])
    del job["entry"]["hash"]
    job["entry"]["hash"] = hash_structure(job["entry"])
    Path("proof.json").write_text(json.dumps(proof))
    replayed = workup("replay", "proof.json")
    assert replayed.code == 1 and "hpi: DIFFERENT" in replayed.out and "quantization was int3" in replayed.out


def test_verify_names_the_first_bad_entry_with_no_server(workup, done, monkeypatch):
    workup("ledger", "export", "ledger.jsonl")
    monkeypatch.delenv("WORKUP_URL")
    lines = Path("ledger.jsonl").read_text().splitlines(keepends=True)
    del lines[1]
    Path("ledger.jsonl").write_text("".join(lines))
    assert workup("ledger", "verify", "ledger.jsonl").out.startswith("FAILED: Entry 2 ")
    checked = workup("ledger", "verify", "ledger.jsonl", "--json")
    assert (checked.code, json.loads(checked.out)["first_bad_entry"]) == (1, 2)


def test_init_writes_files_that_load_and_never_overwrites(offline, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    assert offline("init").code == 0
    assert read_env_file(Path(".env")) == {"WORKUP_STAGES": "stages.toml"}
    assert stat.S_IMODE(Path(".env").stat().st_mode) == 0o600
    stage_config = load_stage_config(load_settings())
    assert stage_config.takes_cases and stage_config.on_base == set(stage_config.chains["visit"])
    Path("stages.toml").write_text("mine")
    assert offline("init").out.count("Kept") == 2
    assert Path("stages.toml").read_text() == "mine"


@pytest.mark.parametrize(
    ("good", "bad", "expected"),
    [
        ("maxItems = 16", 'maxItems = "16"', "symptoms/maxItems"),
        ("title = ", "title =\xa0", "no-break space"),
    ],
)
def test_a_mistake_in_the_stage_file_is_named(offline, good, bad, expected):
    offline("init")
    Path("stages.toml").write_text(Path("stages.toml").read_text().replace(good, bad))
    with pytest.raises(SetupError, match=expected):
        read_stage_file(Path("stages.toml"))


def test_the_version_is_shown(offline):
    assert offline("--version").out.startswith("workup 0.")


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("run", "--example"),
        ("run missing.txt", "Cannot read missing.txt"),
        ("run --example gout", "Choose from: diarrhoea"),
        ("run --example --input findings", "STAGE=TEXT"),
        ("run --example --stages hpi,plan", "choose from hpi, pe"),
        ("run --example --group a/b", "--group"),
        ("run --example --url localhost:8000", "http://127.0.0.1:8000"),
        ("run --resume nothing", "no work-up"),
        ("jobs show nothing", "workup jobs list"),
        ("jobs erase", "--group"),
        ("replay missing.json", "Cannot read missing.json"),
        ("evidence nothing missing/proof.json", "a folder that exists"),
        ("ledger export .", "a plain file"),
        ("ledger verify missing.jsonl", "No such file"),
    ],
)
def test_an_ordinary_mistake_gets_one_line_with_the_remedy(workup, arguments, remedy):
    ran = workup(*arguments.split())
    assert (ran.code, ran.out, ran.err.count("\n")) == (1, "", 1)
    assert remedy in ran.err


def test_a_server_that_is_down_is_not_workup_or_needs_a_key_is_reported_at_once(workup, live):
    assert "workup serve" in workup("jobs", "--url", f"http://127.0.0.1:{free_port()}").err
    for status, remedy in {200: "Check the URL", 404: "Check the URL", 401: "WORKUP_API_KEY"}.items():
        with intercepting_proxy(live.url, lambda *_, status=status: (status, {}, b"<html>")) as url:
            assert remedy in workup("jobs", "--url", url).err

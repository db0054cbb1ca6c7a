"""The README's visit and the examples in the main guides do what their pages say. Most share one server."""

import json
import tomllib
from pathlib import Path

import httpx
import pytest

from tests.project.pages import bash, blocks
from tests.support.fhir import FhirServer, text_of
from tests.support.ports import free_port
from tests.support.provider import SECRET, Provider
from tests.support.site import STAGE_FILE, Site
from tests.workup.maintenance.importer.recordings import install, old_site, recording
from workup import Client, WorkupRequest
from workup.errors import WorkupError
from workup.stages.stage_file import StageFile

# The example's chain `visit`, for the tiny model.
VISIT = """
[chains]
visit = ["ask", "hpi", "pe", "ddx", "cdf"]

[stages.ask]
adapter = "base"
interview = { max_turns = 5 }
choices = ["Since when?"]
"""


def settings_in(page):
    (block,) = blocks(page, "dotenv")
    return dict(line.split("=", 1) for line in block.splitlines())


def filled_in(settings, **ours):
    """The page's settings, with the test's own addresses and secrets in place of its placeholders."""
    assert ours.keys() <= settings.keys()
    return settings | ours


@pytest.fixture(scope="module")
def shared(tmp_path_factory, tiny_mistral):
    """As `workup serve` with its local key, and with the guides' settings for single sign-on and FHIR."""
    folder, port = tmp_path_factory.mktemp("guides"), free_port()
    stages = STAGE_FILE.read_text().replace("[stages.ddx]\n", '[stages.ddx]\nneeds_input = ["visit"]\n')
    (file := folder / "stages.toml").write_text(stages + VISIT)
    with Provider() as provider, FhirServer() as fhir, Site(folder, tiny_mistral, WORKUP_STAGES=str(file)) as site:
        sign_on = filled_in(
            settings_in("docs/guides/people.md"),
            WORKUP_PUBLIC_URL=f"http://127.0.0.1:{port}",
            WORKUP_OIDC_ISSUER=provider.url,
            WORKUP_OIDC_CLIENT_SECRET=SECRET,
        )
        site.start_api(port, **sign_on, **filled_in(settings_in("docs/guides/notes.md"), WORKUP_FHIR_URL=fhir.url))
        site.start_worker()
        site.provider, site.fhir = provider, fhir
        yield site


@pytest.fixture
def client(shared, monkeypatch):
    """Programs and commands find the shared server and its local key, as they would beside `workup serve`."""
    monkeypatch.setenv("WORKUP_URL", shared.url)
    monkeypatch.setenv("WORKUP_DATA_DIR", shared.environment["WORKUP_DATA_DIR"])
    with Client() as client:
        yield client
        client.use_release("initial")


@pytest.fixture
def run_python(client, capsys):
    """Runs a page's Python program with these typed lines. Returns what it printed, and its variables."""

    def run(page, *typed, edit=lambda program: program):
        lines = iter(typed)
        variables = {"input": lambda prompt: print(prompt) or next(lines)}
        exec(edit(blocks(page, "python")[0]), variables)
        variables["client"].close()
        return capsys.readouterr().out, variables

    return run


def run_shell(site, script, **more):
    return bash(site, script.replace("~/.local/share/workup", site.environment["WORKUP_DATA_DIR"]), **more)


def load_stages(client, name, text):
    Path("stages.toml").write_text(text)
    client.add_release("stages.toml", name)
    client.use_release(name)


def test_the_readmes_visit_goes_from_an_interview_to_a_signed_note(run_python):
    printed, variables = run_python("README.md", "Two days ago.", "", "y")
    draft, signed = printed.split("Sign this note?")
    assert "Two days ago." in draft and "unsigned" in draft.lower() and "Signed by" not in draft
    assert "Signed by **default**" in signed and "4471" in signed
    assert [job.stage for job in variables["visit"].jobs][-4:] == ["hpi", "pe", "ddx", "cdf"]


def test_interview_a_patient(client, run_python):
    page = "docs/guides/interviews.md"
    interview, _, findings, branches = blocks(page, "toml")
    # The random model never ends a text by itself.
    load_stages(client, "interview", interview.replace('format = "text"', 'choices = ["Since when?"]'))
    printed, variables = run_python(page, "Monday.", "")
    assert printed.splitlines() == ["Since when?", "Since when?", "succeeded Since when?"]
    assert client.transcript(variables["workup"])[-1].text == "Monday."
    assert StageFile(**tomllib.loads(interview.replace('"hpi"]', '"hpi", "ddx"]') + findings)).stages["ddx"].needs_input
    assert StageFile(**tomllib.loads(branches)).stages["assess"].for_each


@pytest.mark.parametrize("wanted", ["today", "this week"])
def test_hold_a_stage_for_review(client, run_python, wanted):
    """The model writes one of the two labels, so the reviewer amends the output in one of the two runs."""
    page = "docs/guides/review.md"
    stages, conditions = blocks(page, "toml")
    load_stages(client, "review", stages)
    printed, variables = run_python(page, edit=lambda program: program.replace("today", wanted))
    promised = [line.partition("# ")[2] for line in blocks(page, "python")[0].splitlines() if line.startswith("print")]
    assert printed.splitlines() == promised
    assert [job.stage for job in variables["workup"].jobs] == ["urgency", "plan"]
    assert variables["workup"].jobs[0].result.text == wanted
    assert StageFile(**tomllib.loads(stages.replace('review = "always"\n', conditions)))


def test_require_a_quote(client):
    load_stages(client, "quotes", blocks("docs/guides/evidence.md", "toml")[0])
    # The random model never ends a string by itself.
    workup = client.wait(client.submit(WorkupRequest(case="I cough. No fever.", on_cut="report")))
    assert workup.jobs[0].result.json["said"] in ("I cough.", "No fever.", None)


def test_give_someone_a_key(shared, client):
    printed = run_shell(shared, blocks("docs/guides/people.md", "sh")[0])
    assert ["reviewer-1", "reviewer", "database"] in [line.split()[:3] for line in printed.splitlines()]
    assert "No key of reviewer-1 works" in printed


@pytest.mark.parametrize(
    ("group", "roles"),
    [
        ("doctors", ["user", "reviewer"]),
        ("ward-staff", ["user"]),
        ("privacy", ["auditor"]),
        ("it", ["user", "reviewer", "auditor", "admin"]),
        ("canteen", []),
    ],
)
def test_sign_in(shared, group, roles):
    with httpx.Client(base_url=shared.url, trust_env=False) as browser:
        login = browser.get(browser.get("/auth/methods").json()["sign_in_url"])
        redirect = httpx.URL(login.headers["Location"]).params["redirect_uri"]
        assert redirect == f"{shared.url}/auth/callback"
        browser.get(redirect, params=shared.provider.authorize(login.headers["Location"], sub=group, groups=[group]))
        overview = browser.get("/v1/overview").json()
    assert [role for role in ("user", "reviewer", "auditor", "admin") if overview.get(role)] == roles


def test_send_a_note_to_fhir(shared, run_python):
    printed, variables = run_python("docs/guides/notes.md")
    (document,) = shared.fhir.store.search(f"DocumentReference?identifier=urn:workup:workup|{variables['workup'].id}")
    assert printed == f"{text_of(document)}\ndelivered\n"
    assert "Test Patient, 4471" in printed and "Signed by **default**" in printed
    assert (document["docStatus"], set(shared.fhir.authorizations)) == ("final", {"Bearer YOUR_TOKEN"})
    assert shared.command("note", variables["workup"].id).stdout == text_of(document)


def test_prove_what_happened(shared, client):
    export, replay, ledger, readers = blocks("docs/guides/audit.md", "sh")
    assert "the ledger vouches for the evidence of 4 jobs" in run_shell(shared, export)
    assert run_shell(shared, replay).count(": identical") == 4
    checked = run_shell(shared, ledger)
    assert "it vouches for the evidence of 4 jobs" in checked and "Unproven" not in checked
    assert "download" in run_shell(shared, readers)


def test_erase_patient_text(shared, client):
    assert "The text of 4 jobs is erased." in run_shell(shared, blocks("docs/guides/erasure.md", "sh")[0])
    (workup,) = client.workups(group="visit-1042")
    assert [job.result for job in workup.jobs] == [None] * 4
    with pytest.raises(WorkupError) as refused:
        client.replay(workup)
    assert refused.value.code == "text_gone"


def test_upgrade_from_the_previous_version(tmp_path, tiny_mistral):
    """Data that the previous version recorded stands for the steps that need that version."""
    recorded = recording("0829914-archive")
    with old_site(tmp_path / "site", tiny_mistral) as site:
        install(site, recorded)
        site.start_api()
        assert "import_started" in site.logs() and "import_ended" in site.logs()
        (check,) = blocks("docs/guides/upgrading.md", "sh")
        printed = run_shell(site, check, WORKUP_URL=site.url, WORKUP_API_KEY="ada-key")
    assert recorded["ids"]["queued"] in printed and "OK: the ledger is whole" in printed
    assert "Wrote the backup to after-upgrade.zip" in printed
    earlier_entries = [json.loads(line) for line in recorded["export"][:-1]]
    exported = [json.loads(line) for line in Path("ledger.jsonl").read_text().splitlines()]
    assert exported[: len(earlier_entries)] == earlier_entries

"""The manual's examples run, and its tables keep up with the code. test_guides.py runs those of the main guides."""

import json
import os
import re
import shutil
import subprocess
import sys
from copy import copy
from pathlib import Path

import pytest

from tests.project.pages import PATH, bash, blocks
from tests.support import ROOT
from tests.support.clinic import CASE, CORRECTED, clinic_site, start_clinic, submit_and_wait
from workup.system import Settings

PATTERNS = ("README.md", "docs/**/*.md", "examples/*/README.md", "workup/example/README.md")
PAGES = [page for pattern in PATTERNS for page in sorted(ROOT.glob(pattern))]


def python(script, *arguments, typed=None, **environment):
    done = subprocess.run(
        [sys.executable, script, *arguments],
        env={**os.environ, **environment},
        input=typed,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def needs_local_key(live):
    """A second API on the shared site's store."""
    second = copy(live)
    process = second.start_api(WORKUP_AUTH="on")
    yield second
    live.kill(process)


@pytest.mark.skipif(not (shutil.which("jq") and shutil.which("curl")), reason="needs curl and jq")
def test_the_curl_examples(needs_local_key):
    script = "".join(blocks("docs/reference/jobs.md", "sh"))
    script = script.replace("localhost:8000", needs_local_key.url).replace("| jq '", "| jq -c '")
    values = [json.loads(line) for line in bash(needs_local_key, script).splitlines()]
    assert values and None not in values


def test_the_canvas_example(live, needs_local_key):
    found = {"WORKUP_URL": needs_local_key.url, "WORKUP_DATA_DIR": live.store["WORKUP_DATA_DIR"]}
    Path("clinic.py").write_text(blocks("docs/guides/canvas.md", "python")[0])
    path = os.pathsep.join([str(Path.cwd()), *filter(None, [os.environ.get("PYTHONPATH")])])
    options = "-m celery -A clinic worker --pool solo --without-mingle"
    worker = live.start(sys.executable, *options.split(), PYTHONPATH=path, **found)
    try:
        closing, opinions = python("clinic.py", REDIS_URL=live.store["REDIS_URL"], **found).splitlines()
    finally:
        live.kill(worker)
    assert "urgent" in closing
    assert opinions == "3 different opinions"


def test_the_auditors_own_verifier(live):
    live.workup()
    export = live.http.get("/v1/ledger/export").text
    head = json.loads(export.splitlines()[-1])
    Path("verify.py").write_text(blocks("docs/reference/formats.md", "python")[0])
    Path("ledger.jsonl").write_text(export)
    assert python("verify.py", "ledger.jsonl", head["public_key"]) == f"{head['count']} entries verify\n"
    Path("ledger.jsonl").write_text(export.replace('"owner":"default"', '"owner":"other"', 1))
    with pytest.raises(AssertionError, match="entry 1 was changed"):
        python("verify.py", "ledger.jsonl", head["public_key"])


def test_the_tutorial(site, tiny_mistral, tmp_path):
    """The test's own server stands for the `workup serve` of its second terminal."""
    site.environment = {
        "ADAPTER": str(tiny_mistral.with_name("hpi")),
        "NEW_ADAPTER": str(tiny_mistral.with_name("pe")),
        "PATH": PATH,
        "REDIS_URL": site.environment["REDIS_URL"],
        "WORKUP_DATA_DIR": site.environment["WORKUP_DATA_DIR"],
        "WORKUP_LEDGER_KEY_FILE": str(tmp_path / ".local/share/workup/ledger.key"),
        "HOME": str(tmp_path),
    }

    def shell(script, **more):
        environment = os.environ | site.environment | more
        done = subprocess.run(["bash", "-ec", script], cwd=site.folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    describe, run, verify, compare, ship = blocks("docs/tutorial.md", "sh")
    # The random model never ends a string by itself.
    describe = describe.replace("[stages.history]\n", '[stages.history]\non_cut = "report"\n')
    assert f"history generates, on {site.folder / 'history'}" in shell(describe)
    site.start_api(WORKUP_AUTH="on")
    site.start_worker()
    site.http.headers["Authorization"] = f"Bearer {shell('workup keys local').strip()}"
    assert ": succeeded." in shell(run, WORKUP_URL=site.url)
    verified = shell(verify, WORKUP_URL=site.url)
    assert "the ledger vouches for the evidence of 2 jobs" in verified and verified.count(": identical") == 2
    compared = shell(compare, WORKUP_URL=site.url)
    assert "From initial to second, 3 of 3 cases changed." in compared and "95% interval" in compared
    assert shell(ship, WORKUP_URL=site.url).count(": identical") == 2
    assert len(site.http.get("/v1/workups?release=second").json()["items"]) == 4


def test_the_loop_from_corrections_to_a_compared_release_runs_from_a_wheel(tmp_path, tiny_mistral):
    installed = tmp_path / "installed"
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    install = ("-m", "pip", "install", "--quiet", "--no-deps", "--no-index", "--target", installed)
    subprocess.run([sys.executable, *install, *tmp_path.glob("*.whl")], check=True)
    with clinic_site(tmp_path / "site", tiny_mistral) as site:
        start_clinic(site)
        groups = [submit_and_wait(site, f"{CASE} Bed {bed}.", group=f"bed-{bed}").group for bed in range(10)]
        (site.folder / "corrections.json").write_text(json.dumps(dict.fromkeys(groups, CORRECTED)))
        others = [json.dumps({"case": f"{CASE} Room {room}.", "response": CORRECTED}) for room in range(4)]
        (site.folder / "others.jsonl").write_text("\n".join(others))
        (site.folder / "correct.py").write_text(blocks("docs/guides/training.md", "python")[0])
        script = "python -c 'import workup_worker; print(workup_worker)'\nWORKUP_API_KEY=ito-key python correct.py\n"
        script += blocks("docs/guides/training.md", "sh")[0]
        path = os.pathsep.join([str(installed / "bin"), PATH])
        more = {"PATH": path, "PYTHONPATH": str(installed), "WORKUP_URL": site.url, "WORKUP_API_KEY": "ada-key"}
        # The base, the adapters and the stage file come from the server.
        done = subprocess.run(
            ["bash", "-ec", script], cwd=site.folder, env=os.environ | more, capture_output=True, text=True
        )
        assert done.returncode == 0 and str(installed) in done.stdout, done.stdout + done.stderr
        assert "Wrote 10 examples" in done.stderr and re.search(r"hpi +10 +10 \(100%\)", done.stdout)
        assert "continuing its adapter on 9 examples, with 1 held out" in done.stderr and "Warning" not in done.stderr
        assert re.search(r"From initial to corrected, [1-4] of 4 cases changed", done.stdout)
        assert "recall of /hpi/findings" in done.stdout and "accuracy of /hpi/complaint" in done.stdout
        named = [site.ada.erase_group_with_report(group).trained_releases for group in groups]
        assert sorted(named) == [[], *[["corrected"]] * 9]


def test_the_help_desks_stage_file(site):
    site.environment["WORKUP_STAGES"] = str(ROOT / "examples/tickets/stages.toml")
    site.start_api()
    site.start_worker()
    # The random model never ends a string or a text by itself.
    endless = "--max-new-tokens", "1000", "--on-cut", "report", "--on-limit", "close"
    done = site.command("run", ROOT / "examples/tickets/ticket.txt", "--json", *endless)
    facts, team, reply = (job["result"] for job in json.loads(done.stdout)["jobs"])
    assert list(facts["json"]) == ["product", "problem", "wants"]
    assert team["text"] in ("Billing", "Delivery", "Repairs")
    assert reply["text"] and reply["json"] is None


def test_every_setting_is_in_the_manual_and_none_other():
    aliases = [field.validation_alias or f"WORKUP_{name.upper()}" for name, field in Settings.model_fields.items()]
    variables = {name for alias in aliases for name in ([alias] if isinstance(alias, str) else alias.choices)}
    assert not [name for name in variables if f"`{name}`" not in (ROOT / "docs/reference/settings.md").read_text()]
    named = {name for page in PAGES for name in re.findall(r"\bWORKUP_[A-Z_]+\b", page.read_text())}
    assert named - {"WORKUP_ID", "WORKUP_CUDA", "WORKUP_TEST_VLLM_URL", "WORKUP_TEST_MEDPLUM"} <= variables


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert not [page for page in ROOT.glob("docs/**/*.md") if f"]({page.relative_to(ROOT)})" not in readme]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor

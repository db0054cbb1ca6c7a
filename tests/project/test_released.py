"""Programs that were written against a released main run against today's server, on that release's package and ours."""

import io
import json
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support import ROOT

RELEASE = "083b553"
FAILING_CANVAS = """
import workup
from clinic import canvas
try:
    canvas.stage("hpi", case="Fever.", max_new_tokens=1).delay().get()
except workup.JobError as error:
    print(error.code)
"""
COMMANDS = """
import sys
from workup.cli import main
for line in sys.stdin:
    sys.argv[1:] = line.split()
    try:
        main()
    except SystemExit as ending:
        assert not ending.code, line
"""
SURFACE = """
import inspect, json, typer.main, workup, workup.cli
from workup import canvas

def options(command, path):
    yield from (f"{path} {name}" for each in command.params for name in each.opts)
    for name, child in getattr(command, "commands", {}).items():
        yield from options(child, f"{path} {name}")

def arguments(owner, names):
    for name in names:
        if inspect.isfunction(found := getattr(owner, name)):
            yield from (f"{name} {place} {each}" for place, each in enumerate(inspect.signature(found).parameters))

fields = (f"{name}.{each}" for name in workup.__all__ for each in getattr(getattr(workup, name), "model_fields", ()))
methods = [name for name in vars(workup.Client) if name == "__init__" or name[0] != "_"]
calls = [*arguments(workup.Client, methods), *arguments(canvas, canvas.__all__)]
print(json.dumps([*workup.__all__, *methods, *fields, *calls, *options(typer.main.get_command(workup.cli.app), "")]))
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """That commit's package and manual."""
    archive = subprocess.run(["git", "archive", RELEASE, "workup", "docs"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone whose history holds {RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder := tmp_path_factory.mktemp("release"), filter="data")
    return folder


@pytest.fixture(params=["its package", "today's package"])
def environment(request, release, live):
    package = release if request.param == "its package" else ROOT
    return {
        "PYTHONPATH": f"{package}{os.pathsep}{Path.cwd()}",
        **live.store,
        "WORKUP_URL": live.url,
    }


def examples(release, page):
    return re.findall(r"^```python\n(.*?)^```", (release / "docs" / page).read_text(), re.M | re.S)


def python(program, environment, *arguments, given=""):
    command = [sys.executable, "-c", program, *arguments]
    done = subprocess.run(command, input=given, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_name_field_argument_and_option_is_still_there(release):
    then, now = (set(json.loads(python(SURFACE, {"PYTHONPATH": str(package)}))) for package in (release, ROOT))
    assert {"Client", "JobRequest.seed", " batch --labels", "wait 2 timeout"} <= then <= now
    assert python("import workup; print(workup.__file__)", {"PYTHONPATH": str(release)}).startswith(str(release))


def test_its_client_examples(release, environment):
    program = "\n".join([*examples(release, "client.md"), "print(job.status, done.status)"])
    assert python(program, environment).endswith("succeeded succeeded\n")


def test_its_canvas_example_and_a_stage_that_fails(release, environment, live, request):
    if environment["PYTHONPATH"].startswith(str(release)):
        # That package reads Redis itself, and knows only format 1.
        live = request.getfixturevalue("site")
        live.start_worker()
        environment |= live.store
    Path("clinic.py").write_text(example := examples(release, "canvas.md")[0])
    worker = live.start(sys.executable, *"-m celery -A clinic worker -P solo --without-mingle".split(), **environment)  # noqa: SIM905
    try:
        closing, opinions, code = python(example + FAILING_CANVAS, environment).splitlines()
    finally:
        live.kill(worker)
    assert "urgent" in closing
    assert (opinions, code) == ("3 different opinions", "incomplete_json")


def test_its_commands_and_its_ledger_verifiers(release, environment, live, tmp_path):
    Path("rows.csv").write_text("Prompt;Response\nFièvre?;yes\n", "cp1252")
    Path("case.txt").write_text("Temp 39°C!", "utf-16")
    group, key = tmp_path.name, live.http.get("/v1/ledger/head").json()["public_key"]
    lines = f"""\
        run case.txt --group {group} --input ddx=Crackles.
        batch rows.csv --out out --labels yes,no
        jobs list --group {group}
        evidence --group {group} evidence.json
        ledger export ledger.jsonl
        ledger verify ledger.jsonl --public-key {key} --evidence evidence.json
        replay evidence.json
        jobs erase --group {group}"""
    said = python(COMMANDS, environment, given=lines)
    assert "1 row, 0 failed" in said and "it vouches for the evidence of 4 jobs" in said
    # The replays are in the group too.
    assert said.count(": identical") == 4 and "The text of 8 jobs is erased" in said
    assert (
        "Temp 39°C!" in json.loads(Path("evidence.json").read_text())["jobs"][0]["request"]["messages"][-1]["content"]
    )
    assert python(examples(release, "audit.md")[0], {}, "ledger.jsonl", key).endswith("entries verify\n")

"""By default a stage passes no cut value or text to the next, and a copied value keeps its low confidence."""

import pytest

from tests.support.site import Site
from tests.support.tiny import STAGES

# The random model never ends a string or a text by itself.
FILE = """
chain = ["guess", "copy"]

[chains]
value = ["value", "copy"]
value_held = ["value_held", "copy"]
text = ["text", "copy"]
text_closed = ["text_closed", "copy"]
text_held = ["text_held", "copy"]
signed = ["guess_held", "copy"]
"""
TEXT, VALUE = 'format = "text"\nmax_new_tokens = 2', 'schema = { type = "string", minLength = 2, maxLength = 2 }'
# Each degree sign can be spelt in two ways, so the model is unsure of this value.
GUESS, HELD = 'confidence = true\nschema = { const = "angina °°°°°°°°" }', "review = { cut = true }"
KEYS = {
    "value": [VALUE],
    "value_held": [VALUE, HELD],
    "text": [TEXT],
    "text_closed": [TEXT, 'on_limit = "close"'],
    "text_held": [TEXT, HELD],
    "guess": [GUESS],
    "guess_held": [GUESS, 'review = "always"'],
    "copy": ['confidence = true\ntemplate = "{{ guess or guess_held }}"\nschema = { const = ["Angina", "reflux."] }'],
}


@pytest.fixture(scope="module")
def steps(tmp_path_factory, tiny_mistral):
    folder = tmp_path_factory.mktemp("steps")
    stages = "".join("\n".join([f"[stages.{name}]", 'adapter = "base"', *keys, ""]) for name, keys in KEYS.items())
    (folder / "stages.toml").write_text(FILE + stages)
    unset = {f"{stage.upper()}_ADAPTER_ID": "" for stage in STAGES}
    with Site(folder, tiny_mistral, WORKUP_STAGES=str(folder / "stages.toml"), **unset) as site:
        site.start_api()
        site.start_worker()
        yield site


def outcomes(workup):
    """Returns each job's error code or status, followed by the reasons why the work-up was held."""
    reasons = (workup["review"] or {}).get("reasons", [])
    return [job["error"]["code"] if job["error"] else job["status"] for job in workup["jobs"]] + reasons


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"chain": "value"}, ["value_cut"]),
        ({"chain": "value", "on_cut": "report"}, ["succeeded", "succeeded"]),
        ({"chain": "value_held"}, ["succeeded", "cut"]),
        ({"chain": "value_held", "skip_review": True}, ["value_cut"]),
        ({"chain": "text"}, ["incomplete_text"]),
        ({"chain": "text_closed"}, ["succeeded", "succeeded"]),
        ({"chain": "text_held"}, ["succeeded", "cut"]),
        ({"chain": "text_held", "skip_review": True}, ["incomplete_text"]),
    ],
)
def test_a_cut_value_or_text_reaches_no_later_stage_unasked(steps, options, expected):
    assert outcomes(steps.workup(**options)) == expected


def test_a_lone_job_is_never_held_and_its_text_says_how_it_ended(steps):
    assert steps.job(stage="value_held", case="A cough.")["error"]["code"] == "value_cut"
    assert steps.job(stage="text", case="A cough.")["result"]["finish_reason"] == "length"


def test_a_copied_value_keeps_its_doubt_in_a_replay_too_unless_it_was_signed(steps):
    guess, copy = steps.workup()["jobs"]
    doubt = guess["result"]["confidence"][""]
    again = steps.finish(steps.submit(f"/v1/jobs/{copy['id']}/replay"))
    assert again["result"]["confidence"] == copy["result"]["confidence"]

    held = steps.workup(chain="signed")
    seen = [held["jobs"][0]["receipt"]["output_sha256"]]
    signed = steps.finish(steps.http.post(f"/v1/workups/{held['id']}/sign", json={"seen": seen}).json())
    own = signed["jobs"][1]["result"]["confidence"]
    assert doubt < own["/0"] and copy["result"]["confidence"] == own | {"/0": doubt}

"""The settings and the stage file."""

import os
from pathlib import Path

import pytest

from workup.errors import SetupError
from workup.stages import load_stage_config
from workup.stages.stage_file import read_stage_file
from workup.system import load_settings

GOOD = 'chain = ["a", "b"]\n[stages.a]\ntitle = "Café"\n[stages.b]\ntemplate = "{{ a }}"\n'


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))


def stage_config(**variables):
    os.environ.update(variables)
    return load_stage_config(load_settings())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_read_alike_however_they_were_saved(encoding):
    Path(".env").write_text(
        "# é\nexport WORKUP_SLOTS = 3\nREMOTE_API_KEY='a$b#c'\nWORKUP_DEVICE=cuda\n", encoding, newline="\r\n"
    )
    Path("stages.toml").write_text(GOOD, encoding, newline="\r\n")
    os.environ["WORKUP_DEVICE"] = "cpu"
    settings = load_settings()
    assert (settings.slots, settings.client_key, settings.device) == (3, "a$b#c", "cpu")
    assert read_stage_file(Path("stages.toml")).stages["a"].title == "Café"


@pytest.mark.parametrize(
    "text, cause",
    [("WORKUP_SLOTS=many", "WORKUP_SLOTS"), ("A=1\n\nwhat is this", "line 3"), ("WORKUP_RETENTION_DAYS=0", "never")],
)
def test_a_bad_setting_is_named(text, cause):
    Path(".env").write_text(text)
    with pytest.raises(SetupError, match=cause):
        load_settings()


@pytest.mark.parametrize(
    "good, bad, cause",
    [
        ("template", "tempalte", "Did you mean template?"),
        ('"b"]', '"c"]', "there is no stage c"),
        ("{{ a }}", "{{ b }}", "b is not the case, an input or an earlier stage"),
        ("{{ a }}", "{{ a }", "line 1"),
        ("{{ a }}", "{a}", "uses no input"),
        ('title = "Café"', "title = Café", "line 3"),
        ('title = "Café"', 'schema = "missing.json"', "Cannot read"),
        ('title = "Café"', 'schema = { type = "objekt" }', "stages.a.schema"),
        ('title = "Café"', "max_new_tokens = 0", "stages.a.max_new_tokens"),
    ],
)
def test_a_mistake_in_the_stage_file_is_named(good, bad, cause):
    Path("stages.toml").write_text(GOOD.replace(good, bad))
    with pytest.raises(SetupError) as raised:
        read_stage_file(Path("stages.toml"))
    assert cause in str(raised.value) and "\n" not in str(raised.value)


def test_with_no_model_the_example_runs():
    assert (stage_config().example, sorted(stage_config().adapters)) == (True, ["ask", "cdf", "ddx", "hpi", "pe"])


def test_a_teams_base_gets_no_example_adapter_and_only_history_runs_bare():
    found = stage_config(BASE_MODEL_ID="team/base", PE_ADAPTER_ID="team/pe", ADAPTER_MODEL_ID="team/old")
    assert (found.example, found.takes_cases, found.adapters) == (False, False, {"pe": "team/pe"})
    assert [stage for stage in found.stages if found.serves(stage)] == ["hpi", "pe"]
    assert (list(found.stages), found.chains, found.stages["ddx"].needs_input) == (found.chain, {}, False)
    asked_for = stage_config(WORKUP_STAGES="example", ASK_ADAPTER_ID="base")
    assert asked_for.takes_cases and asked_for.serves("ask") and "visit" in asked_for.chains


def test_adapter_model_id_is_the_history_adapter_only_when_nothing_else_is_set():
    assert stage_config(ADAPTER_MODEL_ID="team/old").adapters == {"hpi": "team/old"}
    assert stage_config(HPI_ADAPTER_ID="team/new").adapters == {"hpi": "team/new"}

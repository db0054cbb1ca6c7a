"""The example stages, cases and adapters, and the data that they were trained on."""

import json
import runpy
from collections import Counter
from pathlib import Path

import jsonschema
import pytest

from tests.support import DATA, ROOT
from tests.support.site import wait_until
from workup.schemas import grammar
from workup.stages import EXAMPLE_FOLDER, EXAMPLE_MODEL, StageContext, load_stage_config, resolve_generation
from workup.system import Settings
from workup.types import JobRequest, Message, WorkupRequest

AGENTCLINIC = DATA / "agentclinic" / "agentclinic_medqa_extended.jsonl"


@pytest.fixture
def stage_config():
    return load_stage_config(Settings())


def test_each_stage_ships_a_small_adapter_for_the_example_model(stage_config):
    assert list(stage_config.adapters) == [*stage_config.chain, "ask"] == ["hpi", "pe", "ddx", "cdf", "ask"]
    for folder in map(Path, stage_config.adapters.values()):
        assert json.loads((folder / "adapter_config.json").read_bytes())["base_model_name_or_path"] == EXAMPLE_MODEL
        assert 0 < (folder / "adapter_model.safetensors").stat().st_size <= 1_500_000


@pytest.mark.parametrize("file", sorted(EXAMPLE_FOLDER.glob("cases/*.json")), ids=lambda file: file.stem)
def test_each_stage_sees_the_stage_before_it_and_its_own_input_or_else_the_case(stage_config, file):
    case = WorkupRequest.model_validate_json(file.read_bytes()).case
    words = case if isinstance(case, str) else case[-1].text
    outputs = {}
    for stage in stage_config.chain:
        chained = resolve_generation(
            JobRequest(stage=stage), stage_config, StageContext(case, outputs, {stage: "<input>"}), compat=False
        )
        alone = resolve_generation(JobRequest(stage=stage), stage_config, StageContext(case), compat=False)
        assert grammar.build(chained)
        assert all(part in chained.messages[-1].text for part in ("<input>", [words, *outputs.values()][-1]))
        assert words in alone.messages[-1].text
        outputs[stage] = f"<{stage}>"


def test_the_visit_shows_ask_the_interview_as_a_chat_and_alone_waits_for_findings(stage_config):
    assert [stage_config.stages["ddx"].needs_input_in(chain) for chain in (None, "visit")] == [False, True]
    turns = [("user", "I cough."), ("assistant", "Since when?"), ("user", "Monday.")]
    case = [Message(role=role, content=text, name="model" if role == "assistant" else None) for role, text in turns]
    _, *chat = resolve_generation(JobRequest(stage="ask"), stage_config, StageContext(case), compat=False).messages
    assert [(each.role, each.text) for each in chat] == turns


@pytest.mark.skipif(not AGENTCLINIC.is_file(), reason="needs the AgentClinic data")
def test_targets_fit_their_schemas_and_no_input_names_the_diagnosis(stage_config):
    data = runpy.run_path(str(ROOT / "examples" / "agentclinic.py"))
    training, development = data["read_cases"](AGENTCLINIC)
    kept_out = development + data["read_cases"](AGENTCLINIC, test_set=True)[1]
    assert (len(training), len(kept_out), len({case.line for case in training + kept_out})) == (110, 60, 170)
    for stage in stage_config.chain:
        validator = jsonschema.Draft202012Validator(stage_config.stages[stage].json_schema)
        for case in training + kept_out:
            validator.validate(json.loads(case.targets[stage]))
            assert not data["names_diagnosis"](case.generation(stage, stage_config).messages[-1].text, case.diagnosis)
    taught = {name for case in training for name in json.loads(case.targets["ddx"])["differential"]}
    assert not taught & {case.diagnosis for case in kept_out}


@pytest.mark.skipif(not AGENTCLINIC.is_file(), reason="needs the AgentClinic data")
def test_its_dataset_has_each_stage_and_no_case_that_is_kept_out(stage_config, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    script = runpy.run_path(str(ROOT / "examples" / "make_dataset.py"))
    training, kept_out = script["read_cases"](AGENTCLINIC)
    rows = list(script["examples"](training, []))
    assert Counter(row.stage for row in rows) == {"hpi": 430, "pe": 55, "ddx": 60, "cdf": 40, "ask": 600}
    for row in rows:
        jsonschema.validate(json.loads(row.completion[0]["content"]), stage_config.stages[row.stage].json_schema)
    rows += script["second_pass"](training)
    assert {row.group for row in rows if row.group} == {
        f"case-{case.line}" for case in training if case not in kept_out
    }


def test_scripted_interviews_ask_only_what_is_unanswered_and_the_evaluation_has_other_complaints(
    stage_config, monkeypatch
):
    monkeypatch.syspath_prepend(ROOT / "examples")
    patients = runpy.run_path(str(ROOT / "examples" / "patients.py"))["patients"]
    training, evaluation = list(patients(300, 0)), list(patients(300, 0, for_evaluation=True))
    for patient in training + evaluation:
        for _ in range(stage_config.stages["ask"].interview.max_turns):
            question = patient.next_question()
            assert not patient.has_answered(question)
            patient.answer(question)
            assert patient.has_answered(question)
    openings = [{patient.opening.split(".")[0] for patient in each} for each in (training, evaluation)]
    assert not openings[0] & openings[1]


def test_the_example_model_works_up_an_example_case(site):
    unset = dict.fromkeys([name for name in site.environment if name.endswith(("_ID", "STAGES"))], "")
    site.environment |= unset | {"WORKUP_EXAMPLE": "1"}
    site.start_api()
    site.start_worker(wait=False)
    # It may have to download the model first.
    wait_until(lambda: site.worker.poll() is not None or site.http.get("/ready").is_success, seconds=280)
    health = site.http.get("/health").json()
    assert (health["base_model_id"], health["runner"]) == (EXAMPLE_MODEL, "fast"), site.worker.log.read_text()
    workup = site.workup(**json.loads((EXAMPLE_FOLDER / "cases" / "diarrhoea.json").read_bytes()))
    assert [(job["status"], job["result"]["finish_reason"]) for job in workup["jobs"]] == [("succeeded", "stop")] * 4
    history = workup["jobs"][0]["result"]["text"].lower()
    assert "58" in history and "diarrhea" in history
    assert {"quote": "cramping", "status": "present"} in workup["jobs"][0]["result"]["json"]["findings"]
    assert 0 < workup["jobs"][3]["result"]["confidence"]["/working_diagnosis"] <= 1
    visit = site.workup(case="I have watery diarrhoea.", chain="visit")
    assert visit["waiting_for"]["question"] == "When did the watery diarrhoea start?"

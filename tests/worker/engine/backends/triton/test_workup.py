"""The main job, over REST, with a real worker on the Triton back end."""

import json

import pytest

from tests.support.models import make_adapter, make_base
from tests.support.tiny import STAGES
from tests.worker.engine.backends.triton.guards import DEVICE

pytestmark = pytest.mark.cuda
# The interpreter writes a few tokens a second, so the model has one layer and each answer is one word.
SMALLEST = {"num_hidden_layers": 1, "hidden_size": 64, "intermediate_size": 64, "num_key_value_heads": 1}
WORDS = ["pain", "fever", "cough", "test"]
SCHEMA = {"type": "object", "properties": {"a": {"enum": WORDS}}, "required": ["a"], "additionalProperties": False}


def test_a_four_stage_workup_runs_and_its_evidence_names_the_back_end(site, tmp_path, tiny_mistral):
    base = make_base(tmp_path, tokenizer_of=tiny_mistral, **SMALLEST)
    stages = f"chain = {json.dumps(STAGES)}\n"
    for seed, (before, stage) in enumerate(zip(["case", *STAGES], STAGES, strict=False)):
        stages += f"[stages.{stage}]\ntemplate = '{{{{ {before} }}}}'\nschema = '{json.dumps(SCHEMA)}'\n"
        site.environment[f"{stage.upper()}_ADAPTER_ID"] = str(make_adapter(base, tmp_path / stage, seed))
    (tmp_path / "stages.toml").write_text(stages)
    site.environment |= {"WORKUP_STAGES": str(tmp_path / "stages.toml"), "BASE_MODEL_ID": str(base)}
    site.start_api()
    site.start_worker(WORKUP_BACKEND="triton", WORKUP_DEVICE=DEVICE.type)
    assert site.http.get("/health").json()["backend"] == "triton"
    workup = site.workup(case="A patient with chest pain and a fever for two days.")
    assert [(job["stage"], job["status"]) for job in workup["jobs"]] == [(stage, "succeeded") for stage in STAGES]
    assert all(job["result"]["json"]["a"] in WORDS for job in workup["jobs"])
    evidence = site.http.get(f"/v1/workups/{workup['id']}/evidence").json()
    assert [job["fingerprint"]["backend"] for job in evidence["jobs"]] == ["triton"] * 4

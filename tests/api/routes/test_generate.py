"""What the callers of the single-process service rely on. The engine's tests cover its prompts and its loading."""

import hashlib
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import stored
from tests.support.site import wait_until
from workup.jobs import endings
from workup.stages import initial_manifest, load_stage_config
from workup.system import Settings

TEXT = {"prompt": "cough", "max_new_tokens": 8, "response_format": "text"}


def generate(live, **body):
    """The response, and the generation that the worker made of the request."""
    response = live.http.post("/generate", json=body)
    return response, stored.generation(live, response.headers["X-Workup-Job-Id"])


def test_the_reply_has_four_fields_and_the_hashes_in_headers(live):
    response, _ = generate(live, **TEXT, unknown="ignored")
    reply, job = response.json(), live.read({"id": response.headers["X-Workup-Job-Id"]})
    assert reply == {"text": job["result"]["text"], "adapter_key": "hpi", "deterministic": True, "generated_tokens": 8}
    assert reply["text"] == reply["text"].strip()
    assert response.headers["X-Workup-Input-Sha256"] == hashlib.sha256(b"<s>[INST] cough [/INST]").hexdigest()
    assert response.headers["X-Workup-Output-Sha256"] == hashlib.sha256(reply["text"].encode()).hexdigest()
    assert job["priority"] == "high"


def test_the_defaults(live):
    _, made = generate(live, prompt="cough")
    assert (made.stage, made.max_new_tokens, made.format, made.do_sample, made.seed) == ("hpi", 300, "json", False, 42)
    assert [(turn.role, turn.content) for turn in made.messages] == [("user", "cough")]


def test_messages_win_over_the_prompt(live):
    _, made = generate(live, **TEXT, messages=[{"role": "user", "content": "fever", "extra": 1}])
    assert [turn.content for turn in made.messages] == ["fever"]


@pytest.mark.parametrize("sent, stage", [(" DDx ", "ddx"), ("", "hpi"), ("  ", "hpi"), ("base", "base")])
def test_the_adapter_key_is_tidied_and_echoed_as_sent(live, sent, stage):
    response, made = generate(live, **TEXT, adapter_key=sent)
    assert (response.json()["adapter_key"], made.stage) == (sent, stage)


@pytest.mark.parametrize(
    "stage, tokens, asked, form",
    [("hpi", 200, "auto", "text"), ("hpi", 201, "auto", "json"), ("pe", 5, "auto", "json"), ("hpi", 5, "json", "json")],
)
def test_auto_is_json_except_for_a_short_history(live, stage, tokens, asked, form):
    assert generate(live, prompt="x", adapter_key=stage, max_new_tokens=tokens, response_format=asked)[1].format == form


@pytest.mark.parametrize(
    "sent, used",
    [
        ({"do_sample": True}, (1e-5, 1)),
        ({"do_sample": True, "temperature": -1, "top_p": 0}, (1e-5, 1e-5)),
        ({"do_sample": True, "temperature": 0.7, "top_p": 3}, (0.7, 1)),
        ({"temperature": 0.7, "top_p": 0.1}, (0, 1)),
    ],
)
def test_temperature_and_top_p_count_only_when_sampling_and_are_clamped(live, sent, used):
    response, made = generate(live, **TEXT, **sent)
    assert (made.temperature, made.top_p) == used
    assert response.json()["deterministic"] is not sent.get("do_sample", False)


@pytest.mark.parametrize(
    "stage, tokens, window",
    [("hpi", 400, 300), ("pe", 400, 200), ("ddx", 400, 350), ("cdf", 400, 300), ("base", 400, 64), ("ddx", 9, 9)],
)
def test_unconstrained_json_bars_eos_for_the_stages_window(live, stage, tokens, window):
    job = live.job(prompt="x", stage=stage, max_new_tokens=tokens, constrain=False)
    assert stored.generation(live, job["id"]).min_new_tokens == window


@pytest.mark.parametrize("body", [{}, {"prompt": " "}, {"messages": []}])
def test_no_prompt_is_a_400(live, body):
    response = live.http.post("/generate", json=body)
    assert (response.status_code, response.json()) == (400, {"detail": "prompt or messages is required"})


def test_a_stage_with_no_adapter_is_a_400(live):
    response = live.http.post("/generate", json={**TEXT, "adapter_key": "Xray"})
    assert response.status_code == 400
    assert response.json()["detail"].startswith("No LoRA adapter configured for stage 'xray'. Set XRAY_ADAPTER_ID")


def test_bad_fields_are_a_422_with_a_list(live):
    response = live.http.post("/generate", json={"messages": [{"role": "tool", "content": "x"}], "top_p": "high"})
    assert response.status_code == 422
    assert [error["loc"] for error in response.json()["detail"]] == [["body", "messages", 0, "role"], ["body", "top_p"]]


def test_unfinished_json_is_a_502_with_its_hash(live):
    response, _ = generate(live, prompt="x", response_format="json", max_new_tokens=1)
    sentence = "Structured generation ended before a complete JSON object was produced; output_sha256="
    assert response.status_code == 502
    assert re.fullmatch(sentence + "[0-9a-f]{64}", response.json()["detail"])


def test_a_prompt_that_is_too_long_is_a_400(live):
    assert generate(live, **{**TEXT, "prompt": "pain " * 5000})[0].status_code == 400


def test_with_no_worker_it_says_so_and_queues_nothing(idle):
    assert idle.http.post("/generate", json=TEXT).status_code == idle.http.get("/ready").status_code == 503
    assert idle.http.get("/v1/jobs").json()["items"] == []
    assert idle.http.get("/health").json()["model_status"] == "not_loaded"


def test_a_failure_is_a_500_and_a_worker_that_never_answers_a_504(site):
    manifest = initial_manifest("silent", Settings(), load_stage_config(Settings()))
    stored.register_fake_worker(site, manifest.model_copy(update={"status": "ready"}))
    site.start_api(WORKUP_GENERATE_TIMEOUT_SECONDS="0.01")
    assert site.http.post("/generate", json=TEXT).status_code == 504

    site.start_api()
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(site.http.post, "/generate", json=TEXT)
        (job,) = wait_until(lambda: site.http.get("/v1/jobs?status=queued").json()["items"])
        stored.end(site.db, job["id"], endings.failed("out_of_memory", "No room."))
    assert (answer.result().status_code, answer.result().json()) == (
        500,
        {"detail": "Inference generation failed: No room."},
    )


def test_health_describes_what_is_loaded(live, tiny_mistral):
    wait_until(
        lambda: generate(live, **TEXT, adapter_key="pe") and live.http.get("/health").json()["active_adapter"] == "pe"
    )
    health = live.http.get("/health").json()
    assert set(health.pop("package_versions")) == {
        "torch",
        "transformers",
        "tokenizers",
        "accelerate",
        "bitsandbytes",
        "peft",
    }
    assert health == {
        "status": "ok",
        "model_status": "ready",
        **dict.fromkeys(["model_id", "base_model_id", "tokenizer_source"], str(tiny_mistral)),
        "tokenizer_is_fast": True,
        "configured_adapters": {"hpi": True, "pe": True, "ddx": True, "cdf": True},
        "hpi_generation_route": "adapter",
        "loaded_adapters": ["cdf", "ddx", "hpi", "pe"],
        "active_adapter": "pe",
        "model_load_error": None,
        "runner": "fast",
        "backend": "cpu",
        "runner_note": None,
        "vllm_version": None,
        "warnings": [],
    }
    assert live.http.get("/ready").status_code == 200


def test_a_worker_whose_adapter_fails_to_load_takes_no_job_and_health_says_why(idle):
    job = idle.submit(**TEXT)
    worker = idle.start_worker(wait=False, PE_ADAPTER_ID=str(idle.folder))
    assert worker.wait(120) == 1
    health = idle.http.get("/health").json()
    assert health["model_status"] == "load_failed"
    assert worker.log.read_text().strip() == f"Error: {health['model_load_error']}"
    assert "pe adapter" in health["model_load_error"]
    assert (idle.read(job)["status"], idle.http.get("/ready").status_code) == ("queued", 503)


def test_compatibility_mode_with_a_bare_history_stage(idle):
    idle.start_worker(WORKUP_COMPAT="1", WORKUP_STAGES="", HPI_ADAPTER_ID="", CDF_ADAPTER_ID="")
    health = idle.http.get("/health").json()
    assert (health["runner"], health["hpi_generation_route"]) == ("plain", "base")
    assert health["configured_adapters"] == {"hpi": False, "pe": True, "ddx": True, "cdf": False}
    assert generate(idle, **TEXT)[0].json()["text"] == generate(idle, **TEXT, adapter_key="base")[0].json()["text"]
    _, made = generate(idle, prompt="x", adapter_key="pe", max_new_tokens=5)
    assert (made.constrain, made.min_new_tokens) == (False, 5)
    wait_until(lambda: idle.http.post("/generate", json={**TEXT, "adapter_key": "cdf"}).status_code == 400)

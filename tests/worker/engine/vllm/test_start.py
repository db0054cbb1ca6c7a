"""What a worker checks of the server before it takes a job."""

import shutil

import pytest

from tests.support.engines import edit_json, job, stage_adapters
from tests.support.vllm import CONTEXT, connect, outcome
from workup.errors import SetupError
from workup.system import Settings
from workup_worker.checks.doctor import check_model


@pytest.fixture
def copy(tiny_llama, tmp_path):
    """The models with no weights, in a folder of the test's own."""
    ignore = shutil.ignore_patterns("*.safetensors")
    base = shutil.copytree(tiny_llama.parent, tmp_path / "models", ignore=ignore) / "base"
    edit_json(base / "config.json", max_position_embeddings=2 * CONTEXT)
    for adapter in stage_adapters(base).values():
        edit_json(adapter / "adapter_config.json", base_model_name_or_path="base")
    return base


def test_it_needs_no_weights_and_claims_no_hash_of_them(copy, vllm):
    generator = connect(copy, f"{vllm.url}/v1/", vllm_api_key="key", quantization="none")
    assert outcome(generator, job(max_new_tokens=12)).generated_tokens == 12
    assert {key for *_, key in vllm.requests} == {"Bearer key"}
    info, fingerprint = generator.info, generator.info.fingerprints["pe"]
    assert info.context_size == CONTEXT and any("WORKUP_QUANTIZATION" in each for each in info.warnings)
    assert (fingerprint["vllm_model"], fingerprint["vllm_adapter"]) == ("base", "pe")
    assert info.vllm_version == fingerprint["vllm_version"] and info.vllm_version in fingerprint["vllm_fingerprint"]
    assert fingerprint["weights_hashed"] is fingerprint["same_bytes_promised"] is False
    assert not {"base_sha256", "adapter_sha256"} & fingerprint.keys()


def test_an_adapter_is_found_by_its_source_whatever_the_server_calls_it(copy, vllm, monkeypatch):
    monkeypatch.chdir(copy.parent)
    info = connect(copy, vllm.url, {"hpi": copy.with_name("cdf")}).info
    assert info.fingerprints["hpi"]["vllm_adapter"] == "cdf" and info.warnings == []


def test_an_adapter_that_the_server_lacks(copy, vllm):
    newer = copy.with_name("hpi").rename(copy.with_name("hpi-2"))
    with pytest.raises(SetupError, match=r"does not have the hpi adapter .*--lora-modules hpi=.*hpi-2"):
        connect(copy, vllm.url, {"hpi": newer})


@pytest.mark.parametrize(
    "change", [{"alpha_pattern": {"q_proj": 4}}, {"lora_bias": True}, {"alora_invocation_tokens": [5]}]
)
def test_an_adapter_that_vllm_would_run_otherwise_than_peft(copy, vllm, change):
    edit_json(copy.with_name("pe") / "adapter_config.json", **change)
    with pytest.raises(SetupError, match=f"The pe adapter .* uses {next(iter(change))}"):
        connect(copy, vllm.url)


def test_an_adapter_that_the_server_loads_and_does_not_apply(copy, vllm):
    def as_the_base(path, body, status, text):
        return vllm.replies.to(path, body | {"model": "base"}) if body and body["model"] == "ddx" else None

    vllm.alter = as_the_base
    with pytest.raises(SetupError, match=r"The ddx adapter .* changes no log-probability"):
        connect(copy, vllm.url)


def test_a_tokenizer_that_is_not_the_servers(copy, vllm):
    file = copy / "tokenizer.json"
    file.write_text(file.read_text().replace('"7":', '"§":').replace('"<0x37>":', '"¶":'))
    with pytest.raises(SetupError, match="its tokenizer is not this worker's"):
        connect(copy, vllm.url, {})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"base_model_alias": None}, "serves base, but the base is .*WORKUP_BASE_MODEL_ALIAS"),
        ({"compat": True}, "WORKUP_COMPAT"),
        ({"vllm_url": "localhost:8001"}, "WORKUP_VLLM_URL is not an HTTP address"),
        ({"vllm_api_key": "clé"}, "WORKUP_VLLM_API_KEY"),
    ],
)
def test_a_wrong_setting(tiny_llama, vllm, options, cause):
    with pytest.raises(SetupError, match=cause):
        connect(tiny_llama, vllm.url, {}, **options)


@pytest.mark.parametrize(
    ("asked", "answer", "cause"),
    [
        ("/v1/models", (401, "{}"), "Set WORKUP_VLLM_API_KEY"),
        ("/health", (503, ""), "status 503"),
        ("/version", (200, "<html>"), "does not answer as vLLM does"),
        ("structured_outputs", (400, "{}"), "backend guidance"),
        ("logprobs", (400, "{}"), "--max-logprobs"),
    ],
)
def test_a_server_that_cannot_be_used(tiny_llama, vllm, asked, answer, cause):
    vllm.alter = lambda path, body, *_: answer if asked in (path, *(body or ())) else None
    with pytest.raises(SetupError, match=cause):
        connect(tiny_llama, vllm.url, {})


def test_embeddings_are_offered_only_if_the_server_takes_them(generator, tiny_llama, vllm):
    vllm.alter = lambda path, body, *_: (400, "{}") if "prompt_embeds" in (body or ()) else None
    assert (generator.info.media, connect(tiny_llama, vllm.url, {}).info.media) == (["embeddings"], [])


def test_doctor_names_the_server_or_says_that_it_is_down(tiny_llama, vllm):
    def findings(url):
        return list(check_model(Settings(vllm_url=url, base_model_id=str(tiny_llama), base_model_alias="base")))

    found = findings(vllm.url)
    assert {each.level for each in found} == {"ok"} and found[0].message.startswith("vLLM 0.")
    assert not any(word in each.message for each in found for word in ("nf4", "plain"))
    vllm.stop()
    (down,) = findings(vllm.url.replace("//", "//user:secret@"))
    assert down.level == "error" and "does not answer" in down.message and "secret" not in down.message

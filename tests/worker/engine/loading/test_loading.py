"""Which model, adapters and tokenizer the settings mean, and what a mistake in them is told."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from sentencepiece import SentencePieceTrainer

from tests.support.engines import edit_json, job, load
from workup.errors import JobError, SetupError
from workup.system import Settings
from workup_worker.engine.loading.device import choose_device
from workup_worker.engine.loading.tokenizer import load_tokenizer, tokenizer_candidates
from workup_worker.engine.types import ModelSource, ModelSources


def refusal(adapters=None, **options):
    with pytest.raises(SetupError) as caught:
        load(adapters, **options)
    assert "\n" not in caught.value.message
    return caught.value.message


def text_of(engine, stage):
    return engine.generate(job(stage=stage, max_new_tokens=12)).text


def test_the_base_is_nf4_with_double_quantisation_and_bf16_compute(plain_engine):
    layer = plain_engine.runner.model.get_base_model().model.layers[0].mlp.up_proj.base_layer
    assert (layer.weight.quant_type, layer.weight.compress_statistics) == ("nf4", True)
    assert layer.compute_dtype == torch.bfloat16


def test_with_no_base_set_it_is_the_one_that_the_hpi_adapter_names_and_not_model_id(tiny_mistral):
    engine = load({"hpi": tiny_mistral.parent / "hpi"}, model_id="/no/such/model")
    assert engine.info.base_model_id == str(tiny_mistral)


def test_model_id_is_the_last_choice_of_base(tiny_mistral):
    assert load(model_id=str(tiny_mistral)).info.base_model_id == str(tiny_mistral)
    assert load(base_model_id=str(tiny_mistral), model_id="/no/such/model").info.base_model_id == str(tiny_mistral)


def test_adapter_model_id_is_the_hpi_adapter_only_when_no_other_nor_a_base_is_set(tiny_mistral):
    hpi, pe = (str(tiny_mistral.parent / stage) for stage in ("hpi", "pe"))
    assert load(adapter_model_id=pe).info.adapters == {"hpi": pe}
    assert load({"hpi": hpi}, adapter_model_id=pe).info.adapters == {"hpi": hpi}
    assert load(adapter_model_id=pe, base_model_id=str(tiny_mistral)).info.adapters == {}


def test_with_no_adapters_hpi_runs_on_the_bare_base_and_other_stages_are_refused(tiny_mistral, plain_engine):
    engine = load(base_model_id=str(tiny_mistral))
    assert text_of(engine, "hpi") == text_of(plain_engine, "base")
    with pytest.raises(JobError, match=r"^No LoRA adapter configured for stage 'pe'\. Set PE_ADAPTER_ID"):
        engine.prepare(job(stage="pe"))


def test_an_adapter_for_another_base_stops_the_load_and_both_are_named(tiny_mistral, copy_of):
    edit_json((adapter := copy_of("pe")) / "adapter_config.json", base_model_name_or_path="acme/other-7b")
    message = refusal({"pe": adapter}, base_model_id=str(tiny_mistral))
    assert "acme/other-7b" in message and str(tiny_mistral) in message and "WORKUP_BASE_MODEL_ALIAS" in message


def test_a_folder_may_stand_for_a_hub_id_whatever_its_case_spaces_and_slash(copy_of, plain_engine):
    edit_json((adapter := copy_of("pe")) / "adapter_config.json", base_model_name_or_path=" Acme/Mistral-7B/ ")
    engine = load({"pe": adapter}, base_model_id=str(copy_of("tiny-mistral", "m")), base_model_alias="acme/mistral-7b")
    assert text_of(engine, "pe") == text_of(plain_engine, "pe")


def test_several_aliases_start_adapters_that_name_the_base_in_different_ways(tiny_mistral, copy_of, plain_engine):
    names = {"pe": "unsloth/tiny-bnb-4bit", "ddx": "/workspace/models/tiny"}
    adapters = {stage: copy_of(stage) for stage in names}
    for stage, name in names.items():
        edit_json(adapters[stage] / "adapter_config.json", base_model_name_or_path=name)
    said = refusal(adapters, base_model_id=str(tiny_mistral), base_model_alias="acme/tiny")
    assert said.endswith("set WORKUP_BASE_MODEL_ALIAS=acme/tiny,unsloth/tiny-bnb-4bit,/workspace/models/tiny.")
    engine = load(adapters, base_model_id=str(tiny_mistral), base_model_alias=" , ".join(names.values()) + ",")
    assert [text_of(engine, stage) for stage in names] == [text_of(plain_engine, stage) for stage in names]


def test_one_alias_may_hold_a_comma(tiny_mistral, copy_of):
    edit_json((adapter := copy_of("pe")) / "adapter_config.json", base_model_name_or_path="/runs/lr=1,r=8")
    assert (
        "pe" in load({"pe": adapter}, base_model_id=str(tiny_mistral), base_model_alias="/runs/lr=1,r=8").info.adapters
    )


def test_an_adapter_config_from_a_newer_peft_loads(copy_of, plain_engine):
    edit_json((adapter := copy_of("hpi")) / "adapter_config.json", a_key_of_the_future=None, peft_version="9.0.0")
    assert text_of(load({"hpi": adapter}), "hpi") == text_of(plain_engine, "hpi")


@pytest.mark.parametrize("runner", ["plain", "auto"])
@pytest.mark.parametrize("stage", ["hpi", "ddx"], ids=["first", "later"])
def test_an_adapter_whose_keys_match_no_layer_is_refused(tiny_mistral, copy_of, stage, runner):
    file = copy_of(stage) / "adapter_model.safetensors"
    save_file({f"base_model.model.{key}": value.clone() for key, value in load_file(file).items()}, file)
    message = refusal({"hpi": tiny_mistral.parent / "hpi", stage: file.parent}, runner=runner)
    assert f"The {stage} adapter" in message and "keys do not match" in message


@pytest.mark.parametrize("runner", ["plain", "auto"])
@pytest.mark.parametrize(
    ("folder", "file", "content", "cause"),
    [
        ("hpi", "adapter_model.safetensors", None, "has no weights"),
        ("hpi", "adapter_model.safetensors", b"cut short", "cannot be loaded"),
        ("hpi", "adapter_config.json", None, "has no adapter_config.json"),
        ("hpi", "adapter_config.json", b"{", "cannot be read as a JSON object"),
        ("tiny-mistral", "model.safetensors", b"cut short", "cannot be loaded"),
        ("tiny-mistral", "config.json", b'{"model_type": "unheard-of"}', "describes no model"),
        ("tiny-mistral", "tokenizer.json", None, "Set TOKENIZER_MODEL_ID"),
    ],
)
def test_a_damaged_file_stops_the_load_with_its_cause(tiny_mistral, copy_of, folder, file, content, cause, runner):
    copies = {name: copy_of(name) for name in ("hpi", "tiny-mistral")}
    (copies[folder] / file).unlink()
    if content:
        (copies[folder] / file).write_bytes(content)
    options = {"base_model_id": str(copies["tiny-mistral"]), "base_model_alias": str(tiny_mistral), "runner": runner}
    assert cause in refusal({"hpi": copies["hpi"]}, **options)


def test_a_missing_folder_is_named(tiny_mistral):
    assert "The pe adapter ./pe-v2 is not a folder" in refusal({"pe": "./pe-v2"}, base_model_id=str(tiny_mistral))


def test_a_job_that_runs_the_device_out_of_memory_leaves_the_next_unchanged(plain_engine):
    def exhaust(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    before = text_of(plain_engine, "pe")
    last_layer = plain_engine.runner.model.get_base_model().model.layers[-1]
    with last_layer.register_forward_pre_hook(exhaust), pytest.raises(JobError, match="ran out of memory"):
        text_of(plain_engine, "pe")
    assert text_of(plain_engine, "pe") == before


def test_a_models_own_code_runs_only_if_the_operator_trusts_it(copy_of, tmp_path):
    base = copy_of("tiny-mistral")
    edit_json(base / "config.json", model_type="homemade", auto_map={"AutoConfig": "homemade.Config"})
    (base / "homemade.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert "WORKUP_TRUST_REMOTE_CODE=1" in refusal(base_model_id=str(base))
    assert not (tmp_path / "ran").exists()


def test_an_absent_device_is_refused_with_those_that_are_there(tiny_mistral):
    assert "finds only" in refusal(base_model_id=str(tiny_mistral), device="cuda:99")


@pytest.mark.parametrize(("gpus", "mps", "chosen"), [(1, True, "cuda"), (0, True, "mps"), (0, False, "cpu")])
def test_the_device_is_cuda_else_mps_else_the_cpu(monkeypatch, gpus, mps, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(gpus))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_90"])
    assert choose_device("auto")[0] == chosen


def test_tokenizers_are_tried_in_the_old_services_order():
    base, adapter = (ModelSource(name, Path(), None, "") for name in ("a/base", "a/HPI-BioMistral"))
    settings = Settings(tokenizer_model_id="a/first", model_id="a/plain")
    order = ["a/first", "a/base", "a/HPI-BioMistral", "a/plain", "BioMistral/BioMistral-7B"]
    assert tokenizer_candidates(settings, ModelSources(base, {"hpi": adapter}, "cpu")) == order
    assert tokenizer_candidates(settings, ModelSources(base, {}, "cpu")) == ["a/first", "a/base", "a/plain"]


def test_a_named_tokenizer_gives_way_to_the_next_only_in_compatibility_mode(tiny_mistral, tmp_path):
    assert "holds no tokenizer" in refusal({}, base_model_id=str(tiny_mistral), tokenizer_model_id=str(tmp_path))
    engine = load(base_model_id=str(tiny_mistral), tokenizer_model_id=str(tmp_path), compat=True)
    assert (engine.info.tokenizer_source, engine.info.tokenizer_is_fast) == (str(tiny_mistral), True)
    assert engine.info.warnings == [f"{tmp_path} holds no tokenizer. The tokenizer of {tiny_mistral} is used instead."]


@pytest.mark.parametrize("name", ["adapter_model.safetensors", "adapter_config.json", "."])
def test_an_adapter_that_this_user_may_not_read_is_refused_with_the_remedy(tiny_mistral, copy_of, monkeypatch, name):
    adapter = copy_of("pe")

    def denied(real):
        def call(path, *args, **options):
            if path == adapter / name:
                raise PermissionError(13, "Permission denied")
            return real(path, *args, **options)

        return call

    # The tests may run as root, whom no mode keeps out.
    for method in ("open", "iterdir"):
        monkeypatch.setattr(Path, method, denied(getattr(Path, method)))
    said = refusal({"pe": adapter}, base_model_id=str(tiny_mistral))
    assert f"Cannot read {adapter / name}: permission denied" in said and "chmod -R a+rX" in said


def test_the_adapters_tokenizer_stands_in_for_none_but_not_for_a_damaged_one(tiny_mistral, tmp_path):
    sources = ModelSources(
        ModelSource(str(tmp_path), tmp_path, None, ""), {"hpi": ModelSource(str(tiny_mistral), None, None, "")}, ""
    )
    assert load_tokenizer(Settings(), sources)[1].folder == tiny_mistral
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(SetupError, match="cannot be loaded"):
        load_tokenizer(Settings(), sources)


def test_a_missing_pad_token_is_eos(tiny_mistral, mistral_tokenizer):
    tokenizer, *_ = load_tokenizer(
        Settings(), ModelSources(ModelSource(str(tiny_mistral), tiny_mistral, None, ""), {}, "cpu")
    )
    assert (mistral_tokenizer.pad_token, tokenizer.pad_token) == (None, "</s>")


def test_a_slow_tokenizer_serves_text_and_grammars(tiny_mistral, tmp_path):
    (folder := tmp_path / "slow").mkdir()
    with (folder / "spiece.model").open("wb") as file:
        sentences = iter(["the patient has [chest] pain / a cough", "INST yes no"] * 9)
        options = {"vocab_size": 300, "hard_vocab_limit": False, "byte_fallback": True, "minloglevel": 2}
        SentencePieceTrainer.train(sentence_iterator=sentences, model_writer=file, **options)
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "BertGenerationTokenizer"}')
    engine = load(base_model_id=str(tiny_mistral), tokenizer_model_id=str(folder))
    assert (engine.info.tokenizer_source, engine.info.tokenizer_is_fast) == (str(folder), False)
    assert engine.generate(job(format="choice", choices=["chest pain, 5 µg"])).text == "chest pain, 5 µg"


def test_the_context_every_eos_and_the_sampling_defaults_come_from_the_models_configs(copy_of, plain_engine):
    base = copy_of("tiny-mistral")
    edit_json(base / "config.json", max_position_embeddings=96)
    edit_json(base / "generation_config.json", eos_token_id=[2, 300], top_k=7, repetition_penalty=1.2)
    engine = load(base_model_id=str(base))
    filled = engine.prepare(job()).generation
    assert (engine.info.context_size, engine.preparer.vocabulary.eos) == (96, [2, 300])
    assert (filled.top_k, filled.repetition_penalty) == (7, 1.2)
    assert plain_engine.prepare(job()).generation.top_k == 50


def test_a_fingerprint_follows_the_content_of_files_and_not_their_place(copy_of, tiny_mistral, plain_engine):
    same, other = copy_of("hpi"), copy_of("ddx", "pe")
    base = copy_of("tiny-mistral")
    moved = load({"hpi": same, "pe": other}, base_model_id=str(base), base_model_alias=str(tiny_mistral))
    equal = {stage: each == plain_engine.info.fingerprints[stage] for stage, each in moved.info.fingerprints.items()}
    assert equal == {"base": True, "hpi": True, "pe": False}

"""The fast runner computes what transformers and PEFT compute, or leaves the job to them."""

import pytest
import torch
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

from tests.support.models import (
    BACKENDS,
    FAMILIES,
    describe,
    load,
    make_adapter,
    make_base,
    reference_logits,
    sibling_adapters,
    solo_logits,
    tokens,
)
from workup.errors import SetupError
from workup_worker.engine.loading.sources import resolve_sources
from workup_worker.engine.runners.paged.selfcheck import logit_error
from workup_worker.engine.runners.plain import PlainRunner, load_plain_model
from workup_worker.engine.runners.selection import choose_runner
from workup_worker.engine.types import Chunk

ROUNDING = 0.025
LLAMA3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SHORT = {"original_max_position_embeddings": 32}
MODELS = {
    "tied head": ("llama", {"tie_word_embeddings": True}),
    "no grouping, heads of 64": ("llama", {"num_attention_heads": 2}),
    "one key head": ("llama", {"num_key_value_heads": 1}),
    "heads of 80": ("mistral", {"head_dim": 80}),
    "heads of 128": ("mistral", {"head_dim": 128}),
    "heads of 24": ("mistral", {"head_dim": 24, "num_attention_heads": 8}),
    "odd vocabulary": ("mistral", {"vocab_size": 513}),
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "linear rotary": ("llama", {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}}),
    "llama3 rotary": ("llama", {"rope_parameters": LLAMA3 | SHORT}),
    "yarn rotary": (
        "llama",
        {"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4, "factor": 64.0} | SHORT},
    ),
    "window over two pages": ("mistral", {"sliding_window": 70}),
    "qwen2, one layer windowed": ("qwen2", {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}),
    "gelu": ("llama", {"hidden_act": "gelu_pytorch_tanh"}),
    "phi3, fused weights": ("phi3", {"pad_token_id": 0, "eos_token_id": 2}),
    "smollm3, one layer without rotary": ("smollm3", {"no_rope_layer_interval": 2, "pad_token_id": 0}),
    **FAMILIES,
    "granite's multipliers": (
        "granite",
        {"embedding_multiplier": 3.0, "residual_multiplier": 0.5, "attention_multiplier": 0.1, "logits_scaling": 4.0},
    ),
}
ADAPTERS = {
    "rslora": {"use_rslora": True},
    "rank_pattern": {"rank_pattern": {"q_proj": 3, "up_proj": 40}},
    "alpha_pattern": {"alpha_pattern": {"v_proj": 64, "layers.1.mlp.down_proj": 2}},
    "layers_to_transform": {"layers_to_transform": [1], "target_modules": ["k_proj", "gate_proj"]},
}


def choose(base, adapters, **changes):
    settings, stage_config = describe(base, adapters, **changes)
    return choose_runner(settings, resolve_sources(settings, stage_config))


@pytest.mark.parametrize("stage", [None, "pe", "ddx"])
def test_logits_agree_with_float64_peft(runner, tiny_mistral, stage):
    prompt = tokens(150)
    expected = reference_logits(tiny_mistral, sibling_adapters(tiny_mistral).get(stage), prompt)
    assert logit_error(solo_logits(runner, stage, prompt), expected) < ROUNDING


def test_the_kernels_err_no_more_than_the_plain_runner(tiny_mistral):
    adapters, prompt = sibling_adapters(tiny_mistral), tokens(150)
    settings, stage_config = describe(tiny_mistral, adapters)
    plain = PlainRunner(load_plain_model(settings, resolve_sources(settings, stage_config)))
    fast = load(tiny_mistral, adapters)
    for stage in (None, *adapters):
        expected = reference_logits(tiny_mistral, adapters.get(stage), prompt)
        assert logit_error(solo_logits(fast, stage, prompt), expected) <= logit_error(
            solo_logits(plain, stage, prompt), expected
        )


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("model", MODELS)
def test_each_supported_shape_agrees_with_transformers(tmp_path, model, backend):
    base = make_base(tmp_path, MODELS[model][0], **MODELS[model][1])
    adapter, prompt = make_adapter(base, tmp_path / "adapter"), tokens(140)
    found = solo_logits(load(base, {"hpi": adapter}, backend), "hpi", prompt)
    assert logit_error(found, reference_logits(base, adapter, prompt)) < ROUNDING


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_window_of_8_agrees_at_lengths_7_8_9_and_20(tmp_path, backend):
    base, prompt = make_base(tmp_path, sliding_window=8, use_cache=False), tokens(20)
    runner, expected = load(base, {}, backend), reference_logits(base, None, prompt)
    unwindowed = reference_logits(make_base(tmp_path / "whole", sliding_window=None), None, prompt)
    assert logit_error(unwindowed[8], expected[8]) > 2 * ROUNDING
    for length in (7, 8, 9, 20):
        assert logit_error(solo_logits(runner, None, prompt[:length])[-1], expected[length - 1]) < ROUNDING
    runner.pages.clear()
    runner.open(0, None, prompt)
    for position, token in enumerate(prompt):
        assert logit_error(runner.forward([Chunk(0, position, [token], 1)])[0], expected[position]) < ROUNDING


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_way_to_place_and_scale_an_adapter_agrees_with_peft(tmp_path, backend):
    base, prompt = make_base(tmp_path), tokens(40)
    adapters = {name: make_adapter(base, tmp_path / name, **options) for name, options in ADAPTERS.items()}
    runner, bare = load(base, adapters, backend), reference_logits(base, None, prompt)
    for name, adapter in adapters.items():
        expected = reference_logits(base, adapter, prompt)
        assert logit_error(solo_logits(runner, name, prompt), expected) < ROUNDING < logit_error(bare, expected), name


@pytest.mark.parametrize("backend", BACKENDS)
def test_unquantised_weights_agree(tiny_mistral, backend):
    adapters, prompt = sibling_adapters(tiny_mistral), tokens(70)
    found = solo_logits(load(tiny_mistral, adapters, backend, quantization="none"), "hpi", prompt)
    assert logit_error(found, reference_logits(tiny_mistral, adapters["hpi"], prompt, quantised=False)) < ROUNDING


@pytest.mark.parametrize("form", ["shards", "pickle", "nf4"])
def test_each_form_of_checkpoint_agrees(tmp_path, form):
    base, other, prompt = make_base(tmp_path), tmp_path / "other", tokens(30)
    nf4 = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True)
    options = {"quantization_config": nf4, "device_map": "cpu"} if form == "nf4" else {}
    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.bfloat16, **options)
    if form == "pickle":
        model.config.save_pretrained(other)
        torch.save(model.state_dict(), other / "pytorch_model.bin")
    else:
        model.save_pretrained(other, max_shard_size="100KB")
    assert logit_error(solo_logits(load(other, {}), None, prompt), reference_logits(base, None, prompt)) < ROUNDING


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"use_dora": True}, "DoRA"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"target_modules": ["q_proj", "lm_head"]}, "lm_head"),
    ],
)
def test_an_unsupported_adapter_runs_on_the_plain_runner_and_agrees_with_peft(tmp_path, options, named):
    base, prompt = make_base(tmp_path), tokens(30)
    adapter = make_adapter(base, tmp_path / "adapter", **options)
    runner, note = choose(base, {"pe": adapter}, quantization="none")
    assert runner.name == "plain" and named in note and "pe adapter" in note
    assert (
        logit_error(solo_logits(runner, "pe", prompt), reference_logits(base, adapter, prompt, quantised=False)) < 1e-4
    )


def test_an_adapter_with_a_grown_vocabulary_is_refused_by_name(tmp_path):
    base = make_base(tmp_path)
    adapter = make_adapter(base, tmp_path / "adapter", grow=1, modules_to_save=["lm_head", "embed_tokens"])
    with pytest.raises(SetupError, match=r"ddx adapter.*vocabulary"):
        choose(base, {"ddx": adapter})


@pytest.mark.parametrize(
    ("family", "changes", "named"),
    [
        ("gemma", {"head_dim": 32}, "gemma"),
        ("llama", {"hidden_act": "gelu"}, "gelu"),
        ("llama", {"intermediate_size": 100}, "100"),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}}, "dynamic"),
    ],
)
def test_an_unsupported_model_runs_on_the_plain_runner_with_the_reason(tmp_path, family, changes, named):
    runner, note = choose(make_base(tmp_path, family, **changes), {})
    assert runner.name == "plain" and named in note

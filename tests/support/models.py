"""Small random models and adapters, and the logits that float64 transformers and PEFT give for them."""

import json
import random
import shutil
import warnings
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

from workup.stages import Stage, StageConfig
from workup.system import Settings
from workup_worker.engine.backends import BACKENDS as TABLE
from workup_worker.engine.loading.sources import resolve_sources
from workup_worker.engine.models import NF4_VALUES
from workup_worker.engine.runners.paged.load import load_fast_runner
from workup_worker.engine.types import Chunk

STAGES = ("hpi", "pe", "ddx", "cdf")
on_gpu = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")]
# Triton's interpreter is too slow for all of these tests. It has its own, in tests/worker/engine/backends/triton.
BACKENDS = ["cpu", "torch", *(pytest.param(f"{name} on cuda", marks=on_gpu) for name in ("triton", "torch"))]

_GEMMA = {"head_dim": 48, "sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]}
_GRANITE = {"embedding_multiplier": 3.0, "residual_multiplier": 0.5, "attention_multiplier": 0.1}
_ANGLES = {
    "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
    "full_attention": {"rope_type": "linear", "rope_theta": 1e6, "factor": 8.0},
}
# The families that need more from a back end than Llama does, with soft caps low enough to matter.
FAMILIES = {
    "qwen3": ("qwen3", {"head_dim": 48}),
    "gemma2": (
        "gemma2",
        _GEMMA | {"query_pre_attn_scalar": 20, "attn_logit_softcapping": 2.0, "final_logit_softcapping": 2.0},
    ),
    "gemma3": ("gemma3_text", _GEMMA | {"query_pre_attn_scalar": 40, "rope_parameters": _ANGLES}),
    "granite4": (
        "granitemoehybrid",
        _GRANITE
        | {"layer_types": ["attention"] * 2, "num_local_experts": 0, "shared_intermediate_size": 256}
        | {"position_embedding_type": "rope", "mamba_n_heads": 8},
    ),
}


def sibling_adapters(base: Path) -> dict[str, Path]:
    return {stage: base.parent / stage for stage in STAGES}


def tokens(count: int, seed: int = 0) -> list[int]:
    return random.Random(seed).choices(range(3, 500), k=count)


def make_base(folder: Path, family: str = "mistral", tokenizer_of: Path | None = None, **changes) -> Path:
    sizes = {"hidden_size": 128, "intermediate_size": 192, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = AutoConfig.for_model(
        family, **{"vocab_size": 512, "num_hidden_layers": 2, "initializer_range": 0.1, **sizes, **changes}
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        for name, weight in model.named_parameters():
            # They start as ones and zeros, which would hide a norm or a bias that is left out.
            if "norm" in name or name.endswith("bias"):
                weight.data += 0.2 * torch.randn(weight.shape)
    model.save_pretrained(folder / "base")
    for file in [*tokenizer_of.glob("tokenizer*"), *tokenizer_of.glob("*.jinja")] if tokenizer_of else ():
        shutil.copy(file, folder / "base")
    return folder / "base"


def store_as_nf4(base: Path) -> Path:
    """A copy in NF4, made without bitsandbytes. The base then holds the values that its codes stand for."""
    copy, plain = shutil.copytree(base, base.with_name("nf4")), load_file(base / "model.safetensors")
    packed, values = dict(plain), torch.tensor(NF4_VALUES)
    for name in (name for name in plain if name.endswith("_proj.weight")):
        blocks = plain[name].float().view(-1, 64)
        scales = blocks.abs().amax(1, keepdim=True)
        codes = ((blocks / scales)[..., None] - values).abs().argmin(-1)
        state = json.dumps({"quant_type": "nf4", "blocksize": 64, "shape": plain[name].shape}).encode()
        packed[f"{name}.quant_state.bitsandbytes__nf4"] = torch.tensor(list(state), dtype=torch.uint8)
        packed |= {name: (codes[:, ::2] << 4 | codes[:, 1::2]).byte().view(-1, 1), f"{name}.absmax": scales.flatten()}
        plain[name] = (values[codes] * scales).view_as(plain[name])
    for folder, tensors in (base, plain), (copy, packed):
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    stored = {"quantization_config": {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}}
    (copy / "config.json").write_text(json.dumps(json.loads((base / "config.json").read_text()) | stored))
    return copy


def make_adapter(base: Path, folder: Path, seed: int = 0, grow: int = 0, **options) -> Path:
    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    with torch.random.fork_rng(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.manual_seed(seed)
        if grow:
            model.resize_token_embeddings(model.config.vocab_size + grow)
        options = {"r": 8, "lora_alpha": 16, "target_modules": "all-linear", **options}
        model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", **options))
        for weight in model.parameters():
            if weight.requires_grad:
                weight.data += 0.04 * torch.randn(weight.shape)
        model.save_pretrained(folder)
    return folder


def copy_as_activated(adapter, folder, invocation):
    """A copy of the adapter, as activated LoRA."""
    config = shutil.copytree(adapter, folder) / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"alora_invocation_tokens": invocation}))
    return folder


def describe(base: Path, adapters: dict[str, Path], **settings) -> tuple[Settings, StageConfig]:
    stages = {stage: Stage(adapter=str(folder)) for stage, folder in adapters.items()}
    defaults = {"base_model_id": str(base), "cache_dir": base.parent / "fast-cache", "device": "cpu", "slots": 16}
    return Settings(**defaults | settings), StageConfig(chain=list(stages), stages=stages)


def load(base: Path, adapters: dict[str, Path], backend: str = "cpu", **changes):
    name, _, device = backend.partition(" on ")
    settings, stage_config = describe(base, adapters, device=device or "cpu", **changes)
    runner, verdict = load_fast_runner(settings, resolve_sources(settings, stage_config), TABLE[name])
    assert verdict.fault is None
    return runner


def solo_logits(runner, stage: str | None, prompt: list[int]) -> torch.Tensor:
    """The logits after every token, from one step on a cold cache."""
    if runner.name == "fast":
        runner.pages.clear()
    assert runner.open(0, stage, prompt) == 0 and runner.grow(0, 0, len(prompt))
    logits = runner.forward([Chunk(0, 0, prompt, len(prompt))]).cpu()
    runner.close(0)
    return logits


@torch.no_grad()
def reference_logits(base: Path, adapter: Path | None, prompt: list[int], quantised: bool = True) -> torch.Tensor:
    """The reference logits. This shares no code with the fast runner or its self-check."""
    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32, attn_implementation="eager")
    for name, layer in model.named_modules():
        if quantised and name.endswith(("_proj", "_linear")):
            from bitsandbytes import functional

            codes, state = functional.quantize_4bit(layer.weight.data, quant_type="nf4", compress_statistics=True)
            layer.weight.data = functional.dequantize_4bit(codes, state)
    if adapter:
        model = PeftModel.from_pretrained(model, adapter)
    return model.eval().double()(input_ids=torch.tensor([prompt])).logits[0].float()

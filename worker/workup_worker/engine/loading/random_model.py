"""Random weights of a real model's shape, for timing a device with no download. They cost what trained ones cost."""

import json
from pathlib import Path
from typing import Any

import torch
from bitsandbytes import functional
from safetensors.torch import save_file
from transformers import BitsAndBytesConfig, MistralConfig

from workup_worker.engine.backends.interface import PROJECTIONS, Shape
from workup_worker.engine.loading.checkpoint import EMBEDDING, HEAD, nf4_entries
from workup_worker.engine.runners.paged.coverage import read_shape

RANK = 16


def mistral_7b() -> Any:
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}
    return MistralConfig(
        vocab_size=32000, num_hidden_layers=32, max_position_embeddings=32768, sliding_window=4096, **sizes
    )


def _projections(shape: Shape, layer: int) -> dict[str, tuple[int, int]]:
    queries, keys, hidden = shape.heads * shape.head_size, shape.kv_heads * shape.head_size, shape.hidden
    attention = [(queries, hidden), (keys, hidden), (keys, hidden), (hidden, queries)]
    sizes = [*attention, (shape.inner, hidden), (shape.inner, hidden), (hidden, shape.inner)]
    return {f"model.layers.{layer}.{name}": size for name, size in zip(PROJECTIONS, sizes, strict=True)}


def write_base(folder: Path, config: Any) -> None:
    """Already in NF4, and a layer at a time, so that it needs little time, memory and disk."""
    shape, random = read_shape(config), torch.Generator().manual_seed(0)
    config.quantization_config = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=torch.bfloat16,
    ).to_dict()
    config.save_pretrained(folder)
    files: dict[str, str] = {}

    def write(part: object, tensors: dict[str, torch.Tensor], norms: list[str]) -> None:
        tensors |= {f"{name}.weight": torch.ones(shape.hidden, dtype=torch.bfloat16) for name in norms}
        save_file(tensors, folder / f"model-{part}.safetensors", {"format": "pt"})
        files.update(dict.fromkeys(tensors, f"model-{part}.safetensors"))

    for layer in range(shape.layers):
        tensors: dict[str, torch.Tensor] = {}
        for name, (outputs, inputs) in _projections(shape, layer).items():
            words = torch.randint(-(2**63), 2**63 - 1, (outputs * inputs // 16,), generator=random)
            scales = (0.5 + torch.rand(outputs * inputs // 64, generator=random)) * inputs**-0.5
            state = functional.QuantState(
                scales, torch.Size((outputs, inputs)), functional.get_4bit_type("nf4", "cpu"), 64, "nf4", torch.bfloat16
            )
            tensors |= nf4_entries(f"{name}.weight", words.view(torch.uint8)[:, None], state)
        write(layer, tensors, [f"model.layers.{layer}.{name}_layernorm" for name in ("input", "post_attention")])
    size = shape.vocabulary, shape.hidden
    tables = {name: torch.randn(size, generator=random, dtype=torch.bfloat16) for name in (EMBEDDING, HEAD)}
    tables[HEAD] *= shape.hidden**-0.5
    write("tables", tables, ["model.norm"])
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))


def write_adapter(folder: Path, config: Any, seed: int) -> None:
    """Rank 16 on every linear layer, and small enough that the model still answers much as its base does."""
    shape, random, tensors = read_shape(config), torch.Generator().manual_seed(seed), {}
    for layer in range(shape.layers):
        for name, (outputs, inputs) in _projections(shape, layer).items():
            key = f"base_model.model.{name}"
            tensors[f"{key}.lora_A.weight"] = torch.randn(RANK, inputs, generator=random) * inputs**-0.5
            tensors[f"{key}.lora_B.weight"] = torch.randn(outputs, RANK, generator=random) * 0.01
    targets = [name.rpartition(".")[2] for name in PROJECTIONS]
    # Not through PEFT, which writes the targets in another order each time and so changes the adapter's hash.
    stated = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": RANK, "lora_alpha": RANK, "target_modules": targets}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps(stated))
    save_file(tensors, folder / "adapter_model.safetensors")

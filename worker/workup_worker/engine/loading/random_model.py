"""Random weights in a real model's shape, for timing a device without a download. They run as fast as trained ones."""

import json
import zlib
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import MistralConfig

from workup_worker.engine.models import EMBEDDING, HEAD, NF4_BLOCK, Matrix, ModelSpec

RANK = 16


def mistral_7b() -> Any:
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}
    return MistralConfig(
        vocab_size=32000, num_hidden_layers=32, max_position_embeddings=32768, sliding_window=4096, **sizes
    )


class RandomWeights:
    """NF4 weights that are generated on the device. Each is seeded by its name, so it is the same at every read."""

    head = HEAD

    def __init__(self, spec: ModelSpec, device: torch.device) -> None:
        self._spec, self.device = spec, device
        self._linears = {linear.name: linear for linear in spec.linears}

    def tensor(self, name: str) -> torch.Tensor:
        if name not in (EMBEDDING, HEAD):
            return torch.ones(self._spec.hidden, dtype=torch.bfloat16, device=self.device)
        table = torch.randn(self._spec.vocabulary, self._spec.hidden, dtype=torch.bfloat16, **self._seeded(name))
        return table * self._spec.hidden**-0.5 if name == HEAD else table

    def matrix(self, name: str) -> Matrix:
        outputs, inputs, seeded = self._linears[name].outputs, self._linears[name].inputs, self._seeded(name)
        words = torch.randint(-(2**63), 2**63 - 1, (outputs, inputs // 16), **seeded)
        scales = (0.5 + torch.rand(outputs, inputs // NF4_BLOCK, **seeded)) * inputs**-0.5
        # NF4's values have a mean above 0, which would add up over a row and drown the input.
        signs = torch.randint(2, scales.shape, **seeded) * 2 - 1
        return Matrix(words.view(torch.uint8), scales * signs)

    def _seeded(self, name: str) -> dict[str, Any]:
        return {"generator": torch.Generator(self.device).manual_seed(zlib.crc32(name.encode())), "device": self.device}


def write_adapter(folder: Path, spec: ModelSpec, seed: int) -> None:
    """Writes a rank-16 adapter on every linear layer, weak enough that the model still answers much like its base."""
    random, tensors = torch.Generator().manual_seed(seed), {}
    # The last part of a fused layer ends where the whole does.
    for linear in {each.name: each for each in sorted(spec.linears, key=lambda each: each.first)}.values():
        key = f"base_model.model.{linear.name}"
        tensors[f"{key}.lora_A.weight"] = torch.randn(RANK, linear.inputs, generator=random) * linear.inputs**-0.5
        tensors[f"{key}.lora_B.weight"] = torch.randn(linear.first + linear.outputs, RANK, generator=random) * 0.01
    targets = sorted({linear.name.rpartition(".")[2] for linear in spec.linears})
    # PEFT is not used here, because it writes the targets in a different order each time, which changes the hash.
    stated = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": RANK, "lora_alpha": RANK, "target_modules": targets}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps(stated))
    save_file(tensors, folder / "adapter_model.safetensors")

"""Writes random weights as a checkpoint that both runners load."""

import itertools
import json
from pathlib import Path
from typing import Any

import torch
from bitsandbytes import functional
from safetensors.torch import save_file

from workup_worker.engine.loading.checkpoint import nf4_entries
from workup_worker.engine.loading.random_model import RandomWeights
from workup_worker.engine.models import EMBEDDING, HEAD, NF4_BLOCK, NF4_VALUES, Linear, ModelSpec, Norm
from workup_worker.engine.runners.plain import nf4_config


def write_base(folder: Path, config: Any, spec: ModelSpec) -> None:
    """Writes NF4 weights, with one file for each linear layer, so that it needs little time, memory and disk."""
    weights = RandomWeights(spec, torch.device("cpu"))
    config.quantization_config = nf4_config(torch.bfloat16).to_dict()
    config.save_pretrained(folder)

    def entries(linear: Linear) -> dict[str, torch.Tensor]:
        matrix = weights.matrix(linear.name)
        assert matrix.scales is not None
        state = functional.QuantState(
            matrix.scales.flatten(), torch.Size(matrix.size), torch.tensor(NF4_VALUES), NF4_BLOCK, "nf4", torch.bfloat16
        )
        return nf4_entries(f"{linear.name}.weight", matrix.values.view(-1, 1), state)

    rest = {name: weights.tensor(name) for name in (EMBEDDING, HEAD, *(norm.weight for norm in spec.of_type(Norm)))}
    files: dict[str, str] = {}
    for part, tensors in enumerate(itertools.chain([rest], map(entries, spec.linears))):
        save_file(tensors, folder / f"model-{part}.safetensors", {"format": "pt"})
        files |= dict.fromkeys(tensors, f"model-{part}.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))

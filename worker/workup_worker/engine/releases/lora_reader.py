"""Reads a plain LoRA adapter to the same bytes as PEFT's loader, in a fraction of the time.

PEFT still decides which layers an adapter applies to and how it is scaled, but only once for each config, since a
retrained adapter usually has the same config as the last. The answer is cached on disk, so a restart need not import
PEFT. A file whose tensors are not exactly the expected ones goes through PEFT's own loader, which converts or refuses
it.
"""

import json
import warnings
from functools import partial
from typing import Any

import torch
from safetensors.torch import load_file

from workup_worker.engine.loading.checkpoint import Checkpoint
from workup_worker.engine.loading.peft_methods import read_adapter_config
from workup_worker.engine.loading.reference_cache import entry_name
from workup_worker.engine.models import Adapter, as_lora, text_name
from workup_worker.engine.types import ModelSource


def read_adapter(config: Any, weights: Checkpoint, stage: str, adapter: ModelSource) -> Adapter:
    """The adapter must be one that the fast runner supports. Raises SetupError."""
    try:
        settings = _canonical_config(adapter)
        found = weights.tensor_cache.get_or_create(
            entry_name("sites", settings), partial(_find_target_layers, config, settings)
        )
        tensors = load_file(adapter.folder / "adapter_model.safetensors")
    except Exception:  # PEFT's loader, below, hits the same error and names the cause.
        found, tensors = {}, {}
    sites, wanted = {name: site.tolist() for name, site in found.items()}, dict[str, tuple[float, float]]()
    for name, (rank, inputs, outputs, _) in sites.items():
        wanted |= {_key(name, "A"): (rank, inputs), _key(name, "B"): (outputs, rank)}
    if not wanted or wanted != {key: tensor.shape for key, tensor in tensors.items()}:
        from workup_worker.engine.loading.reference import ReferenceModel

        return ReferenceModel(config, weights, {stage: adapter}).adapter(stage)
    return {
        text_name(name): as_lora(tensors[_key(name, "A")], tensors[_key(name, "B")], scaling)
        for name, (*_, scaling) in sites.items()
    }


def _key(layer: str, half: str) -> str:
    return f"base_model.model.{layer}.lora_{half}.weight"


def _find_target_layers(config: Any, settings: str) -> dict[str, torch.Tensor]:
    """Returns the rank, inputs, outputs and scaling of each layer that the adapter applies to."""
    from peft import LoraConfig, inject_adapter_in_model
    from peft.tuners.lora import LoraLayer

    from workup_worker.engine.loading.reference import empty_network

    with warnings.catch_warnings(action="ignore"), torch.device("meta"):
        lora = LoraConfig.from_peft_type(**json.loads(settings) | {"init_lora_weights": False})
        network = inject_adapter_in_model(lora, empty_network(config), "it")
    return {
        name: torch.tensor([each.r["it"], each.in_features, each.out_features, each.scaling["it"]], dtype=torch.float64)
        for name, each in network.named_modules()
        if isinstance(each, LoraLayer) and text_name(name).startswith("model.layers.")
    }


def _canonical_config(adapter: ModelSource) -> str:
    """Sorts the targets, which PEFT saves in any order.

    Keys are not sorted, as the order of a `rank_pattern` matters.
    """
    settings = read_adapter_config(adapter)
    if isinstance(targets := settings.get("target_modules"), list):
        settings["target_modules"] = sorted(targets)
    return json.dumps(settings)

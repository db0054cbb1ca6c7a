"""Reads plain LoRA to the same bytes as a start does, in a small part of the time.

PEFT still says where an adapter sits and how it is scaled, but once for each config: a team's next adapter mostly has
the last one's. The answer is kept on disk, so a restart need not import PEFT. A file whose tensors are not exactly
those goes through PEFT's own loader, which converts or refuses it.
"""

import json
import warnings
from functools import partial
from typing import Any

import torch
from safetensors.torch import load_file

from workup_worker.engine.loading.checkpoint import Checkpoint
from workup_worker.engine.loading.methods import read_config
from workup_worker.engine.loading.reference_cache import entry_name
from workup_worker.engine.models import Adapter, as_lora, text_name
from workup_worker.engine.types import Source


def read_adapter(config: Any, weights: Checkpoint, stage: str, adapter: Source) -> Adapter:
    """Takes one that the fast runner covers. Raises SetupError."""
    try:
        settings = _canonical(adapter)
        found = weights.stash.fetch(entry_name("sites", settings), partial(_find_sites, config, settings))
        tensors = load_file(adapter.folder / "adapter_model.safetensors")
    except Exception:  # PEFT's loader meets the same, and names the cause.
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


def _find_sites(config: Any, settings: str) -> dict[str, torch.Tensor]:
    """For each layer that the adapter sits on: its rank, inputs, outputs and scaling."""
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


def _canonical(adapter: Source) -> str:
    """PEFT saves its set of targets in any order. The order of a `rank_pattern` counts."""
    settings = read_config(adapter)
    if isinstance(targets := settings.get("target_modules"), list):
        settings["target_modules"] = sorted(targets)
    return json.dumps(settings)

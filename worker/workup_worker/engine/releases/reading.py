"""Reads plain LoRA to the same bytes as a start does, in a small part of the time.

PEFT still says where an adapter sits and how it is scaled, but once for each config: a team's next adapter mostly has
the last one's. A file whose tensors are not exactly those goes through PEFT's own loader, which converts or refuses it.
"""

import json
import warnings
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import LoraLayer
from safetensors.torch import load_file

from workup_worker.engine.loading.methods import read_config
from workup_worker.engine.loading.reference import ReferenceModel, as_lora, empty_network
from workup_worker.engine.models import Adapter, Weights, text_name
from workup_worker.engine.types import Source

_CONFIGS = 8


class _Site(NamedTuple):
    """One layer's keys in the file, with their shapes."""

    shapes: dict[str, torch.Size]
    scaling: float


class Reader:
    def __init__(self, config: Any, weights: Weights) -> None:
        self._config, self._weights = config, weights
        self._sites = lru_cache(_CONFIGS)(self._find_sites)

    def read(self, stage: str, adapter: Source) -> Adapter:
        """Takes one that the fast runner covers. Raises SetupError."""
        try:
            sites, tensors = self._sites(_canonical(adapter)), load_file(adapter.folder / "adapter_model.safetensors")
        except Exception:  # PEFT's loader meets the same, and names the cause.
            sites, tensors = {}, {}
        wanted = {key: shape for site in sites.values() for key, shape in site.shapes.items()}
        if not wanted or wanted != {key: tensor.shape for key, tensor in tensors.items()}:
            return ReferenceModel(self._config, self._weights, {stage: adapter}).adapter(stage)
        halves = {name: [tensors[key] for key in site.shapes] for name, site in sites.items()}
        return {name: as_lora(down, up, sites[name].scaling) for name, (down, up) in halves.items()}

    def _find_sites(self, settings: str) -> dict[str, _Site]:
        with warnings.catch_warnings(action="ignore"), torch.device("meta"):
            config = LoraConfig.from_peft_type(**json.loads(settings) | {"init_lora_weights": False})
            network = inject_adapter_in_model(config, empty_network(self._config), "it")
        layers = {name: layer for name, layer in network.named_modules() if isinstance(layer, LoraLayer)}
        return {
            text_name(name): _Site(
                {
                    f"base_model.model.{name}.{half}.weight": getattr(layer, half)["it"].weight.shape
                    for half in ("lora_A", "lora_B")
                },
                layer.scaling["it"],
            )
            for name, layer in layers.items()
            if text_name(name).startswith("model.layers.")
        }


def _canonical(adapter: Source) -> str:
    """PEFT saves its set of targets in any order. The order of a `rank_pattern` counts."""
    settings = read_config(adapter)
    if isinstance(targets := settings.get("target_modules"), list):
        settings["target_modules"] = sorted(targets)
    return json.dumps(settings)

"""What the fast runner takes from the reference model, kept on disk.

PEFT and transformers' model classes take seconds to import, so they are imported only for what is not there yet.
"""

from importlib.metadata import version
from typing import Any

import torch

from workup.types import hash_structure
from workup_worker.engine.loading.tensor_cache import TensorCache
from workup_worker.engine.models import Adapter, Lora, ModelSpec, Weights
from workup_worker.engine.types import ModelSource


def entry_name(kind: str, *key: Any) -> str:
    libraries = [torch.__version__, version("transformers"), version("peft")]
    return f"{kind}-{hash_structure([libraries, *key])[:32]}"


def reference_outputs(
    config: Any,
    weights: Weights,
    tensor_cache: TensorCache,
    sources: dict[str, ModelSource],
    tokens: list[int],
    last: int,
) -> tuple[list[Adapter], torch.Tensor]:
    """Returns the adapters as PEFT reads them, and the logits of the `last` tokens under each, the bare base first.

    Each adapter is cached separately, so that a start builds the reference model only for the new ones.
    """
    names = {stage: entry_name("adapter", tokens, last, stage and sources[stage].sha256) for stage in (None, *sources)}
    entries = {stage: tensor_cache.get(name) or {} for stage, name in names.items()}
    if new := [stage for stage, entry in entries.items() if not entry]:
        from workup_worker.engine.loading.reference import ReferenceModel

        reference = ReferenceModel(config, weights, {stage: sources[stage] for stage in new if stage})
        for stage, logits in zip(new, reference.logits(tokens, new, last), strict=True):
            tensors = {"logits": logits.clone()}
            for name, lora in (reference.adapter(stage) if stage else {}).items():
                tensors |= {f"{name} down": lora.down, f"{name} up": lora.up}
            entries[stage] = tensor_cache.put(names[stage], tensors)
    return list(map(_adapter_in, entries.values())), torch.stack([entry["logits"] for entry in entries.values()])


def _adapter_in(entry: dict[str, torch.Tensor]) -> Adapter:
    names = (key.removesuffix(" down") for key in entry if key.endswith(" down"))
    return {name: Lora(entry[f"{name} down"], entry[f"{name} up"]) for name in names}


def cached_rotary_table(config: Any, spec: ModelSpec, tensor_cache: TensorCache, length: int) -> torch.Tensor:
    """Caches `reference.rotary_table`. The length varies with free memory, so it is rounded up to a power of two."""
    length = min(spec.context, 1 << (length - 1).bit_length())

    def make() -> dict[str, torch.Tensor]:
        from workup_worker.engine.loading.reference import rotary_table

        return {"table": rotary_table(config, spec, length)}

    return tensor_cache.get_or_create(entry_name("rotary", length, torch.backends.cpu.get_cpu_capability()), make)[
        "table"
    ]

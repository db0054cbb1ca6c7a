"""Checks that loading an adapter of any kind changes nothing that the model already had."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

# Tensors are read in pieces of this many elements, so that no check needs a second copy of one.
_CHUNK_ELEMENTS = 1 << 20
# The most that a round trip through bfloat16 or float16 can change a weight.
_RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING = 2**-7, 2**-24


class ModelChanged(Exception):
    """Its message is the name of the first weight or layer that changed."""


@contextlib.contextmanager
def forbid_base_changes(model: nn.Module) -> Iterator[None]:
    """Raises ModelChanged if the block rewrites a weight or removes a layer. It may add either, and may wrap layers."""
    before = {module: (name, _checksums(module)) for name, module in model.named_modules()}
    owned = {id(weight) for weight in model.parameters()}

    def skip_copies(module: nn.Module, saved: dict[str, torch.Tensor], prefix: str, *_: Any) -> None:
        # PEFT saves the base's embeddings beside a LoRA on them, in the precision of the training.
        for name, weight in module.named_parameters(prefix.rstrip("."), remove_duplicate=False):
            if id(weight) in owned and name in saved and _is_copy(saved[name], weight):
                del saved[name]

    with model.register_load_state_dict_pre_hook(skip_copies):
        yield
    present = set(model.modules())
    for module, (name, checksums) in before.items():
        if checksums and module not in present:
            raise ModelChanged(name)
        now = _checksums(module)
        for key, checksum in checksums.items():
            if now.get(key, checksum) != checksum:
                raise ModelChanged(f"{name}.{key}")


def _checksums(module: nn.Module) -> dict[str, list[int]]:
    """Returns checksums of the module's own tensors, except offloaded ones, which have no values to read."""
    tensors = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
    return {name: _checksum(tensor) for name, tensor in tensors if not tensor.is_meta}


def _checksum(tensor: torch.Tensor) -> list[int]:
    tensor = tensor.detach().as_subclass(torch.Tensor)
    # A broadcast tensor, such as a placeholder for a weight on disk, is read once.
    tensor = tensor[tuple(slice(None) if stride else slice(1) for stride in tensor.stride())]
    return [_weighted_sum(chunk) for chunk in tensor.flatten().split(_CHUNK_ELEMENTS)]


def _weighted_sum(chunk: torch.Tensor) -> int:
    """Sums the bytes as 64-bit words, each times an odd number for its position. This is exact on any device."""
    words = torch.zeros(chunk.nbytes // 8 + 1, dtype=torch.int64, device=chunk.device)
    words.view(chunk.dtype)[: len(chunk)] = chunk
    return int(words.mul_(torch.arange(1, 2 * len(words), 2, device=chunk.device)).sum())


def _is_copy(saved: torch.Tensor, weight: torch.Tensor) -> bool:
    if saved.shape != weight.shape or weight.is_meta or not weight.is_floating_point():
        return False
    pairs = zip(saved.flatten().split(_CHUNK_ELEMENTS), weight.detach().flatten().split(_CHUNK_ELEMENTS), strict=True)
    return all(
        torch.allclose(ours.float(), theirs.to(ours.device).float(), _RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING)
        for theirs, ours in pairs
    )

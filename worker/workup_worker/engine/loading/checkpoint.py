"""The base model's weights, one at a time, so that loading never holds more than one of them unquantised.

bitsandbytes takes over a second to import, so it is imported only to quantise.
"""

import contextlib
import json
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from workup.system import Settings
from workup.types import hash_structure
from workup_worker.engine.loading.files import matching_files, read_json
from workup_worker.engine.loading.tensor_cache import TensorCache
from workup_worker.engine.models import EMBEDDING, HEAD, NF4_BLOCK, Matrix, Unsupported, text_name
from workup_worker.engine.types import ModelSources

_PACKED_STATE = "quant_state.bitsandbytes__nf4"


@contextlib.contextmanager
def _unsupported_if_unreadable(file: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # The worker then falls back to the plain runner, which reads the same file and reports transformers'
        # explanation.
        raise Unsupported(f"it cannot read {file.name} ({type(error).__name__})") from None


def _unpickle(file: Path) -> dict[str, torch.Tensor]:
    return dict(torch.load(file, map_location="cpu", mmap=True, weights_only=True))


def tensor_names(folder: Path, patterns: tuple[str, ...]) -> dict[str, Path]:
    """Returns each tensor's file, among the files of the first pattern that matches any."""
    files = next((found for pattern in patterns if (found := matching_files(folder, [pattern]))), [])
    for pattern in patterns:
        # A folder may also hold variants, or the shards of an earlier save. Only the files that transformers reads are
        # kept.
        whole = folder / pattern.replace("*", "")
        if whole in files:
            files = [whole]
        elif files and files[0].match(pattern) and (index := Path(f"{whole}.index.json")).is_file():
            listed = set(read_json(index).get("weight_map", {}).values())
            files = [file for file in files if file.name in listed]
    names: dict[str, Path] = {}
    for file in files:
        with _unsupported_if_unreadable(file):
            keys = _unpickle(file) if file.suffix == ".bin" else safe_open(file, "pt").keys()
            names.update(dict.fromkeys(keys, file))
    return names


class Checkpoint:
    def __init__(self, settings: Settings, sources: ModelSources, tied: bool) -> None:
        self.device = torch.device(sources.device)
        stored = tensor_names(sources.base.folder, ("model*.safetensors", "pytorch_model*.bin"))
        self._files = {text_name(name): (file, name) for name, file in stored.items()}
        self._stored_as_nf4 = any(name.endswith(_PACKED_STATE) for name in self._files)
        self.quantised = settings.quantization == "nf4" or self._stored_as_nf4
        self.head = EMBEDDING if tied and HEAD not in self._files else HEAD
        quantiser = version("bitsandbytes") if self.quantised and not self._stored_as_nf4 else None
        key = hash_structure([sources.base.sha256, self.quantised, self.device.type, quantiser])
        self.tensor_cache = TensorCache(settings.cache_dir / "weights" / key[:32])

    def tensor(self, name: str) -> torch.Tensor:
        return self._read(name).to(self.device, torch.bfloat16)

    def matrix(self, name: str) -> Matrix:
        bias = self.tensor(f"{name}.bias") if f"{name}.bias" in self._files else None
        weight = f"{name}.weight"
        if not self.quantised:
            return Matrix(self.tensor(weight), None, bias)
        if self._stored_as_nf4:
            parts = {key: self._read(key) for key in self._files if key.startswith(weight)}
            if f"{weight}.{_PACKED_STATE}" not in parts:
                raise Unsupported("it does not support a checkpoint in which only some layers are quantised")
        else:
            parts = self.tensor_cache.get_or_create(name, lambda: _quantise(weight, self.tensor(weight)))
        state = json.loads(bytes(parts[f"{weight}.{_PACKED_STATE}"].tolist()))
        if state["blocksize"] != NF4_BLOCK:
            raise Unsupported(f"it does not support NF4 in blocks of {state['blocksize']}")
        scales = parts[f"{weight}.absmax"]
        if "nested_blocksize" in state:
            # With double quantisation the scales are themselves codes, with a scale for each block of them and one
            # offset.
            factors = parts[f"{weight}.nested_absmax"].repeat_interleave(state["nested_blocksize"])[: len(scales)]
            scales = (
                parts[f"{weight}.nested_quant_map"].index_select(0, scales.int()) * factors + state["nested_offset"]
            )
        codes, rows = parts[weight].view(torch.uint8), state["shape"][0]
        return Matrix(codes.to(self.device).view(rows, -1), scales.float().to(self.device).view(rows, -1), bias)

    def _read(self, name: str) -> torch.Tensor:
        if name not in self._files:
            raise Unsupported(f"it finds no weight {name}")
        file, name = self._files[name]
        # The file is opened anew each time: pages of an open mapping would pile up in the process's memory.
        with _unsupported_if_unreadable(file):
            return _unpickle(file)[name] if file.suffix == ".bin" else safe_open(file, "pt").get_tensor(name)


def _quantise(name: str, weight: torch.Tensor) -> dict[str, torch.Tensor]:
    from bitsandbytes import functional

    return nf4_entries(name, *functional.quantize_4bit(weight, blocksize=64, quant_type="nf4"))


def nf4_entries(name: str, codes: torch.Tensor, single: Any) -> dict[str, torch.Tensor]:
    """Quantises the scales too, and gives the keys that bitsandbytes gives a weight in a checkpoint."""
    from bitsandbytes import functional

    # The offset of the scales is a mean, whose last bit would depend on the number of threads that sum it.
    offset = torch.tensor(single.absmax.cpu().numpy().mean(dtype="float64"), dtype=torch.float32, device=codes.device)
    scales, second = functional.quantize_blockwise(single.absmax - offset, blocksize=256)
    state = functional.QuantState(scales, single.shape, single.code, 64, "nf4", single.dtype, offset, second)
    return {name: codes} | {f"{name}.{key}": part for key, part in state.as_dict(packed=True).items()}

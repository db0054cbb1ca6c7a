"""Reads a caller's prompt embeddings. No code in the file runs, and no tensor is larger than the file."""

import hashlib
import io
import zipfile

import safetensors.torch
import torch

from workup.errors import JobError
from workup.types import MediaPart
from workup_worker.engine.types import Media

_TYPES = (torch.float32, torch.bfloat16, torch.float16)


def read(medium: MediaPart, width: int) -> torch.Tensor:
    """Returns float32 [tokens, width]. Raises `JobError`."""
    try:
        data = medium.data
        found = _from_torch(data) if data.startswith(b"PK\x03\x04") else _from_safetensors(data)
    except Exception:  # A loader may raise anything, and its message may quote the file.
        raise _refusal("they must be one tensor from `torch.save` or safetensors, in base64") from None
    if type(found) not in (torch.Tensor, torch.nn.Parameter) or found.layout != torch.strided or not found.is_cpu:
        raise _refusal("the file must hold one dense tensor")
    if found.dtype not in _TYPES:
        raise _refusal(f"their type is {str(found.dtype).removeprefix('torch.')}, not float32, bfloat16 or float16")
    rows = found[0] if found.dim() == 3 and len(found) == 1 else found
    if rows.dim() != 2 or not len(rows) or rows.shape[1] != width:
        raise _refusal(f"their shape is {list(found.shape)[:8]}, and this model takes [tokens, {width}]")
    if rows.nbytes > len(data):
        raise _refusal("the tensor repeats its data, so save it after `contiguous()`")
    if not rows.isfinite().all():
        raise _refusal("they hold NaN or infinity")
    return rows.detach().float().contiguous()


def as_media(positions: list[int], tensors: list[torch.Tensor]) -> Media:
    rows = torch.cat(tensors)
    digest = hashlib.sha256(str(positions).encode())
    digest.update(rows.numpy().data)
    return Media(digest.hexdigest(), positions, rows)


def _from_torch(data: bytes) -> torch.Tensor:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > len(data):
            raise ValueError("`torch.save` does not compress.")
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def _from_safetensors(data: bytes) -> torch.Tensor:
    (tensor,) = safetensors.torch.load(data).values()
    return tensor


def _refusal(cause: str) -> JobError:
    return JobError("invalid_media", f"The prompt embeddings are refused: {cause}.")

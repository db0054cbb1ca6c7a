"""How many pages the key-value cache gets, so that a full cache still fits in the device's memory."""

from pathlib import Path

import psutil
import torch

from workup.errors import SetupError
from workup.system import Settings
from workup_worker.engine.backends.interface import pages_for

MB = 1 << 20
TOKENS_PER_SLOT = 2048
# This much memory is left free for a step's activations and logits.
_HEADROOM = 512 * MB
_CGROUP = Path("/sys/fs/cgroup")


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(device)[0]
    free = psutil.virtual_memory().available
    try:
        limit = int((_CGROUP / "memory.max").read_text())
        usage = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())
        return min(free, limit - int(usage["anon"]))
    except (OSError, ValueError, KeyError):
        return free


def count_pages(settings: Settings, page_bytes: int, context: int, free: int, fewest: int) -> int:
    """`free` is the device's free memory with the weights loaded. `fewest` is the number that the self-check needs."""
    if settings.kv_cache_mb is None:
        # There should be room for one job that fills the context, and for a job of typical length in every slot.
        wanted = pages_for(max(context, settings.slots * TOKENS_PER_SLOT))
        return max(fewest, min(wanted, free // 2 // page_bytes))
    asked = settings.kv_cache_mb * MB
    if asked > free - _HEADROOM:
        raise SetupError(
            f"WORKUP_KV_CACHE_MB is {settings.kv_cache_mb}, but only {max(0, free - _HEADROOM) // MB} MB are free "
            "beside the model. Lower it, or unset it."
        )
    if asked < fewest * page_bytes:
        raise SetupError(
            f"WORKUP_KV_CACHE_MB is {settings.kv_cache_mb}, but this model needs at least "
            f"{-(-fewest * page_bytes // MB)}. Raise it, or unset it."
        )
    return asked // page_bytes

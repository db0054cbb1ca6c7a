"""The fast runner's GPU kernels, in Triton.

The order of every sum depends only on a weight's shape and a token's position. No kernel uses an atomic.
"""

import importlib.util
import os
import shutil

import torch

from workup_worker.engine.models import Unsuited

# Earlier cards have no tensor cores for bfloat16.
OLDEST = (8, 0)


def require(device: torch.device) -> None:
    if importlib.util.find_spec("triton") is None:
        raise Unsuited("Triton is not installed")
    from triton import knobs

    if knobs.runtime.interpret:
        if device.type != "cpu":
            raise Unsuited("TRITON_INTERPRET is set, which would run its kernels on the CPU")
    elif device.type != "cuda":
        raise Unsuited(f"it runs on {device} only in Triton's interpreter (TRITON_INTERPRET=1)")
    elif torch.version.hip:
        raise Unsuited("it runs only on NVIDIA's cards")
    elif (found := torch.cuda.get_device_capability(device)) < OLDEST:
        name = torch.cuda.get_device_name(device)
        raise Unsuited(f"it needs compute capability 8.0 or later, and the {name} has {found[0]}.{found[1]}")
    elif not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        raise Unsuited("Triton needs a C compiler, and neither gcc nor clang is installed")

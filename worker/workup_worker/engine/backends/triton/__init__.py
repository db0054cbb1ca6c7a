"""The fast runner's GPU kernels, in Triton.

The order of every sum depends only on a weight's shape and a token's position. No kernel uses an atomic.
"""

import importlib.util
import os
import shutil

import torch

from workup_worker.engine.models import Unsupported

# Earlier cards have no tensor cores for bfloat16.
MIN_COMPUTE_CAPABILITY = (8, 0)


def require(device: torch.device) -> None:
    if importlib.util.find_spec("triton") is None:
        raise Unsupported("Triton is not installed")
    from triton import knobs

    if knobs.runtime.interpret:
        if device.type != "cpu":
            raise Unsupported("TRITON_INTERPRET is set, which would run its kernels on the CPU")
    elif device.type != "cuda":
        raise Unsupported(f"it runs on {device} only in Triton's interpreter (TRITON_INTERPRET=1)")
    elif torch.version.hip:
        raise Unsupported("it runs only on NVIDIA's cards")
    elif (found := torch.cuda.get_device_capability(device)) < MIN_COMPUTE_CAPABILITY:
        name = torch.cuda.get_device_name(device)
        raise Unsupported(f"it needs compute capability 8.0 or later, and the {name} has {found[0]}.{found[1]}")
    elif not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        raise Unsupported("Triton needs a C compiler, and neither gcc nor clang is installed")

"""The least time that the speed benchmark's jobs could take, from this machine's bandwidth and arithmetic rate."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from transformers import AutoConfig

from workup_worker.engine import models
from workup_worker.engine.backends.cpu.matmul import NF4_BLOCK, kernel_path
from workup_worker.engine.backends.cpu.packing import map_zeroed
from workup_worker.engine.backends.cpu.thread_pool import count_threads
from workup_worker.engine.backends.cpu.vectors import llvm_intrinsic, load, reduce_sum, splat

from .workload import Workload

_RANK, _SUMS, _LOOPS, _BYTES = 16, 12, 2_000_000, 512 << 20
_PAIRS = "vpmaddwd %ymm14, %ymm15, %ymm13; vpaddd %ymm13, %ymm{0}, %ymm{0}"
_WINOGRAD = (
    "vpaddw %ymm14, %ymm15, %ymm12; vpaddw %ymm15, %ymm14, %ymm13; "
    "vpmaddwd %ymm12, %ymm13, %ymm13; vpaddd %ymm13, %ymm{0}, %ymm{0}"
)
# By kernel path: the ways to add to one sum with nothing but registers, and how many products each takes.
_MULTIPLY_ADD_LOOPS = {
    "avx512bf16": {"vdpbf16ps %zmm14, %zmm15, %zmm{0}": 32},
    "avx512bw": {"vfmadd231ps %zmm14, %zmm15, %zmm{0}": 16},
    "avx2": {_PAIRS: 16, _WINOGRAD: 32},
}


def _rate(task: Callable[[int], object], amount: float) -> float:
    """Returns the amount done in a second on all threads. It is the best of 20 rounds, as a shared machine varies."""
    threads, seconds = count_threads(), []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(20):
            began = time.perf_counter()
            list(pool.map(task, range(threads)))
            seconds.append(time.perf_counter() - began)
    return threads * amount / min(seconds)


def _products_a_second(way: str, products: int) -> float:
    binding.initialize_native_asmparser()
    loop = "".join(way.format(register) + "; " for register in range(_SUMS))
    code = f"vzeroall; mov $${_LOOPS}, %eax; 1: {loop} dec %eax; jnz 1b; vzeroupper"
    changed = ",".join(f"~{{{name}}}" for name in ("eax", "flags", *(f"xmm{number}" for number in range(16))))

    @llvm_intrinsic(types.void())
    def spin(builder: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), code, changed, [], side_effect=True)

    return _rate(numba.njit(nogil=True)(lambda _: spin()), _LOOPS * _SUMS * products)


@numba.njit(nogil=True)
def _read(address: int) -> float:
    sums = splat(0.0)
    for offset in range(0, _BYTES, 256):
        sums = sums + load(address + offset)
    return reduce_sum(sums)


def _bytes_a_second() -> float:
    memory = map_zeroed(count_threads() * _BYTES)
    memory.view(np.float32)[:] = 1
    return _rate(lambda thread: _read(memory.ctypes.data + thread * _BYTES), _BYTES)


def _common_prefix_length(first: list[int], second: list[int]) -> int:
    return next(at for at, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1])


def share(workload: Workload) -> dict[str, Any]:
    """It counts the products with weights and adapters alone, less those of cached prefixes, and no drafts."""
    if "workup" not in workload.results or kernel_path() not in _MULTIPLY_ADD_LOOPS:
        raise SystemExit("The part `limit` needs the part `workup` first, and a CPU with AVX2.")
    arithmetic, bandwidth = (
        max(_products_a_second(*way) for way in _MULTIPLY_ADD_LOOPS[kernel_path()].items()),
        _bytes_a_second(),
    )
    spec = models.describe(AutoConfig.from_pretrained(workload.model))
    base, head = sum(each.inputs * each.outputs for each in spec.linears), spec.hidden * spec.vocabulary
    adapter = _RANK * sum(each.inputs + each.outputs for each in spec.linears)
    step_bytes = base * NF4_BLOCK / 4096 + 2 * (adapter + head)
    cached = {job.stage: workload.tokens(job) for job in workload.warm_up}

    found: dict[str, Any] = {
        "kernels": kernel_path(),
        "products_a_second": round(arithmetic),
        "bytes_a_second": round(bandwidth),
    }
    for name, timing in workload.results["workup"].items():
        written = timing["tokens"]
        prompts = [(workload.tokens(job), cached[job.stage]) for job in workload.jobs[: len(written)]]
        read = sum(len(tokens) - _common_prefix_length(tokens, known) for tokens, known in prompts)
        steps = sum(written) if name == "one" else max(written)
        decoding = max(sum(written) * (base + adapter + head) / arithmetic, steps * step_bytes / bandwidth)
        seconds = read * (base + adapter) / arithmetic + decoding
        found[name] = {"seconds": round(seconds, 2), "share": round(seconds / timing["seconds"], 2)}
    return found

"""Compiles the back end for NVIDIA architectures, with no GPU, and prints what is in each kernel's machine code.

The real back end is built at Mistral-7B's shape and takes its real steps, so these are the very variants that it
would launch. Each launch compiles and does nothing more. Run it in a process without TRITON_INTERPRET.
"""

import dataclasses
import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from tests.worker.engine.backends.triton import machine_code
from workup.types import Generation
from workup_worker.engine.backends.interface import Batch, PlacedChunk
from workup_worker.engine.backends.triton import attention, graphs, matmul, sampling, tiles
from workup_worker.engine.backends.triton.backend import TritonBackend
from workup_worker.engine.decode.sampler import Sampler
from workup_worker.engine.decode.sampling_batch import SamplingBatch
from workup_worker.engine.models.spec import (
    Activation,
    Attention,
    GatedActivation,
    Linear,
    ModelSpec,
    Norm,
    ResidualAdd,
)
from workup_worker.engine.models.weights import HEAD, Matrix, Model
from workup_worker.engine.types import Chunk

HIDDEN, INNER, KEYS, VOCABULARY = 4096, 14336, 1024, 32000
LAYER = (
    Norm("first", 1e-5),
    Attention((Linear("q", HIDDEN, HIDDEN), Linear("k", KEYS, HIDDEN), Linear("v", KEYS, HIDDEN)), 0, 0.1, 4096),
    ResidualAdd((Linear("o", HIDDEN, HIDDEN),)),
    Norm("second", 1e-5),
    GatedActivation((Linear("gate", INNER, HIDDEN), Linear("up", INNER, HIDDEN)), Activation(1, 0)),
    ResidualAdd((Linear("down", HIDDEN, INNER),)),
)
SPEC = ModelSpec(HIDDEN, 32, 8, 128, VOCABULARY, 4096, (*LAYER, Norm("last", 1e-5)))


def blank(*size, dtype=torch.bfloat16):
    return torch.empty(size, dtype=dtype)


class Blank:
    device, head = torch.device("cpu"), HEAD

    def tensor(self, name):
        return blank(VOCABULARY, HIDDEN) if name.endswith("weight") else blank(HIDDEN)

    def matrix(self, name):
        [(outputs, inputs)] = [(each.outputs, each.inputs) for each in SPEC.linears if each.name == name]
        return Matrix(blank(outputs, inputs // 2, dtype=torch.uint8), blank(outputs, inputs // 64, dtype=torch.float32))


def compiling_for(architecture):
    """From now on a launch only compiles. The kernels gather in the result, by their hashes."""
    kernels = {}

    def launcher(function, grid):
        def launch(*args, **options):
            kernel = function.run(*args, grid=grid, warmup=True, **options)
            kernels[kernel.hash] = kernel

        return launch

    triton.JITFunction.__getitem__ = launcher
    target = GPUTarget("cuda", architecture, 32)
    # Triton keeps a target for each device, so each architecture is a device of its own.
    driver = {"get_current_target": lambda: target, "get_current_device": lambda: architecture}
    triton.runtime.driver.set_active(SimpleNamespace(**driver, get_current_stream=lambda _: 0))
    return kernels


def take_steps():
    backend, batch = TritonBackend(Model(SPEC, Blank(), [{}])), Batch(32, 4096, 16)
    backend.multiply._rejected.clear()  # Nothing ran, so what it compared was whatever lay in memory.
    backend.allocate(16, batch, torch.empty(4096, 2, 64))
    vocabulary = SimpleNamespace(size=VOCABULARY, eos=[2], pieces=[b""] * VOCABULARY)
    sampler = Sampler(Generation(raw_prompt=""), vocabulary, [], None)
    for rows in graphs.SIZES:
        batch.fill([PlacedChunk(chunk := Chunk(0, 0, [1] * rows, rows, sampler), 1, list(range(16)))])
        logits = backend.run(batch)
        scratch = torch.empty(rows, sampling.padded(VOCABULARY))
        sampling.sample_into(logits, SamplingBatch([chunk]), scratch, blank(rows, 2, dtype=torch.int32))
    return backend


def inputs_of(backend):
    return backend.adapters.inputs(0, blank(1, HIDDEN), blank(1, dtype=torch.int32))


def multiply(backend, tile):
    backend.multiply(backend.layers[LAYER[1]], inputs_of(backend), tile)


@triton.jit
def not_awaited(products):
    return products


def build_all(architectures):
    found = {}
    for architecture in architectures:
        found[architecture] = compiling_for(architecture)
        backend = take_steps()
    found["others for 90"] = compiling_for(90)
    # Only attention and the matmul have Hopper's products. These are their forms for other models and the benchmark.
    for size, cap in (64, None), (256, 50.0):
        spec = dataclasses.replace(SPEC, heads=HIDDEN // size, kv_heads=KEYS // size, head_size=size)
        step, tables, scratch = dataclasses.replace(LAYER[1], cap=cap), backend._tables, backend._lanes
        attention.attend(spec, step, blank(1, HIDDEN), blank(1), tables, 1, scratch, scratch, inputs_of(backend))
    for lookup in "constants", "table":
        multiply(backend, dataclasses.replace(tiles.SMALLEST, depth=64, lookup=lookup))
    # A layer that is not quantised, with adapters.
    backend.layers[LAYER[1]] = dataclasses.replace(layer := backend.layers[LAYER[1]], values=blank(1, 1), scales=None)
    for tile in tiles.TILES.values():
        multiply(backend, tile)

    found["not awaited"], backend.layers[LAYER[1]] = compiling_for(90), layer
    matmul._wait_for_products, matmul._project = not_awaited, triton.jit(matmul._project.fn)
    multiply(backend, tiles.SMALLEST)
    return found


def inspect(kernel):
    is_read = "wgmma" in kernel.asm["ptx"] or "prmt" in kernel.asm["ttir"]
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        dump = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
        program = machine_code.disassemble(file.name) if is_read else []
    used = dict(re.findall(r"(REG|STACK|LOCAL):(\d+)", dump))
    instructions = set(re.findall(r"^\s*(?:@!?%?\w+ )?([a-z]+)[. ]", kernel.asm["ptx"], re.MULTILINE))
    return {
        "name": kernel.name,
        "target": re.search(r"^\.target sm_(\d+)", kernel.asm["ptx"], re.MULTILINE)[1],
        "constants": {kernel.src.fn.arg_names[at]: str(each) for (at,), each in kernel.src.constants.items()},
        "registers": int(used["REG"]),
        "spilled": int(used["STACK"]) + int(used["LOCAL"]),
        "shared": kernel.metadata.shared,
        "products": len(re.findall(r"\btt\.dot\b", kernel.asm["ttir"])),
        "products_off_tensor_cores": len(re.findall(r"tt\.dot .*-> tensor<\w+, #blocked", kernel.asm["ttgir"])),
        "instructions": sorted(instructions),
        "races": machine_code.races(program),
        "nf4_loop": machine_code.nf4_loop(program),
        "threads": 32 * kernel.metadata.num_warps,
    }


if __name__ == "__main__":
    builds = build_all(map(int, sys.argv[1:]))
    print(json.dumps({name: list(map(inspect, kernels.values())) for name, kernels in builds.items()}))

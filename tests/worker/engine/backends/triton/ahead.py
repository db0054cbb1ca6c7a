"""Compiles the back end for NVIDIA architectures, with no GPU, and prints what `cuobjdump` finds in each kernel.

The real back end is built at Mistral-7B's shape and takes its real steps, so these are the very variants that it
would launch. Each launch compiles and does nothing more. Run it in a process without TRITON_INTERPRET.
"""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from workup.types import Generation
from workup_worker.engine.backends.interface import Batch, Placed
from workup_worker.engine.backends.triton import graphs, sampling
from workup_worker.engine.backends.triton.backend import TritonBackend
from workup_worker.engine.decode.draws import Draws
from workup_worker.engine.decode.sampler import Sampler
from workup_worker.engine.models.spec import Activation, Add, Attend, Gate, Linear, Norm, Spec
from workup_worker.engine.models.weights import HEAD, Lora, Matrix, Model
from workup_worker.engine.types import Chunk

HIDDEN, INNER, KEYS, VOCABULARY = 4096, 14336, 1024, 32000
LAYER = (
    Norm("first", 1e-5),
    Attend((Linear("q", HIDDEN, HIDDEN), Linear("k", KEYS, HIDDEN), Linear("v", KEYS, HIDDEN)), 0, 0.1, 4096),
    Add((Linear("o", HIDDEN, HIDDEN),)),
    Norm("second", 1e-5),
    Gate((Linear("gate", INNER, HIDDEN), Linear("up", INNER, HIDDEN)), Activation(1, 0)),
    Add((Linear("down", HIDDEN, INNER),)),
)
SPEC = Spec(HIDDEN, 32, 8, 128, VOCABULARY, 4096, (*LAYER, Norm("last", 1e-5)))


def blank(*size, dtype=torch.bfloat16):
    return torch.empty(size, dtype=dtype)


class Blank:
    device, head = torch.device("cpu"), HEAD

    def tensor(self, name):
        return blank(VOCABULARY, HIDDEN) if name.endswith("weight") else blank(HIDDEN)

    def matrix(self, name):
        [(outputs, inputs)] = [(each.outputs, each.inputs) for each in SPEC.linears if each.name == name]
        return Matrix(blank(outputs, inputs // 2, dtype=torch.uint8), blank(outputs, inputs // 64, dtype=torch.float32))


def compile_all(architecture):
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
    adapter = {each.name: Lora(blank(16, each.inputs), blank(each.outputs, 16)) for each in SPEC.linears}
    backend, batch = TritonBackend(Model(SPEC, Blank(), [{}, adapter])), Batch(32, 4096, 16)
    backend.multiply._refused.clear()  # Nothing ran, so what it compared was whatever lay in memory.
    backend.allocate(16, batch, torch.empty(4096, 2, 64))
    vocabulary = SimpleNamespace(size=VOCABULARY, eos=[2], pieces=[b""] * VOCABULARY)
    sampler = Sampler(Generation(raw_prompt=""), vocabulary, [], None)
    for rows in graphs.SIZES:
        batch.fill([Placed(chunk := Chunk(0, 0, [1] * rows, rows, sampler), 1, list(range(16)))])
        logits = backend.run(batch)
        room = torch.empty(rows, sampling.padded(VOCABULARY))
        sampling.pick(logits, Draws([chunk]), room, blank(rows, 2, dtype=torch.int32))
    return kernels.values()


def inspect(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        dump = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    used = dict(re.findall(r"(REG|STACK|LOCAL):(\d+)", dump))
    instructions = set(re.findall(r"^\s*(?:@!?%?\w+ )?([a-z]+)[. ]", kernel.asm["ptx"], re.MULTILINE))
    return {
        "name": kernel.name,
        "target": re.search(r"^\.target sm_(\d+)", kernel.asm["ptx"], re.MULTILINE)[1],
        "constants": [str(each) for each in kernel.src.constants.values()],
        "registers": int(used["REG"]),
        "spilled": int(used["STACK"]) + int(used["LOCAL"]),
        "shared": kernel.metadata.shared,
        "products": len(re.findall(r"\btt\.dot\b", kernel.asm["ttir"])),
        "products_off_tensor_cores": len(re.findall(r"tt\.dot .*-> tensor<\w+, #blocked", kernel.asm["ttgir"])),
        "instructions": sorted(instructions),
    }


if __name__ == "__main__":
    print(json.dumps({each: [inspect(kernel) for kernel in compile_all(int(each))] for each in sys.argv[1:]}))

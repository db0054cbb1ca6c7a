"""A change of arithmetic must change the fingerprint.

If one of these fails, the change alters outputs. Raise the back end's `arithmetic` in its table, or the sampler's
`VERSION`, and put the new hash here under the new number.
"""

import hashlib
import zlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import MistralConfig

from tests.support.engines import job
from workup_worker.engine import models
from workup_worker.engine.backends import BACKENDS
from workup_worker.engine.backends.interface import Batch, PlacedChunk
from workup_worker.engine.decode import sampler
from workup_worker.engine.models.weights import HEAD, Lora, Matrix, Model
from workup_worker.engine.types import Chunk

# By back end, version and kernel path. The torch back end's bytes are torch's, whose version the fingerprint has.
GOLDEN = {
    ("cpu", 2, "avx512bf16"): "d0e792c8d7e2e81e",
    ("cpu", 2, "avx512bw"): "c0f944ced4a1cfb8",
    ("cpu", 2, "avx2"): "e35f094eee6cc271",
    ("triton", 2, "interpreter"): "14ece2d245c08f35",
}
SAMPLER = {1: "12695942", 2: "12695942", 3: "12695942"}
SIZES = {"hidden_size": 64, "intermediate_size": 1088, "num_attention_heads": 2, "num_key_value_heads": 1}
SPEC = models.describe(MistralConfig(vocab_size=128, num_hidden_layers=1, **SIZES))


def hashed_bytes(name, *size):
    """Bytes from a hash, so that no library's generator or rounding is involved."""
    count = int(np.prod(size))
    return torch.frombuffer(bytearray(hashlib.shake_128(name.encode()).digest(count)), dtype=torch.uint8).view(size)


def hashed_weights(name, *size):
    return ((hashed_bytes(name, *size).float() - 128) / 512).bfloat16()


class Weights:
    device, head = torch.device("cpu"), HEAD

    def tensor(self, name):
        return 1 + hashed_weights(name, 64) if "norm" in name else hashed_weights(name, 128, 64)

    def matrix(self, name):
        [(outputs, inputs)] = [(each.outputs, each.inputs) for each in SPEC.linears if each.name == name]
        return Matrix(
            hashed_bytes(name, outputs, inputs // 2), hashed_weights(f"{name} scales", outputs, inputs // 64).float()
        )


def digest(name):
    adapter = {
        each.name: Lora(
            hashed_weights(f"{each.name} down", 4, each.inputs), hashed_weights(f"{each.name} up", each.outputs, 4)
        )
        for each in SPEC.linears
    }
    backend = BACKENDS[name].build(Model(SPEC, Weights(), [{}, adapter]))
    backend.allocate(2, batch := Batch(1, 70, backend.run_tokens), hashed_weights("turns", 70, 2, 16).float() * 4)
    batch.fill([PlacedChunk(Chunk(0, 0, list(range(70)), 8), 1, [0, 1])])
    key = (
        name,
        BACKENDS[name].arithmetic,
        backend.fingerprint_fields.get("cpu_kernels") or backend.fingerprint_fields["gpu"],
    )
    return key, hashlib.sha256(backend.run(batch).contiguous().numpy()).hexdigest()[:16]


def assert_golden(name):
    key, found = digest(name)
    if key[2] not in {path for *_, path in GOLDEN}:
        pytest.skip(f"no hash is kept for {key[2]}")
    assert found == GOLDEN.get(key)


def test_the_cpu_kernels_arithmetic_is_that_of_their_version():
    assert_golden("cpu")


def test_the_sampler_picks_what_its_version_picked():
    vocabulary, picked = SimpleNamespace(size=500, eos=[]), []
    for options in ({"top_k": 40}, {"top_p": 0.8, "repetition_penalty": 1.2}, {"frequency_penalty": 0.5}):
        chooser = sampler.Sampler(job(do_sample=True, temperature=0.9, seed=3, **options), vocabulary, [1, 2], None)
        for position in range(50):
            picked.append(chooser.choose(hashed_weights(str(position), 500).float().numpy() * 16).token)
            chooser.accept(picked[-1])
    assert f"{zlib.crc32(repr(picked).encode()):08x}" == SAMPLER.get(sampler.VERSION)

"""Every kernel compiles for each generation of card, at Mistral-7B's shape."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import ROOT

# The shared memory that one program may have.
SHARED = {80: 163 * 1024, 86: 99 * 1024, 89: 99 * 1024, 90: 227 * 1024}
PRODUCTS = {"_project", "_shrink", "_attend"}


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path_factory.mktemp("builds"))}
    command = [sys.executable, "-m", "tests.worker.engine.backends.triton.ahead", *map(str, SHARED)]
    done = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("architecture", SHARED)
def test_products_are_on_the_tensor_cores_and_nothing_spills_or_is_atomic(architecture, builds):
    kernels = builds[str(architecture)]
    assert {kernel["target"] for kernel in kernels} == {str(architecture)}
    others = {"_embed", "_add_norm", "_activate", "_rotate", "_merge", "_sample"}
    assert {kernel["name"] for kernel in kernels} == PRODUCTS | others
    # Four tiles, for NF4 and for bfloat16.
    assert sum(kernel["name"] == "_project" for kernel in kernels) == 8
    for kernel in kernels:
        used = set(kernel["instructions"])
        assert bool(used & {"mma", "wgmma"}) == bool(kernel["products"]) == (kernel["name"] in PRODUCTS), kernel
        assert not kernel["products_off_tensor_cores"] and not kernel["spilled"], kernel
        assert "st" in used and not used & {"atom", "red"}, kernel
        assert kernel["shared"] <= SHARED[architecture], kernel

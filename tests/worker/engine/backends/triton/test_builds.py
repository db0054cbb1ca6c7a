"""Every kernel compiles for each generation of card, at Mistral-7B's shape."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.worker.engine.backends.triton import machine_code

# The shared memory that one program may have. sm_86 has sm_89's limits and, for these kernels, its instructions.
SHARED = {80: 163 * 1024, 89: 99 * 1024, 90: 227 * 1024}
PRODUCTS = {"_project", "_shrink", "_attend", "_add_norm", "_activate", "_merge"}


@pytest.fixture(scope="module")
def builds(tmp_path_factory, request):
    """For the cards whose tests were selected, and always for Hopper."""
    chosen = {each.callspec.params.get("architecture") for each in request.session.items if hasattr(each, "callspec")}
    cards = [str(card) for card in SHARED if card in {*chosen, 90}]
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path_factory.mktemp("builds"))}
    command = [sys.executable, "-m", "tests.worker.engine.backends.triton.compile_ahead_of_time", *cards]
    done = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("architecture", [*(pytest.param(card, marks=pytest.mark.slow) for card in (80, 89)), 90])
def test_products_are_on_the_tensor_cores_and_nothing_spills_or_is_atomic(architecture, builds):
    kernels = builds[str(architecture)]
    assert {kernel["target"] for kernel in kernels} == {str(architecture)}
    others = {"_embed", "_rotate", "_gather_normed", "_sample"}
    assert {kernel["name"] for kernel in kernels} == PRODUCTS | others
    # Four tiles, for NF4 and for bfloat16.
    assert sum(kernel["name"] == "_project" for kernel in kernels) == 8
    assert sum(bool(kernel["nf4_loop"]) for kernel in kernels) == 4
    for kernel in kernels:
        used = set(kernel["instructions"])
        assert bool(used & {"mma", "wgmma"}) == bool(kernel["products"]) == (kernel["name"] in PRODUCTS), kernel
        assert not kernel["products_off_tensor_cores"] and not kernel["spilled"], kernel
        assert "st" in used and not used & {"atom", "red"}, kernel
        # The weights go from their codes to the tensor cores within one thread.
        assert not any(name.startswith(("STS", "SHFL")) for name in kernel["nf4_loop"]), kernel
        assert kernel["shared"] <= SHARED[architecture], kernel


def test_no_kernel_for_hopper_touches_the_registers_of_a_running_product(builds):
    kernels = builds["90"] + builds["others for 90"]
    assert sum("wgmma" in kernel["instructions"] for kernel in kernels) == 8 + 1 + 2 + 6
    assert [(kernel["name"], kernel["races"]) for kernel in kernels if kernel["races"]] == []


def test_the_matmul_does_race_without_its_wait(builds):
    [kernel] = builds["not awaited"]
    assert kernel["races"]


PRODUCT, WAIT = "HGMMA.64x16x16.F32.BF16 R24, R32, gdesc[UR4], R24, gsb0", "WARPGROUP.DEPBAR.LE gsb0, 0x"


@pytest.mark.parametrize(
    ("loop", "races"),
    [
        (["MOV R35, R1", PRODUCT, f"{WAIT}0"], False),
        (["MOV R35, R1", PRODUCT, f"{WAIT}1"], True),
        (["MOV R36, R35", PRODUCT], False),
        (["LDS.128 R32, [R1]", PRODUCT, "@P1 BRA `(.L_x_0)", f"{WAIT}0"], True),
        ([PRODUCT, "FADD R1, R31, R1", f"{WAIT}0"], True),
    ],
)
def test_the_check_follows_every_path_and_counts_the_products_that_a_wait_leaves_running(loop, races):
    lines = (f"  /*{at:04x}*/ {each} ;" for at, each in enumerate([*loop, "@P0 BRA `(.L_x_0)", f"{WAIT}0", "EXIT"]))
    assert bool(machine_code.races(machine_code.parse("\n".join([".L_x_0:", *lines])))) == races


def test_the_nf4_loop_takes_at_most_five_and_a_half_instructions_a_weight_on_hopper(builds):
    kernels = [each for each in builds["90"] if each["constants"].get("LOOKUP") == "registers"]
    weights = [int(each["constants"]["COLUMNS"]) * int(each["constants"]["DEPTH"]) for each in kernels]
    counts = [len(each["nf4_loop"]) * each["threads"] / count for each, count in zip(kernels, weights, strict=True)]
    assert len(counts) == 4 and all(3 < count <= 5.5 for count in counts), counts

"""The integer product is exact, at the ends of its range too, whichever way it takes its rows."""

import numba
import numpy as np
import pytest
import torch

from workup_worker.engine.backends.cpu import int16_matmul, packing
from workup_worker.engine.backends.cpu.int16_matmul import ROUNDED_ROW, add_rounded, round_row
from workup_worker.engine.backends.cpu.matmul import NF4_VALUES
from workup_worker.engine.models import Matrix

pytestmark = pytest.mark.skipif(not int16_matmul.USE_INT16, reason="this CPU's kernels multiply in floating point")


@numba.njit
def _multiply(sums, rounded, inputs, block, rows):
    for row in range(rows):
        round_row(rounded + row * ROUNDED_ROW, inputs + row * 128)
    add_rounded(sums, rounded, block, block, rows)


def product(inputs, codes, scales):
    packed = torch.from_numpy((codes[:, 0::2] << 4 | codes[:, 1::2]).astype(np.uint8))
    block = packing.matrix_tiles(Matrix(packed, torch.from_numpy(scales[:, None].copy())))
    sums, rounded = np.zeros((len(inputs), 64), np.float32), np.zeros(len(inputs) * ROUNDED_ROW, np.uint8)
    _multiply(sums.ctypes.data, rounded.ctypes.data, inputs.data_ptr(), block.ctypes.data, len(inputs))
    return sums


@pytest.mark.parametrize("seed", range(5))
def test_any_number_of_rows_gives_the_same_bytes_close_to_float64(seed):
    chance = np.random.default_rng(seed)
    codes, scales = chance.integers(0, 16, (64, 64)), chance.random(64, np.float32) + 0.1
    codes[0], codes[1] = 0, 15
    values = chance.standard_normal((9, 64)) * 10.0 ** chance.integers(-20, 20, (9, 1))
    values[0], values[1], values[2], values[3, 7] = 3, -3, 0, 1000 * values[3, 7]
    inputs = torch.from_numpy(values).bfloat16()
    together = product(inputs, codes, scales)
    for rows in (1, 2, 3):
        apart = np.concatenate([product(part, codes, scales) for part in inputs.split(rows)])
        assert apart.tobytes() == together.tobytes()
    exact = inputs.double().numpy() @ (NF4_VALUES[codes] * scales[:, None]).T
    assert (abs(together - exact) <= 0.006 * abs(values).max(1, keepdims=True)).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_an_input_that_is_not_finite_is_not_rounded_away(value):
    inputs = torch.ones(3, 64, dtype=torch.bfloat16)
    inputs[1, 40] = value
    sums = product(inputs, np.full((64, 64), 9), np.ones(64, np.float32))
    assert np.isfinite(sums).sum(1).tolist() == [64, 0, 64]

"""Rotary attention over the paged cache. Each call is one task: a run of tokens and one key-value head.

For each layer and head a page holds dense blocks of keys (depth: the head; columns: the positions), then of values
(depth: the positions; columns: the head). The softmax runs over the pages in order. Pages begin at multiples of 64
positions, and a masked position adds exactly zero, so a token's result is the same in any run.
"""

from typing import Any

import numpy as np

from .layers import run_at, soft_cap
from .matmul import DENSE_BLOCK, INPUT_ROW, SUM_ROW, add_dense
from .vectors import (
    exp2,
    float32_array,
    int64_array,
    kernel,
    load,
    mask_lanes,
    reduce_max,
    reduce_sum,
    splat,
    store,
    store_bf16,
    to_bf16,
    uint16_array,
)

_MASKED_SCORE = -1e30


def scratch_bytes(rows: int, head_size: int) -> int:
    return rows * (-(-head_size // 64) * (INPUT_ROW + SUM_ROW) + 2 * SUM_ROW + INPUT_ROW + 4) + 8 * head_size


@kernel
def _rotate(step: Any, phase: Any, source: int, position: int, target: int) -> None:
    """Applies the optional head norm and the rotary embedding. `target` must have room for two heads."""
    half = step.head_size // 2
    before, after = float32_array(source), float32_array(target)
    turn = float32_array(step.rope_table + (phase.rope_index * step.positions + position) * step.head_size * 4)
    if phase.weights:
        squares, normed, weights = (
            np.float32(0),
            float32_array(target + step.head_size * 4),
            float32_array(phase.weights),
        )
        for i in range(step.head_size):
            squares += before[i] * before[i]
        scale = np.float32(1 / np.sqrt(squares / step.head_size + phase.epsilon))
        for i in range(step.head_size):
            normed[i] = before[i] * scale * weights[i]
        before = normed
    if not phase.rotary:
        for i in range(step.head_size):
            after[i] = before[i]
        return
    for i in range(half):
        after[i] = before[i] * turn[i] - before[half + i] * turn[half + i]
    for i in range(half):
        after[half + i] = before[half + i] * turn[i] + before[i] * turn[half + i]


@kernel
def write_kv(step: Any, phase: Any, view: Any, task: int, scratch: int) -> None:
    """Writes rotated keys, and values, into the cache."""
    # One task takes every run of its head, because two neighbouring positions share a word of memory, which two threads
    # must not write at once.
    size, blocks = step.head_size, -(-step.head_size // 64)
    for index in range(view.run_count):
        run = run_at(view.runs, index)
        for token in range(run.rows):
            position = run.position + token
            source = phase.source + ((run.row + token) * step.qkv_width + task * size) * 4
            page = step.cache + int64_array(run.pages)[position >> 6] * step.page_bytes
            start, slot = page + phase.kv + task * 2 * blocks * DENSE_BLOCK, position & 63
            _rotate(step, phase, source + step.key_column * 4, position, scratch)
            keys, key = uint16_array(start + slot * 4), float32_array(scratch)
            values = uint16_array(start + blocks * DENSE_BLOCK + (slot >> 1) * 256)
            value = float32_array(source + step.value_column * 4)
            for i in range(size):
                keys[(i >> 1) * 128 + (i & 1)] = to_bf16(key[i])
                at = (i >> 6) * (DENSE_BLOCK // 2) + (i & 63) * 2
                # The next position is read together with this one, so an infinite value that an earlier job left there
                # is cleared.
                values[at + 1] = 0
                values[at + (slot & 1)] = to_bf16(value[i])


@kernel
def attend(step: Any, phase: Any, view: Any, task: int, scratch: int) -> None:
    """Writes the attention of each query head that shares this key-value head, into blocked rows."""
    head, run = task // view.run_count, run_at(view.runs, task % view.run_count)
    size, blocks, group = step.head_size, -(-step.head_size // 64), step.heads // step.kv_heads
    rows = run.rows * group
    queries = scratch
    outputs = queries + blocks * rows * INPUT_ROW
    scores = outputs + blocks * rows * SUM_ROW
    totals = scores + rows * SUM_ROW
    weights = totals + rows * SUM_ROW
    peaks = float32_array(weights + rows * INPUT_ROW)
    turned = weights + rows * (INPUT_ROW + 4)

    scale = splat(phase.scale)
    for row in range(rows):
        token, column = row // group, (head * group + row % group) * size
        source = phase.source + ((run.row + token) * step.qkv_width + column) * 4
        _rotate(step, phase, source, run.position + token, turned)
        for block in range(blocks):
            store_bf16(queries + (block * rows + row) * INPUT_ROW, load(turned + block * SUM_ROW) * scale)
            store(outputs + (block * rows + row) * SUM_ROW, splat(0.0))
        store(scores + row * SUM_ROW, splat(0.0))
        store(totals + row * SUM_ROW, splat(0.0))
        peaks[row] = _MASKED_SCORE

    last, pages = run.position + run.rows - 1, int64_array(run.pages)
    offset = step.cache + phase.kv + head * 2 * blocks * DENSE_BLOCK
    for page in range(max(0, run.position - phase.window + 1) >> 6, (last >> 6) + 1):
        keys = offset + pages[page] * step.page_bytes
        values, following = keys + blocks * DENSE_BLOCK, offset + pages[min(page + 1, last >> 6)] * step.page_bytes
        for block in range(blocks):
            at, pairs = block * DENSE_BLOCK, min(64, size - 64 * block) // 2
            add_dense(scores, queries + block * rows * INPUT_ROW, keys + at, values + at, rows, pairs)
        for token in range(run.rows):
            high = run.position + token - 64 * page
            low = high - phase.window + 1
            for row in range(token * group, (token + 1) * group):
                score = load(scores + row * SUM_ROW)
                score = mask_lanes(soft_cap(score, phase.cap) if phase.cap else score, low, high, _MASKED_SCORE)
                store(scores + row * SUM_ROW, splat(0.0))
                peak = reduce_max(score)
                if peak > peaks[row]:
                    fade = exp2(splat(peaks[row] - peak))
                    peaks[row] = peak
                    # The totals lie two blocks after the outputs' last.
                    for block in range(blocks + 1):
                        at = outputs + ((block + (block == blocks)) * rows + row) * SUM_ROW
                        store(at, load(at) * fade)
                weight = mask_lanes(exp2(score - splat(peaks[row])), low, high, 0.0)
                store(totals + row * SUM_ROW, load(totals + row * SUM_ROW) + weight)
                store_bf16(weights + row * INPUT_ROW, weight)
        for block in range(blocks):
            at, pairs = block * DENSE_BLOCK, min(63, last - 64 * page) // 2 + 1
            add_dense(outputs + block * rows * SUM_ROW, weights, values + at, following + at, rows, pairs)

    for row in range(rows):
        share = np.float32(1) / reduce_sum(load(totals + row * SUM_ROW))
        column = (head * group + row % group) * size
        target = phase.target + (run.place + row // group) * INPUT_ROW
        for block in range(blocks):
            output, first = outputs + (block * rows + row) * SUM_ROW, column + 64 * block
            if size % 64 == 0:
                store_bf16(target + (first >> 6) * view.rows * INPUT_ROW, load(output) * splat(share))
                continue
            for i in range(first, min(first + 64, column + size)):
                uint16_array(target)[(i >> 6) * view.rows * 64 + (i & 63)] = to_bf16(
                    float32_array(output)[i - first] * share
                )

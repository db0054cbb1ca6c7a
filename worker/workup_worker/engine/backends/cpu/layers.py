"""The kernels that treat each row alone: norms, projections and adapters. Each call is one task of a phase."""

import math
from typing import Any

import numpy as np

from . import records
from .int16_matmul import ROUNDED_ROW, USE_INT16, add_rounded, round_row
from .matmul import DENSE_BLOCK, INPUT_ROW, NARROW_BLOCK, NF4_BLOCK, SUM_ROW, add_dense, add_narrow, add_nf4
from .records import ADD, GATED, LOGITS, NORM_ROWS, TASK_ROWS
from .vectors import exp2, kernel, load, record_reader, reduce_sum, splat, store, store_bf16

LOG2_E = math.log2(math.e)

lora_at, up_at, span_at, run_at = map(record_reader, (records.LORA, records.UP, records.SPAN, records.RUN))


@kernel
def soft_cap(value: Any, cap: float) -> Any:
    """`cap * tanh(value / cap)`."""
    return splat(cap) - splat(2 * cap) / (splat(1.0) + exp2(value * splat(2 * LOG2_E / cap)))


@kernel
def store_input(step: Any, target: int, place: int, value: Any) -> None:
    """Stores one block of one row. The int16 copy is made here, while the row is still in this core's cache."""
    store_bf16(target + place * INPUT_ROW, value)
    if USE_INT16:
        round_row(target + step.rounded + place * ROUNDED_ROW, target + place * INPUT_ROW)


@kernel
def norm(step: Any, phase: Any, view: Any, task: int) -> None:
    """Applies the RMS norm to float32 rows. The result is stored as blocked rows, or added to other float32 rows."""
    blocks = phase.width // 64
    for row in range(task * NORM_ROWS, min(view.rows, (task + 1) * NORM_ROWS)):
        source = phase.source + row * blocks * SUM_ROW
        squares = splat(0.0)
        for block in range(blocks):
            value = load(source + block * SUM_ROW)
            squares = squares + value * value
        scale = splat(1 / np.sqrt(reduce_sum(squares) / phase.width + phase.epsilon))
        for block in range(blocks):
            value = load(source + block * SUM_ROW) * scale * load(phase.weights + block * SUM_ROW)
            if phase.finish == ADD:
                place = phase.target + (row * blocks + block) * SUM_ROW
                store(place, load(place) + value * splat(phase.scale))
            else:
                store_input(step, phase.target, block * view.rows + row, value)


@kernel
def gather(phase: Any, view: Any, task: int) -> None:
    """Copies a run of float32 rows to their place in the view."""
    run, size = run_at(view.runs, task), phase.width * 4
    for offset in range(0, run.rows * size, SUM_ROW):
        store(phase.target + run.place * size + offset, load(phase.source + run.row * size + offset))


@kernel
def round_rows(step: Any, phase: Any, view: Any, task: int) -> None:
    """Quantises attention's output to int16. This is a separate phase, as several tasks may have written one block."""
    for block in range(phase.width // 64):
        for row in range(task * NORM_ROWS, min(view.rows, (task + 1) * NORM_ROWS)):
            place = block * view.rows + row
            round_row(phase.source + step.rounded + place * ROUNDED_ROW, phase.source + place * INPUT_ROW)


@kernel
def shrink(step: Any, phase: Any, view: Any, task: int, sums: int) -> None:
    """Multiplies by LoRA's first matrix, for one span and sixteen ranks."""
    span, part = span_at(view.spans, task // phase.ranks), task % phase.ranks
    lora, blocks = lora_at(phase.loras, span.adapter), phase.width // 64
    if part >= lora.ranks:
        return
    for row in range(span.rows):
        store(sums + row * SUM_ROW, splat(0.0))
    for block in range(blocks):
        weights = lora.down + (part * blocks + block) * NARROW_BLOCK
        inputs = phase.source + (block * view.rows + span.row) * INPUT_ROW
        add_narrow(sums, inputs, weights, weights + 2 * NARROW_BLOCK, span.rows, 32)
    for row in range(span.rows):
        store_bf16(step.shrunk + (part * view.rows + span.row + row) * INPUT_ROW, load(sums + row * SUM_ROW))


@kernel
def project(step: Any, phase: Any, view: Any, task: int, scratch: int) -> None:
    """Computes bias, base and adapters for one tile of outputs (or a gate and up pair), over some of the rows."""
    shares, blocks = -(-view.rows // TASK_ROWS), phase.width // 64
    # The inner loop is fastest on multiples of six rows.
    most = 6 * -(-view.rows // (6 * shares))
    unit, first = task // shares, task % shares * most
    rows = min(most, view.rows - first)
    tiles = 2 if phase.finish == GATED else 1
    for tile in range(unit * tiles, (unit + 1) * tiles):
        sums = scratch + tile % tiles * TASK_ROWS * SUM_ROW
        start = load(phase.bias + tile * SUM_ROW) if phase.bias else splat(0.0)
        for row in range(rows):
            store(sums + row * SUM_ROW, start)
        for block in range(blocks):
            inputs = phase.source + (block * view.rows + first) * INPUT_ROW
            if phase.nf4:
                weights = phase.weights + (tile * blocks + block) * NF4_BLOCK
                if USE_INT16:
                    inputs = phase.source + step.rounded + (block * view.rows + first) * ROUNDED_ROW
                    add_rounded(sums, inputs, weights, weights + 4 * NF4_BLOCK, rows)
                else:
                    add_nf4(sums, inputs, weights, weights + 4 * NF4_BLOCK, rows, 32)
            else:
                weights = phase.weights + (tile * blocks + block) * DENSE_BLOCK
                add_dense(sums, inputs, weights, weights + DENSE_BLOCK, rows, 32)
        for index in range(view.span_count if phase.ranks else 0):
            span = span_at(view.spans, index)
            low, high = max(first, span.row), min(first + rows, span.row + span.rows)
            up = up_at(lora_at(phase.loras, span.adapter).ups, tile)
            for part in range(up.ranks if low < high else 0):
                weights = up.weights + part * NARROW_BLOCK
                inputs = step.shrunk + ((up.first + part) * view.rows + low) * INPUT_ROW
                add_dense(sums + (low - first) * SUM_ROW, inputs, weights, weights + NARROW_BLOCK, high - low, 8)

    target = step.logits if phase.finish == LOGITS else phase.target
    for row in range(rows):
        value = load(scratch + row * SUM_ROW)
        if phase.finish == GATED:
            exponent = value * (splat(phase.scale) + splat(phase.cubic) * value * value)
            value = value / (splat(1.0) + exp2(exponent)) * load(scratch + (TASK_ROWS + row) * SUM_ROW)
            store_input(step, target, unit * view.rows + first + row, value)
        else:
            if phase.cap:
                value = soft_cap(value, phase.cap)
            place = target + ((first + row) * phase.tiles + unit) * SUM_ROW
            store(place, load(place) + value * splat(phase.scale) if phase.finish == ADD else value)

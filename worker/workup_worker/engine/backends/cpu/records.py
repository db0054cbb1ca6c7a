"""The tables through which Python tells the kernels what to do. Every field has 64 bits.

A forward pass is a list of phases, made once. A phase is a set of tasks that may run in any order on any thread.
Activations that feed a product are "blocked": bfloat16 [width / 64][rows][64].
"""

import numpy as np

NORM, SHRINK, PROJECT, WRITE_KV, ATTEND, GATHER, ROUND = range(7)
# What a projection does with its sums. GATED takes tiles in pairs, gate then up, and writes blocked rows.
STORE, ADD, GATED, LOGITS = range(4)
# The two views of a step's rows. From the last layer's attention on, only the rows that need logits are computed.
ALL_ROWS, LOGIT_ROWS = range(2)

# The most rows in one task, which keeps its sums in the first-level cache.
TASK_ROWS = 96
SPAN_ROWS = 48
NORM_ROWS = 8


def _record(names: str, reals: str = "") -> np.dtype[np.void]:
    return np.dtype([*((name, "i8") for name in names.split()), *((name, "f8") for name in reals.split())])


# scope: ALL_ROWS or LOGIT_ROWS.
# width: the width of the source's rows.
# tiles: the number of tiles, each of 64 output columns.
# loras: the address of one LORA for each adapter.
# ranks: the highest rank of any adapter, in units of sixteen.
# kv: the offset of the layer in a cache page.
# scale: multiplies attention scores, or what is added, or (with cubic) the activation's exponent, in base 2.
# rope_index: selects one of the step's rotary tables.
# cap: the soft cap on scores or logits, or 0.
# weights: in a WRITE_KV or ATTEND phase, the weights of the norm on each head, or 0.
PHASE = _record(
    "kind scope source target weights nf4 bias width tiles finish loras ranks kv window rotary rope_index",
    "epsilon scale cubic cap",
)
# down: narrow blocks, [ranks][width / 64]. ups: an UP for each tile.
LORA = _record("down ranks ups")
# One tile's dense blocks of depth 16, and which groups of sixteen ranks of the shrunk input they multiply.
UP = _record("weights first ranks")
# Consecutive rows that have the same adapter.
SPAN = _record("row rows adapter")
# Consecutive rows of one sequence. `row` is their index among all rows, and `place` their index in the view.
RUN = _record("row rows place position pages")
VIEW = _record("rows spans span_count runs run_count")
# rounded: the offset from blocked rows to their int16 copy.
STEP = _record(
    "phases phase_count threads counters scratch scratch_bytes views rope_table positions shrunk rounded logits "
    "cache page_bytes heads kv_heads head_size qkv_width key_column value_column"
)

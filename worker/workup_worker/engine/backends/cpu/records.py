"""The tables through which Python tells the kernels what to do. Every field has 64 bits.

A forward pass is a list of phases, made once. A phase is a set of tasks that may run in any order on any thread.
Activations that feed a product are "blocked": bfloat16 [width / 64][rows][64].
"""

import numpy as np

NORM, SHRINK, PROJECT, REMEMBER, ATTEND, GATHER, ROUND = range(7)
# What a projection does with its sums. GATED takes tiles in pairs, gate then up, and writes blocked rows.
STORE, ADD, GATED, LOGITS = range(4)
# The last layer, from its attention on, needs only the rows whose logits are wanted.
ALL, WANTED = range(2)

# The most rows in one task, which keeps its sums in the first-level cache.
TASK_ROWS = 96
SPAN_ROWS = 48
NORM_ROWS = 8


def _record(names: str, reals: str = "") -> np.dtype[np.void]:
    return np.dtype([*((name, "i8") for name in names.split()), *((name, "f8") for name in reals.split())])


# scope: ALL or WANTED.
# width: of the source's rows. tiles: 64 output columns each. loras: a LORA for each adapter. ranks: the most that
# any of them has, in sixteens. kv: where the layer begins in a page. scale: of attention scores, of what is added, or,
# with cubic, of the activation's exponent. Exponents are in base 2. angles: which of the step's tables of turns.
# cap: of scores or logits, or 0. A REMEMBER's or an ATTEND's weights are those of a norm on each head, or 0.
PHASE = _record(
    "kind scope source target weights nf4 bias width tiles finish loras ranks kv window rotary angles",
    "epsilon scale cubic cap",
)
# down: narrow blocks, [ranks][width / 64]. ups: an UP for each tile.
LORA = _record("down ranks ups")
# One tile's dense blocks of depth 16, and the sixteens of the shrunk input that they multiply.
UP = _record("weights first ranks")
# Neighbouring rows under one adapter.
SPAN = _record("row rows adapter")
# Neighbouring rows of one sequence: where they are among all rows, and where in their view.
RUN = _record("row rows place position pages")
VIEW = _record("rows spans span_count runs run_count")
# rounded: how far after blocked rows their copy in integers lies.
STEP = _record(
    "phases phase_count threads counters scratch scratch_bytes views turns positions shrunk rounded logits "
    "cache page_bytes heads kv_heads head_size qkv_width key_column value_column"
)

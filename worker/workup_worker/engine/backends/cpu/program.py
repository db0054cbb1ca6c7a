"""Translates a model's operations into the phases that the kernels run, and allocates their weights and buffers."""

import collections
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from workup_worker.engine.backends.interface import MAX_STEP_TOKENS
from workup_worker.engine.models import (
    EMBEDDING,
    Attention,
    GatedActivation,
    Linear,
    Matrix,
    Model,
    Norm,
    Operation,
    ResidualAdd,
)

from . import records
from .adapters import Projection
from .int16_matmul import ROUNDED_ROW, USE_INT16
from .layers import LOG2_E
from .matmul import DENSE_BLOCK, INPUT_ROW
from .packing import Arena, bias_tiles, dense_tiles, join_tiles, matrix_tiles, pad_to_tiles
from .records import (
    ADD,
    ALL_ROWS,
    ATTEND,
    GATED,
    GATHER,
    LOGIT_ROWS,
    LOGITS,
    NORM,
    PROJECT,
    ROUND,
    SHRINK,
    STORE,
    WRITE_KV,
)

_NO_WINDOW = 1 << 30
_READ_AHEAD = 4

_Tiled = list[tuple[Matrix, np.ndarray]]


def _read_ahead(model: Model) -> Iterator[_Tiled]:
    """Yields each operation's matrices with their tiles. A thread reads the next ones while these are being copied."""

    def read(linears: tuple[Linear, ...]) -> _Tiled:
        return [(matrix, matrix_tiles(matrix)) for matrix in model.matrices(linears)]

    with ThreadPoolExecutor(1) as reader:
        coming = collections.deque[Future[_Tiled]]()
        for operation in model.spec.operations:
            if not isinstance(operation, Norm):
                coming.append(reader.submit(read, operation.linears))
            if len(coming) > _READ_AHEAD:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()


class Program:
    def __init__(self, model: Model, threads: int) -> None:
        spec = self._spec = model.spec
        self.arena = Arena()
        # The memory that steps write, outside the cache.
        self.activations: list[np.ndarray] = []
        self.layer_bytes = spec.kv_heads * 2 * pad_to_tiles(spec.head_size) // 64 * DENSE_BLOCK
        self.queries, self.keys = spec.heads * spec.head_size, pad_to_tiles(spec.kv_heads * spec.head_size)
        self.residuals = [self.rows(spec.hidden * 4).view(np.uint32) for _ in (ALL_ROWS, LOGIT_ROWS)]
        self._qkv = self.rows((self.queries + 2 * self.keys) * 4).ctypes.data
        self._branch = self.rows(spec.hidden * 4).ctypes.data
        blocks = spec.widest // 64
        self._normed, self._mixed = (self.rows(blocks * (INPUT_ROW + ROUNDED_ROW)).ctypes.data for _ in range(2))
        self.rounded = MAX_STEP_TOKENS * blocks * INPUT_ROW

        self._phases: list[dict[str, float]] = []
        self._view = ALL_ROWS
        self.projections: list[Projection] = []
        matrices = _read_ahead(model)
        with self.arena.copying_on(threads):
            for operation in spec.operations:
                self._add(model, operation, [] if isinstance(operation, Norm) else next(matrices))
            self._add_head(model)
        table = [tuple(phase.get(name, 0) for name in records.PHASE.names or ()) for phase in self._phases]
        self.phases = np.array(table, records.PHASE)

    def rows(self, row_bytes: int, count: int = MAX_STEP_TOKENS) -> np.ndarray:
        self.activations.append(self.arena.allocate(count * row_bytes).reshape(count, row_bytes))
        return self.activations[-1]

    def _emit(self, kind: int, **fields: float) -> None:
        self._phases.append({"kind": kind, "scope": self._view, **fields})

    def _add(self, model: Model, operation: Operation, tiled: _Tiled) -> None:
        residual, hidden = self.residuals[self._view].ctypes.data, self._spec.hidden
        match operation:
            case Norm():
                self._emit(NORM, source=residual, target=self._normed, width=hidden, **self._norm(model, operation))
            case Attention():
                self._add_projection(operation.linears, tiled, source=self._normed, target=self._qkv, finish=STORE)
                cache = {"source": self._qkv, "kv": operation.layer * self.layer_bytes}
                cache |= {"rotary": operation.rotary, "rope_index": operation.rope_index}
                of_queries, of_keys = (self._norm(model, each) for each in operation.head_norms or (None, None))
                self._emit(WRITE_KV, **cache, **of_keys)
                if operation.layer == self._spec.layers - 1:
                    self._view = LOGIT_ROWS
                    self._emit(GATHER, source=residual, target=self.residuals[LOGIT_ROWS].ctypes.data, width=hidden)
                window = min(operation.window or _NO_WINDOW, _NO_WINDOW)
                scores = {"window": window, "scale": operation.scale * LOG2_E, "cap": (operation.cap or 0) * LOG2_E}
                self._emit(ATTEND, target=self._mixed, **scores, **cache, **of_queries)
                if USE_INT16:
                    self._emit(ROUND, source=self._mixed, width=self.queries)
            case GatedActivation():
                curve = {"scale": -LOG2_E * operation.activation.linear, "cubic": -LOG2_E * operation.activation.cubic}
                rows = {"source": self._normed, "target": self._mixed}
                self._add_projection(operation.linears, tiled, finish=GATED, **rows, **curve)
            case ResidualAdd() if operation.norm:
                self._add_projection(operation.linears, tiled, source=self._mixed, target=self._branch, finish=STORE)
                rows = {"source": self._branch, "target": residual, "width": hidden}
                self._emit(NORM, finish=ADD, scale=operation.multiplier, **rows, **self._norm(model, operation.norm))
            case ResidualAdd():
                rows = {"source": self._mixed, "target": residual}
                self._add_projection(operation.linears, tiled, finish=ADD, scale=operation.multiplier, **rows)

    def _norm(self, model: Model, operation: Norm | None) -> dict[str, float]:
        return (
            {"weights": self.arena.store(model.norm(operation).numpy()).ctypes.data, "epsilon": operation.epsilon}
            if operation
            else {}
        )

    def _add_projection(self, linears: tuple[Linear, ...], tiled: _Tiled, **phase: float) -> None:
        matrices, tiles = [matrix for matrix, _ in tiled], [each for _, each in tiled]
        counts, gated = [len(each) for each in tiles], phase["finish"] == GATED
        phase |= {
            "weights": self.arena.store(join_tiles(tiles, gated)).ctypes.data,
            "nf4": matrices[0].scales is not None,
            "width": linears[0].inputs,
            "tiles": sum(counts),
        }
        if any(matrix.bias is not None for matrix in matrices):
            phase["bias"] = self.arena.store(join_tiles([bias_tiles(matrix) for matrix in matrices], gated)).ctypes.data
        # `AdapterTable` later fills in the adapters' fields of these two phases.
        self.projections.append(Projection(linears, counts, gated, len(self._phases)))
        self._emit(SHRINK, **phase)
        self._emit(PROJECT, **phase)

    def _add_head(self, model: Model) -> None:
        # The embedding is stored in tiles too, so that a tied head is held only once.
        weights = model.weights
        tiles = {name: self.arena.store(dense_tiles(weights.tensor(name))) for name in {EMBEDDING, weights.head}}
        self.embedding, head = tiles[EMBEDDING], tiles[weights.head]
        sizes = {"weights": head.ctypes.data, "width": self._spec.hidden, "tiles": len(head)}
        self._emit(PROJECT, source=self._normed, finish=LOGITS, cap=self._spec.cap or 0, **sizes)

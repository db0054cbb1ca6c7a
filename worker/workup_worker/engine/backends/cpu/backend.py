"""The forward pass on a CPU: the model as a list of phases, and each step as the tables that they read."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from workup_worker.engine.backends.interface import DOWN, GATE, OUT, PROJECTIONS, QKV, UP, Adapter, Matrix, Piece, Shape
from workup_worker.engine.loading.checkpoint import EMBEDDING, Checkpoint

from . import records
from .attention import scratch_bytes
from .packing import Arena, bias_tiles, dense_tiles, join, matrix_tiles, pack_lora, reserve
from .records import ADD, ALL, ATTEND, GATED, GATHER, LOGITS, NORM, PROJECT, REMEMBER, SHRINK, STORE, WANTED
from .team import KERNELS_SHA256, Team, count_threads
from .tiles import DENSE_BLOCK, SUM_ROW, kernel_path

# Longer steps are run in parts, which changes no byte.
_MOST_ROWS = 576
_NO_WINDOW = 1 << 30

# A layer's projections by name, each with its tiles.
_Weights = dict[str, tuple[Matrix, np.ndarray]]


def _read_layer(checkpoint: Checkpoint, layer: int) -> _Weights:
    matrices = {name: checkpoint.matrix(name) for name in (f"model.layers.{layer}.{each}" for each in PROJECTIONS)}
    return {name: (matrix, matrix_tiles(matrix)) for name, matrix in matrices.items()}


def _whole_tiles(columns: int) -> int:
    return -(-columns // 64) * 64


class CpuBackend:
    # A longer step is no faster for each token, and keeps the other jobs waiting.
    step_tokens = records.TASK_ROWS

    def __init__(self, shape: Shape, checkpoint: Checkpoint, adapters: list[Adapter]) -> None:
        self.traits = {"dtype": "bfloat16", "cpu_kernels": kernel_path(), "kernels_sha256": KERNELS_SHA256}
        # Up to here a step waits for memory, not for arithmetic.
        self.cheap_tokens = {"avx512bf16": 4, "avx512bw": 3}.get(kernel_path(), 2)
        self.team = Team(count_threads())
        self._shape, self._arena = shape, Arena()
        self._layer_bytes = shape.kv_heads * 2 * _whole_tiles(shape.head_size) // 64 * DENSE_BLOCK
        self.page_bytes = shape.layers * self._layer_bytes
        self._run_tokens = max(1, records.SPAN_ROWS * shape.kv_heads // shape.heads)

        queries, keys = shape.heads * shape.head_size, _whole_tiles(shape.kv_heads * shape.head_size)
        self._residuals = [self._rows(shape.hidden * 4).view(np.uint32) for _ in (ALL, WANTED)]
        self._qkv = self._rows((queries + 2 * keys) * 4).ctypes.data
        self._normed, self._mixed = (self._rows(2 * max(shape.hidden, shape.inner, queries)).ctypes.data for _ in "ab")

        self._phases: list[dict[str, int]] = []
        # The next layer is read while this one is laid in.
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(_read_layer, checkpoint, 0)
            for layer in range(shape.layers):
                weights = coming.result()
                if layer + 1 < shape.layers:
                    coming = reader.submit(_read_layer, checkpoint, layer + 1)
                self._add_layer(layer, checkpoint, weights, adapters)
        self._add_head(checkpoint)
        table = [tuple(phase.get(name, 0) for name in records.PHASE.names or ()) for phase in self._phases]
        self._program = np.array(table, records.PHASE)

        attention_rows = self._run_tokens * shape.heads // shape.kv_heads
        scratch = max(2 * records.TASK_ROWS * SUM_ROW, scratch_bytes(attention_rows, shape.head_size) + SUM_ROW)
        self._step = np.zeros(1, records.STEP)
        for name, value in {
            "phases": self._program.ctypes.data,
            "phase_count": len(self._program),
            "scratch_bytes": _whole_tiles(scratch),
            "scratch": self._arena.take(self.team.threads * _whole_tiles(scratch)).ctypes.data,
            "shrunk": self._rows(128 * max(1, int(self._program["ranks"].max()))).ctypes.data,
            "page_bytes": self.page_bytes,
            "heads": shape.heads,
            "kv_heads": shape.kv_heads,
            "head_size": shape.head_size,
            "qkv_width": queries + 2 * keys,
            "key_column": queries,
            "value_column": queries + keys,
            "epsilon": shape.epsilon,
        }.items():
            self._step[name] = value

    def allocate(self, pages: int) -> None:
        self._cache = reserve(pages * self.page_bytes).reshape(pages, -1)
        self._step["cache"] = self._cache.ctypes.data

    def copy_page(self, source: int, target: int) -> None:
        self._cache[target] = self._cache[source]

    def run(self, pieces: list[Piece], turns: torch.Tensor) -> torch.Tensor:
        logits = np.empty((sum(piece.wanted for piece in pieces), _whole_tiles(self._shape.vocabulary)), np.float32)
        written = 0
        for part in _split(pieces):
            self._run_part(part, turns, logits[written:])
            written += sum(piece.wanted for piece in part)
        return torch.from_numpy(logits[:, : self._shape.vocabulary])

    def _run_part(self, pieces: list[Piece], turns: torch.Tensor, logits: np.ndarray) -> None:
        tokens = np.array([token for piece in pieces for token in piece.tokens])
        pairs = self._embedding[tokens >> 6, :, tokens & 63]
        # A bfloat16 is the high half of a float32.
        self._residuals[ALL][: len(tokens), 0::2] = pairs << 16
        self._residuals[ALL][: len(tokens), 1::2] = pairs & 0xFFFF0000

        pages = np.array([page for piece in pieces for page in piece.pages], np.int64)
        tables, views = [pages, self._program], []
        for view in (ALL, WANTED):
            rows, spans, runs = self._lay_out(pieces, view, pages.ctypes.data)
            tables += [spans, runs]
            views.append((rows, spans.ctypes.data, len(spans), runs.ctypes.data, len(runs)))
        tables.append(np.array(views, records.VIEW))
        step = self._step.copy()
        step["views"], step["turns"], step["logits"] = tables[-1].ctypes.data, turns.data_ptr(), logits.ctypes.data
        self.team.run(step, tables)

    def _lay_out(self, pieces: list[Piece], view: int, pages: int) -> tuple[int, np.ndarray, np.ndarray]:
        spans, runs = list[tuple[int, int, int]](), []
        row = place = 0
        for piece in pieces:
            length = len(piece.tokens)
            first = 0 if view == ALL else length - piece.wanted
            for token in range(first, length, self._run_tokens):
                count = min(self._run_tokens, length - token)
                runs.append((row + token, count, place, piece.start + token, pages))
                if spans and spans[-1][2] == piece.adapter and spans[-1][1] + count <= records.SPAN_ROWS:
                    spans[-1] = spans[-1][0], spans[-1][1] + count, piece.adapter
                elif piece.adapter:
                    spans.append((place, count, piece.adapter))
                place += count
            row += length
            pages += 8 * len(piece.pages)
        return place, np.array(spans, records.SPAN), np.array(runs, records.RUN)

    def _rows(self, row_bytes: int) -> np.ndarray:
        return self._arena.take(_MOST_ROWS * row_bytes).reshape(_MOST_ROWS, row_bytes)

    def _add_layer(self, layer: int, checkpoint: Checkpoint, weights: _Weights, adapters: list[Adapter]) -> None:
        def project(names: Sequence[str], view: int, source: int, target: int, finish: int) -> None:
            phase = {"scope": view, "source": source, "target": target, "finish": finish}
            self._add_projection([f"{prefix}.{name}" for name in names], weights, adapters, phase)

        prefix, view = f"model.layers.{layer}", WANTED if layer == self._shape.layers - 1 else ALL
        everyone, residual = self._residuals[ALL].ctypes.data, self._residuals[view].ctypes.data
        cache = {"source": self._qkv, "kv": layer * self._layer_bytes}
        window = min(self._shape.windows[layer] or _NO_WINDOW, _NO_WINDOW)

        self._add_norm(checkpoint.tensor(f"{prefix}.input_layernorm.weight"), ALL)
        project(QKV, ALL, self._normed, self._qkv, STORE)
        self._phases.append({"kind": REMEMBER, "scope": ALL, **cache})
        self._phases.append({"kind": ATTEND, "scope": view, "target": self._mixed, "window": window, **cache})
        if view == WANTED:
            rows = {"source": everyone, "target": residual, "width": self._shape.hidden}
            self._phases.append({"kind": GATHER, "scope": view, **rows})
        project([OUT], view, self._mixed, residual, ADD)
        self._add_norm(checkpoint.tensor(f"{prefix}.post_attention_layernorm.weight"), view)
        project([GATE, UP], view, self._normed, self._mixed, GATED)
        project([DOWN], view, self._mixed, residual, ADD)

    def _add_norm(self, weight: torch.Tensor, view: int) -> None:
        rows = {"source": self._residuals[view].ctypes.data, "target": self._normed, "width": self._shape.hidden}
        weights = self._arena.keep(weight.float().numpy()).ctypes.data
        self._phases.append({"kind": NORM, "scope": view, "weights": weights, **rows})

    def _add_projection(
        self, names: list[str], weights: _Weights, adapters: list[Adapter], phase: dict[str, int]
    ) -> None:
        matrices, gated = [weights[name][0] for name in names], phase["finish"] == GATED
        tiles = [weights[name][1] for name in names]
        counts = [len(each) for each in tiles]
        loras = [pack_lora(self._arena, [adapter.get(name) for name in names], counts, gated) for adapter in adapters]
        phase |= {
            "weights": self._arena.keep(join(tiles, gated)).ctypes.data,
            "nf4": matrices[0].state is not None,
            "width": matrices[0].size[1],
            "tiles": sum(counts),
            "loras": self._arena.keep(np.array(loras, records.LORA)).ctypes.data,
            "ranks": max(ranks for _, ranks, _ in loras),
        }
        if any(matrix.bias is not None for matrix in matrices):
            phase["bias"] = self._arena.keep(join([bias_tiles(matrix) for matrix in matrices], gated)).ctypes.data
        if phase["ranks"]:
            self._phases.append({"kind": SHRINK, **phase})
        self._phases.append({"kind": PROJECT, **phase})

    def _add_head(self, checkpoint: Checkpoint) -> None:
        self._add_norm(checkpoint.tensor("model.norm.weight"), WANTED)
        # Tokens are looked up in tiles too, so that a tied head is held once.
        tiles = {name: self._arena.keep(dense_tiles(checkpoint.tensor(name))) for name in {EMBEDDING, checkpoint.head}}
        self._embedding, head = tiles[EMBEDDING], tiles[checkpoint.head]
        sizes = {"weights": head.ctypes.data, "width": self._shape.hidden, "tiles": len(head)}
        self._phases.append({"kind": PROJECT, "scope": WANTED, "source": self._normed, "finish": LOGITS, **sizes})


def _split(pieces: list[Piece]) -> list[list[Piece]]:
    parts, room = list[list[Piece]](), 0
    for piece in pieces:
        for first in range(0, len(piece.tokens), _MOST_ROWS):
            tokens = piece.tokens[first : first + _MOST_ROWS]
            wanted = min(len(tokens), max(0, piece.wanted - (len(piece.tokens) - first - len(tokens))))
            if len(tokens) > room:
                parts.append([])
                room = _MOST_ROWS
            parts[-1].append(Piece(piece.adapter, piece.start + first, tokens, wanted, piece.pages))
            room -= len(tokens)
    return parts

"""The fast runner: many sequences and adapters in a step. A token's logits depend only on its own sequence."""

import itertools
from typing import Literal

import torch

from workup.generation import BASE
from workup_worker.engine.backends.interface import PAGE, Backend, Piece, Shape
from workup_worker.engine.runners.paged.pages import Holding, Pages
from workup_worker.engine.types import Chunk, Source

# Angles are computed in runs of one length, so that none depends on how many are needed.
_ANGLE_RUN = 1024


class FastRunner:
    name: Literal["fast", "plain"] = "fast"

    def __init__(
        self,
        backend: Backend,
        shape: Shape,
        rotary: torch.nn.Module,
        adapters: dict[str, Source],
        pages: Pages,
        slots: int,
    ) -> None:
        """The backend's adapters are the bare base and then `adapters`, in order."""
        self.slots = slots
        self.step_tokens: int | None = max(backend.step_tokens, 2 * slots)
        self.cheap_tokens = backend.cheap_tokens
        self.cache_tokens: int | None = pages.count * PAGE
        self.traits = backend.traits
        self.backend, self.shape, self.pages = backend, shape, pages
        self._rotary = rotary
        self._turns = torch.empty(0, 2, shape.head_size // 2)
        self._adapters: dict[str | None, tuple[int, str]] = {None: (0, BASE)}
        self._adapters |= {stage: (index, each.sha256) for index, (stage, each) in enumerate(adapters.items(), 1)}
        self._open: dict[int, tuple[int, Holding]] = {}

    def open(self, sequence: int, adapter: str | None, prompt: list[int], capacity: int) -> int | None:
        index, sha256 = self._adapters[adapter]
        if (holding := self.pages.take(sha256, prompt, capacity)) is None:
            return None
        self._open[sequence] = index, holding
        return len(holding.tokens)

    @torch.no_grad()
    def forward(self, chunks: list[Chunk]) -> torch.Tensor:
        pieces = [self._piece(chunk) for chunk in chunks]
        self._extend_turns(max(chunk.start + len(chunk.tokens) for chunk in chunks))
        # Side by side, the rows of one adapter share each pass over its weights.
        order = sorted(range(len(pieces)), key=lambda index: pieces[index].adapter)
        logits = self.backend.run([pieces[index] for index in order], self._turns)
        for chunk in chunks:
            self.pages.record(self._open[chunk.sequence][1], chunk.tokens)
        starts = dict(zip(order, itertools.accumulate((pieces[i].wanted for i in order), initial=0), strict=False))
        rows = [starts[index] + row for index, chunk in enumerate(chunks) for row in range(chunk.wanted)]
        if rows == sorted(rows):
            return logits
        # Through NumPy on the CPU: torch would wake its own threads, which then spin on the kernels' cores.
        return torch.from_numpy(logits.numpy()[rows]) if logits.is_cpu else logits[rows]

    def close(self, sequence: int) -> None:
        if (found := self._open.pop(sequence, None)) is not None:
            self.pages.release(found[1])

    def _piece(self, chunk: Chunk) -> Piece:
        """The kernels check no bounds, so everything that becomes an address is checked here."""
        adapter, holding = self._open[chunk.sequence]
        self.pages.begin(holding, chunk.start, len(chunk.tokens))
        if not 0 <= min(chunk.tokens) <= max(chunk.tokens) < self.shape.vocabulary:
            raise ValueError("A token lies outside the model's vocabulary.")
        if not 0 <= chunk.wanted <= len(chunk.tokens):
            raise ValueError("Logits are wanted for more tokens than the chunk has.")
        return Piece(adapter, chunk.start, chunk.tokens, chunk.wanted, holding.pages)

    def _extend_turns(self, length: int) -> None:
        runs = [self._turns]
        for start in range(len(self._turns), length, _ANGLE_RUN):
            cosines, sines = self._rotary(self._turns, torch.arange(start, start + _ANGLE_RUN)[None])
            runs.append(torch.stack((cosines[0], sines[0]), 1)[..., : self.shape.head_size // 2])
        if len(runs) > 1:
            self._turns = torch.cat(runs)

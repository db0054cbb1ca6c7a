"""The fast runner: many sequences and adapters in a step. A token's logits depend only on its own sequence."""

import itertools
from collections.abc import Iterable
from typing import Any, Literal

import torch

from workup.types import BASE
from workup_worker.engine.backends.interface import Backend, Batch, Placed
from workup_worker.engine.decode.sampler import Pick
from workup_worker.engine.models import Spec
from workup_worker.engine.runners.paged.pages import Holding, Pages
from workup_worker.engine.types import Chunk, Media


class FastRunner:
    name: Literal["fast", "plain"] = "fast"

    def __init__(
        self,
        backend: Backend,
        spec: Spec,
        batch: Batch,
        pages: Pages,
        adapters: dict[str, str],
        slots: int,
        traits: dict[str, Any],
    ) -> None:
        """`adapters` gives each stage's adapter's hash. The back end has the bare base and then these, in order."""
        self.backend, self.spec, self.pages, self.slots, self.traits = backend, spec, pages, slots, traits
        self.step_tokens: int | None = pages.step_tokens
        self.cheap_tokens = backend.cheap_tokens
        self.cache_tokens = pages.longest
        self.batch = batch
        self._adapters: dict[str | None, tuple[int, str]] = {None: (0, BASE)}
        self._adapters |= {stage: (index, sha256) for index, (stage, sha256) in enumerate(adapters.items(), 1)}
        self._open: dict[int, tuple[int, Holding, Media | None]] = {}
        self._private: set[int] = set()

    def add_adapters(self, packed: dict[str, Any]) -> None:
        """Between steps. Each is what the back end has packed, by its hash, under which `open` then takes it."""
        taken = {place for place, _ in self._adapters.values()}
        places = dict(zip(packed, (place for place in itertools.count() if place not in taken), strict=False))
        self._adapters |= {sha256: (place, sha256) for sha256, place in places.items()}
        self.backend.place_adapters({place: packed[sha256] for sha256, place in places.items()})

    def remove_adapters(self, hashes: list[str]) -> None:
        """No open sequence may have one of them. Their prefixes stay in the cache, for when they come back."""
        self.backend.place_adapters({self._adapters.pop(each)[0]: None for each in hashes if each in self._adapters})

    def open(self, sequence: int, adapter: str | None, tokens: list[int], media: Media | None = None) -> int | None:
        index, sha256 = self._adapters[adapter]
        if (holding := self.pages.take(sha256 + (media.sha256 if media else ""), tokens)) is None:
            return None
        holding.private = sequence in self._private
        self._open[sequence] = index, holding, media
        return len(holding.tokens)

    def grow(self, sequence: int, start: int, end: int) -> bool:
        grown = self.pages.grow(self._open[sequence][1], start, end)
        self._zero_stale()
        return grown

    def step(self, chunks: list[Chunk]) -> list[Iterable[Pick]]:
        picks = self.backend.sample(self._run(chunks), chunks)
        self._record(chunks)
        return picks

    def forward(self, chunks: list[Chunk]) -> torch.Tensor:
        logits = self._run(chunks)
        self._record(chunks)
        return logits

    def close(self, sequence: int) -> None:
        if (found := self._open.pop(sequence, None)) is not None:
            self.pages.release(found[1])
            self._zero_stale()
            if found[1].private:
                self._zero_step()

    def forget(self, sequences: set[int]) -> None:
        self._private = sequences
        self.pages.forget([holding for _, holding, _ in self._open.values()])
        self._zero_stale()
        self._zero_step()

    def _zero_stale(self) -> None:
        if stale := self.pages.take_stale():
            self.backend.zero_pages(stale)

    def _zero_step(self) -> None:
        self.batch.fill([])
        self.backend.zero_step(self.batch)

    def _run(self, chunks: list[Chunk]) -> torch.Tensor:
        self.batch.fill([self._place(chunk) for chunk in chunks])
        return self.backend.run(self.batch)

    def _record(self, chunks: list[Chunk]) -> None:
        """Last of all, so that a step that fails can be run again."""
        for chunk in chunks:
            self.pages.record(self._open[chunk.sequence][1], chunk.tokens)

    def _place(self, chunk: Chunk) -> Placed:
        """The kernels check no bounds, so everything that becomes an address is checked here."""
        adapter, holding, media = self._open[chunk.sequence]
        self.pages.begin(holding, chunk.start, len(chunk.tokens))
        if not 0 <= min(chunk.tokens) <= max(chunk.tokens) < self.spec.vocabulary:
            raise ValueError("A token lies outside the model's vocabulary.")
        if not 0 <= chunk.wanted <= len(chunk.tokens):
            raise ValueError("Logits are wanted for more tokens than the chunk has.")
        if chunk.end > self.batch.positions:
            raise ValueError("A token lies outside the model's context.")
        given = media.within(chunk.start, chunk.end) if media else None
        # Rounded as the back ends' own tables are, so that a token's embedding gives what the token does.
        scale = self.spec.embedding_multiplier if self.spec.embeds_multiplied else 1
        return Placed(chunk, adapter, holding.pages, given and (given[0], (given[1] / scale).bfloat16().float()))

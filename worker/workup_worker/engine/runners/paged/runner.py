"""The fast runner: many sequences and adapters in a step. A token's logits depend only on its own sequence."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import torch

from workup.types import BASE, hash_structure
from workup_worker.engine.backends.interface import Backend, Batch, PlacedChunk
from workup_worker.engine.decode.sampler import SampledToken
from workup_worker.engine.models import ModelSpec
from workup_worker.engine.runners.paged.pages import PageAllocator, PageTable
from workup_worker.engine.types import Chunk, Media


class _OpenSequence(NamedTuple):
    page_table: PageTable
    media: Media | None
    # The adapter's index in the back end's list, and the first position that it applies to.
    adapter: int
    adapter_from: int
    # See `_cache_keys`.
    tag: int


def _cache_keys(tokens: list[int], start: int, adapter_from: int, tag: int) -> list[int]:
    """Returns the cache's keys for tokens from `start` on. A token under an adapter has its tag in the high bits.

    So the tokens before an activated adapter's invocation are shared with the bare base and other such adapters.
    """
    bare = max(0, adapter_from - start)
    return tokens[:bare] + [token | tag << 32 for token in tokens[bare:]]


class FastRunner:
    name: Literal["fast", "plain"] = "fast"

    def __init__(
        self,
        backend: Backend,
        spec: ModelSpec,
        batch: Batch,
        pages: PageAllocator,
        adapters: dict[str, str],
        slots: int,
        fingerprint_fields: dict[str, Any],
    ) -> None:
        """`adapters` gives each stage's adapter's hash. The back end has the bare base and then these, in order."""
        self.backend, self.spec, self.pages, self.slots, self.fingerprint_fields = (
            backend,
            spec,
            pages,
            slots,
            fingerprint_fields,
        )
        self.step_tokens: int | None = pages.step_tokens
        self.cheap_tokens, self.is_asynchronous = backend.cheap_tokens, backend.is_asynchronous
        self.cache_tokens = pages.max_sequence_tokens
        self.batch = batch
        self._adapters: dict[str | None, tuple[int, str]] = {None: (0, BASE)}
        self._adapters |= {stage: (index, sha256) for index, (stage, sha256) in enumerate(adapters.items(), 1)}
        # Each adapter's tag, by its hash. An index may be reused for another adapter, but a tag never is.
        self._tags = {BASE: 0}
        self._open: dict[int, _OpenSequence] = {}
        self._private: set[int] = set()

    def add_adapters(self, packed: dict[str, Any]) -> None:
        """Takes packed adapters by their hashes, which `open` then accepts as names. Call it between steps."""
        taken = {place for place, _ in self._adapters.values()}
        places = dict(zip(packed, (place for place in itertools.count() if place not in taken), strict=False))
        self._adapters |= {sha256: (place, sha256) for sha256, place in places.items()}
        self.backend.place_adapters({place: packed[sha256] for sha256, place in places.items()})

    def remove_adapters(self, hashes: list[str]) -> None:
        """No open sequence may be using one of them.

        Their prefixes stay in the cache, in case they are loaded again.
        """
        self.backend.place_adapters({self._adapters.pop(each)[0]: None for each in hashes if each in self._adapters})

    def open(
        self,
        sequence: int,
        adapter: str | None,
        tokens: list[int],
        media: Media | None = None,
        adapter_from: int = 0,
        owner: str = "",
    ) -> int | None:
        place, sha256 = self._adapters[adapter]
        tag, root = self._tags.setdefault(sha256, len(self._tags)), hash_structure([owner, media and media.sha256])
        if (page_table := self.pages.allocate(root, _cache_keys(tokens, 0, adapter_from, tag))) is None:
            return None
        page_table.private = sequence in self._private
        self._open[sequence] = _OpenSequence(page_table, media, place, adapter_from, tag)
        return len(page_table.tokens)

    def grow(self, sequence: int, start: int, end: int) -> bool:
        grown = self.pages.grow(self._open[sequence].page_table, start, end)
        self._zero_stale()
        return grown

    def step(
        self, chunks: list[Chunk], while_running: Callable[[], None] = lambda: None
    ) -> list[Iterable[SampledToken]]:
        logits = self._run(chunks)
        while_running()
        picks = self.backend.sample(logits, chunks)
        self._record(chunks)
        return picks

    def forward(self, chunks: list[Chunk]) -> torch.Tensor:
        logits = self._run(chunks)
        self._record(chunks)
        return logits

    def close(self, sequence: int) -> None:
        if (found := self._open.pop(sequence, None)) is not None:
            self.pages.free(found.page_table)
            self._zero_stale()
            if found.page_table.private:
                self._zero_step()

    def clear_caches(self, sequences: set[int]) -> None:
        self._private = sequences
        self.pages.drop_prefixes([each.page_table for each in self._open.values()])
        self._zero_stale()
        self._zero_step()

    def _zero_stale(self) -> None:
        if stale := self.pages.take_stale():
            self.backend.zero_pages(stale)

    def _zero_step(self) -> None:
        self.batch.fill([])
        self.backend.zero_step(self.batch)

    def _run(self, chunks: list[Chunk]) -> torch.Tensor:
        self.batch.fill([part for chunk in chunks for part in self._place(chunk)])
        return self.backend.run(self.batch)

    def _record(self, chunks: list[Chunk]) -> None:
        """This comes last in a step, so that a step that fails can be run again."""
        for chunk in chunks:
            page_table, _, _, adapter_from, tag = self._open[chunk.sequence]
            self.pages.record(page_table, _cache_keys(chunk.tokens, chunk.start, adapter_from, tag))

    def _place(self, chunk: Chunk) -> list[PlacedChunk]:
        """The kernels check no bounds, so everything that becomes an address is checked here."""
        page_table, media, adapter, adapter_from, _ = self._open[chunk.sequence]
        self.pages.begin_write(page_table, chunk.start, len(chunk.tokens))
        if not 0 <= min(chunk.tokens) <= max(chunk.tokens) < self.spec.vocabulary:
            raise ValueError("A token lies outside the model's vocabulary.")
        if not 0 <= chunk.logit_rows <= len(chunk.tokens):
            raise ValueError("Logits are wanted for more tokens than the chunk has.")
        if chunk.end > self.batch.positions:
            raise ValueError("A token lies outside the model's context.")
        return [
            PlacedChunk(
                part,
                adapter if part.start >= adapter_from else 0,
                page_table.pages,
                self._prompt_embeddings(media, part),
            )
            for part in chunk.split(adapter_from)
        ]

    def _prompt_embeddings(self, media: Media | None, chunk: Chunk) -> tuple[list[int], torch.Tensor] | None:
        given = media.embeddings_between(chunk.start, chunk.end) if media else None
        # They are rounded like the back ends' own embeddings, so that passing a token's embedding gives the same result
        # as passing the token.
        scale = self.spec.embedding_multiplier if self.spec.embeds_multiplied else 1
        return given and (given[0], (given[1] / scale).bfloat16().float())

"""All that a device needs to sample a whole step, as flat arrays. The host makes them while the device runs the model.

A draft's rows are laid out as if each guess before them were right. Those after a wrong guess are never read.
"""

import functools
import os
from collections.abc import Iterable, Iterator

import numpy as np
from llguidance import LLExecutor
from llguidance import numpy as masking

from workup.errors import JobError
from workup_worker.engine.decode.sampler import Pick, Sampler, not_finite
from workup_worker.engine.types import Chunk

# The columns of `Draws.rules`. SEEN and BIAS are offsets into `Draws.penalties`, or -1. TOP_K is 0 for the best token.
COLUMNS = SEEN, BIAS, REPETITION, TOP_K, TEMPERATURE, TOP_P, UNIFORM = range(7)


@functools.cache
def _mask_threads() -> LLExecutor:
    return LLExecutor(min(8, os.cpu_count() or 1))


class Draws:
    def __init__(self, chunks: list[Chunk]) -> None:
        """At least one chunk wants a row."""
        self._chunks = chunks
        # By sequence: the rows that it may read, or why it cannot go on.
        self._rows: dict[int, range | JobError] = {}
        self._rules: list[tuple[float, ...]] = []
        self._penalties = [np.zeros(1, np.int32)]
        self._penalty_words = 1
        asking = [(chunk, chunk.sampler) for chunk in chunks if chunk.wanted and chunk.sampler]
        vocabulary = asking[0][1].vocabulary
        # Logits from this column on are padding.
        self.size = vocabulary.size
        # A bit for each token that may be picked.
        self.masks = np.full((sum(chunk.wanted for chunk in chunks), -(-len(vocabulary.pieces) // 32)), -1, np.int32)
        # The rows whose logits the host needs too: for their log-probabilities, or to see whether a value was cut.
        self.reported: list[int] = []
        firsts = [self._add_rules(chunk, sampler) for chunk, sampler in asking]
        self._add_grammars(asking, firsts)
        self.rules = np.array(self._rules, np.float64)
        # Bits for the tokens that the repetition penalty applies to, and float32 biases.
        self.penalties = np.concatenate(self._penalties)

    def report_barred(self, barred: list[int]) -> None:
        """Takes, for each row, whether its mask barred its best token."""
        self.reported = sorted({*self.reported, *(row for row, flag in enumerate(barred) if flag)})

    def picks(self, tokens: list[int], logits: np.ndarray) -> list[Iterable[Pick]]:
        """From a token for each row, or -1 where its scores were not finite, and the logits of the reported rows."""
        kept = dict(zip(self.reported, logits, strict=True))

        def read(rows: range | JobError) -> Iterator[Pick]:
            if isinstance(rows, JobError):
                raise rows
            for row in rows:
                if tokens[row] < 0:
                    raise not_finite()
                yield Pick(tokens[row], kept.get(row))

        return [read(self._rows.get(chunk.sequence, range(0))) for chunk in self._chunks]

    def _add_rules(self, chunk: Chunk, sampler: Sampler) -> int:
        penalties, first, drawn = sampler.penalties, len(self._rules), sampler.generation.do_sample
        self._rows[chunk.sequence] = rows = range(first, first + chunk.wanted)
        if sampler.generation.logprobs is not None:
            self.reported += rows
        for ahead, guess in enumerate([None, *chunk.draft]):
            position, seen, bias = sampler.position + ahead, -1, -1
            if guess is not None and (penalties.seen is not None or penalties.bias is not None):
                penalties = penalties.after(guess)
            if penalties.seen is not None:
                bits = np.packbits(penalties.seen, bitorder="little")
                seen = self._keep(np.append(bits, np.zeros(-len(bits) % 4, np.uint8)))
            if penalties.bias is not None:
                bias = self._keep(penalties.bias)
            for token in sampler.vocabulary.eos if sampler.bars_eos(ahead) else ():
                self.masks[first + ahead].view(np.uint8)[token // 8] &= 255 - (1 << token % 8)
            if (forced := sampler.forced(ahead)) is not None:
                self.masks[first + ahead] = 0
                self._allow(first + ahead, forced)
            draw = (sampler.top_k, sampler.temperature, sampler.top_p, sampler.uniform(position)) if drawn else (0,) * 4
            self._rules.append((seen, bias, float(penalties.repetition), *draw))
        return first

    def _allow(self, row: int, token: int) -> None:
        self.masks[row].view(np.uint8)[token // 8] |= 1 << token % 8

    def _keep(self, values: np.ndarray) -> int:
        self._penalties.append(values.view(np.int32))
        self._penalty_words += len(self._penalties[-1])
        return self._penalty_words - len(self._penalties[-1])

    def _add_grammars(self, asking: list[tuple[Chunk, Sampler]], firsts: list[int]) -> None:
        held = [(chunk, s.held_by, row) for (chunk, s), row in zip(asking, firsts, strict=True) if s.held_by]
        work = []
        for chunk, constraint, row in held:
            draft = chunk.draft if constraint.may_look_ahead else []
            constraint.looked_ahead |= bool(draft)
            self._rows[chunk.sequence] = range(row, row + 1 + len(draft))
            work.append((constraint.matcher, row, draft))
        if drafted := [each for each in work if each[2]]:
            masking.fill_next_token_bitmask_par_with_draft_tokens(_mask_threads(), drafted, self.masks)
        # Last, and for those with a draft too: llguidance remembers its latest mask even when that is rolled back.
        if work:
            masking.fill_next_token_bitmask_par(_mask_threads(), [each[:2] for each in work], self.masks)
        for chunk, constraint, row in held:
            try:
                while constraint.recover():
                    masking.fill_next_token_bitmask(constraint.matcher, self.masks, row)
                    self._rows[chunk.sequence] = range(row, row + 1)
            except JobError as error:
                self._rows[chunk.sequence] = error
            for token in chunk.sampler.beside_grammar if chunk.sampler else ():
                self._allow(row, token)

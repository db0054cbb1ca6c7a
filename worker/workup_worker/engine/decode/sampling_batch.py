"""The flat arrays that a device needs to sample a step. The host fills them while the device runs the model.

A draft's rows are filled as if every draft token before them were accepted. Rows after a rejected token are never read.
"""

import functools
import os
from collections.abc import Iterable, Iterator

import numpy as np
from llguidance import LLExecutor
from llguidance import numpy as masking

from workup.errors import JobError
from workup_worker.engine.decode.grounding import GroundingFilter
from workup_worker.engine.decode.sampler import SampledToken, Sampler, not_finite_error
from workup_worker.engine.types import Chunk

# The columns of `SamplingBatch.rules`. SEEN and BIAS are offsets into `SamplingBatch.penalties`, or -1. A TOP_K of 0
# means greedy decoding.
COLUMNS = SEEN, BIAS, REPETITION, TOP_K, TEMPERATURE, TOP_P, UNIFORM = range(7)


@functools.cache
def _mask_threads() -> LLExecutor:
    return LLExecutor(min(8, os.cpu_count() or 1))


class SamplingBatch:
    def __init__(self, chunks: list[Chunk]) -> None:
        """At least one chunk must need logits."""
        self._chunks = chunks
        # For each sequence, the rows that it may read, or the error that ends it.
        self._rows: dict[int, range | JobError] = {}
        self._rules: list[tuple[float, ...]] = []
        self._penalties = [np.zeros(1, np.int32)]
        self._penalty_words = 1
        sampling = [(chunk, chunk.sampler) for chunk in chunks if chunk.logit_rows and chunk.sampler]
        vocabulary = sampling[0][1].vocabulary
        # Logits from this column on are padding.
        self.size = vocabulary.size
        # A bit for each token that may be picked.
        self.masks = np.full(
            (sum(chunk.logit_rows for chunk in chunks), -(-len(vocabulary.pieces) // 32)), -1, np.int32
        )
        # The rows whose logits the host needs too: for their probabilities, or to see whether a value was cut.
        self.reported: list[int] = []
        firsts = [self._add_rules(chunk, sampler) for chunk, sampler in sampling]
        self._add_grammars(sampling, firsts)
        self.rules = np.array(self._rules, np.float64)
        # Bits for the tokens that the repetition penalty applies to, and float32 biases.
        self.penalties = np.concatenate(self._penalties)

    def report_masked_best(self, masked: list[int]) -> None:
        """Takes a flag for each row, which says whether the mask excluded the row's best token."""
        self.reported = sorted({*self.reported, *(row for row, flag in enumerate(masked) if flag)})

    def picks(self, tokens: list[int], logits: np.ndarray) -> list[Iterable[SampledToken]]:
        """Takes each row's token, which is -1 if its scores were not finite, and the logits of the reported rows."""
        kept = dict(zip(self.reported, logits, strict=True))

        def read(rows: range | JobError) -> Iterator[SampledToken]:
            if isinstance(rows, JobError):
                raise rows
            for row in rows:
                if tokens[row] < 0:
                    raise not_finite_error()
                yield SampledToken(tokens[row], kept.get(row))

        return [read(self._rows.get(chunk.sequence, range(0))) for chunk in self._chunks]

    def _add_rules(self, chunk: Chunk, sampler: Sampler) -> int:
        penalties, first, drawn = sampler.penalties, len(self._rules), sampler.generation.do_sample
        self._rows[chunk.sequence] = rows = range(first, first + chunk.logit_rows)
        if sampler.generation.logprobs is not None or sampler.generation.confidence:
            self.reported += rows
        for ahead, guess in enumerate([None, *chunk.draft]):
            position, seen, bias = sampler.position + ahead, -1, -1
            if guess is not None and (penalties.seen is not None or penalties.bias is not None):
                penalties = penalties.after(guess)
            if penalties.seen is not None:
                bits = np.packbits(penalties.seen, bitorder="little")
                seen = self._append_penalties(np.append(bits, np.zeros(-len(bits) % 4, np.uint8)))
            if penalties.bias is not None:
                bias = self._append_penalties(penalties.bias)
            for token in sampler.vocabulary.eos if sampler.suppresses_eos(ahead) else ():
                self.masks[first + ahead].view(np.uint8)[token // 8] &= 255 - (1 << token % 8)
            if (forced := sampler.forced_token(ahead)) is not None:
                self.masks[first + ahead] = 0
                self._allow(first + ahead, forced)
            draw = (sampler.top_k, sampler.temperature, sampler.top_p, sampler.uniform(position)) if drawn else (0,) * 4
            self._rules.append((seen, bias, float(penalties.repetition), *draw))
        return first

    def _allow(self, row: int, token: int) -> None:
        self.masks[row].view(np.uint8)[token // 8] |= 1 << token % 8

    def _append_penalties(self, values: np.ndarray) -> int:
        self._penalties.append(values.view(np.int32))
        self._penalty_words += len(self._penalties[-1])
        return self._penalty_words - len(self._penalties[-1])

    def _add_grammars(self, sampling: list[tuple[Chunk, Sampler]], firsts: list[int]) -> None:
        constrained = [
            (chunk, s.active_constraint, row)
            for (chunk, s), row in zip(sampling, firsts, strict=True)
            if s.active_constraint
        ]
        work = []
        for chunk, constraint, row in constrained:
            draft = chunk.draft if constraint.may_look_ahead else []
            constraint.looked_ahead |= bool(draft)
            self._rows[chunk.sequence] = range(row, row + 1 + len(draft))
            work.append((constraint.matcher, row, draft))
        if drafted := [each for each in work if each[2]]:
            masking.fill_next_token_bitmask_par_with_draft_tokens(_mask_threads(), drafted, self.masks)
        # This runs last, and also for sequences with a draft, because llguidance remembers its latest mask even after a
        # rollback.
        if work:
            masking.fill_next_token_bitmask_par(_mask_threads(), [each[:2] for each in work], self.masks)
        for chunk, constraint, row in constrained:
            try:
                while constraint.recover():
                    masking.fill_next_token_bitmask(constraint.matcher, self.masks, row)
                    self._rows[chunk.sequence] = range(row, row + 1)
                if constraint.grounding:
                    self._apply_grounding(chunk, constraint.grounding, row)
            except JobError as error:
                self._rows[chunk.sequence] = error
            for token in chunk.sampler.extra_allowed_tokens if chunk.sampler else ():
                self._allow(row, token)

    def _apply_grounding(self, chunk: Chunk, grounding: GroundingFilter, first: int) -> None:
        """Applies quotes and lists to the masks.

        The usable rows end where a draft token is forbidden or leads to a dead end. If that token is really sampled, a
        later step reports the error.
        """
        rows, state = self._rows[chunk.sequence], grounding.state
        for row, guess in zip(rows if isinstance(rows, range) else (), [*chunk.draft, None], strict=False):
            bits = self.masks[row].view(np.uint8)
            try:
                allowed = grounding.narrow(state, np.unpackbits(bits, bitorder="little"))
            except JobError:
                if row == first:
                    raise
                self._rows[chunk.sequence] = range(first, row)
                return
            bits[:] = np.packbits(allowed, bitorder="little")
            if guess is None or (later := grounding.after(state, guess)) is None:
                return
            state = later

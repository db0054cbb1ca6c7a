"""Gives each sequence the tokens that a step sampled for it, and collects the updates.

In a large batch on a GPU, the work on a token's text and grammar is deferred: the token goes into the next step at
once, and is processed while the GPU runs that step. A job that turns out to have ended wastes one row of the step.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from workup_worker.engine.decode.sampler import SampledToken
from workup_worker.engine.failures import as_job_error
from workup_worker.engine.scheduler import Scheduler
from workup_worker.engine.sequence import Sequence, Update
from workup_worker.engine.types import Chunk


@dataclass(repr=False)
class StepOutput:
    # For the sequences that sampled nothing, because they had ended, were only scored, or failed.
    updates: list[Update]
    sampled: list[tuple[Sequence, Chunk, Iterable[SampledToken]]] = field(default_factory=list)
    # Whether the sampled tokens may be processed during the next step.
    may_defer: bool = False


class Postprocessor:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        # The sequences whose last token has not been processed yet.
        self._deferred: list[Sequence] = []
        # The updates from the deferred tokens that were processed during this step.
        self._deferred_updates: dict[Sequence, Update] = {}

    def process(self, output: StepOutput) -> list[Update]:
        """Returns the updates that have new text or end a sequence. Ended sequences leave the scheduler."""
        # The runner has already called this, unless the step had nothing to sample.
        self.process_deferred()
        updates = output.updates + [self._advance(*each, output.may_defer) for each in output.sampled]
        # A sequence's earlier text comes first, and nothing follows its last update.
        earlier, self._deferred_updates = self._deferred_updates, {}
        ended = {sequence for sequence, update in earlier.items() if update.is_last}
        updates = [*earlier.values(), *(update for update in updates if update.sequence not in ended)]
        for update in updates:
            if update.is_last:
                self._scheduler.remove(update.sequence)
        return [update for update in updates if update.text or update.reasoning or update.is_last]

    def process_deferred(self) -> None:
        while self._deferred:
            sequence = self._deferred.pop()
            try:
                self._deferred_updates[sequence] = sequence.process_deferred()
            except Exception as error:
                self._deferred_updates[sequence] = Update(sequence, failure=as_job_error(error))

    def remove(self, sequence: Sequence) -> None:
        self._deferred = [each for each in self._deferred if each is not sequence]

    def _advance(self, sequence: Sequence, chunk: Chunk, picks: Iterable[SampledToken], may_defer: bool) -> Update:
        earlier = self._deferred_updates.get(sequence)
        if not chunk.logit_rows or (earlier and earlier.is_last):
            self._scheduler.set_computed(sequence, chunk.end)
            return Update(sequence)
        try:
            if may_defer and chunk.logit_rows == 1 and sequence.defer((picks := list(picks))[0]):
                self._deferred.append(sequence)
                update = Update(sequence)
            else:
                update = sequence.advance(picks, chunk.draft)
        except Exception as error:
            return Update(sequence, failure=as_job_error(error))
        self._scheduler.set_computed(sequence, len(sequence.tokens) - 1)
        return update

"""Decides which tokens go in each step. This module does not import torch.

Jobs are ordered by urgency: priority, then arrival. Every job that is decoding gets a token in every step. Prompts
share the step's remaining tokens in that order, and drafts take those that cost little after that. A job that waits
for a slot or for cache is not overtaken by a less urgent one.

Cache is allocated as it is needed. When none is left, the least urgent job is preempted: it gives its cache back and
waits again. Its tokens are recomputed later, with identical results.
"""

import itertools
from dataclasses import dataclass, field

from workup.errors import JobError
from workup_worker.engine.failures import as_job_error, is_out_of_memory
from workup_worker.engine.sequence import Sequence, Update
from workup_worker.engine.types import Chunk, Runner

# A draft token that is at least this likely to be accepted is worth its full cost, even with no cheap tokens left.
_FULL_COST_PROBABILITY = 0.85
# A draft token that is less likely than this is not worth even a cheap token.
_MIN_DRAFT_PROBABILITY = 0.15
# With more sequences than this decoding, drafting costs the CPU more time than it saves in steps.
MAX_DRAFTING_SEQUENCES = 16


@dataclass(frozen=True, order=True)
class _Priority:
    """A lower value is more urgent."""

    rank: int
    arrival: int
    alone: bool


@dataclass(repr=False)
class StepPlan:
    # The last updates of the sequences that end without running: they only count tokens, or could not be admitted.
    ended: list[Update]
    # The chunks of the sequences that need the log-probabilities of given tokens.
    scoring: dict[Sequence, Chunk] = field(default_factory=dict)
    generating: dict[Sequence, Chunk] = field(default_factory=dict)


class Scheduler:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._arrivals = itertools.count()
        self._count_only: list[Sequence] = []
        # All waiting and running sequences, the most urgent first.
        self._priorities: dict[Sequence, _Priority] = {}
        # The running sequences, each with the number of its tokens that the runner has computed.
        self._running: dict[Sequence, int] = {}
        # While a step is being scheduled, the tokens that each sequence puts into it.
        self._scheduled: dict[Sequence, list[int]] = {}
        self.preemptions = 0

    @property
    def busy(self) -> bool:
        return bool(self._count_only or self._priorities)

    @property
    def sequence_ids(self) -> set[int]:
        """The ids of all sequences that are running or waiting."""
        return {sequence.id for sequence in self._priorities}

    def add(self, sequence: Sequence, alone: bool = False, rank: int = 0) -> None:
        """A lower `rank` is more urgent. With `alone`, the sequence shares no step with another."""
        if sequence.limit or sequence.unscored_tokens:
            self._priorities[sequence] = _Priority(rank, next(self._arrivals), alone)
            self._priorities = dict(sorted(self._priorities.items(), key=lambda each: each[1]))
        else:
            sequence.cached_tokens = 0
            self._count_only.append(sequence)

    def remove(self, sequence: Sequence) -> None:
        self._count_only = [each for each in self._count_only if each is not sequence]
        self._priorities.pop(sequence, None)
        self.free(sequence)

    def schedule(self) -> StepPlan:
        plan = StepPlan(ended=[sequence.end(out_of_tokens=True) for sequence in self._count_only])
        self._scheduled = {}
        for sequence in self._priorities:
            if sequence in self._running and sequence.generated_tokens and self._uncomputed_tokens(sequence) == 1:
                self._schedule_tokens(sequence, 1)
        decoding = list(self._scheduled)
        self._schedule_prompts(plan.ended)
        if self._runner.step_tokens is not None and len(decoding) <= MAX_DRAFTING_SEQUENCES:
            self._schedule_drafts([sequence for sequence in decoding if sequence in self._scheduled])
        for sequence, tokens in self._scheduled.items():
            rows = max(0, len(tokens) - self._uncomputed_tokens(sequence) + 1)
            chunks = plan.scoring if sequence.unscored_tokens else plan.generating
            chunks[sequence] = Chunk(sequence.id, self._running[sequence], tokens, rows, sequence.sampler)
        return plan

    def set_computed(self, sequence: Sequence, tokens: int) -> None:
        """Records how many of the sequence's tokens have valid keys and values in the runner's cache."""
        self._running[sequence] = tokens

    def free(self, sequence: Sequence) -> None:
        """Gives back the sequence's slot and cache. It keeps its place in the queue, and can be admitted again."""
        self._scheduled.pop(sequence, None)
        if self._running.pop(sequence, None) is not None:
            self._runner.close(sequence.id)

    def _uncomputed_tokens(self, sequence: Sequence) -> int:
        """Scoring stops before a prompt's last token, which then starts the output as usual."""
        return len(sequence.tokens) - bool(sequence.unscored_tokens) - self._running[sequence]

    def _scheduled_tokens(self) -> int:
        return sum(map(len, self._scheduled.values()))

    def _schedule_tokens(self, sequence: Sequence, count: int) -> None:
        """Schedules the sequence's next `count` tokens, unless making room for them preempts the sequence itself."""
        start = self._running[sequence]
        while not self._runner.grow(sequence.id, start, start + count):
            if self._preempt() is sequence:
                return
        self._scheduled[sequence] = sequence.tokens[start : start + count]

    def _preempt(self) -> Sequence:
        self.free(victim := max(self._running, key=self._priorities.__getitem__))
        self.preemptions += 1
        return victim

    def _schedule_prompts(self, refusals: list[Update]) -> None:
        """A sequence is admitted only when its turn comes, so that it can reuse the cached prompts before it."""
        budget, halved, admitting = self._runner.step_tokens, None, True
        for index, sequence in enumerate([each for each in self._priorities if each not in self._scheduled]):
            if budget is not None and self._scheduled_tokens() >= budget:
                break
            if sequence not in self._running and not (admitting := admitting and self._admit(sequence, refusals)):
                continue
            count = self._uncomputed_tokens(sequence)
            if budget is not None:
                left = budget - self._scheduled_tokens()
                # A long prompt takes only half of the step at first, so that short prompts behind it can start.
                if index == 0 and count > 2 * budget:
                    halved, left = sequence, (left + 1) // 2
                count = min(count, left)
            self._schedule_tokens(sequence, count)
        if budget is not None and halved in self._scheduled:
            self._schedule_tokens(halved, len(self._scheduled[halved]) + budget - self._scheduled_tokens())

    def _admit(self, sequence: Sequence, refusals: list[Update]) -> bool:
        priority, others = self._priorities[sequence], [self._priorities[each] for each in self._running]
        if len(others) >= self._runner.slots or (others and (priority.alone or others[0].alone)):
            return False
        # A cached prefix has no logits, so the runner is not shown tokens that are yet to be scored.
        known = sequence.tokens[: len(sequence.tokens) - sequence.unscored_tokens]
        context = sequence.media, sequence.adapter_from, sequence.owner
        try:
            while (cached := self._runner.open(sequence.id, sequence.adapter, known, *context)) is None:
                if not self._running:
                    message = f"The job's {len(sequence.tokens)} tokens do not fit in the cache."
                    raise JobError("cache_exceeded", f"{message} Raise WORKUP_KV_CACHE_MB.")
                if all(self._priorities[each] < priority for each in self._running):
                    return False
                self._preempt()
        except Exception as error:
            if not (self._running and is_out_of_memory(error)):
                refusals.append(Update(sequence, failure=as_job_error(error)))
            return False
        self._running[sequence] = cached
        if sequence.cached_tokens is None:
            sequence.cached_tokens = cached
        return True

    def _schedule_drafts(self, decoding: list[Sequence]) -> None:
        """The likeliest draft tokens of all sequences get the step's cheap tokens. No job is preempted for a draft."""
        left = (self._runner.step_tokens or 0) - self._scheduled_tokens()
        cheap = self._runner.cheap_tokens - self._scheduled_tokens()
        least = (
            min(_FULL_COST_PROBABILITY, max(_MIN_DRAFT_PROBABILITY, 1 / self._runner.cheap_tokens))
            if cheap > 0
            else _FULL_COST_PROBABILITY
        )
        candidates: list[tuple[float, Sequence, int]] = []
        for sequence in decoding if left > 0 else ():
            candidates += [(chance, sequence, token) for token, chance in sequence.draft(left, least)]
        # Probabilities only fall along a draft and the sort is stable, so each draft keeps its order.
        candidates.sort(key=lambda candidate: -candidate[0])
        drafts: dict[Sequence, list[int]] = {}
        for index, (chance, sequence, token) in enumerate(candidates[:left]):
            if index < cheap or chance >= _FULL_COST_PROBABILITY:
                drafts.setdefault(sequence, []).append(token)
        for sequence, draft in drafts.items():
            if self._runner.grow(sequence.id, self._running[sequence], len(sequence.tokens) + len(draft)):
                self._scheduled[sequence] += draft

"""Decides which tokens go in each step. No torch.

Every sequence that is writing gets a token in every step. Prompts take the room that is left, in order of arrival,
and drafts take what is still cheap after that. A sequence for which there is no slot or cache waits, and nothing
overtakes it.
"""

import numpy as np

from workup.errors import JobError
from workup_worker.engine.sequence import Sequence, Update
from workup_worker.engine.types import Chunk, Runner

# The chance at which a drafted token is worth its full cost, in a step that has no cheap room left.
_SURE = 0.85
# The chance below which it is not worth even the cheap room.
_HOPELESS = 0.15


class Scheduler:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._counting: list[Sequence] = []
        # In order of arrival, with whether each must run alone.
        self._waiting: dict[Sequence, bool] = {}
        # With how many of its tokens the runner holds.
        self._running: dict[Sequence, int] = {}
        self._alone = False
        self.steps = 0

    @property
    def busy(self) -> bool:
        return bool(self._counting or self._waiting or self._running)

    def add(self, sequence: Sequence, alone: bool = False) -> None:
        if sequence.limit:
            self._waiting[sequence] = alone
        else:
            self._counting.append(sequence)

    def remove(self, sequence: Sequence) -> None:
        self._counting = [each for each in self._counting if each is not sequence]
        self._waiting.pop(sequence, None)
        if self._running.pop(sequence, None) is not None:
            self._runner.close(sequence.id)

    def step(self) -> list[Update]:
        updates = [sequence.count() for sequence in self._counting]
        plan = self._plan(updates)
        if plan:
            updates += self._run(plan)
        for update in updates:
            if update.result or update.error:
                self.remove(update.sequence)
        return [update for update in updates if update.text or update.result or update.error]

    def _plan(self, refusals: list[Update]) -> dict[Sequence, Chunk]:
        writing = [sequence for sequence in self._running if sequence.generated_tokens]
        room = None if self._runner.step_tokens is None else self._runner.step_tokens - len(writing)
        shares = self._share_among_prompts(room, refusals)
        drafts = {} if room is None else self._draft(writing, room - sum(shares.values()))
        plan = {}
        for sequence in writing:
            tokens = [sequence.tokens[-1], *drafts.get(sequence, ())]
            plan[sequence] = Chunk(sequence.id, self._running[sequence], tokens, len(tokens))
        for sequence, share in shares.items():
            start = self._running[sequence]
            tokens = sequence.tokens[start : start + share]
            plan[sequence] = Chunk(sequence.id, start, tokens, int(start + share == sequence.prompt_tokens))
        return plan

    def _share_among_prompts(self, room: int | None, refusals: list[Update]) -> dict[Sequence, int]:
        """A sequence is opened only when its turn comes, so that it can reuse the prompts before it."""
        reading = [sequence for sequence in self._running if not sequence.generated_tokens]
        if room is None:
            whole = reading or filter(None, [self._admit(refusals)])
            return {sequence: self._unread(sequence) for sequence in whole}
        shares: dict[Sequence, int] = {}
        while room > 0 and (sequence := reading.pop(0) if reading else self._admit(refusals)):
            # A long prompt takes half the room at first, so that short ones behind it get started.
            long = self._unread(sequence) > 2 * (self._runner.step_tokens or 0) and not shares
            shares[sequence] = min(self._unread(sequence), (room + 1) // 2 if long else room)
            room -= shares[sequence]
        for sequence in shares:
            extra = min(self._unread(sequence) - shares[sequence], room)
            shares[sequence] += extra
            room -= extra
        return shares

    def _unread(self, sequence: Sequence) -> int:
        return sequence.prompt_tokens - self._running[sequence]

    def _admit(self, refusals: list[Update]) -> Sequence | None:
        if not self._waiting or len(self._running) >= self._runner.slots:
            return None
        sequence, alone = next(iter(self._waiting.items()))
        if self._running and (alone or self._alone):
            return None
        try:
            held = self._runner.open(sequence.id, sequence.adapter, list(sequence.tokens), sequence.capacity)
        except Exception as error:
            if not (self._running and _is_out_of_memory(error)):
                refusals.append(Update(sequence, error=_explain(error)))
            return None
        if held is None:
            if not self._running:
                message = f"The job's {sequence.capacity} tokens do not fit in the cache. Raise WORKUP_KV_CACHE_MB."
                refusals.append(Update(sequence, error=JobError("cache_exceeded", message)))
            return None
        del self._waiting[sequence]
        self._running[sequence], self._alone = held, alone
        return sequence

    def _draft(self, writing: list[Sequence], room: int) -> dict[Sequence, list[int]]:
        """The likeliest guesses of all sequences get the cheap room."""
        cheap = self._runner.cheap_tokens - ((self._runner.step_tokens or 0) - room)
        least = min(_SURE, max(_HOPELESS, 1 / self._runner.cheap_tokens)) if cheap > 0 else _SURE
        offers: list[tuple[float, Sequence, int]] = []
        for sequence in writing if room > 0 else ():
            offers += [(chance, sequence, token) for token, chance in sequence.draft(room, least)]
        # Chances only fall along a draft and the sort is stable, so each draft keeps its order.
        offers.sort(key=lambda offer: -offer[0])
        drafts: dict[Sequence, list[int]] = {}
        for rank, (chance, sequence, token) in enumerate(offers[:room]):
            if rank < cheap or chance >= _SURE:
                drafts.setdefault(sequence, []).append(token)
        return drafts

    def _run(self, plan: dict[Sequence, Chunk]) -> list[Update]:
        self.steps += 1
        try:
            logits = self._runner.forward(list(plan.values())).numpy(force=True)
        except Exception as error:
            failure = _explain(error)
        else:
            updates, row = [], 0
            for sequence, chunk in plan.items():
                updates.append(self._advance(sequence, chunk, logits[row : row + chunk.wanted]))
                row += chunk.wanted
            return updates
        # Outside the handler, so that the failed step's tensors are freed first.
        if len(plan) == 1:
            return [Update(sequence, error=failure) for sequence in plan]
        return [update for sequence, chunk in plan.items() for update in self._run({sequence: chunk})]

    def _advance(self, sequence: Sequence, chunk: Chunk, rows: np.ndarray) -> Update:
        if not chunk.wanted:
            self._running[sequence] += len(chunk.tokens)
            return Update(sequence)
        try:
            update = sequence.advance(rows, chunk.tokens[len(chunk.tokens) - chunk.wanted + 1 :])
        except Exception as error:
            return Update(sequence, error=_explain(error))
        self._running[sequence] = len(sequence.tokens) - 1
        return update


def _is_out_of_memory(error: Exception) -> bool:
    phrases = ("out of memory", "can't allocate memory", "ALLOC_FAILED")
    return isinstance(error, MemoryError) or any(phrase in str(error) for phrase in phrases)


def _explain(error: Exception) -> JobError:
    """A library's message may quote the text, so only its kind is kept."""
    if isinstance(error, JobError):
        return error.with_traceback(None)
    if _is_out_of_memory(error):
        return JobError("out_of_memory", "The device ran out of memory for this job. Shorten its prompt or its limit.")
    if type(error).__name__ == "AcceleratorError":
        # No job's fault, and every later step would fail too: only a new process gets the device back.
        raise error
    return JobError("generation_failed", f"The model could not run this job ({type(error).__name__}).")

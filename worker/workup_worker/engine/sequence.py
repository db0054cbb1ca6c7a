"""One job inside the engine: its tokens so far, and how they become its text and its result."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from workup.errors import JobError
from workup.types import Generation, Result, TokenLogprob, hash_structure, hash_text
from workup_worker.engine.decode.answer import judge
from workup_worker.engine.decode.constraint import make_matcher
from workup_worker.engine.decode.drafts import Drafter, Rates
from workup_worker.engine.decode.sampler import Pick, Sampler
from workup_worker.engine.decode.scanner import JsonScanner
from workup_worker.engine.decode.text import TextStream
from workup_worker.engine.decode.vocabulary import Vocabulary

_ids = itertools.count(1)


@dataclass(frozen=True, repr=False)
class Prompt:
    text: str
    tokens: list[int]


@dataclass(frozen=True, repr=False)
class Update:
    """What a step did for one sequence. Its last update has a result or an error."""

    sequence: "Sequence"
    # The new piece. The pieces join to the result's text, unless that was closed early.
    text: str = ""
    result: Result | None = None
    error: JobError | None = None


class Sequence:
    def __init__(
        self,
        generation: Generation,
        prompt: Prompt,
        vocabulary: Vocabulary,
        *,
        limit: int,
        adapter: str | None = None,
        grammar: str | None = None,
        rates: Rates | None = None,
        cache_tokens: int | None = None,
    ) -> None:
        """`limit` is the most tokens that it may write. With `rates` it offers drafts."""
        self.id = next(_ids)
        self.generation = generation
        self.adapter = adapter
        self.limit = limit
        self.tokens = list(prompt.tokens)
        self.prompt_tokens = len(prompt.tokens)
        self.input_sha256 = hash_text(prompt.text)
        self.input_tokens_sha256 = hash_structure(prompt.tokens)
        self.capacity = min(self.prompt_tokens + limit, cache_tokens or self.prompt_tokens + limit)

        self._vocabulary = vocabulary
        self.sampler = Sampler(generation, vocabulary, prompt.tokens, grammar)
        self._scanner = JsonScanner(generation.json_schema is not None) if generation.format == "json" else None
        continues = generation.raw_prompt is not None or generation.continue_final_message
        self._text = TextStream(generation.stop, strip=generation.format != "text" or not continues)
        # A grammar allows only valid UTF-8, and a stop string must not wait for a run of bytes to end.
        self._runs = frozenset() if grammar or generation.stop else vocabulary.fallback
        self._logprobs: list[TokenLogprob] | None = None if generation.logprobs is None else []
        self._drafter = None
        if rates is not None:
            guide = make_matcher(vocabulary, grammar) if grammar else None
            self._drafter = Drafter(vocabulary, prompt.tokens, rates, guide, self._scanner)

    @property
    def generated_tokens(self) -> int:
        return len(self.tokens) - self.prompt_tokens

    def draft(self, most: int, least_chance: float) -> list[tuple[int, float]]:
        """Guesses at the next tokens, each with the chance that all are right so far."""
        most = min(most, self.capacity - len(self.tokens) - 1)
        return self._drafter.propose(most, least_chance) if self._drafter else []

    def advance(self, picks: Iterable[Pick], draft: list[int]) -> Update:
        """Takes each pick as if it came alone, for as long as the draft that led to it was right."""
        for (token, logits), guess in zip(picks, [*draft, None], strict=False):
            complete = self._accept(token, logits)
            if complete or self.generated_tokens == self.limit:
                return self._finish(out_of_tokens=not complete)
            if len(self.tokens) == self.capacity:
                raise JobError(
                    "cache_exceeded",
                    f"The prompt and the output filled the cache's {self.capacity} tokens. "
                    "Set a token limit, or raise WORKUP_KV_CACHE_MB.",
                )
            if token != guess:
                break
        return Update(self, self._text.take())

    def count(self) -> Update:
        """The end of a sequence that may write nothing."""
        result = Result(text="", finish_reason="length", prompt_tokens=self.prompt_tokens, generated_tokens=0)
        return Update(self, result=result)

    def _accept(self, token: int, logits: np.ndarray | None) -> bool:
        """Returns whether the output is complete."""
        self.tokens.append(token)
        if token in self._vocabulary.eos:
            return True
        if self._logprobs is not None and logits is not None:
            self._logprobs.append(self.sampler.describe(logits, token))
        self.sampler.accept(token)
        if self._drafter:
            self._drafter.accept(token)
        piece = self._vocabulary.pieces[token]
        self._text.feed(self._scanner.feed(piece) if self._scanner else piece, in_run=token in self._runs)
        if self._text.stopped or (self._scanner and self._scanner.done):
            return True
        return self.sampler.constraint is not None and self.sampler.constraint.matcher.is_stopped()

    def _finish(self, out_of_tokens: bool) -> Update:
        written = self._text.finish()
        text, parsed, reason = judge(self.generation, written, self._scanner, out_of_tokens, self.generated_tokens)
        counts = {"prompt_tokens": self.prompt_tokens, "generated_tokens": self.generated_tokens}
        result = Result(text=text, json=parsed, finish_reason=reason, logprobs=self._logprobs, **counts)
        return Update(self, "" if reason == "closed_early" else self._text.take(), result)

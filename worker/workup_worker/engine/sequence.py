"""One job inside the engine: its tokens so far, and how they become its text and its result."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from workup.errors import JobError
from workup.schemas.grammar import Grammar
from workup.schemas.grounding_constraints import GroundingConstraints
from workup.stages.inherited_confidence import cap_confidence
from workup.types import Generation, PromptToken, Result, TokenLogprob, hash_structure, hash_text
from workup_worker.engine.decode import logprobs
from workup_worker.engine.decode.confidence import ConfidenceTracker
from workup_worker.engine.decode.constraint import make_matcher
from workup_worker.engine.decode.cuts import CutDetector
from workup_worker.engine.decode.drafts import AcceptanceRates, Drafter
from workup_worker.engine.decode.sampler import SampledToken, Sampler
from workup_worker.engine.decode.scanner import JsonScanner
from workup_worker.engine.decode.text import TextStream
from workup_worker.engine.decode.validation import validate_cuts, validate_output, validate_quotes
from workup_worker.engine.decode.vocabulary import Vocabulary
from workup_worker.engine.failures import as_job_error
from workup_worker.engine.types import Media

_ids = itertools.count(1)


@dataclass(frozen=True, repr=False)
class Prompt:
    text: str
    tokens: list[int]
    media: Media | None = None
    # What the chat template was given, if that differs from the request. See `Outcome.template_input`.
    template_input: str | None = None

    @property
    def sha256(self) -> str:
        """The text has only placeholders for images and audio, so their hash is appended to it."""
        return hash_text(self.text + (self.media.sha256 if self.media and self.media.inputs else ""))

    @property
    def text_tokens(self) -> list[int]:
        """The tokens without the placeholders that stand in for embeddings."""
        given = set(self.media.positions if self.media else ())
        return [token for at, token in enumerate(self.tokens) if at not in given] if given else self.tokens


@dataclass(frozen=True, repr=False)
class Update:
    """What a step did for one sequence. Its last update has a result or an error.

    The output is validated by the thread that first reads `result` or `error`, so a slow check delays no other job.
    """

    sequence: "Sequence"
    # The new text. These pieces join to the result's text, unless the JSON was closed early.
    text: str = ""
    # True once the model has finished writing.
    written: bool = False
    # Set if generation failed.
    failure: JobError | None = None
    # The new text of the model's reasoning, which comes before its answer.
    reasoning: str = ""

    @property
    def is_last(self) -> bool:
        return self.written or self.failure is not None

    @property
    def result(self) -> Result | None:
        return self._outcome if isinstance(self._outcome, Result) else None

    @property
    def error(self) -> JobError | None:
        return self._outcome if isinstance(self._outcome, JobError) else None

    @property
    def _outcome(self) -> Result | JobError | None:
        return self.sequence.outcome() if self.written else self.failure


class Sequence:
    def __init__(
        self,
        generation: Generation,
        prompt: Prompt,
        vocabulary: Vocabulary,
        *,
        limit: int,
        adapter: str | None = None,
        adapter_from: int = 0,
        grammar: Grammar | None = None,
        grounds: GroundingConstraints | None = None,
        rates: AcceptanceRates | None = None,
        cache_tokens: int | None = None,
    ) -> None:
        """`limit` is the most tokens that the sequence may write. With `rates`, it proposes drafts."""
        self.id = next(_ids)
        self.generation = generation
        self.adapter, self.adapter_from = adapter, adapter_from
        # A sequence shares cached prefixes only with sequences that have the same owner.
        self.owner = ""
        # How many prompt tokens were cached when it was first admitted. None until then, and always None on vLLM.
        self.cached_tokens: int | None = None
        self.limit = limit
        self.tokens = list(prompt.tokens)
        self.media = prompt.media
        self.prompt_tokens = len(prompt.tokens)
        self.input_sha256 = prompt.sha256
        self.input_tokens_sha256 = hash_structure(prompt.tokens)
        self.template_input = prompt.template_input
        self.capacity = min(self.prompt_tokens + limit, cache_tokens or self.prompt_tokens + limit)

        self._vocabulary = vocabulary
        self.sampler = Sampler(generation, vocabulary, prompt.text_tokens, grammar, grounds)
        self._grounds = grounds
        self._confidence = ConfidenceTracker(vocabulary) if generation.confidence and grammar else None
        self._thinking, self._tool_calls = self.sampler.thinking, self.sampler.tool_calls
        self._scanner = JsonScanner(generation.json_schema is not None) if generation.format == "json" else None
        continues = generation.is_raw or generation.continue_final_message
        self._text = TextStream(generation.stop, strip=generation.format != "text" or not continues)
        # Byte-fallback tokens are decoded as a group, with two exceptions: a grammar already allows only valid UTF-8,
        # and a stop string must be found without waiting for the group to end.
        self._byte_fallback_tokens = frozenset() if grammar or generation.stop else vocabulary.byte_fallback
        self._logprobs: list[TokenLogprob] | None = None if generation.logprobs is None else []
        self._echo: list[PromptToken] | None = None
        if generation.echo:
            known = prompt.tokens if generation.logprobs is None else prompt.tokens[:1]
            self._echo = [logprobs.describe_token(vocabulary, token) for token in known]
        self._cut_detector = None
        if grammar and self._scanner and self.sampler.constraint:
            self._cut_detector = CutDetector(vocabulary, self.sampler.constraint, self._scanner, grammar.unlimited)
        self._final_text, self._reasoning, self._out_of_tokens = "", "", False
        self._outcome: Result | JobError | None = None
        self._drafter = None if rates is None else Drafter(vocabulary, prompt.text_tokens, rates)
        self._draft_matcher = make_matcher(vocabulary, grammar.rules) if grammar and self._drafter else None
        self._answering = False
        self._deferred: SampledToken | None = None
        if not self._thinking:
            self._begin_answer()

    @property
    def generated_tokens(self) -> int:
        return len(self.tokens) - self.prompt_tokens

    @property
    def unscored_tokens(self) -> int:
        """How many of the last tokens still lack the log-probabilities that were asked for."""
        return 0 if self._echo is None else self.prompt_tokens - len(self._echo)

    def draft(self, most: int, min_probability: float) -> list[tuple[int, float]]:
        """Proposes next tokens, each with the probability that the draft is right up to that token."""
        # The drafter follows only the answer's grammar, so it cannot draft inside a tool call.
        if (
            self._deferred
            or not (self._answering or self.sampler.is_thinking)
            or (self._tool_calls and self._tool_calls.constraint)
        ):
            return []
        most = min(most, self.capacity - len(self.tokens) - 1)
        return self._drafter.propose(most, min_probability) if self._drafter else []

    def advance(self, picks: Iterable[SampledToken], draft: list[int]) -> Update:
        """Accepts the sampled tokens one at a time, for as long as the draft that led to each of them was right."""
        for (token, logits), guess in zip(picks, [*draft, None], strict=False):
            rules = self._sampling_state
            complete = self._accept(token, logits)
            if complete or self.generated_tokens == self.limit:
                return self.end(out_of_tokens=not complete)
            if len(self.tokens) == self.capacity:
                raise JobError(
                    "cache_exceeded",
                    f"The prompt and the output filled the cache's {self.capacity} tokens. "
                    "Set a token limit, or raise WORKUP_KV_CACHE_MB.",
                )
            # A device samples all rows under the constraints that applied when the step began, so the later rows are
            # invalid once those change.
            if token != guess or rules != self._sampling_state:
                break
        return Update(self, self._text.take(), reasoning=self._take_reasoning())

    def defer(self, pick: SampledToken) -> bool:
        """Appends the token so that the next step can start, and leaves the rest of `advance` to `process_deferred`.

        Returns False, and appends nothing, if the token is already known to be the last.
        """
        if pick.token in self._vocabulary.eos or len(self.tokens) + 1 == self.capacity:
            return False
        self.tokens.append(pick.token)
        self._deferred = pick
        return True

    def process_deferred(self) -> Update:
        assert self._deferred
        pick, self._deferred = self._deferred, None
        self.tokens.pop()
        return self.advance([pick], [])

    def take_restart_flag(self) -> bool:
        """Returns True once after the tokens that follow the prompt were replaced, which makes their cache invalid."""
        return False

    def score(self, start: int, logits: np.ndarray) -> Update:
        """Records log-probabilities from the logits that follow each token from position `start` on."""
        assert self._echo is not None
        for at in range(len(self._echo), start + len(logits) + 1):
            self._echo.append(PromptToken(**dict(self._token_logprob(self.tokens[at], logits[at - start - 1]))))
        return Update(self) if self.limit or self.unscored_tokens else self.end(out_of_tokens=True)

    def end(self, out_of_tokens: bool) -> Update:
        self._final_text, self._out_of_tokens = self._text.finish(), out_of_tokens
        # JSON that ran out of tokens is closed at an earlier position or fails, so no more of it is streamed.
        text = "" if out_of_tokens and self._scanner else self._text.take()
        if self._thinking:
            self._reasoning = self._thinking.text.finish()
        return Update(self, text, written=True, reasoning=self._take_reasoning())

    def outcome(self) -> Result | JobError:
        """Validates the output and remembers the outcome. Call it only after the sequence has ended."""
        try:
            self._outcome = self._outcome or self._result()
        except Exception as error:
            self._outcome = as_job_error(error)
        return self._outcome

    @property
    def _sampling_state(self) -> tuple[bool, object]:
        return self.sampler.is_thinking, self.sampler.active_constraint

    def _take_reasoning(self) -> str:
        return self._thinking.text.take() if self._thinking else ""

    def _begin_answer(self) -> None:
        self._answering = True
        if self._drafter:
            self._drafter.begin_answer(self._draft_matcher, self._scanner)

    def _accept(self, token: int, logits: np.ndarray | None) -> bool:
        """Returns whether the output is complete."""
        self.tokens.append(token)
        if not self._answering:
            if self.sampler.accept_if_thinking(token):
                if self._drafter:
                    self._drafter.accept(token)
                return False
            self._begin_answer()
        ends = token in self._vocabulary.eos
        if logits is not None:
            # With `echo`, a client separates prompt tokens from generated ones by counting them, so EOS must be
            # included.
            if self._logprobs is not None and (self._echo is not None or not ends):
                self._logprobs.append(self._token_logprob(token, logits))
            if self._confidence and self.sampler.constraint:
                self._confidence.observe(logits, self.sampler.constraint.allowed(), token)
            if observer := self._cut_detector or (self._tool_calls if self.sampler.active_constraint else None):
                observer.observe(self.sampler.penalties.apply(logits[: self._vocabulary.size]), token)
        if ends:
            return True
        self.sampler.accept(token)
        if self._drafter:
            self._drafter.accept(token)
        if piece := self._vocabulary.pieces[token]:
            self._text.feed(
                self._scanner.feed(piece) if self._scanner else piece, in_run=token in self._byte_fallback_tokens
            )
        else:
            self._text.feed_control(self._vocabulary.spelling(token).decode(errors="replace"))
        if self._text.stopped or (self._scanner and self._scanner.done):
            return True
        return self.sampler.constraint is not None and self.sampler.constraint.matcher.is_stopped()

    def _token_logprob(self, token: int, logits: np.ndarray) -> TokenLogprob:
        return logprobs.token_logprob(self._vocabulary, token, logits, self.generation.logprobs or 0)

    def _result(self) -> Result:
        counts = {"prompt_tokens": self.prompt_tokens, "generated_tokens": self.generated_tokens}
        reported = {"logprobs": self._logprobs, "prompt": self._echo}
        if not self.limit:
            return Result(text="", finish_reason="length", cut=[], **counts, **reported)
        text, parsed, reason = validate_output(
            self.generation, self._final_text, self._scanner, self._out_of_tokens, self.generated_tokens
        )
        cuts = (
            self._cut_detector.found_in(parsed)
            if self._cut_detector
            else self._tool_calls.cut
            if self._tool_calls
            else []
        )
        cut = validate_cuts(self.generation, text, cuts)
        result = Result(text=text, json=parsed, finish_reason=reason, cut=cut, **counts, **reported)
        result.quotes = validate_quotes(self.generation, self._grounds, text, parsed) if self._grounds else None
        if self._confidence:
            result.confidence = cap_confidence(
                self._confidence.by_pointer(parsed), parsed, self.generation.doubts or []
            )
        if (thought := self._thinking) and self._reasoning:
            result.reasoning_content, result.reasoning_tokens = self._reasoning, thought.tokens
            result.reasoning_cut = thought.cut or self.sampler.is_thinking
        return result

"""Turns a job's `Generation` into a `Sequence` that is ready to run. Any thread may call it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from workup.errors import JobError
from workup.schemas import grammar
from workup.schemas.grounding_constraints import GroundingConstraints
from workup.schemas.marks import LIST_KEYWORD
from workup.schemas.phrases import PhraseTrie
from workup.stages import StageConfig, no_adapter_message
from workup.types import EngineInfo, Generation, check_media_kinds, limits
from workup_worker.engine.decode.drafts import AcceptanceRates
from workup_worker.engine.decode.vocabulary import Vocabulary
from workup_worker.engine.label_scoring import LabelScoringSequence
from workup_worker.engine.prompt.invocation import find_invocation, missing_invocation_error
from workup_worker.engine.sequence import Prompt, Sequence

if TYPE_CHECKING:
    from workup_worker.engine.prompt.rendering import Renderer


class Preparer:
    """Used both by the local engine and by the vLLM generator."""

    def __init__(
        self,
        info: EngineInfo,
        renderer: Renderer,
        vocabulary: Vocabulary,
        defaults: dict[str, Any],
        drafts: bool = False,
        cache_tokens: int | None = None,
    ) -> None:
        """`defaults` are the model's own values for the fields that a job leaves as None."""
        self.info = info
        self.renderer = renderer
        self.vocabulary = vocabulary
        self.drafts = drafts
        self._cache_tokens = cache_tokens
        self._defaults = defaults
        # The stage file's lists, by their hashes.
        self._lists: dict[str, PhraseTrie] = {}
        self._vocabularies = {stage: vocabulary.with_eos(token) for stage, token in info.end_tokens.items()}
        self._rates = {stage: AcceptanceRates() for stage in info.fingerprints}

    def for_stages(self, info: EngineInfo, renderer: Renderer) -> Preparer:
        """Returns a preparer for other stages on the same model."""
        return Preparer(info, renderer, self.vocabulary, self._defaults, self.drafts, self._cache_tokens)

    def set_lists(self, stage_config: StageConfig) -> None:
        self._lists = dict(stage_config.compiled_lists.values())

    def prepare(self, generation: Generation) -> Sequence:
        """Renders, tokenises and compiles the grammar. Raises JobError."""
        if generation.stage not in self.info.fingerprints:
            raise JobError("no_adapter", no_adapter_message(generation.stage))
        if (generation.repetition_penalty is not None and generation.repetition_penalty <= 0) or min(
            generation.max_new_tokens or 0, generation.top_k or 0, generation.logprobs or 0
        ) < 0:
            message = "repetition_penalty must be above 0, and max_new_tokens, top_k and logprobs not below it."
            raise JobError("invalid_request", message)
        check_media_kinds(generation.media, self.info.media)
        rules = grammar.build(generation)
        prompt = (
            self._prompt_from_ids(ids) if (ids := generation.prompt_token_ids) else self.renderer.render(generation)
        )
        if max(prompt.tokens) >= self.vocabulary.size:
            raise JobError("invalid_messages", "The prompt has a token that is in the tokenizer but not in the model.")
        limit = self._token_limit(generation, len(prompt.tokens))
        unset = {name: value for name, value in self._defaults.items() if getattr(generation, name) is None}
        if generation.reasoning_tokens and limit != generation.max_new_tokens:
            # The context has lowered the limit. Reasoning may take half of it, as it may of a limit that the caller
            # sets.
            unset["reasoning_tokens"] = min(generation.reasoning_tokens, limit // 2)
        drafts = self.drafts and limit > 1 and not generation.choose
        return (LabelScoringSequence if generation.choose else Sequence)(
            generation.model_copy(update=unset),
            prompt,
            self._vocabularies.get(generation.stage, self.vocabulary),
            limit=limit,
            adapter=generation.stage if generation.stage in self.info.adapters else None,
            # A job that only counts tokens runs no model.
            adapter_from=self._adapter_from(generation.stage, prompt) if limit or generation.echo else 0,
            grammar=rules if generation.constrain and not self.info.compat else None,
            grounds=self._grounding_constraints(generation, rules),
            rates=self._rates[generation.stage] if drafts else None,
            cache_tokens=self._cache_tokens,
        )

    def _adapter_from(self, stage: str, prompt: Prompt) -> int:
        if not (invocation := self.info.invocations.get(stage)):
            return 0
        if (position := find_invocation(prompt, invocation)) is None:
            raise missing_invocation_error(stage, invocation, self.vocabulary)
        return position

    def _grounding_constraints(
        self, generation: Generation, rules: grammar.Grammar | None
    ) -> GroundingConstraints | None:
        if not (rules and rules.marks) or (generation.sources is None and generation.lists is None):
            return None
        names = {mark.value for mark in rules.marks.all if mark.keyword == LIST_KEYWORD}
        try:
            lists = {name: self._lists[(generation.lists or {})[name]] for name in names}
        except KeyError:
            raise JobError(
                "list_gone", "A list that the job uses has changed or is no longer in the stage file. Submit a new job."
            ) from None
        return GroundingConstraints(rules.marks, generation.quotable, lists)

    def _prompt_from_ids(self, tokens: list[int]) -> Prompt:
        if not 0 <= min(tokens) <= max(tokens) < self.vocabulary.size:
            raise JobError("invalid_request", f"A prompt's token ids run from 0 to {self.vocabulary.size - 1}.")
        return Prompt(b"".join(map(self.vocabulary.spelling, tokens)).decode(errors="replace"), tokens)

    def _token_limit(self, generation: Generation, prompt: int) -> int:
        """Returns how many tokens the job may write.

        The model's context may lower the limit. The cache's size may not, because no receipt records it, so a job that
        does not fit in the cache fails instead.
        """
        wanted = generation.max_new_tokens
        if wanted == 0 and not generation.echo:
            return 0
        context, cache = self.info.context_size, self._cache_tokens
        if prompt + (wanted != 0) > context:
            raise JobError(
                "context_exceeded",
                f"The prompt has {prompt} tokens, and the model's context holds {context}, the output included.",
                "prompt",
            )
        limit = min(limits.NEW_TOKENS if wanted is None else wanted, context - prompt)
        if cache is not None and (needed := prompt + (1 if wanted is None else limit)) > cache:
            raise JobError(
                "cache_exceeded",
                f"The job needs room for {needed} tokens, and the cache holds {cache}. "
                "Lower max_new_tokens, or raise WORKUP_KV_CACHE_MB.",
                "max_new_tokens" if prompt < cache else "prompt",
            )
        return limit

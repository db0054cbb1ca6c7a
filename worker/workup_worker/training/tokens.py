"""Turns examples into the tokens that the engine gives the model, and those that the model should then write."""

from bisect import bisect_left, bisect_right
from itertools import accumulate, takewhile
from typing import NamedTuple

from pydantic import ValidationError

from workup.errors import JobError, SetupError, explain_validation_error
from workup.stages import StageConfig
from workup.system import Settings
from workup.types import Generation, Message, TrainingExample, strict_json
from workup.types.reasoning import REASONING_TAGS
from workup_worker.engine.decode.vocabulary import Vocabulary
from workup_worker.engine.loading import build
from workup_worker.engine.loading.chat_templates import choose_templates, stage_end_tokens, stage_templates
from workup_worker.engine.loading.processor import is_multimodal, wants_text_only
from workup_worker.engine.loading.tokenizer import load_tokenizer
from workup_worker.engine.prompt.rendering import Renderer
from workup_worker.engine.types import ModelSources

# Messages that end differently, so that their prompts share only what the chat template puts after a message.
_PROBES = ("a", "b.", "1", "{}")


class Tokens(NamedTuple):
    prompt: list[int]
    # With the token that ends it.
    answer: list[int]


class Encoder:
    def __init__(self, settings: Settings, stage_config: StageConfig, sources: ModelSources) -> None:
        config, decoding = build.read_configs(settings, sources.base)
        self.tokenizer, origin, _ = load_tokenizer(settings, sources)
        sees = is_multimodal(sources) and not wants_text_only(settings)
        shared = choose_templates(settings, sources.base.name, config.model_type, origin.folder, self.tokenizer, sees)
        by_stage = stage_templates(settings, stage_config, sources.adapters, shared)
        self._renderer = Renderer(self.tokenizer, *shared, compat=settings.compat, by_stage=by_stage)
        eos = build.eos_tokens(config, decoding, self.tokenizer, settings.compat)
        self.vocabulary = Vocabulary(self.tokenizer, config.vocab_size, eos)
        self._end_tokens = stage_end_tokens(settings, stage_config, sources.adapters, self.tokenizer, self.vocabulary)
        self._context_size = build.context_size(config, self.tokenizer)

    def encode(self, stage: str, example: TrainingExample) -> Tokens:
        """Raises `JobError`, whose message quotes nothing."""
        generation, answer = self._generation(stage, example), _answer_of(example)
        prompt = self._renderer.render(generation)
        if prompt.text.rstrip().endswith(REASONING_TAGS[0]):
            raise JobError("invalid_messages", "Its prompt opens the model's reasoning, and reasoning is not trained.")
        found = Tokens(prompt.tokens, self._answer(generation, prompt.tokens, answer))
        if (length := len(found.prompt) + len(found.answer)) > self._context_size:
            message = f"It has {length:,} tokens, and the model's context has {self._context_size:,}. It is never cut."
            raise JobError("context_exceeded", message)
        return found

    def invocation(self, stage: str, prompts: list[list[int]], text: str | None) -> list[int]:
        """The tokens that spell `text` in the first prompt, or else those with which every prompt ends."""
        if text is None:
            chats = ([Message(role="user", content=each)] for each in _PROBES)
            probes = [self._renderer.render(Generation(stage=stage, messages=chat)).tokens for chat in chats]
            for group in ([*probes, *prompts], prompts if len(prompts) > 1 else []):
                ends = takewhile(lambda column: len(set(column)) == 1, zip(*map(reversed, group), strict=False))
                if shared := [column[0] for column in ends][::-1]:
                    return shared
            raise SetupError(f"The prompts of {stage} do not all end alike. Say where LoRA begins in --invocation.")
        spellings = list(map(self.vocabulary.spelling, prompts[0]))
        if (start := b"".join(spellings).rfind(wanted := text.encode())) < 0:
            raise SetupError(f"The prompts of {stage} lack the text of --invocation. Add it to the stage's template.")
        offsets = list(accumulate(map(len, spellings)))
        return prompts[0][bisect_right(offsets, start) : bisect_left(offsets, start + len(wanted)) + 1]

    def _generation(self, stage: str, example: TrainingExample) -> Generation:
        try:
            messages = [] if example.images else [Message.model_validate(each) for each in example.prompt]
        except ValidationError as error:
            raise JobError("invalid_messages", f"prompt: {explain_validation_error(error)}") from None
        if example.images or any(message.media for message in messages):
            raise JobError("unsupported_media", "It has pictures or sound, and `workup train` takes only text.")
        # For a template that takes no tools, the prompt lists them already.
        takes_tools = self._renderer.stage_has_tools.get(stage, self._renderer.has_tools)
        return Generation(
            stage=stage,
            messages=messages,
            tools=example.tools if takes_tools else None,
            chat_template_kwargs=strict_json.dumps(example.chat_template_kwargs),
            today=example.today,
        )

    def _answer(self, generation: Generation, prompt: list[int], text: str) -> list[int]:
        """As the chat template writes it after the prompt, unless that adds words, such as an empty thought."""
        ends = [*filter(None, [self._end_tokens.get(generation.stage)]), *self.vocabulary.eos]
        if not ends:
            raise SetupError("The base model names no token that ends a text, so an answer's end cannot be trained.")
        messages = [*(generation.messages or ()), Message(role="assistant", content=text)]
        whole = generation.model_copy(update={"messages": messages, "add_generation_prompt": False})
        tokens = self._renderer.render(whole).tokens
        # The template's own end of a turn is the last of these tokens in the chat.
        last = max((at for at, token in enumerate(tokens) if token in ends and at >= len(prompt)), default=None)
        written = list(takewhile(lambda token: token not in ends, tokens[len(prompt) :]))
        spelt = b"".join(map(self.vocabulary.spelling, written))
        if last is not None and tokens[: len(prompt)] == prompt and spelt.strip() == text.encode().strip():
            return tokens[len(prompt) : len(prompt) + len(written) + 1]
        alone = self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
        return [*alone, ends[0] if last is None else tokens[last]]


def _answer_of(example: TrainingExample) -> str:
    match example.completion:
        case [{"role": "assistant", "content": str(text)}] if text.strip():
            return text
    raise JobError("invalid_messages", "Its `completion` must be one assistant message with text.")

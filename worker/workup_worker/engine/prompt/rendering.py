"""Turns a job's messages or raw prompt into text and tokens. It changes no state, so any thread may call it."""

from typing import Any

from workup.errors import JobError
from workup.types import Generation, MediaKind, NotJson, TemplateInput, check_media_kinds, strict_json
from workup_worker.engine.decode.tokenizer_settings import drop_training_settings
from workup_worker.engine.prompt import embeddings
from workup_worker.engine.prompt.media import ChatMedia, MediaProcessor, splice_embeddings
from workup_worker.engine.prompt.templates import MISTRAL, ChatTemplate, TemplateTexts
from workup_worker.engine.prompt.turns import Turn, candidate_chats
from workup_worker.engine.sequence import Prompt


class Renderer:
    def __init__(
        self,
        tokenizer: Any,
        template: str,
        tool_template: str | None = None,
        compat: bool = False,
        by_stage: dict[str, TemplateTexts] | None = None,
        media_processor: MediaProcessor | None = None,
    ) -> None:
        """`by_stage` has the templates of the stages that have their own.

        Without a `media_processor`, only text is taken.
        """
        drop_training_settings(tokenizer)
        self._tokenizer = tokenizer
        self._compat = compat
        self._control_tokens = [each.content for each in tokenizer.added_tokens_decoder.values() if each.special]
        self._shared = self._compile(TemplateTexts(template, tool_template or template), "WORKUP_CHAT_TEMPLATE")
        self._by_stage = {
            stage: self._compile(own, f"stages.{stage}.chat_template") for stage, own in (by_stage or {}).items()
        }
        self._media_processor = media_processor
        self.media = self._kinds(self._shared[0])
        self.has_tools = self._shared[1].has_tools
        self.stage_has_tools = {stage: for_tools.has_tools for stage, (_, for_tools) in self._by_stage.items()}
        every = [template for pair in (self._shared, *self._by_stage.values()) for template in pair]
        self.has_thoughts = any(template.has_thoughts for template in every)
        self.has_date = any(template.has_date for template in every)

    def _compile(self, templates: TemplateTexts, setting: str) -> tuple[ChatTemplate, ChatTemplate]:
        special = self._tokenizer.special_tokens_map
        return ChatTemplate(templates.chat, special, setting), ChatTemplate(templates.tools, special, setting)

    def _kinds(self, template: ChatTemplate) -> list[MediaKind]:
        return self._media_processor.kinds(template) if self._media_processor else []

    def render(self, generation: Generation) -> Prompt:
        if self._media_processor and generation.prompt_embeds:
            return splice_embeddings(
                [], ["", ""], [embeddings.read(generation.media[-1], self._media_processor.width)], self._encode
            )
        if generation.raw_prompt is None and not generation.messages:
            raise JobError("invalid_messages", "The job has neither messages nor a prompt.")
        try:
            strict_json.validated(generation.model_dump(exclude={"today"}))
        except NotJson as error:
            raise JobError("invalid_messages", f"The request is not valid Unicode JSON: {error}.") from None
        prompt = self._chat(generation) if generation.raw_prompt is None else self._raw(generation.raw_prompt)
        if not prompt.tokens:
            raise JobError("invalid_messages", "The prompt is empty.")
        return prompt

    def _raw(self, text: str) -> Prompt:
        tokens, bos = self._tokenizer.encode(text), self._tokenizer.bos_token_id
        if not self._compat and tokens[:2] == [bos, bos] and self._encode(text)[:2] != tokens[:2]:
            del tokens[0]
        return Prompt(text, tokens or ([] if bos is None else [bos]))

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False)

    def _chat(self, generation: Generation) -> Prompt:
        tools = _parsed(generation.tools, list, "tools must be a list of objects.") or None
        if not all(isinstance(tool, dict) for tool in tools or ()):
            raise JobError("invalid_request", "tools must be a list of objects.")
        arguments = _parsed(generation.chat_template_kwargs, dict, "chat_template_kwargs must be an object.")
        for_chat, for_tools = self._by_stage.get(generation.stage, self._shared)
        template = for_tools if tools else for_chat
        used = {name: value for name, value in arguments.items() if name in template.arguments}
        options = {
            **used,
            "chat_template": template.text_on(generation.today),
            "tools": tools,
            "add_generation_prompt": generation.add_generation_prompt and not generation.continue_final_message,
            "continue_final_message": generation.continue_final_message,
        }
        messages, chat_media = generation.messages or [], None
        if media := generation.media:
            check_media_kinds(media, self._kinds(template))
            chat_media = self._media_processor and ChatMedia(self._media_processor, media, generation.letters or [])
        for turns in candidate_chats(
            chat_media.with_placeholders(messages) if chat_media else messages, tools, template, self._compat
        ):
            turns = chat_media.with_media_parts(turns) if chat_media else turns
            turns = turns if template.takes_strings else [_as_parts(turn) for turn in turns]
            try:
                text = self._tokenizer.apply_chat_template(turns, tokenize=False, **options)
            except Exception:  # A template may raise anything, and its message may quote the chat.
                continue
            if chat_media:
                return self._with_media(chat_media, text, turns, options)
            tokens = self._tokenize(text, turns, options)
            given = TemplateInput(messages=turns, arguments=used | self._overrides(generation, options, text, tokens))
            sent = [each.model_dump(exclude_none=True) for each in messages]
            is_as_sent = (given.arguments, turns) == (arguments, sent)
            return Prompt(text, tokens, template_input=None if is_as_sent else given.model_dump_json())
        roles = ", ".join(message.role for message in messages[:12])
        raise JobError(
            "invalid_messages",
            f"The model's chat template refuses these messages ({roles}), or the tools or options that go with them.",
        )

    def _overrides(
        self, generation: Generation, options: dict[str, Any], text: str, tokens: list[int]
    ) -> dict[str, Any]:
        """Returns the arguments with which another program's `apply_chat_template` would produce these tokens."""
        template, bos = options["chat_template"], self._tokenizer.bos_token
        if bos and tokens[:2].count(self._tokenizer.bos_token_id) > text.startswith(bos) + text.startswith(bos * 2):
            template = "{{ bos_token }}" + template
        found: dict[str, Any] = {} if template == self._tokenizer.chat_template else {"chat_template": template}
        typed = "\n".join(message.text for message in generation.messages or ())
        if not self._compat and any(token in typed for token in self._control_tokens):
            found["sanitize_control_tokens"] = True
        return found

    def _with_media(self, chat_media: ChatMedia, text: str, turns: list[Turn], options: dict[str, Any]) -> Prompt:
        """The text is tokenised again around the media.

        A control token that a user typed could then not be told from the template's own, so it is refused.
        """
        tokens, whole = self._tokenize(text, turns, options), self._encode(text)
        if tokens[-len(whole) :] != whole or len(tokens) > len(whole) + 1:
            raise JobError(
                "invalid_messages",
                "A message holds a control token, which is not allowed together with media. Remove it.",
            )
        return chat_media.prompt(tokens[: -len(whole)], text, self._encode)

    def _tokenize(self, text: str, turns: list[Turn], options: dict[str, Any]) -> list[int]:
        if self._compat:
            return self._tokenizer.encode(text)
        try:
            # Where no control token was typed, this tokenises the text whole.
            tokens = self._tokenizer.apply_chat_template(
                turns, tokenize=True, return_dict=False, sanitize_control_tokens=True, **options
            )
        except Exception:
            message = "A message holds a control token that this tokenizer cannot encode as plain text. Remove it."
            raise JobError("invalid_messages", message) from None
        bos = self._tokenizer.bos_token_id
        # An interview may open with the assistant's turn, before which this template writes no BOS.
        if options["chat_template"] == MISTRAL and bos is not None and tokens[:1] != [bos]:
            return [bos, *tokens]
        return tokens


def _as_parts(turn: Turn) -> Turn:
    content = turn["content"]
    return {**turn, "content": [{"type": "text", "text": content}]} if isinstance(content, str) else turn


def _parsed(text: str | None, kind: type, problem: str) -> Any:
    try:
        value = kind() if text is None else strict_json.loads(text)
    except NotJson:
        value = None
    if not isinstance(value, kind):
        raise JobError("invalid_request", problem)
    return value

"""Chat templates. What a template supports is found by rendering test messages with it."""

import re
from datetime import date
from typing import Any, NamedTuple

import jinja2
import jinja2.meta
from transformers.utils.chat_template_utils import _compile_jinja_template, render_jinja_template

from workup.errors import SetupError
from workup.types.reasoning import REASONING_TAGS

# The template that the old four-adapter service gives any base with "mistral" in its id. It has no system role.
MISTRAL = (
    "{% for message in messages %}{% if message.role == 'user' %}"
    "{{ bos_token }}[INST] {{ message.content | trim }} [/INST]"
    "{% elif message.role == 'assistant' %} {{ message.content | trim }}{{ eos_token }}{% endif %}{% endfor %}"
)
# The template for a model that has none of its own. It needs no control token.
FALLBACK = (
    "{{ bos_token }}{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}\n\n"
    "{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)

# Names that a request's chat_template_kwargs can never set.
_RESERVED = {
    *("messages", "tools", "documents", "conversation", "conversations", "chat_template", "self"),
    *("add_generation_prompt", "continue_final_message", "tokenize", "tokenizer_kwargs", "sanitize_control_tokens"),
    *("padding", "truncation", "max_length", "return_tensors", "return_dict", "return_assistant_tokens_mask"),
}
_PROBE_TEXT = "WorkupProbe"
_STRFTIME_NOW = re.compile(r"""strftime_now\(\s*(["'])(?P<format>.*?)\1\s*\)""")


class TemplateTexts(NamedTuple):
    """The text of the template for a chat, and of the one for a chat with tools."""

    chat: str
    tools: str


class ChatTemplate:
    def __init__(self, text: str, special_tokens: dict[str, Any], setting: str) -> None:
        """`setting` names the setting that replaces this template, for error messages."""
        self.text = text
        self._special_tokens = special_tokens
        try:
            variables = jinja2.meta.find_undeclared_variables(_compile_jinja_template(text).environment.parse(text))
        except jinja2.TemplateSyntaxError as error:
            raise SetupError(
                f"The chat template, line {error.lineno}: {error.message} Set {setting} to a correct one."
            ) from None
        self.arguments = variables - _RESERVED - set(special_tokens)
        self.has_tools = "tools" in variables
        self.has_thoughts = any(mark in text for mark in REASONING_TAGS)
        self.has_date = bool(_STRFTIME_NOW.search(text))
        self.has_tool_calls = "tool_calls" in text
        self.has_developer = "'developer'" in text or '"developer"' in text
        self.takes_strings = self._shows({"role": "user", "content": _PROBE_TEXT})
        self.takes_parts = self._shows({"role": "user", "content": [{"type": "text", "text": _PROBE_TEXT}]})
        if not (self.takes_strings or self.takes_parts):
            raise SetupError(f"The chat template shows no user message. Set {setting} to a correct one.")
        mark, other = (
            [{"type": "text", "text": word}] if not self.takes_strings else word for word in (_PROBE_TEXT, "x")
        )
        user, assistant = {"role": "user", "content": other}, {"role": "assistant", "content": other}
        self.has_system = self._shows({"role": "system", "content": mark}, user)
        self.has_late_system = self._shows(user, assistant, {"role": "system", "content": mark}, user)
        self.has_tool_role = self._shows(user, assistant, {"role": "tool", "content": mark, "tool_call_id": "a" * 9})

    def text_on(self, day: date | None) -> str:
        """Returns the template with `day` in place of each `strftime_now`, as transformers cannot be given a clock."""
        return _STRFTIME_NOW.sub(lambda call: repr(day.strftime(call["format"])), self.text) if day else self.text

    def shows_part(self, part: dict[str, Any]) -> bool:
        """Whether the template writes anything for such a content part."""
        text = {"type": "text", "text": _PROBE_TEXT}
        alone, beside = (self._render({"role": "user", "content": parts}) for parts in ([text], [part, text]))
        return self.takes_parts and _PROBE_TEXT in beside and beside != alone

    def _shows(self, *messages: dict[str, Any]) -> bool:
        return _PROBE_TEXT in (text := self._render(*messages)) and f"'{_PROBE_TEXT}'" not in text

    def _render(self, *messages: dict[str, Any]) -> str:
        try:
            (text,), _ = render_jinja_template([list(messages)], chat_template=self.text, **self._special_tokens)
        except Exception:
            return ""
        return str(text)

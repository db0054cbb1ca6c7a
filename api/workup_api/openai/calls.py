"""Finds function calls in a model's text.

A call is a JSON object with `name`, and `arguments` or `parameters`. Calls stand alone or in a list, from the text's
start (Llama, and Mistral, whose marker is a control token with no text) or from a marker (Hermes, Qwen), to its end.
A later Mistral writes the name, `[ARGS]` and the arguments, and that too is a control token with no text.
Anything else is the model's answer, and is left as it is.
"""

import json
import re
from collections.abc import Collection
from typing import Any

from workup.types import strict_json
from workup_api.openai.parameters import CalledFunction

# The last marker is how Mistral's and Granite 3's lists begin, after a control token that has no text.
_MARKERS = ("<tool_call>", "<|tool_call|>", "[TOOL_CALLS]", '[{"name"')
_NEXT_VALUE = re.compile(
    r"(?:\s|[;,]|<\|?/?tool_call\|?>|\[TOOL_CALLS\])*+(?:(?P<name>[\w.-]+)(?:\[ARGS\])?(?={))?(?=.)"
)


def safe_prefix_length(text: str, names: Collection[str]) -> int:
    """The length of the prefix that cannot be part of a call, however the text continues."""
    if text.lstrip().startswith(("{", "[")):
        return 0
    markers = [*_MARKERS, *(name + after for name in names for after in ("{", "[ARGS]"))]
    whole = [text.find(marker) for marker in markers if marker in text]
    begun = [len(text) - size for marker in markers for size in range(len(marker)) if text.endswith(marker[:size])]
    return len(text[: min(whole + begun)].rstrip())


def split_tool_calls(text: str, names: Collection[str]) -> tuple[str, list[CalledFunction]]:
    """Splits the text into the answer and the calls that follow it."""
    at = start = safe_prefix_length(text, names)
    calls = []
    try:
        while found := _NEXT_VALUE.match(text, at):
            value, at = json.JSONDecoder().raw_decode(text, found.end())
            value = {"name": found["name"], "arguments": value} if found["name"] else value
            calls += [_call(each, names) for each in (value if isinstance(value, list) else [value])]
    except (ValueError, RecursionError):
        return text, []
    return (text[:start], calls) if calls else (text, [])


def _call(value: Any, names: Collection[str]) -> CalledFunction:
    if not (isinstance(value, dict) and isinstance(value.get("name"), str) and value["name"] in names):
        raise ValueError
    arguments = value.get("arguments", value.get("parameters"))
    arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    if not isinstance(arguments, dict):
        raise ValueError
    return CalledFunction(
        name=value["name"], arguments=json.dumps(strict_json.validated(arguments), ensure_ascii=False)
    )

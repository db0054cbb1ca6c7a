"""Parses chats as data sets store them: serialised into a cell, and often ending with the expected answer."""

import ast
import json
import re
import warnings
from typing import Any

from workup.types import NotJson, strict_json

_OPENS_AS_CHAT = re.compile(r"""\s*\[\s*\{\s*["'](role|content)["']\s*:""")
_PROMPT_WITH_ANSWER = re.compile(r"(.*\[/INST\])((?:(?!\[/?INST\]).)*)</s>\s*", re.DOTALL)


def is_chat(cell: str) -> bool:
    return bool(_OPENS_AS_CHAT.match(cell))


def parse_cell(cell: str) -> Any:
    """Parses JSON, or the Python literal that pandas writes for a list or a dict. Raises `NotJson`."""
    try:
        return strict_json.loads(cell)
    except NotJson as not_json:
        try:
            with warnings.catch_warnings(action="ignore"):
                # A NumPy array, as read from Parquet, separates its items with a line break instead of a comma. Its
                # strings never contain a raw line break.
                return strict_json.loads(json.dumps(ast.literal_eval(cell.replace("}\n {", "}, {"))))
        except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
            raise not_json from None


def split_answer(prompt: str | list[Any]) -> tuple[str | list[Any], Any]:
    """Splits a prompt into the question and the answer that ends it. The answer is None if there is none."""
    if isinstance(prompt, str):
        # Text after [/INST] with no end token is not an answer, but a prefix for the model to continue.
        found = _PROMPT_WITH_ANSWER.fullmatch(prompt) if prompt.rstrip().endswith("</s>") else None
        return (found[1], found[2]) if found else (prompt, None)
    end = len(prompt)
    while end and isinstance(prompt[end - 1], dict) and prompt[end - 1].get("role") == "assistant":
        end -= 1
    return prompt[:end], "\n".join(filter(None, map(_text, prompt[end:]))) or None


def answer_text(answer: Any) -> Any:
    """Converts an answer that is a list of assistant messages to their text. Any other answer is unchanged."""
    if answer and isinstance(answer, list):
        asked, text = split_answer(answer)
        return answer if asked else text
    return answer


def _text(turn: dict[str, Any]) -> str:
    content = turn.get("content")
    if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
        return "\n".join(str(part["text"]) for part in content)
    return "" if content is None else content if isinstance(content, str) else strict_json.dumps(content)
